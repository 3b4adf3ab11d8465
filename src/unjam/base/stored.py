"""Records as JSON, whose escapes keep any name without loss."""

import json
from typing import TypeVar

import msgspec

T = TypeVar("T")


def encoded(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value, str_keys=True), separators=(",", ":"))


def decoded(record: str, shape: type[T]) -> T:
    return msgspec.convert(json.loads(record), shape, str_keys=True)
