"""Why a queue with due work does not move. Exactly one reason is the cause."""

import re
from datetime import datetime, timedelta
from typing import Any

from unjam.base.clock import format_duration, latest
from unjam.base.text import counted, listed, non_empty, toml_key
from unjam.health.limits import plain_limit
from unjam.health.rules import Halt, Rules, advised
from unjam.health.runs import abandoned_runs, stuck_runs
from unjam.health.waiting import Work, falling_behind, overdue, schedules_in, total_due
from unjam.model.facts import DueWork, Queue, Stop
from unjam.model.report import Finding, Severity

LONGEST_RATE_LIMIT = timedelta(days=1)
HALTS = {
    "no-worker": "has no worker",
    "queue-paused": "is paused",
    "concurrency-zero": "has a global concurrency of 0",
    "rate-limited-too-long": "is rate-limited",
}
WORD = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])"
DEAD_LETTERS = r"\b(dlq|dlx|dead ?letters?)\b|\b(dead|poison|graveyard)( (queue|jobs|messages))?$"


def judge_queue(rules: Rules[Any], queue: Queue, work: Work, store_fault: Finding | None) -> tuple[list[Finding], bool]:
    """Returns its findings, and whether nothing in it can start."""
    moved, now = queue.last_moved, rules.seen_at(queue.key)
    hold = queue.stop if queue.stop and queue.stop.state == "paused" else None
    waiting = [each for each in work.late if moved is None or now - moved > rules.grace(each, queue.key)]
    full = full_for_too_long(rules, queue, queue.full_since) if queue.full_since else None
    is_busy = work.is_busy or (queue.full_since is not None and not full)
    # A rate limit ends by itself, so it is no reason for a queue to have no worker.
    is_excused = (hold and not (hold.until and queue.has_no_worker)) or is_busy
    is_excused = is_excused or (queue.has_no_worker and rules.source.is_on_demand(queue.name))
    starving = [] if is_excused else waiting

    # A backlog starves only from when the queue stopped, however old it is.
    hung = list(stuck_runs(rules, queue, work.stuck, latest(starving[0].since, moved) if starving else None))
    is_taken = bool(starving) and any(run.holds == "queue" for run in work.runs)
    abandoned = list(abandoned_runs(rules, queue, work.runs, stops=is_taken or queue.has_no_worker))
    findings: list[Finding] = []
    if starving and queue.has_no_worker and not store_fault:
        findings = [halted(rules, queue, "no-worker", starving)]
    elif starving:
        culprit = full or work.culprit_among(hung) or (abandoned[0] if abandoned and is_taken else None)
        findings = list(overdue(rules, queue, starving, culprit, store_fault, may_be_down=work.may_be_down))
    elif waiting and hold and is_held_too_long(hold, queue, rules):
        findings = [halted(rules, queue, hold.kind, waiting)]
    starts_nothing = bool(findings)
    if not findings and queue.has_no_worker and not is_excused and work.due and not any(w.is_dated for w in work.due):
        findings = [halted(rules, queue, "no-worker", work.due)]
    elif not findings and work.late:
        findings += falling_behind(rules, queue, work.late)
    return [*findings, *([full] if full else ()), *hung, *abandoned], starts_nothing


def full_for_too_long(rules: Rules[Any], queue: Queue, since: datetime) -> Finding | None:
    """Reports workers that have asked for no work for too long, where the store does not show their runs."""
    if rules.now - since <= (limit := plain_limit(rules.source, None, queue.name)):
        return None
    finding = rules.finding(
        "stuck-active",
        "critical",
        queue=queue.key,
        since=since,
        summary=f"A worker has been full for {rules.age(since)}, and {queue.name} starts nothing",
        details=(f"It has asked for no work in that time, which is past the limit of {format_duration(limit)}.",),
        evidence={"limit_seconds": limit.total_seconds()},
        next_step="Check whether that worker hangs. If it does, restart it.",
    )
    return advised(finding, rules.halted(finding, Halt(queue=queue, work=queue.due)))


def is_held_too_long(hold: Stop, queue: Queue, rules: Rules[Any]) -> bool:
    if hold.until:
        return hold.until - rules.now > LONGEST_RATE_LIMIT
    return hold.since is None or rules.now - hold.since > rules.source.grace_for(None, queue.name)


def is_for_dead_letters(queue: Queue) -> bool:
    """Whether its name says that jobs are put aside in it, and nothing has ever been started there."""
    is_named_so = re.search(DEAD_LETTERS, " ".join(re.findall(WORD, queue.name or "")).lower())
    return bool(is_named_so) and not queue.last_moved and not any(work.schedule for work in queue.due)


def halted(rules: Rules[Any], queue: Queue, kind: str, work: list[DueWork]) -> Finding:
    since, total, is_dated = work[0].since, total_due(queue), any(each.is_dated for each in work)
    hold = queue.stop if queue.stop and queue.stop.kind == kind else Stop(state="broken")
    is_parked = kind == "no-worker" and is_for_dead_letters(queue)
    severity: Severity = "info" if is_parked else "critical" if is_dated else "warning"
    start = "If it should have a worker, start one" if is_parked else "Start the worker, or find out why it exited"
    on_demand = (
        f"If its workers start only on demand, set on_demand = true under [sources.NAME.queue.{toml_key(queue.name)}]."
    )
    finding = rules.finding(
        kind,
        severity,
        queue=queue.key,
        count=total,
        ids=(each.id for each in work),
        schedules=schedules_in(work),
        since=since if is_dated else None,
        summary=f"{queue.name} {HALTS.get(kind, 'is stopped')}"
        + (f" for another {format_duration(hold.until - rules.now)}" if hold.until else "")
        + f": {counted(total, 'job')} "
        + (f"due, the oldest for {rules.age(since)}" if is_dated else "waiting"),
        details=non_empty(
            f"It was paused {rules.age(hold.since)} ago." if hold.since else None,
            f"Waiting: {listed(list(dict.fromkeys(each.job or each.id for each in work)), 6)}.",
            None if is_dated else "The store keeps no times, so the worker may have stopped only a moment ago.",
        ),
        evidence={"due": total},
        next_step=f"{start}. {on_demand}"
        if kind == "no-worker"
        else "Find out whether that was intended. If not, undo it.",
    )
    return advised(finding, rules.halted(finding, Halt(queue=queue, work=work)))
