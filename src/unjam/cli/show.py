"""`unjam show`."""

import sys
from typing import Annotated

import typer

from unjam.cli import options
from unjam.cli.sources import takes_sources
from unjam.service import showing
from unjam.service.sources import Settings
from unjam.terminal.commands import fix_command
from unjam.terminal.detail import print_shown
from unjam.terminal.output import print_errors, print_json
from unjam.terminal.progress import progress_on_stderr


@takes_sources
def show(
    settings: Settings,
    wanted: Annotated[
        str, typer.Argument(metavar="JOB-OR-FINDING", help="A job's name or a finding's id, as `unjam scan` lists it.")
    ],
    as_json: options.Json = False,
) -> None:
    """Show one job or finding in full: recent runs, errors with their stack traces, and what is ahead of it.

    Exit status: 0 it has no finding above info, 1 it has, 2 it was not found or its source could not be checked.
    """
    with progress_on_stderr() as progress:
        shown = showing.show(settings.sources, wanted, progress)
    if as_json:
        print_json(shown.to_json())
    else:
        arguments = sys.argv[2:]
        place = arguments.index(wanted) if wanted in arguments else len(arguments)
        print_shown(shown, fix_command([*arguments[:place], *arguments[place + 1 :]]))
    print_errors(shown.report)
    raise typer.Exit(shown.exit_status)
