"""The databases that schedulers keep their state in. Nothing here knows a scheduler."""

from typing import Literal

from unjam.base.errors import UnjamError
from unjam.base.urls import scheme_of

StoreKind = Literal["redis", "sql"]
SCHEMES: dict[StoreKind, tuple[str, ...]] = {
    "redis": ("redis", "rediss", "valkey", "valkeys", "unix"),
    "sql": ("sqlite", "postgresql", "postgres", "mysql", "mariadb", "hana"),
}


def store_kind(url: str) -> StoreKind:
    for kind, schemes in SCHEMES.items():
        if scheme_of(url) in schemes:
            return kind
    raise UnjamError(
        "not a store URL: start it with redis://, rediss://, sqlite:///, postgresql://, mysql:// or hana://"
    )
