"""`unjam init`."""

import typer

from unjam.base.errors import UnjamError
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed
from unjam.cli.sources import takes_sources
from unjam.service.session import scan_sources
from unjam.service.sources import DEFAULT_FILE, Settings
from unjam.settings.first_file import expected_jobs, first_file
from unjam.terminal.output import paragraph, print_errors
from unjam.terminal.progress import progress_on_stderr


@takes_sources
def init(settings: Settings) -> None:
    """Write an unjam.toml that expects today's schedules. It stores no password and overwrites nothing."""
    if DEFAULT_FILE.exists():
        raise UnjamError(f"{DEFAULT_FILE} is already there: move it away to write a new one")
    stores = [source for source in settings.sources if not source.takes_check_ins]
    if not stores:
        raise UnjamError("no store to look at: give a URL such as redis://localhost")
    with progress_on_stderr() as progress:
        report = scan_sources(stores, progress)
    if report.exit_status == 2:
        print_errors(report)
        raise typer.Exit(2)
    jobs = {(job.source, job.name) for job in expected_jobs(report)}
    if not jobs:
        raise UnjamError("there is no schedule to expect, so nothing was written; plain queues need no unjam.toml")
    text, unset = first_file(stores, report)
    try:
        with DEFAULT_FILE.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UnjamError(f"{DEFAULT_FILE}: {error.strerror}") from None
    paragraph(f"Wrote {DEFAULT_FILE}, which expects {counted(len(jobs), 'job')}. `unjam scan` now uses it.")
    for step, unproved in grouped(report.unproved, lambda job: job.to_prove).items():
        paragraph(f"To prove {listed([job.name for job in unproved])}: {step}")
    for variable in unset:
        paragraph(f"Set {variable} to the URL first: its password is not stored.", style="bold yellow")
