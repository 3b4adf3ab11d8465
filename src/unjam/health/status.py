"""Each schedule's line in the job list: its status and its missed runs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from unjam.health.queues import QueueHealth
from unjam.health.rules import Rules
from unjam.model.facts import Schedule
from unjam.model.kinds import Catalogue, JobStatus
from unjam.model.report import Finding, Job


def jobs_of(rules: Rules[Any], health: QueueHealth) -> Iterator[Job]:
    for schedule in rules.facts.schedules:
        late_since = health.late_since.get(schedule.key)
        has_stopped = schedule.state == "broken" or schedule.key in health.blocked
        first_missed = schedule.missed_from or late_since or schedule.next_due if late_since or has_stopped else None
        yield job_of(
            schedule,
            rules,
            status_of(schedule, health),
            first_missed if first_missed and first_missed <= rules.now else None,
            None if has_stopped else schedule.next_due,
        )


def status_of(schedule: Schedule, health: QueueHealth) -> JobStatus:
    """Before any finding about it overrules that."""
    history = schedule.history
    if schedule.state == "ended":
        return "ended"
    if schedule.key in health.running:
        return "running"
    if schedule.state == "broken":
        return "stopped"
    if schedule.key in health.late_since:
        return "overdue"
    if history.failure_streak:
        return "failing"
    if schedule.state == "unknown":
        return "unknown"
    is_yet_to_run = history.last_success is None and (history.is_logged or schedule.cadence is None)
    return "waiting" if is_yet_to_run else "ok"


def job_of(
    schedule: Schedule,
    rules: Rules[Any],
    status: JobStatus,
    overdue_since: datetime | None,
    next_run: datetime | None = None,
) -> Job:
    history, cadence = schedule.history, schedule.cadence
    is_untimed = status == "missing" and schedule.next_due is None
    if schedule.state in ("unknown", "logged") or (cadence and cadence.problem) or is_untimed:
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
