"""Why a queue with due work does not move. Exactly one reason is the cause."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

from unjam.base.clock import format_duration, latest
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed, non_empty, toml_key
from unjam.health.backlogs import draining, falling_behind
from unjam.health.limits import plain_limit
from unjam.health.rules import Halt, Overdue, Rules, advised
from unjam.health.runs import abandoned_runs, is_stuck, stuck_runs
from unjam.model.facts import ActiveRun, DueWork, Queue
from unjam.model.report import Finding

LONGEST_RATE_LIMIT = timedelta(days=1)
PICK_UP_TIME = timedelta(seconds=1)  # What a healthy worker may take.
HALT_KINDS = {
    "no-worker": "no-worker",
    "paused": "queue-paused",
    "capped": "concurrency-zero",
    "limited": "rate-limited-too-long",
}


@dataclass
class QueueHealth:
    """What the queues show of their schedules, by key."""

    findings: list[Finding] = field(default_factory=list)
    late_since: dict[str | None, datetime] = field(default_factory=dict)
    running: set[str | None] = field(default_factory=set)
    at_work: list[ActiveRun] = field(default_factory=list)  # The runs that are within their limits.
    blocked: set[str | None] = field(default_factory=set)  # No tick follows until a stuck run ends.


def judge_queues(rules: Rules[Any], store_fault: Finding | None) -> QueueHealth:
    """`store_fault` is why no worker of this store can move a job."""
    health = QueueHealth()
    for queue, runs in queues_with_runs(rules):
        stuck = [run for run in runs if is_stuck(run, rules)]
        stuck_ids = {(run.scope, run.id) for run in stuck}
        at_work = [run for run in runs if run.owner != "dead" and (run.scope, run.id) not in stuck_ids]
        health.running |= {run.schedule for run in (*at_work, *(run for run in stuck if run.holds != "record"))}
        health.at_work += at_work
        health.blocked |= {run.schedule for run in stuck if run.holds == "schedule"}

        due, now = sorted(queue.due, key=lambda work: work.since), rules.seen_at(queue.key)
        late = [work for work in due if now - work.since > rules.grace(work, queue.key)]
        findings, stands_still = standstill(rules, queue, late, runs, stuck, at_work, store_fault)
        health.findings += findings
        if stands_still:  # What is due will not be picked up within the grace either.
            late += [work for work in due if now - work.since > PICK_UP_TIME + rules.lag(work)]
        for work in late:
            health.late_since.setdefault(work.schedule, work.since)
    return health


def queues_with_runs(rules: Rules[Any]) -> Iterator[tuple[Queue, list[ActiveRun]]]:
    """The reported queues, then one for each schedule that has none and is due, then one for the remaining runs."""
    in_queue = grouped(rules.facts.runs, lambda run: run.queue if run.queue in rules.queues else None)
    yield from ((queue, in_queue.get(queue.key, [])) for queue in rules.facts.queues)
    alone = grouped(in_queue.get(None, ()), lambda run: run.schedule)
    for s in rules.facts.schedules:
        if s.queue not in rules.queues and s.state == "active" and s.next_due and s.next_due < rules.now:
            work = DueWork(id=s.key, job=s.name, schedule=s.key, since=s.next_due, lag=s.lag)
            yield Queue(key=s.queue or "", due=[work]), alone.pop(s.key, [])
    yield Queue(key=""), [run for runs in alone.values() for run in runs]


def standstill(
    rules: Rules[Any],
    queue: Queue,
    late: list[DueWork],
    runs: Sequence[ActiveRun],
    stuck: Sequence[ActiveRun],
    at_work: Sequence[ActiveRun],
    store_fault: Finding | None,
) -> tuple[list[Finding], bool]:
    """The queue's findings, and whether nothing in it can start."""
    moved, now = queue.last_moved, rules.seen_at(queue.key)
    waiting = [work for work in late if moved is None or now - moved > rules.grace(work, queue.key)]
    starving = [] if queue.hold in ("paused", "capped") else not_waiting_their_turn(waiting, rules, queue, at_work)
    has_no_worker = bool(starving) and queue.has_no_worker
    if (queue.hold and not has_no_worker) or (has_no_worker and rules.source.is_on_demand(queue.name)):
        has_no_worker = False
        starving = []

    # A backlog starves only from when the queue stopped, however old it is.
    hung = list(stuck_runs(rules, queue, stuck, latest(starving[0].since, moved) if starving else None))
    abandoned = list(abandoned_runs(rules, queue, runs, holds_up_queue=bool(starving) and queue.is_full))
    findings: list[Finding] = []
    if has_no_worker and not store_fault:
        findings = [halted(rules, Halt(queue=queue, reason="no-worker", work=starving))]
        abandoned = [replace(finding, caused_by=findings[0].id) for finding in abandoned]
    elif starving:
        holders = [f for f in hung if any(run.id in f.ids and run.holds != "record" for run in stuck)]
        culprit = next(iter(holders or (abandoned if queue.is_full else [])), None)
        may_be_down = any(run.owner == "unknown" for run in stuck)
        findings = list(overdue(rules, queue, starving, culprit, store_fault, may_be_down=may_be_down))
    elif waiting and queue.hold and is_held_too_long(queue, rules):
        findings = [halted(rules, Halt(queue=queue, reason=queue.hold, work=waiting))]
    stands_still = bool(findings) and not any(is_passed_over(work, queue, rules) for work in starving)
    if queue.front:
        findings += draining(rules, queue, late, {work.job for work in starving})
    if not (findings or starving) and late:
        findings += falling_behind(rules, queue, late)
    return [*findings, *hung, *abandoned], stands_still


def not_waiting_their_turn(
    late: list[DueWork], rules: Rules[Any], queue: Queue, at_work: Sequence[ActiveRun]
) -> list[DueWork]:
    """Late work is only a backlog while a run is within its limit, unless it has been passed over."""
    at_work = [run for run in at_work if run.holds != "record"]
    if not queue.is_in_order:
        return [] if at_work else late
    turns = [run.started - rules.limit(run).duration for run in at_work]
    turns += [queue.front - plain_limit(rules.source)] if queue.front else []
    first_turn = min(turns, default=rules.now)
    return [work for work in late if work.since < first_turn]


def is_passed_over(work: DueWork, queue: Queue, rules: Rules[Any]) -> bool:
    return queue.last_tick is not None and queue.last_tick - work.since > rules.grace(work, queue.key)


def is_held_too_long(queue: Queue, rules: Rules[Any]) -> bool:
    if queue.hold == "limited":
        return queue.held_until is not None and queue.held_until - rules.now > LONGEST_RATE_LIMIT
    return queue.held_since is None or rules.now - queue.held_since > rules.source.grace_for(None, queue.name)


def halted(rules: Rules[Any], halt: Halt) -> Finding:
    queue, since = halt.queue, halt.work[0].since
    total = sum(work.count for work in queue.due) + queue.unread
    on_demand = f"If it is worked on demand, set on_demand = true under [sources.NAME.queue.{toml_key(queue.name)}]."
    why = {
        "no-worker": "has no worker",
        "paused": "is paused",
        "capped": "has a global concurrency of 0",
        "limited": f"is rate-limited for another {format_duration((queue.held_until or rules.now) - rules.now)}",
    }
    is_parked = halt.reason == "no-worker" and queue.was_never_worked and not any(w.schedule for w in queue.due)
    start = "If it should have a worker, start one" if is_parked else "Start the worker, or find out why it exited"
    finding = rules.finding(
        HALT_KINDS[halt.reason],
        "info" if is_parked else "critical",
        queue=queue.key,
        count=total,
        ids=(work.id for work in halt.work),
        since=since,
        summary=f"{queue.name} {why[halt.reason]}: {counted(total, 'job')} due for up to {rules.age(since)}",
        details=non_empty(
            f"It was {queue.hold} {rules.age(queue.held_since)} ago." if queue.held_since else None,
            f"Next in line: {listed(list(dict.fromkeys(work.job or work.id for work in halt.work)), 6)}.",
        ),
        evidence={"due": total},
        next_step=f"{start}. {on_demand}" if halt.reason == "no-worker" else "Find out whether that is deliberate.",
    )
    return advised(finding, rules.halted(finding, halt))


def overdue(
    rules: Rules[Any],
    queue: Queue,
    starving: list[DueWork],
    culprit: Finding | None,
    store_fault: Finding | None,
    *,
    may_be_down: bool,
) -> Iterator[Finding]:
    """Without a culprit the oldest work is the cause, since one idle worker holds it all up."""
    plain_names = {work.job for work in starving if not work.schedule}
    is_lumped = len(plain_names) > (1 if queue.unread else rules.max_job_names)
    groups = grouped(starving, lambda work: (None if is_lumped and not work.schedule else work.job, work.schedule))
    first = culprit or store_fault
    for (job, schedule), work in groups.items():
        since, passed_over = work[0].since, is_passed_over(work[0], queue, rules)
        cause, behind = (None, None) if passed_over else (first, culprit)
        count = sum(each.count for each in work) + (0 if schedule else queue.unread)
        missed = rules.missed_runs(rules.schedules.get(schedule), since)
        finding = rules.finding(
            "pending-too-long" if queue.key in rules.queues else "overdue-task",
            # Behind a live run that may just be slow, it is no worse than that run.
            cause.severity if cause and not may_be_down else "critical",
            queue=queue.key,
            job=job,
            job_key=schedule,
            count=count,
            ids=(each.id for each in work),
            since=since,
            summary=f"{job or 'Work'} has been due for {rules.age(since)}"
            + (f", {counted(missed, 'run')} missed" if missed else f", {counted(count, 'job')} waiting"),
            details=(f"It waits behind {behind.job}." if behind else "Nothing has started it.",),
            evidence={"due": since},
            caused_by=cause.id if cause else None,
            next_step="" if behind else "Look at the process that should start it: it may be down or paused.",
            lasting_fix=f"It runs again once {behind.job} lets go of its slot." if behind else "",
        )
        condition = Overdue(queue=queue, work=work, culprit=behind, is_passed_over=passed_over)
        finding = advised(finding, rules.overdue(finding, condition))
        first = first or (None if passed_over else finding)
        yield finding
