"""Puts a job's detail together: from the facts of the last scan, and from one more read of its past runs."""

import logging
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from unjam.base.clock import EPOCH, is_later
from unjam.base.errors import UnjamError
from unjam.base.grouping import grouped
from unjam.base.text import counted, without_identifiers
from unjam.health.queues import HALTS
from unjam.health.rules import Rules
from unjam.model.detail import MAX_RUNS, JobDetail, JobQuery, Work
from unjam.model.facts import ActiveRun, DueWork, FailureGroup, Place, Queue, Run, Schedule
from unjam.model.report import Job, key_without_system
from unjam.service.impact import Impact
from unjam.service.session import Session

NEXT_RUNS = 5
MAX_WORK = 10

log = logging.getLogger("unjam")


def detail_of(job: Job, impact: Impact, session: Session) -> JobDetail:
    """`impact` is of the session's last scan. Another thread may be scanning meanwhile. Never raises."""
    findings, judged = tuple(impact.findings_of(job)), session.last_rules
    if (rules := judged.get(job.system)) is None:
        runs = newest_first(list(runs_in(job, ())))
        return JobDetail(job=job, now=impact.report.scanned_at, findings=findings, runs=runs)

    schedule = schedule_of(job, rules)
    queue = schedule.queue if schedule else next((f.queue_key for f in findings if f.queue == job.queue), None)
    failures = [group for group in rules.facts.failures if (group.job, group.queue) == (job.name, queue)]
    failed_ids = tuple(id for group in failures for id in group.ids[:1])[:MAX_RUNS]
    query = JobQuery(name=job.name, schedule=schedule.key if schedule else None, queue=queue, failed_ids=failed_ids)
    asked = {job.system: query}
    if schedule and schedule.uses_log:
        logs = ((name, s) for name, each in judged.items() for s in each.facts.schedules if s.is_log)
        asked |= {name: JobQuery(name=s.name, schedule=s.key) for name, s in logs if s.name == job.name}
    past, gaps = read_past_runs(session, judged, asked)
    if not past:
        past = list(runs_in(job, failures))

    current, ahead = work_around(query, rules)
    return JobDetail(
        job=job,
        now=rules.now,
        findings=findings,
        next_runs=tuple(islice(next_runs(job, schedule, rules.now), NEXT_RUNS)),
        current=tuple(current[:MAX_WORK]),
        ahead=tuple(ahead[:MAX_WORK]),
        queue_notes=tuple(notes_on(rules.queues.get(queue), rules.facts.runs, ahead[MAX_WORK:], current)),
        runs=newest_first(past),
        not_checked=tuple(gaps),
    )


def schedule_of(job: Job, rules: Rules[Any]) -> Schedule | None:
    """Also of a job that is missing."""
    known = {each.key: each for each in (*(e.schedule for e in rules.facts.expected), *rules.facts.schedules)}
    return known.get(job.key) or known.get(key_without_system(job.key, job.system))


def read_past_runs(
    session: Session, judged: dict[str, Rules[Any]], asked: dict[str, JobQuery]
) -> tuple[list[Run], list[str]]:
    runs: list[Run] = []
    gaps = []
    for system, query in asked.items():
        try:
            runs += session.scheduler(system).past_runs(judged[system].facts, query)
        except Exception as error:  # What the scan saw is still worth showing.
            log.debug("reading the runs of %s", query.name, exc_info=error)
            why = error if isinstance(error, UnjamError) else f"unjam failed with {type(error).__name__}"
            gaps.append(f"Its recent runs could not be read: {why}")
    return runs, gaps


def runs_in(job: Job, failures: Sequence[FailureGroup]) -> Iterator[Run]:
    """What the facts alone tell."""
    if job.last_success:
        yield Run(outcome="succeeded", ended=job.last_success)
    for group in failures:
        yield Run(id="".join(group.ids[:1]), outcome="failed", ended=group.last, error=group.reason)
    if job.last_error and all(is_later(job.last_error_at, group.last) for group in failures):
        yield Run(outcome="failed", ended=job.last_error_at, error=job.last_error)


def newest_first(runs: list[Run]) -> tuple[Run, ...]:
    """The latest, and beyond those the last success and each error's last run."""
    runs = sorted(runs, key=lambda run: run.at or EPOCH, reverse=True)
    told = {without_identifiers(run.error or "") for run in runs[:MAX_RUNS]}
    older = grouped(runs[MAX_RUNS:], lambda run: without_identifiers(run.error or ""))
    return (*runs[:MAX_RUNS], *islice((alike[0] for error, alike in older.items() if error not in told), MAX_WORK))


def next_runs(job: Job, schedule: Schedule | None, now: datetime) -> Iterator[datetime]:
    """Of one that is late, only the run that is due: when the next comes depends on when that starts."""
    cadence, moment = schedule and (schedule.timetable or schedule.cadence), job.next_run
    while moment:
        yield moment
        moment = cadence.next_after(moment) if cadence and moment > now else None


def work_around(job: JobQuery, rules: Rules[Any]) -> tuple[list[Work], list[Work]]:
    """Its own, and that of others which its oldest waiting work is behind."""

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
