"""Each schedule's line in the job list: its status and its missed runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from unjam.health.deadlines import last_proof, severity_of, unproved_repair
from unjam.health.queues import QueueHealth
from unjam.health.rules import Rules
from unjam.model.facts import Schedule
from unjam.model.kinds import Catalogue, JobStatus
from unjam.model.report import Finding, Job, Proof


def jobs_of(rules: Rules[Any], health: QueueHealth, owed: Mapping[str, datetime]) -> Iterator[Job]:
    for schedule in rules.facts.schedules:
        late_since, owed_since = health.late_since.get(schedule.key), owed.get(schedule.key)
        status = status_of(schedule, health, owed_since, rules)
        has_stopped = schedule.state == "broken" or schedule.key in health.blocked
        if late_since or has_stopped:
            first_missed = schedule.missed_from or late_since or schedule.next_due
        else:
            first_missed = owed_since if status == "overdue" else None
        yield job_of(
            schedule,
            rules,
            status,
            first_missed if first_missed and first_missed <= rules.now else None,
            next_run=None if has_stopped else schedule.next_due,
            owed_since=owed_since,
        )


def status_of(schedule: Schedule, health: QueueHealth, owed_since: datetime | None, rules: Rules[Any]) -> JobStatus:
    """Before any finding about it overrules that."""
    history = schedule.history
    is_past_deadline = owed_since is not None and severity_of(schedule, owed_since, rules) is not None
    if schedule.state == "ended":
        return "ended"
    if schedule.key in health.running and not is_past_deadline:
        return "running"
    if schedule.state == "broken":
        return "stopped"
    if schedule.key in health.late_since:
        return "overdue"
    if history.failure_streak:
        return "failing"
    grace = rules.source.grace_for(schedule.name, rules.queue_name(schedule.queue)) + rules.lag(schedule)
    if is_past_deadline or (owed_since and rules.seen_at(schedule.queue) - owed_since > grace):
        return "overdue"
    if schedule.state == "unknown":
        return "unknown"
    is_yet_to_run = history.last_success is None and (history.is_logged or schedule.cadence is None)
    return "waiting" if is_yet_to_run or unproved_repair(schedule, rules) else "ok"


def proof_of(schedule: Schedule) -> Proof:
    if last_proof(schedule):
        return "success" if schedule.history.keeps == "outcomes" else "start"
    return "not-due" if schedule.is_new else "none"


def job_of(
    schedule: Schedule,
    rules: Rules[Any],
    status: JobStatus,
    overdue_since: datetime | None,
    next_run: datetime | None = None,
    owed_since: datetime | None = None,
) -> Job:
    history, cadence = schedule.history, schedule.cadence
    is_untimed = status == "missing" and schedule.next_due is None
    is_untimed |= schedule.state == "logged" and not (cadence or schedule.timetable)
    if schedule.state == "unknown" or (cadence and cadence.problem) or is_untimed:
        missed = None
    else:
        missed = (rules.missed_runs(schedule, overdue_since) or 1) if overdue_since else 0
    return Job(
        source=rules.source.name,
        queue=rules.queue_name(schedule.queue),
        name=schedule.name,
        key=schedule.key,
        cadence=cadence,
        status=status,
        last_success=history.last_success,
        last_error=history.last_error,
        last_error_at=history.last_error_at,
        next_run=next_run,
        overdue_since=overdue_since,
        missed_runs=missed,
        owed_since=owed_since,
        proof=proof_of(schedule),
        extra_runs=schedule.extra_runs,
        file=schedule.file,
        activity=history.activity,
        permanent=schedule.is_permanent,
        can_run_now=schedule.can_run_now,
    )


def with_statuses(jobs: Iterable[Job], findings: Sequence[Finding], kinds: Catalogue) -> tuple[Job, ...]:
    """Each job takes its status from the first finding about it that needs attention. Stopped outranks failing."""
    verdicts = [(f.job_key, status) for f in findings if f.needs_attention and (status := kinds[f.kind].status)]
    verdicts.sort(key=lambda verdict: verdict[1] == "failing")
    statuses = dict(reversed(verdicts))
    judged = (replace(job, status=statuses[job.key]) if job.key in statuses else job for job in jobs)
    return tuple(sorted(judged, key=lambda job: (job.queue or "", job.name)))
