"""`unjam run-now`."""

from contextlib import suppress
from typing import Annotated

import typer

from unjam.base.errors import Refused, UnjamError
from unjam.base.text import did_you_mean, listed
from unjam.cli import options
from unjam.cli.sources import settings_from
from unjam.model.report import Job, Report
from unjam.service.repairing import Repairer
from unjam.service.session import Session
from unjam.terminal.output import paragraph
from unjam.terminal.plan import print_entry
from unjam.terminal.progress import progress_on_stderr


def run_now(
    url: Annotated[str, typer.Argument(metavar="URL", help="The store, or the name of a source in unjam.toml.")],
    name: Annotated[str, typer.Argument(metavar="JOB", help="The job's name, as `unjam scan` lists it.")],
    yes: options.Yes = False,
    queue: options.Queues = None,
    prefix: options.Prefixes = None,
    schema: options.Schema = None,
    config: options.Config = None,
) -> None:
    """Queue one extra run of a scheduled job, without changing its schedule.

    Exit status: 0 it was queued, 1 you said no, 2 it was refused or failed.
    """
    settings = settings_from([url], queue=queue, prefix=prefix, schema=schema, config=config)
    with Session(settings.sources[0]) as session:
        with progress_on_stderr() as progress:
            job = job_named(name, session.scan(progress))
        with suppress(Refused):  # There is then nothing to ask, and the attempt is still journalled.
            repair = session.extra_run(job)
            paragraph(f"{repair.change.rstrip('.')}.", style="bold")
            paragraph(repair.stakes)
            if not yes:
                options.ask("Run it now?", "queued")
        entry = Repairer(session).run_now(job)
    if not entry.is_applied:
        raise UnjamError(entry.message)
    print_entry(entry)


def job_named(name: str, report: Report) -> Job:
    (source,) = report.sources
    named = [job for job in report.jobs if name in (job.name, job.key)]
    if source.error and not named:
        raise UnjamError(f"{source.name}: {source.error}")
    matches = [job for job in named if job.can_run_now] or named
    if len(matches) > 1:
        keys = listed([job.key for job in matches], 10)
        raise UnjamError(f"several schedules are named {name}: add --queue or --prefix, or give one of {keys} as JOB")
    if not matches:
        hint = did_you_mean(name, (job.name for job in report.jobs))
        raise UnjamError(f"{source.name} has no scheduled job named {name}; {hint}`unjam scan` lists them")
    return matches[0]
