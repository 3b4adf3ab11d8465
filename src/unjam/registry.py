"""The systems that unjam knows. Each is imported only when a URL calls for it."""

from importlib import import_module
from typing import NamedTuple

from unjam.errors import UnjamError
from unjam.settings.source import Source
from unjam.system import System
from unjam.urls import scheme_of

REDIS = ("redis", "rediss", "valkey", "valkeys", "unix")
SQL = ("sqlite", "postgresql", "postgres", "hana")


class Entry(NamedTuple):
    name: str
    schemes: tuple[str, ...]
    module: str
    factory: str


# A store is examined by every system of its scheme, in this order.
SYSTEMS = (
    Entry("bullmq", REDIS, "unjam.medusa.system", "BullMQWithMedusa"),
    Entry("runlog", SQL, "unjam.runlog.system", "RunLog"),
    Entry("cap", SQL, "unjam.cap.system", "Outbox"),
)


def systems_for(source: Source) -> dict[str, System]:
    entries = [entry for entry in SYSTEMS if scheme_of(source.url) in entry.schemes]
    if not entries:
        raise UnjamError("not a store URL: start it with redis://, rediss://, sqlite:///, postgresql:// or hana://")
    return {entry.name: getattr(import_module(entry.module), entry.factory)(source) for entry in entries}
