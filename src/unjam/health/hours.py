"""A job's last day, hour by hour."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from functools import lru_cache

from unjam.cron import Cadence
from unjam.model.memory import Hour
from unjam.model.report import Job

HOUR = timedelta(hours=1)
INSTANT = timedelta(microseconds=1)


def hour_of(moment: datetime) -> datetime:
    return moment.replace(minute=0, second=0, microsecond=0)


def last_day(now: datetime) -> list[datetime]:
    return [hour_of(now) - ago * HOUR for ago in range(23, -1, -1)]


def with_sightings(known: Mapping[datetime, Hour], job: Job, now: datetime) -> dict[datetime, Hour]:
    """Adds what a scan shows to a job's hours. Counts only grow, since a store trims its runs."""
    first = hour_of(now) - 23 * HOUR
    hours = {start: hour for start, hour in known.items() if start >= first}
    counted_until = max((start for start, hour in hours.items() if hour.missed), default=first)
    for moment, seen in sightings(job, counted_until, now):
        if (start := hour_of(moment)) >= first:
            hours[start] = Hour(*map(max, hours[start], seen)) if start in hours else seen
    return hours


def sightings(job: Job, counted_until: datetime, now: datetime) -> Iterator[tuple[datetime, Hour]]:
    for start, tally in job.activity.items():
        yield start, Hour(tally.succeeded, tally.failed)
    if job.last_success:
        yield job.last_success, Hour(succeeded=1)
    if job.last_error_at:
        yield job.last_error_at, Hour(failed=1)
    if job.overdue_since and job.missed_runs and not job.is_healthy:
        yield job.overdue_since, Hour(missed=1)
        start = hour_of(max(job.overdue_since, counted_until))
        while job.cadence and start <= now:
            end = min(start + HOUR - INSTANT, now)
            due = due_between(job.cadence, job.overdue_since, start, end)
            yield start, Hour(missed=min(due, job.missed_runs))
            # Most hours of a daily job are empty, so go straight to the next that is not.
            tick = job.cadence.next_after(start + HOUR - INSTANT) if job.cadence.pattern and not due else None
            start = hour_of(tick) if tick else start + HOUR


def due_between(cadence: Cadence, first: datetime, start: datetime, end: datetime) -> int:
    """Counts the runs that were due from `start` to `end`, and not before `first`."""
    if first >= start:
        return cadence.count_due(first, end) or 0
    if cadence.pattern:
        return ticks_between(cadence, start, end)
    return (cadence.count_due(first, end) or 0) - (cadence.count_due(first, start - INSTANT) or 0)


@lru_cache(maxsize=1024)  # When a worker dies, all its jobs ask this, and many share a pattern.
def ticks_between(cadence: Cadence, start: datetime, end: datetime) -> int:
    tick = cadence.next_after(start - INSTANT)
    return (tick and cadence.count_due(tick, end)) or 0
