"""The deadline: a schedule that has not succeeded in time has a finding, whatever the cause."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from unjam.base.clock import format_duration, is_later
from unjam.base.errors import Refused
from unjam.base.grouping import grouped
from unjam.base.text import listed, non_empty
from unjam.health.causes import with_its_causes
from unjam.health.owed import severity_of
from unjam.health.rules import Missed, Rules, advised
from unjam.health.waiting import total_due
from unjam.model.facts import ActiveRun, Queue, Schedule, Stop
from unjam.model.kinds import Catalogue
from unjam.model.repair import Repair
from unjam.model.report import FIX_THE_ERROR, MISSED, SEVERITIES, Finding, Severity, add_by_id


def with_deadlines(
    findings: Mapping[str, Finding],
    owed: Mapping[str, datetime],
    at_work: Sequence[ActiveRun],
    rules: Rules[Any],
    kinds: Catalogue,
) -> list[Finding]:
    """Raises the finding that is the cause of each late schedule, and adds one for those that have none."""
    late = [(s, severity) for key in owed if (severity := severity_of(s := rules.schedules[key], owed[key], rules))]
    by_id = dict(findings)
    stopping = (
        f
        for f in by_id.values()
        if f.job_key and ((kinds[f.kind].status and not f.is_hazard) or rules.explains_lateness(f))
    )
    own = grouped(stopping, lambda f: f.job_key)
    halts = {f.queue_key if f.queue else None: f for f in by_id.values() if kinds[f.kind].halts and not f.job}
    dispatcher_of = {work.schedule: each.key for each in rules.facts.dispatchers for work in each.due}
    holders = {
        run.queue: run for run in sorted(at_work, key=lambda run: run.started, reverse=True) if run.holds != "record"
    }

    causes: dict[str, list[Finding]] = {}
    holder_of: dict[str, ActiveRun] = {}
    for schedule, severity in late:
        is_waiting = schedule.is_due(rules.now)
        places = (None, schedule.queue, dispatcher_of.get(schedule.key)) if is_waiting else ()
        halt = next((halts[place] for place in places if place in halts), None)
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
    return [raised(f, stopped[f.id], owed, rules) if f.id in stopped else f for f in by_id.values()]


def raised(
    finding: Finding, stopped: list[tuple[Schedule, Severity]], owed: Mapping[str, datetime], rules: Rules[Any]
) -> Finding:
    """Gives a finding the severity of the worst schedule that it stops, and the names of them all."""
    names = tuple(dict.fromkeys(schedule.name for schedule, _ in stopped))
    severity = min((finding.severity, *(severity for _, severity in stopped)), key=SEVERITIES.index)
    first = min(owed[schedule.key] for schedule, _ in stopped)
    sentence = f"Past the deadline: {listed(names, 6)}, with no success since a run that was due {rules.ago(first)}."
    details = finding.details if finding.kind == MISSED else (*finding.details, sentence)
    schedules = tuple(dict.fromkeys((*names, *finding.schedules)))
    return replace(finding, severity=severity, schedules=schedules, details=details)


def missed_run(
    schedule: Schedule, severity: Severity, oldest_missed_due: datetime, holder: ActiveRun | None, rules: Rules[Any]
) -> Finding:
    history, deadline = rules.summary(schedule), rules.deadline(schedule.name, schedule.queue)
    proof = history.last_run
    verb = "succeeded" if proof == history.last_success else "started"
    why_it_waits, step = obstacle_to(schedule, holder, rules)
    finding = rules.finding(
        MISSED,
        severity,
        queue=schedule.queue,
        job=schedule.name,
        job_key=schedule.key,
        scope=schedule.key,
        since=oldest_missed_due,
        summary=f"{schedule.name} has not {verb} since a run that was due {rules.ago(oldest_missed_due)}",
        details=non_empty(
            *what_the_store_shows(schedule, why_it_waits, rules),
            f"Its deadline is {format_duration(deadline)}"
            + (f"; it last {verb} {rules.ago(proof)}." if proof else "."),
        ),
        evidence={
            "due": oldest_missed_due,
            "deadline": deadline,
            "last_success": history.last_success,
            "last_error": history.last_error,
        },
        next_step=FIX_THE_ERROR if history.has_failed else "",
        repair=catch_up_repair(schedule, oldest_missed_due, rules),
    )
    finding = advised(finding, rules.missed(finding, Missed(schedule=schedule, owed_since=oldest_missed_due)))
    return replace(finding, next_step=finding.next_step or step)


def obstacle_to(schedule: Schedule, holder: ActiveRun | None, rules: Rules[Any]) -> tuple[str, str]:
    """Says what the due run waits for, and what to do about that. Both are empty if nothing shows."""
    if holder:
        who = "its own earlier run" if holder.schedule == schedule.key else holder.job
        state = "has been running" if holder.is_start_exact else "has been with a worker"
        return (
            f"Its run waits behind {who}, which {state} for {rules.age(holder.started)}.",
            f"Check whether {holder.job} hangs. If it does, restart the process that runs it.",
        )
    queue = rules.queues.get(schedule.queue) if schedule.is_due(rules.now) else None
    match queue:
        case Queue(stop=Stop(until=datetime() as until)):
            why = f"Its run waits for the queue's rate limit, which ends {rules.ago(until)}."
            return why, "Raise the rate limit, if the run cannot wait."
        case Queue(has_no_worker=True):
            return "Its run waits, and the queue has no worker.", "Start a worker."
        case Queue(full_since=datetime() as since):
            why = f"Its run waits, and no worker has asked for work for {rules.age(since)}."
            return why, "Check whether the workers hang. If they are only busy, add one."
    if queue and (total := total_due(queue)) > 1:
        return f"Its run waits among {total:,} due jobs.", "Add workers until the due jobs have been started."
    return "", ""


def what_the_store_shows(schedule: Schedule, why_it_waits: str, rules: Rules[Any]) -> Iterator[str]:
    history = rules.summary(schedule)
    if history.has_failed and history.last_error:
        when = f" {rules.ago(history.last_error_at)}" if history.last_error_at else ""
        yield f"Its last attempt failed{when}: {history.last_error}"
    if schedule.retry_at:
        yield f"The next attempt is {rules.ago(max(schedule.retry_at, rules.now))}."
    if schedule.extra_runs:
        yield "An extra run is queued, and has not started yet."
    elif is_later(ordered := rules.past.extra_runs.get(schedule.key), history.last_run) and ordered:
        yield f"An extra run was ordered {rules.ago(ordered)}, and has not succeeded. `unjam run-now` queues another."
    yield why_it_waits
    if is_later(repaired := rules.past.repaired.get(schedule.key), history.last_run) and repaired:
        yield f"It was repaired {rules.ago(repaired)}, and has yet to succeed."


def catch_up_repair(schedule: Schedule, oldest_missed_due: datetime, rules: Rules[Any]) -> Repair | None:
    """Offers one extra run, if nothing else would run the job within another deadline.

    It offers a second only if the first has failed.
    """
    ordered = rules.past.extra_runs.get(schedule.key)
    if ordered and ordered >= oldest_missed_due and not is_later(rules.summary(schedule).last_error_at, ordered):
        return None
    soon = rules.now + rules.deadline(schedule.name, schedule.queue)
    will_run = schedule.retry_at or schedule.extra_runs or schedule.key in rules.runs_of
    if schedule.can_run_now and not will_run and (schedule.next_due is None or schedule.next_due > soon):
        with suppress(Refused):
            return rules.extra_run(schedule)
    return None
