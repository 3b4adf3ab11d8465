"""What the tables of `unjam.toml` have in common."""

from datetime import timedelta

import msgspec


class Duration(timedelta):
    """Marks a field that is written as `90m`, where msgspec would expect ISO 8601."""


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass
