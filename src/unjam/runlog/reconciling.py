"""`unjam.runlog.reconcile`."""

from datetime import timedelta
from os import PathLike
from pathlib import Path

from unjam import repairing
from unjam.api import as_duration
from unjam.errors import UnjamError
from unjam.scanning import Session
from unjam.settings.load import Overrides, load_settings
from unjam.state.database import open_state
from unjam.state.journal import Journal
from unjam.state.process import local_actor


def reconcile(
    url: str,
    *,
    max_runtime: str | timedelta | None = None,
    schema: str | None = None,
    config: str | PathLike[str] | None = None,
) -> int:
    """Does what `unjam fix --apply --only orphaned-run` does, and returns how many runs it closed. Call it at boot.

    `url` may also be the name of a source in `unjam.toml`. Runs younger than `max_runtime` (60m) are left, since
    another instance may be running them. `UnjamError` is raised if the database or the journal cannot be used.
    """
    overrides = Overrides(max_runtime=as_duration(max_runtime), schema=schema)
    [source] = load_settings([url], Path(config) if config else None, overrides).sources
    with Session(source) as session:
        report = session.scan()
        if error := report.sources[0].error:
            raise UnjamError(error)
        steps = repairing.plan(report, only=["orphaned-run"]).steps
        if not steps:
            return 0
        journal = Journal(open_state())
        try:
            repairing.settle(session, journal)
            entries = [repairing.apply(session, journal, step, local_actor()) for step in steps]
        finally:
            journal.engine.dispose()
    if failed := next((entry for entry in entries if entry.is_error), None):
        raise UnjamError(failed.message)
    return sum(entry.count for entry in entries)
