"""The databases that schedulers keep their state in. Nothing here knows a scheduler."""

from typing import Literal

from unjam.base.errors import UnjamError
from unjam.base.urls import is_amqp, parts_of, scheme_of

StoreKind = Literal["redis", "sql"]
SCHEMES: dict[StoreKind, tuple[str, ...]] = {
    "redis": ("redis", "rediss", "valkey", "valkeys", "unix", "sentinel"),
    "sql": ("sqlite", "postgresql", "postgres", "mysql", "mariadb", "hana"),
}
MALFORMED = (
    "the URL is malformed: write SCHEME://USER:PASSWORD@HOST:PORT/DATABASE, where a Redis database must be a number, "
    "with @ / ? # [ ] & in a password percent-encoded"
)


def store_kind(url: str) -> StoreKind:
    for kind, schemes in SCHEMES.items():
        if scheme_of(url) in schemes:
            if parts_of(url) is None:
                raise UnjamError(MALFORMED)
            return kind
    if is_amqp(url):
        raise UnjamError(
            "unjam does not read RabbitMQ: give the URL of the database or the Redis that has the schedules, "
            "in the same source"
        )
    raise UnjamError(
        "not a store URL, nor a source of unjam.toml: "
        "start a URL with redis://, rediss://, sqlite:///, postgresql://, mysql:// or hana://"
    )
