"""The deadline: a schedule that has not succeeded in time has a finding, whatever the cause."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from msgspec import structs

from unjam.base.clock import earliest, format_duration, is_later, latest
from unjam.base.errors import Refused
from unjam.base.grouping import grouped
from unjam.base.text import listed, non_empty
from unjam.health.limits import is_usual
from unjam.health.rules import Missed, Rules, advised
from unjam.model.facts import ActiveRun, Extra, Facts, Schedule
from unjam.model.kinds import Catalogue
from unjam.model.repair import Repair
from unjam.model.report import MAX_IDS, SEVERITIES, Finding, Job, Severity, add_by_id, keyed_by_id

MISSED = "missed-run"
CRITICAL_AFTER_DEADLINES = 4
CLOCK_CHANGE = timedelta(hours=1)
SAME_TICK = timedelta(seconds=1)


def last_proof(schedule: Schedule) -> datetime | None:
    """Its last success or, where the store keeps no outcomes, its last start."""
    history = schedule.history
    return history.last_success if history.keeps == "outcomes" else latest(history.last_success, history.last_start)


def unproved_repair(schedule: Schedule, rules: Rules[Any]) -> datetime | None:
    """When it was repaired, if it has not run since."""
    repaired = rules.facts.repaired_schedules.get(schedule.key)
    if repaired is None or not is_later(repaired, last_proof(schedule)):
        return None
    # Where no run leaves a trace, a tick that has come and gone is all that can be waited for.
    first_tick = rules.tick_after(schedule.key, repaired) if schedule.history.keeps == "nothing" else None
    return None if first_tick and first_tick <= rules.now else repaired


def owed_runs(rules: Rules[Any], at_work: Sequence[ActiveRun]) -> dict[str, datetime]:
    """For each schedule that owes a run: when the oldest was due since which it has not succeeded."""
    runs, owed = grouped(at_work, lambda run: run.schedule), {}
    for schedule in rules.facts.schedules:
        if schedule.state not in ("ended", "unknown"):
            dues = (uncovered(due, schedule, runs.get(schedule.key, ()), rules) for due in unmet_ticks(schedule, rules))
            if (due := earliest(*dues)) and due <= rules.now:
                owed[schedule.key] = due
    return owed


def unmet_ticks(schedule: Schedule, rules: Rules[Any]) -> Iterator[datetime]:
    """The due times that the store shows no success for. Some may lie ahead."""
    history, proof = schedule.history, last_proof(schedule)
    for due in (schedule.next_due, schedule.missed_from):
        if due:  # It is still to run, so a success of another run only starts its wait again.
            yield max(due, proof or due)
    if history.owed_since and (proof is None or proof < history.owed_since):
        yield history.owed_since
    if history.complete_since and schedule.unchanged_since:
        # A scheduler whose clock is ahead of the store's has ended a run before it was due.
        proved_until = proof and proof + rules.source.grace_for(schedule.name, rules.queue_name(schedule.queue))
        if (
            proved_until
            and schedule.timetable
            and schedule.cadence
            and schedule.timetable.zone != schedule.cadence.zone
        ):
            proved_until += CLOCK_CHANGE  # Only the offset of its zone is known, and that may have changed since.
        start = latest(proved_until, history.complete_since, schedule.unchanged_since)
        if start and (tick := rules.tick_after(schedule.key, start)):
            yield tick


def uncovered(due: datetime, schedule: Schedule, runs: Sequence[ActiveRun], rules: Rules[Any]) -> datetime | None:
    """A run within its limit covers its own due time, and later ticks only if such a run is usual.

    Where runs are known to have ended sooner, those that pile up behind the first are as late as it is.
    """
    for run in sorted(runs, key=lambda run: run.started):
        following = rules.tick_after(schedule.key, due)
        is_its_own = due >= (run.due or run.started) - SAME_TICK or (
            not run.due and following and following > run.started
        )
        if not is_its_own or is_late_retry(run, rules):
            continue
        if rules.limit(run).origin == "configured" or is_usual(run, rules.now) or is_progressing(run, rules):
            return None
        if due <= run.started:
            if (later := rules.tick_after(schedule.key, run.started)) is None:
                return None
            due = later
            if schedule.history.last_success:
                break
    return due


def is_late_retry(run: ActiveRun, rules: Rules[Any]) -> bool:
    """A run that keeps failing or putting itself off is at work now and then, which proves nothing."""
    began_late = run.due is not None and run.started - run.due > rules.deadline(run.job, run.queue)
    return run.is_retry and began_late and rules.now - run.started <= rules.grace(run, run.queue)


def is_progressing(run: ActiveRun, rules: Rules[Any]) -> bool:
    deadline = rules.deadline(run.job, run.queue)
    if run.last_progress:
        return rules.now - run.last_progress <= deadline
    return run.progress_seen_since is not None and rules.now - run.progress_seen_since < deadline


def severity_of(schedule: Schedule, owed_since: datetime, rules: Rules[Any]) -> Severity | None:
    """None within the deadline."""
    lateness = rules.seen_at(schedule.queue) - owed_since - rules.lag(schedule)
    deadline = rules.deadline(schedule.name, schedule.queue)
    return "critical" if lateness > CRITICAL_AFTER_DEADLINES * deadline else "warning" if lateness > deadline else None


def with_deadlines(
    findings: list[Finding],
    owed: Mapping[str, datetime],
    at_work: Sequence[ActiveRun],
    rules: Rules[Any],
    kinds: Catalogue,
) -> list[Finding]:
    """Raises the finding that is the cause of each late schedule, and adds one for those that have none."""
    late = [(s, severity) for key in owed if (severity := severity_of(s := rules.schedules[key], owed[key], rules))]
    if not late:
        return findings
    by_id = keyed_by_id(findings)
    stopping = (f for f in by_id.values() if f.job_key and (kinds[f.kind].status or rules.explains_lateness(f)))
    own = grouped(stopping, lambda f: f.job_key)
    halts = {f.queue_key: f for f in by_id.values() if kinds[f.kind].halts}
    holders = {
        run.queue: run for run in sorted(at_work, key=lambda run: run.started, reverse=True) if run.holds != "record"
    }

    causes: dict[str, list[Finding]] = {}
    holder_of: dict[str, ActiveRun] = {}
    for schedule, severity in late:
        is_waiting = schedule.next_due is not None and schedule.next_due <= rules.now
        halt = (halts.get(None) or halts.get(schedule.queue)) if is_waiting else None
        causes[schedule.key] = [*own.get(schedule.key, ())[:1], *([halt] if halt else ())]
        holder = holders.get(schedule.queue) if is_waiting and schedule.queue in rules.queues else None
        if holder and rules.now - holder.started <= rules.grace(holder, holder.queue):
            holder = None
        if not causes[schedule.key]:
            causes[schedule.key] = [add_by_id(missed_run(schedule, severity, owed[schedule.key], holder, rules), by_id)]
            if holder and holder.schedule != schedule.key:
                holder_of[schedule.key] = holder

    for key, holder in holder_of.items():
        if culprit := next(iter(causes.get(holder.schedule or "", ())), None):
            by_id[causes[key][0].id] = replace(causes[key][0], caused_by=culprit.id)
    stopped: dict[str, list[tuple[Schedule, Severity]]] = {}
    for schedule, severity in late:
        for finding_id in {each for cause in causes[schedule.key] for each in with_its_causes(cause.id, by_id)}:
            stopped.setdefault(finding_id, []).append((schedule, severity))
    return [raised(f, stopped[f.id], owed, rules, kinds) if f.id in stopped else f for f in by_id.values()]


def with_its_causes(finding_id: str | None, by_id: Mapping[str, Finding]) -> list[str]:
    chain: list[str] = []
    while finding_id and finding_id in by_id and finding_id not in chain:
        chain.append(finding_id)
        finding_id = by_id[finding_id].caused_by
    return chain


def raised(
    finding: Finding,
    stopped: list[tuple[Schedule, Severity]],
    owed: Mapping[str, datetime],
    rules: Rules[Any],
    kinds: Catalogue,
) -> Finding:
    """The finding at the severity of the worst schedule that it stops, and naming them all."""
    names = tuple(dict.fromkeys(schedule.name for schedule, _ in stopped))
    severity = min((finding.severity, *(severity for _, severity in stopped)), key=SEVERITIES.index)
    finding = replace(finding, severity=severity, schedules=names)
    if finding.kind == MISSED:
        return finding
    first = min(owed[schedule.key] for schedule, _ in stopped)
    sentence = f"Past the deadline: {listed(names, 6)}, with no success since a run that was due {rules.ago(first)}."
    # Where a finding is about a whole queue, programs look for a job's name among its ids.
    named = names[: MAX_IDS // 2] if kinds[finding.kind].halts else ()
    return replace(finding, details=(*finding.details, sentence), ids=(*finding.ids[: MAX_IDS - len(named)], *named))


def missed_run(
    schedule: Schedule, severity: Severity, owed_since: datetime, holder: ActiveRun | None, rules: Rules[Any]
) -> Finding:
    history, deadline = schedule.history, rules.deadline(schedule.name, schedule.queue)
    verb = "started" if history.keeps == "starts" else "succeeded"
    proof = last_proof(schedule)
    finding = rules.finding(
        MISSED,
        severity,
        queue=schedule.queue,
        job=schedule.name,
        job_key=schedule.key,
        scope=schedule.key,
        since=owed_since,
        summary=f"{schedule.name} has not {verb} since a run that was due {rules.ago(owed_since)}",
        details=non_empty(
            *what_the_store_shows(schedule, holder, rules),
            f"Its deadline is {format_duration(deadline)}"
            + (f"; it last {verb} {rules.ago(proof)}." if proof else "."),
        ),
        evidence={
            "due": owed_since,
            "deadline": deadline,
            "last_success": history.last_success,
            "last_error": history.last_error,
        },
        next_step="Fix the cause of this error." if history.failure_streak else "",
        repair=making_up(schedule, owed_since, rules),
    )
    return advised(finding, rules.missed(finding, Missed(schedule=schedule, owed_since=owed_since)))


def what_the_store_shows(schedule: Schedule, holder: ActiveRun | None, rules: Rules[Any]) -> Iterator[str]:
    history, queue = schedule.history, rules.queues.get(schedule.queue)
    if history.failure_streak and history.last_error:
        when = f" {rules.ago(history.last_error_at)}" if history.last_error_at else ""
        yield f"Its last attempt failed{when}: {history.last_error}"
    if schedule.retry_at:
        yield f"The next attempt is {rules.ago(max(schedule.retry_at, rules.now))}."
    if schedule.extra_runs:
        yield "An extra run is queued, and has yet to start."
    elif is_later(ordered := rules.facts.extra_run_orders.get(schedule.key), last_proof(schedule)) and ordered:
        yield f"An extra run was ordered {rules.ago(ordered)}, and shows no success. `unjam run-now` queues another."
    if holder:
        who = "its own earlier run" if holder.schedule == schedule.key else holder.job
        yield f"Its tick waits behind {who}, which has been running for {rules.age(holder.started)}."
    elif queue and schedule.next_due and schedule.next_due <= rules.now:
        total = sum(work.count for work in queue.due) + queue.unread
        if queue.hold == "limited":
            yield f"Its tick waits for the queue's rate limit, which ends {rules.ago(queue.held_until or rules.now)}."
        elif queue.has_no_worker:
            yield "Its tick waits, and the queue has no worker."
        elif total > 1:
            yield f"Its tick waits among {total:,} due jobs."
    if repaired := unproved_repair(schedule, rules):
        yield f"It was repaired {rules.ago(repaired)}, and has yet to succeed."


def making_up(schedule: Schedule, owed_since: datetime, rules: Rules[Any]) -> Repair | None:
    """One extra run, where nothing else would run the job within another deadline. A second only if that one failed."""
    ordered = rules.facts.extra_run_orders.get(schedule.key)
    if ordered and ordered >= owed_since and not is_later(schedule.history.last_error_at, ordered):
        return None
    soon = rules.now + rules.deadline(schedule.name, schedule.queue)
    will_run = schedule.retry_at or schedule.extra_runs or schedule.key in rules.runs_of
    if schedule.can_run_now and not will_run and (schedule.next_due is None or schedule.next_due > soon):
        with suppress(Refused):
            return rules.extra_run(schedule)
    return None


def with_known_misses(facts: Facts[Extra], owing: Mapping[str, Job]) -> Facts[Extra]:
    """A miss that an earlier scan saw still holds while the same tick is awaited, though the store may forget it."""

    def remembering(schedule: Schedule) -> Schedule:
        job = owing.get(schedule.key)
        if job is None or job.next_run != schedule.next_due or not is_later(job.next_run, facts.now) or job.extra_runs:
            return schedule
        owed_since = earliest(job.owed_since, schedule.history.owed_since)
        return structs.replace(schedule, history=structs.replace(schedule.history, owed_since=owed_since))

    return structs.replace(facts, schedules=list(map(remembering, facts.schedules))) if owing else facts
