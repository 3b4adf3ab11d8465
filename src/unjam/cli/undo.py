"""`unjam undo`."""

from typing import Annotated

import typer

from unjam import repairing
from unjam.cli import options
from unjam.errors import UnjamError
from unjam.repairing.recovery import source_of
from unjam.scanning import Session
from unjam.state.database import existing_state, open_state
from unjam.state.journal import Journal
from unjam.state.process import local_actor
from unjam.terminal.plan import print_entry
from unjam.terminal.progress import progress_on_stderr


def undo(
    entry_id: Annotated[int, typer.Argument(metavar="ID", help="An entry of `unjam log`.")],
    url: Annotated[
        str | None,
        typer.Argument(metavar="[URL]", help="Its store. Needed if that has a password and is not configured."),
    ] = None,
    service_key: options.ServiceKey = None,
    config: options.Config = None,
) -> None:
    """Put back what a repair changed.

    Exit status: 0 all of it was put back, 1 a part, 2 it was refused or failed.
    """
    journal = Journal(open_state()) if existing_state() else None
    done = journal.entry(entry_id) if journal else None
    if journal is None or done is None:
        raise UnjamError(f"the journal has no entry {entry_id}; `unjam log` lists them")
    with Session(source_of(done, url, config, service_key)) as session, progress_on_stderr() as progress:
        entry = repairing.undo(session, journal, entry_id, local_actor(), progress)
    if entry.is_error:
        raise UnjamError(entry.message)
    print_entry(entry)
    raise typer.Exit(0 if entry.is_made else 1)
