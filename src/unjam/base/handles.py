"""Short, stable names for things whose own names may be long, secret or not valid text."""

from hashlib import sha256


def handle_of(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:16]
