"""`unjam classify`: stands in for the published Medusa script, with its variables."""

import json
import os
from collections import Counter
from datetime import timedelta

import typer

from unjam import repairing
from unjam.bullmq.record import whole
from unjam.bullmq.snapshot import QueueSnapshot
from unjam.bullmq.targets import RemoveFailures
from unjam.bullmq.unhealthy import Verdict, find_unhealthy
from unjam.errors import UnjamError
from unjam.redis.link import Link
from unjam.registry import REDIS
from unjam.report import Finding, Repair
from unjam.scanning import Session
from unjam.settings.load import default_name, unquoted
from unjam.settings.source import Source
from unjam.state.database import open_state
from unjam.state.journal import Journal
from unjam.state.process import local_actor
from unjam.system import Examination, Look
from unjam.terminal.output import say
from unjam.text import counted
from unjam.urls import scheme_of

ADVERTISED_QUEUE = "medusa-job-queue"
REAL_QUEUES = ("medusa-workflows-jobs", "medusa-workflows")  # From Medusa 2.6.1, and before it.
REMOVABLE = ("orphaned-not-found", "exhausted-retries")


def classify() -> None:
    """Log each unhealthy job of Medusa's job queue, as the published classifier script does.

    Reads REDIS_URL, JOB_QUEUE_NAME, STEP_TIMEOUT_MS and DRY_RUN. Only DRY_RUN=false removes anything.
    Exit status: 0 it could check, 2 it could not check or remove.
    """
    url, asked = variable("REDIS_URL", "redis://localhost:6379"), variable("JOB_QUEUE_NAME")
    timeout, removes = whole(variable("STEP_TIMEOUT_MS", "60000")), variable("DRY_RUN").lower() == "false"
    if timeout is None or timeout < 0:
        raise UnjamError("STEP_TIMEOUT_MS must be a number of milliseconds, such as 60000")
    if scheme_of(url) not in REDIS:
        raise UnjamError("REDIS_URL must start with redis:// or rediss://")
    names = {"": REAL_QUEUES, ADVERTISED_QUEUE: (asked, *REAL_QUEUES)}.get(asked, (asked,))
    limit = timedelta(milliseconds=timeout)
    source = Source(name=default_name(url), url=url, queues=names, grace=limit, max_runtime=limit)  # type: ignore[arg-type]

    is_clean = True
    with Session(source) as session:
        seen = session.systems["bullmq"].examine(Look())
        for queue in chosen(seen.snapshot.queues, names, asked):
            counts, newest = log_jobs(source, seen, queue, timeout)
            if removes:
                is_clean &= all(remove(session, queue, kind, newest) for kind in REMOVABLE if counts[kind])
            elif removable := sum(counts[kind] for kind in REMOVABLE):
                say(f"Dry run: DRY_RUN=false would archive and remove up to {counted(removable, 'failed record')}.")
    raise typer.Exit(0 if is_clean else 2)


def variable(name: str, default: str = "") -> str:
    return unquoted(os.environ.get(name, "")) or default


def chosen(queues: list[QueueSnapshot], names: tuple[str, ...], asked: str) -> list[QueueSnapshot]:
    name = next((name for name in names if any(queue.name.name == name for queue in queues)), None)
    if name is None:  # It was given with its prefix, or without its hash tag.
        return queues
    if name != asked:
        why = f"No Medusa release has a queue named {asked}" if asked else "JOB_QUEUE_NAME is not set"
        say(f"{why}: using Medusa's job queue, {name}.")
    return [queue for queue in queues if queue.name.name == name]


def log_jobs(source: Source, seen: Examination, queue: QueueSnapshot, timeout: int) -> tuple[Counter[str], int]:
    """How many had each outcome, and when the newest failure finished."""
    findings = [finding for finding in seen.findings if finding.queue in (queue.name.name, str(queue.name), None)]
    counts: Counter[str] = Counter()
    newest = 0

    def tell(verdict: Verdict) -> None:
        nonlocal newest
        counts[verdict.outcome] += 1
        if verdict.outcome in REMOVABLE:
            newest = max(newest, verdict.record.finished or 0)
        say(line_for(verdict, queue))

    with Link(source.url) as link:
        find_unhealthy(link, queue, findings, timeout, tell)
    outcomes = "".join(f", {count:,} {outcome}" for outcome, count in counts.most_common())
    say(f"{queue.name}: {counted(queue.counts.total(), 'job')}, {counts.total():,} unhealthy{outcomes}.")
    for finding in findings:  # No job shows a lost schedule or a dead worker, and silence would pass for health.
        if finding.is_loud and finding.kind not in counts:
            say(f"Also {finding.kind}: {finding.summary}. `unjam scan` says more.")
    return counts, newest


def line_for(verdict: Verdict, queue: QueueSnapshot) -> str:
    record = verdict.record
    schedule = queue.schedules.get(record.member or "")
    repeat = record.repeat or (schedule.repeat if schedule else None)
    return (
        f"id={record.id} outcome={verdict.outcome} reason={quoted(record.reason)} "
        f"attempts={record.attempts_made}/{record.attempts_allowed} schedule={quoted(repeat and repeat.cadence)}"
    )


def quoted(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False) if value else "-"


def remove(session: Session, queue: QueueSnapshot, kind: str, until: int) -> bool:
    """Whether it went without an error."""
    change = f"Archive and remove the {kind} records of {queue.name}"
    target = RemoveFailures(queue=queue.name, kind=kind, until=until, groups=None)
    repair = Repair(
        action="remove-failed",
        safety="confirm",
        change=change,
        stakes="",
        system="bullmq",
        target=target,
        outcome="removed",
    )
    about = Finding(
        kind=kind, severity="info", source=session.source.name, queue=queue.name.name, summary=change, repair=repair
    )
    journal = Journal(open_state())
    repairing.settle(session, journal)
    entry = repairing.apply(session, journal, about, local_actor())
    say(f"{entry.message} {entry.count:,} removed{f'; `unjam undo {entry.id}` puts them back' * entry.can_undo}.")
    return not entry.is_error
