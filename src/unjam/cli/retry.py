"""`unjam retry`."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from difflib import get_close_matches
from typing import Annotated, Any

import typer

from unjam.base.errors import Refused, UnjamError
from unjam.base.text import counted
from unjam.cli import options
from unjam.cli.sources import takes_sources
from unjam.model.report import SCHEMA, Finding, Report, pick
from unjam.service.repairing import Repairer
from unjam.service.retrying import JOBS_PER_SECOND, Retry, cannot_retry, plan_retry
from unjam.service.session import Session, open_sessions, scan_sessions
from unjam.service.sources import Settings
from unjam.state.entry import JournalEntry
from unjam.terminal.output import paragraph, print_json
from unjam.terminal.plan import print_entry, print_retry
from unjam.terminal.progress import progress_on_stderr

Jobs = Annotated[list[str] | None, typer.Option("--job", metavar="NAME", help="A job's name or id. Repeatable.")]
Findings = Annotated[
    list[str] | None, typer.Option("--finding", metavar="ID", help="The jobs that this finding counts. Repeatable.")
]


@takes_sources
def retry(
    settings: Settings,
    jobs: Jobs = None,
    findings: Findings = None,
    since: Annotated[timedelta | None, options.duration_option("Only jobs that failed within this time.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the oldest N.")] = None,
    rate: Annotated[int, typer.Option(min=1, metavar="N", help="Queue at most N jobs a second.")] = JOBS_PER_SECOND,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Run failed jobs again. It shows how many there are and why they failed, and asks first.

    Exit status: 0 all were queued, 1 you said no, none matches or some were left, 2 it was refused or failed.
    """
    if not (jobs or findings or limit or since is not None or all(source.queues for source in settings.sources)):
        raise UnjamError("say which failed jobs to run again, with --job, --finding, --since, --limit or --queue")
    with open_sessions(settings.sources) as sessions:
        retries: list[Retry] = []
        with progress_on_stderr() as progress:
            report = scan_sessions(sessions, progress)
            for source in report.sources:
                if source.error and (len(sessions) == 1 or not source.coverage.is_empty):
                    raise UnjamError(f"{source.name}: {source.error}")
            named = [finding_with(word, report) for word in findings or ()]
            for name, session in sessions.items():
                if (own := [finding for finding in named if finding.source == name]) or not named:
                    rest = limit and limit - count_of(retries)
                    retries += plan_retry(
                        session, jobs=jobs or (), findings=own, since=since, limit=rest, progress=progress
                    )
        asked = [] if named else schedulers_asked(sessions, report, jobs or ())
        unable = [session.candidates[name].title for session, name in asked if not session.scheduler(name).can_retry]
        if unable and len(unable) == len(asked) and not retries:
            raise Refused(cannot_retry(unable))
        if not as_json:
            if unable:
                paragraph(f"{cannot_retry(unable)}.")
            for each in retries:
                print_retry(each, report)
            if not count_of(retries):
                verdict = "can be retried" if retries or unable else "matches"
                paragraph(f"No failed job {verdict}. {hint(jobs or (), report)}")
            elif not yes:
                options.ask(f"Run {counted(count_of(retries), 'job')} again?", "retried")
        entries: dict[int, JournalEntry] = {}
        for number, each in enumerate(retries if yes or not as_json else ()):
            if each.failed_at:
                with progress_on_stderr() as progress:
                    entries[number] = Repairer(sessions[each.source], progress=progress).retry(each, rate)
                if not as_json:
                    print_entry(entries[number])
    if as_json:
        print_json({"schema": SCHEMA, "retries": [retry_json(each, entries.get(n)) for n, each in enumerate(retries)]})
    for entry in entries.values():
        if entry.is_error:
            raise UnjamError(entry.message)
    is_whole = all(entry.is_applied for entry in entries.values()) and not any(each.left_out for each in retries)
    raise typer.Exit(0 if entries and is_whole else 1)


def count_of(retries: Sequence[Retry]) -> int:
    return sum(len(retry.failed_at) for retry in retries)


def schedulers_asked(sessions: Mapping[str, Session], report: Report, jobs: Sequence[str]) -> list[tuple[Session, str]]:
    """Gives the schedulers that have one of these jobs or, if none is known to, all that were found."""
    owners = {(job.source, job.system) for job in report.jobs if job.name in jobs}
    owners |= {(finding.source, finding.system) for finding in report.findings if finding.job in jobs}
    found = [(source, system) for source, session in sessions.items() for system in session.rules]
    return [(sessions[source], system) for source, system in [each for each in found if each in owners] or found]


def finding_with(word: str, report: Report) -> Finding:
    for finding in (*report.findings, *report.hidden):
        if finding.id == word.strip().lower():
            return finding
    raise UnjamError(f"no finding has the id {word}; `unjam scan` of the same source lists them")


def hint(jobs: Sequence[str], report: Report) -> str:
    names = sorted({finding.job for finding in report.findings if finding.job})
    close = (match for job in jobs if job not in names for match in get_close_matches(job, names, 1))
    return next((f"Did you mean {match}?" for match in close), "")


def retry_json(retry: Retry, entry: JournalEntry | None) -> dict[str, Any]:
    return {
        **pick(retry, ("source", "queue", "stakes", "left_out")),
        "count": len(retry.failed_at),
        "reasons": [pick(reason, ("job", "error", "count", "first", "last")) for reason in retry.reasons.values()],
        "entry": entry.to_json() if entry else None,
    }
