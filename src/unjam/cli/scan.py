"""`unjam scan`."""

import typer

from unjam.cli import options
from unjam.cli.sources import takes_sources
from unjam.service.session import scan_sources
from unjam.service.sources import Settings
from unjam.terminal.commands import fix_command
from unjam.terminal.output import print_errors, print_json
from unjam.terminal.progress import progress_on_stderr


@takes_sources
def scan(settings: Settings, as_json: options.Json = False) -> None:
    """Say which jobs have stopped, and why. Writes nothing.

    Exit status: 0 nothing above info, 1 findings, 2 a source could not be checked.
    """
    with progress_on_stderr() as progress:
        report = scan_sources(settings.sources, progress)
    if as_json:
        print_json(report.to_json())
    else:
        from unjam.terminal.report import print_report

        print_report(report, fix_command())
    print_errors(report)
    raise typer.Exit(report.exit_status)
