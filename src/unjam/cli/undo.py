"""`unjam undo`."""

from typing import Annotated

import typer

from unjam.base.errors import UnjamError
from unjam.cli import options
from unjam.service import recovery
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
    with progress_on_stderr() as progress:
        entry = recovery.undo(entry_id, url, config, service_key, progress)
    if entry.is_error:
        raise UnjamError(entry.message)
    print_entry(entry)
    raise typer.Exit(0 if entry.is_applied else 1)
