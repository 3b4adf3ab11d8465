"""Where the state is. This imports no SQL library, so that asking costs a scan nothing."""

import os
from pathlib import Path

from platformdirs import user_data_path

from unjam.base.errors import UnjamError
from unjam.base.urls import scheme_of, unquoted


def state_location() -> Path | str:
    """Returns the SQLite file or the PostgreSQL URL that UNJAM_STATE names."""
    value = unquoted(os.environ.get("UNJAM_STATE", ""))
    if not value:
        return user_data_path("unjam", appauthor=False) / "state.db"
    if scheme_of(value) in ("postgres", "postgresql"):
        return value
    path = value.removeprefix("sqlite:///")
    if scheme_of(path) or path == ":memory:":
        raise UnjamError("UNJAM_STATE must be the path of a SQLite file or a postgresql:// URL")
    return Path(path).expanduser().absolute()


def may_have_state() -> bool:
    try:
        location = state_location()
    except UnjamError:
        return True  # Opening it says what is wrong.
    return isinstance(location, str) or os.path.exists(location)  # noqa: PTH110 (Path.exists raises when it may not look)
