"""`unjam classify`: replaces the published Medusa script, and reads its variables."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

import typer

from unjam.base.errors import UnjamError
from unjam.base.text import counted
from unjam.base.urls import scheme_of, unquoted
from unjam.classify.unhealthy import find_unhealthy
from unjam.model.repair import Repair
from unjam.model.report import Finding
from unjam.schedulers.bullmq import BULLMQ
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.record import Record, parse_int
from unjam.schedulers.bullmq.rules import BullMQRules
from unjam.schedulers.bullmq.snapshot import QueueSnapshot
from unjam.schedulers.bullmq.targets import RemoveFailures
from unjam.service.repairing import Repairer
from unjam.service.session import Session
from unjam.service.sources import default_name
from unjam.settings.source import Source
from unjam.stores import SCHEMES
from unjam.stores.redis.connection import Connection
from unjam.terminal.output import say

ADVERTISED_QUEUE = "medusa-job-queue"
REAL_QUEUES = ("medusa-workflows-jobs", "medusa-workflows")  # From Medusa 2.6.1, and before it.
REMOVABLE = ("orphaned-not-found", "exhausted-retries")


def classify() -> None:
    """Log each unhealthy job of Medusa's job queue, as the published classifier script does.

    Reads REDIS_URL, JOB_QUEUE_NAME, STEP_TIMEOUT_MS and DRY_RUN. Only DRY_RUN=false removes anything.
    Exit status: 0 it could check, 2 it could not check or remove.
    """
    url, asked = variable("REDIS_URL", "redis://localhost:6379"), variable("JOB_QUEUE_NAME")
    timeout, removes = parse_int(variable("STEP_TIMEOUT_MS", "60000")), variable("DRY_RUN").lower() == "false"
    if timeout is None or timeout < 0:
        raise UnjamError("STEP_TIMEOUT_MS must be a number of milliseconds, such as 60000")
    if scheme_of(url) not in SCHEMES["redis"]:
        raise UnjamError("REDIS_URL must start with redis:// or rediss://")
    names = {"": REAL_QUEUES, ADVERTISED_QUEUE: (asked, *REAL_QUEUES)}.get(asked, (asked,))
    limit = timedelta(milliseconds=timeout)
    source = Source(name=default_name(url), url=url, queues=names, grace=limit, max_runtime=limit)  # type: ignore[arg-type]

    is_clean = True
    with Session(source) as session:
        report = session.scan()
        if error := report.sources[0].error:
            raise UnjamError(error)
        rules = session.rules[BULLMQ.name]
        assert isinstance(rules, BullMQRules)
        for context in chosen(list(rules.contexts.values()), names, asked):
            counts, newest = log_jobs(context, report.findings, timeout)
            if removes:
                is_clean &= all(remove(session, context.queue, kind, newest) for kind in REMOVABLE if counts[kind])
            elif removable := sum(counts[kind] for kind in REMOVABLE):
                say(f"Dry run: DRY_RUN=false would archive and remove up to {counted(removable, 'failed record')}.")
    raise typer.Exit(0 if is_clean else 2)


def variable(name: str, default: str = "") -> str:
    return unquoted(os.environ.get(name, "")) or default


def chosen(contexts: list[QueueContext], names: tuple[str, ...], asked: str) -> list[QueueContext]:
    name = next((name for name in names if any(context.queue.name.name == name for context in contexts)), None)
    if name is None:  # It was given with its prefix, or without its hash tag.
        return contexts
    if name != asked:
        why = f"No Medusa release has a queue named {asked}" if asked else "JOB_QUEUE_NAME is not set"
        say(f"{why}: using Medusa's job queue, {name}.")
    return [context for context in contexts if context.queue.name.name == name]


def log_jobs(context: QueueContext, all_findings: Sequence[Finding], timeout: int) -> tuple[Counter[str], int]:
    """Prints the unhealthy jobs. Returns how many had each outcome, and when the newest failure finished."""
    queue = context.queue
    findings = [finding for finding in all_findings if is_about(finding, queue.name)]
    counts: Counter[str] = Counter()
    newest = 0

    def tell(record: Record, outcome: str) -> None:
        nonlocal newest
        counts[outcome] += 1
        if outcome in REMOVABLE:
            newest = max(newest, record.finished or 0)
        say(line_for(record, outcome, context))

    with Connection(context.source.url) as connection:
        find_unhealthy(connection, queue, findings, timeout, tell)
    outcomes = "".join(f", {count:,} {outcome}" for outcome, count in counts.most_common())
    say(f"{queue.name}: {counted(sum(queue.counts.values()), 'job')}, {counts.total():,} unhealthy{outcomes}.")
    for finding in findings:  # No job shows a lost schedule or a dead worker, and silence would look healthy.
        if finding.needs_attention and finding.kind not in counts:
            say(f"Also {finding.kind}: {finding.summary}. `unjam scan` says more.")
    return counts, newest


def is_about(finding: Finding, queue: QueueName) -> bool:
    return finding.queue in (queue.name, None) and finding.evidence.get("prefix", queue.prefix) == queue.prefix


def line_for(record: Record, outcome: str, context: QueueContext) -> str:
    cadence = record.cadence if record.repeat else context.cadence_of(record.member)
    return (
        f"id={record.id} outcome={outcome} reason={quoted(record.reason)} "
        f"attempts={record.attempts_made}/{record.attempts_allowed} schedule={quoted(cadence)} "
        f"job={quoted(context.name_of(record))}"
    )


def quoted(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False) if value else "-"


def remove(session: Session, queue: QueueSnapshot, kind: str, until: int) -> bool:
    """Removes the failed records of one kind, and returns whether that went without an error."""
    change = f"Archive and remove the {kind} records of {queue.name}"
    target = RemoveFailures(queue=queue.name, kind=kind, until=until, groups=None)
    repair = Repair(action="remove-failures", safety="confirm", change=change, stakes="", target=target)
    about = Finding(
        kind=kind,
        severity="info",
        source=session.source.name,
        system=BULLMQ.name,
        queue=queue.name.name,
        summary=change,
        repair=repair,
    )
    entry = Repairer(session).apply(about)
    undoing = f"; `unjam undo {entry.id}` puts them back" if entry.can_undo else ""
    say(f"{entry.message} {entry.count:,} removed{undoing}.")
    return not entry.is_error
