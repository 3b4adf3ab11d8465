"""`unjam scan`."""

from typing import Annotated, Literal

import typer

from unjam.cli import options
from unjam.cli.sources import takes_sources
from unjam.health.verdict import verdict_on
from unjam.service.narrowing import about_jobs
from unjam.service.session import scan_sources
from unjam.service.sources import Settings
from unjam.terminal.commands import fix_command
from unjam.terminal.output import print_errors, print_json
from unjam.terminal.progress import progress_on_stderr

FailOn = Annotated[
    Literal["unproved", "warning", "critical"],
    typer.Option(
        metavar="LEVEL",
        show_default=False,
        help="What exits with 1: critical, warning (the default), or also unproved.",
    ),
]
Jobs = Annotated[list[str] | None, typer.Option("--job", metavar="NAME", help="Only this job. Repeatable.")]


@takes_sources
def scan(settings: Settings, as_json: options.Json = False, fail_on: FailOn = "warning", jobs: Jobs = None) -> None:
    """Say which jobs have stopped, and why. Writes nothing.

    Exit status: 0 nothing above info, 1 findings, 2 a source could not be checked.
    """
    with progress_on_stderr() as progress:
        report = scan_sources(settings.sources, progress)
    if jobs:
        report = about_jobs(report, jobs)
    if as_json:
        print_json(report.to_json())
    else:
        from unjam.terminal.report import print_report

        print_report(report, fix_command())
    print_errors(report)
    is_tolerated = fail_on == "critical" and all(finding.severity != "critical" for finding in report.findings)
    if fail_on == "unproved" and report.exit_status == 0:
        raise typer.Exit(int(bool(report.unproved) or verdict_on(report).tone == "unknown"))
    raise typer.Exit(0 if report.exit_status == 1 and is_tolerated else report.exit_status)
