"""What the tables of `unjam.toml` have in common."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")


class Duration(timedelta):
    """Marks a field that is written as `90m`, where msgspec would expect ISO 8601."""


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


@dataclass(frozen=True)
class Option(Generic[T]):
    """A key of `[sources.NAME]` that a scheduler brings. With `help`, it is a flag and a keyword of `scan` too."""

    name: str
    type: Any  # As msgspec reads it.
    help: str = ""
    metavar: str = ""
