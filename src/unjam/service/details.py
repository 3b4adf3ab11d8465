"""Puts a job's detail together: from the facts of the last scan, and from one more read of its past runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import count, islice
from typing import Any

from unjam.base.text import counted
from unjam.health.queues import HALTS
from unjam.health.rules import Rules
from unjam.model.detail import MAX_RUNS, JobDetail, JobQuery, Work
from unjam.model.facts import ActiveRun, DueWork, FailureGroup, Place, Queue, Run, Schedule
from unjam.model.record import NOTHING_RECORDED, PlainJob, Recorded
from unjam.model.report import Job, key_without_system
from unjam.service.impact import Impact
from unjam.service.past_runs import (
    errors_of,
    in_the_facts,
    in_the_record,
    in_the_store,
    left_out,
    newest_first,
    trend_of,
)
from unjam.service.session import Session

NEXT_RUNS = 5
MAX_WORK = 10


def detail_of(job: Job, impact: Impact, session: Session) -> JobDetail:
    """Gives a job in full, from the last scan and its `impact`. It never raises, and another thread may be scanning."""
    findings, judged = tuple(impact.findings_of(job)), session.last_rules
    if (rules := judged.get(job.system)) is None:
        return with_runs(JobDetail(job=job, now=impact.report.scanned_at, findings=findings), session, job.recorded)

    schedule = schedule_of(job, rules)
    queue = schedule.queue if schedule else next((f.queue_key for f in findings if f.queue == job.queue), None)
    failures = [group for group in rules.facts.failures if (group.job, group.queue) == (job.name, queue)]
    failed_ids = tuple(id for group in failures for id in group.ids[:1])[:MAX_RUNS]
    query = JobQuery(name=job.name, schedule=schedule.key if schedule else None, queue=queue, failed_ids=failed_ids)
    asked = {job.system: query}
    if schedule and schedule.uses_log:
        logs = ((name, s) for name, each in judged.items() for s in each.facts.schedules if s.is_log)
        asked |= {name: JobQuery(name=s.name, schedule=s.key) for name, s in logs if s.name == job.name}
    is_in_store = job.system in session.candidates and job.name not in session.source.check_ins
    stored, gaps = in_the_store(session, judged, asked if is_in_store else {})

    current, ahead = work_around(query, rules)
    detail = JobDetail(
        job=job,
        now=rules.now,
        findings=findings,
        next_runs=tuple(islice(next_runs(job, schedule, rules.now), NEXT_RUNS)),
        current=tuple(current[:MAX_WORK]),
        ahead=tuple(ahead[:MAX_WORK]),
        queue_notes=tuple(notes_on(rules.queues.get(queue), rules.facts.runs, ahead[MAX_WORK:], current)),
        not_checked=tuple(gaps),
    )
    plain = rules.past.record.jobs.get(PlainJob(queue or "", job.name), NOTHING_RECORDED)
    detail = with_runs(detail, session, job.recorded if schedule else plain, stored, failures)
    if schedule and stored:
        return replace(detail, left_out=tuple(left_out(detail.runs, schedule.history.retention, job.heard_since)))
    if plain.id and not schedule:
        return replace(
            detail, left_out=("A job without a schedule is only counted. The list has what the store keeps.",)
        )
    return detail


def with_runs(
    detail: JobDetail,
    session: Session,
    recorded: Recorded,
    stored: Sequence[Run] = (),
    failures: Sequence[FailureGroup] = (),
) -> JobDetail:
    """Adds past runs, errors and the trend. If the store and the record list no run, the facts give a few."""
    rows, details, gaps = in_the_record(session, recorded)
    runs = newest_first(stored if stored or rows else list(in_the_facts(detail.job, failures)), rows)
    return replace(
        detail,
        runs=runs,
        errors=errors_of(runs, details),
        trend=trend_of(recorded, details, detail.job.heard_since),
        not_checked=(*detail.not_checked, *gaps),
    )


def schedule_of(job: Job, rules: Rules[Any]) -> Schedule | None:
    """Finds a job's schedule, also where that is missing from the store."""
    known = {each.key: each for each in (*(e.schedule for e in rules.facts.expected), *rules.facts.schedules)}
    return known.get(job.key) or known.get(key_without_system(job.key, job.system))


def next_runs(job: Job, schedule: Schedule | None, now: datetime) -> Iterator[datetime]:
    """Yields the next due times. A late job has only one, since the others depend on when that run starts."""
    cadence, moment = schedule and (schedule.timetable or schedule.cadence), job.next_run
    left, end = (schedule.runs_left, schedule.ends) if schedule else (None, None)
    for number in count(1):
        if moment is None or (number > 1 and end and moment > end) or number > (left or number):
            return
        yield moment
        moment = cadence.next_after(moment) if cadence and moment > now else None


def work_around(job: JobQuery, rules: Rules[Any]) -> tuple[list[Work], list[Work]]:
    """Gives the job's own work, and other work that is ahead of its oldest waiting run."""

    def is_own(work: ActiveRun | DueWork) -> bool:
        return work.schedule == job.schedule and (job.schedule is not None or work.job == job.name)

    runs = sorted((run for run in rules.facts.runs if run.queue == job.queue), key=lambda run: run.started)
    due = sorted(rules.queues[job.queue].due if job.queue in rules.queues else (), key=lambda work: work.since)
    everything: list[ActiveRun | DueWork] = [*runs, *due]
    own = [as_work(work) for work in everything if is_own(work)]
    if (oldest := next(filter(is_own, due), None)) is None:
        return own, []
    before: list[ActiveRun | DueWork] = [*(run for run in runs if run.holds != "record"), *due[: due.index(oldest)]]
    return own, [as_work(work) for work in before if not is_own(work)]


def as_work(work: ActiveRun | DueWork) -> Work:
    if isinstance(work, DueWork):
        return Work(work.id, work.job, "waiting", work.since, work.count)
    return Work(work.id, work.job, "abandoned" if work.owner == "dead" else "running", work.started)


def notes_on(
    queue: Place | None, runs: Sequence[ActiveRun], more_ahead: Sequence[Work], current: Sequence[Work]
) -> Iterator[str]:
    if more_ahead:
        yield f"{counted(sum(work.size for work in more_ahead), 'more job is', 'more jobs are')} ahead of it."
    if queue is None:
        return
    if queue.unread and any(work.state == "waiting" for work in current):
        yield f"{counted(queue.unread, 'more job waits', 'more jobs wait')} in the queue, before or behind it."
    if isinstance(queue, Queue) and queue.stop and queue.stop.kind in HALTS:
        yield f"The queue {HALTS[queue.stop.kind]}."
    if isinstance(queue, Queue) and queue.has_no_worker:
        yield "The queue has no worker."
    elif any(run.holds == "queue" and run.queue == queue.key for run in runs):
        yield "Every slot that the queue may use is taken."
