"""For jobs that record their runs in a table: `guard` writes one, and `reconcile` closes what a crash left open."""

from datetime import timedelta
from os import PathLike
from pathlib import Path

from unjam.base.clock import as_duration
from unjam.base.errors import UnjamError
from unjam.guard.decorator import guard

__all__ = ["guard", "reconcile"]


def reconcile(
    url: str,
    *,
    max_runtime: str | timedelta | None = None,
    schema: str | None = None,
    config: str | PathLike[str] | None = None,
) -> int:
    """Does what `unjam fix --apply --only orphaned-run` does, and returns how many runs it closed.

    Call it at startup. `url` may also be the name of a source in `unjam.toml`. Runs younger than `max_runtime` (60m)
    stay open, since another instance may be running them. It raises `UnjamError` if it cannot use the database or
    the journal.
    """
    # Imported here, so that a job which only uses the guard starts without them.
    from unjam.service.fixing import fix
    from unjam.service.sources import load_settings

    path = Path(config) if config else None
    settings = load_settings([url], path, max_runtime=as_duration(max_runtime), schema=schema)
    result = fix(settings.sources, only=["orphaned-run"], apply=True, pauses=())
    errors = [result.before.sources[0].error, *(entry.message for entry in result.entries.values() if entry.is_error)]
    if error := next(filter(None, errors), None):
        raise UnjamError(error)
    return sum(entry.count for entry in result.entries.values())
