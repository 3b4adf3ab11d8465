"""`unjam classify`: stands in for the published Medusa script, with its variables."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

import typer

from unjam import repairing
from unjam.bullmq.keys import QueueName
from unjam.bullmq.record import whole
from unjam.bullmq.rules.case import Case
from unjam.bullmq.snapshot import QueueSnapshot
from unjam.bullmq.system import BullMQ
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
from unjam.system import Look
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
        system = session.systems["bullmq"]
        assert isinstance(system, BullMQ)
        findings = system.examine(Look()).findings
        for case in chosen(system.cases, names, asked):
            counts, newest = log_jobs(case, findings, timeout)
            if removes:
                is_clean &= all(remove(session, case.queue, kind, newest) for kind in REMOVABLE if counts[kind])
            elif removable := sum(counts[kind] for kind in REMOVABLE):
                say(f"Dry run: DRY_RUN=false would archive and remove up to {counted(removable, 'failed record')}.")
    raise typer.Exit(0 if is_clean else 2)


def variable(name: str, default: str = "") -> str:
    return unquoted(os.environ.get(name, "")) or default


def chosen(cases: list[Case], names: tuple[str, ...], asked: str) -> list[Case]:
    name = next((name for name in names if any(case.queue.name.name == name for case in cases)), None)
    if name is None:  # It was given with its prefix, or without its hash tag.
        return cases
    if name != asked:
        why = f"No Medusa release has a queue named {asked}" if asked else "JOB_QUEUE_NAME is not set"
        say(f"{why}: using Medusa's job queue, {name}.")
    return [case for case in cases if case.queue.name.name == name]


def log_jobs(case: Case, all_findings: Sequence[Finding], timeout: int) -> tuple[Counter[str], int]:
    """How many had each outcome, and when the newest failure finished."""
    queue = case.queue
    findings = [finding for finding in all_findings if is_about(finding, queue.name)]
    counts: Counter[str] = Counter()
    newest = 0

    def tell(verdict: Verdict) -> None:
        nonlocal newest
        counts[verdict.outcome] += 1
        if verdict.outcome in REMOVABLE:
            newest = max(newest, verdict.record.finished or 0)
        say(line_for(verdict, case))

    with Link(case.source.url) as link:
        find_unhealthy(link, queue, findings, timeout, tell)
    outcomes = "".join(f", {count:,} {outcome}" for outcome, count in counts.most_common())
    say(f"{queue.name}: {counted(queue.counts.total(), 'job')}, {counts.total():,} unhealthy{outcomes}.")
    for finding in findings:  # No job shows a lost schedule or a dead worker, and silence would pass for health.
        if finding.is_loud and finding.kind not in counts:
            say(f"Also {finding.kind}: {finding.summary}. `unjam scan` says more.")
    return counts, newest


def is_about(finding: Finding, queue: QueueName) -> bool:
    return finding.queue in (queue.name, None) and finding.evidence.get("prefix", queue.prefix) == queue.prefix


def line_for(verdict: Verdict, case: Case) -> str:
    record = verdict.record
    cadence = record.repeat.cadence if record.repeat else case.cadence_of(record.member)
    return (
        f"id={record.id} outcome={verdict.outcome} reason={quoted(record.reason)} "
        f"attempts={record.attempts_made}/{record.attempts_allowed} schedule={quoted(cadence)} "
        f"job={quoted(case.name_of(record))}"
    )


def quoted(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False) if value else "-"


def remove(session: Session, queue: QueueSnapshot, kind: str, until: int) -> bool:
    """Whether it went without an error."""
    change = f"Archive and remove the {kind} records of {queue.name}"
    target = RemoveFailures(queue=queue.name, kind=kind, until=until, groups=None)
    repair = Repair(
        action="remove-failures",
        safety="confirm",
        change=change,
        stakes="",
        system="bullmq",
        target=target,
    )
    about = Finding(
        kind=kind, severity="info", source=session.source.name, queue=queue.name.name, summary=change, repair=repair
    )
    journal = Journal(open_state())
    repairing.settle(session, journal)
    entry = repairing.apply(session, journal, about, local_actor())
    undoing = f"; `unjam undo {entry.id}` puts them back" if entry.can_undo else ""
    say(f"{entry.message} {entry.count:,} removed{undoing}.")
    return not entry.is_error
