"""What earlier rounds saw of each job, and what that adds to a scan."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from unjam.base.clock import is_later
from unjam.base.handles import handle_of
from unjam.cron import Cadence
from unjam.model.report import Job
from unjam.watch.hours import Hour, with_news


@dataclass(frozen=True, kw_only=True)
class Remembered:
    key: str
    name: str
    queue: str | None = None
    system: str = ""
    cadence: Cadence | None = None
    is_scheduled: bool = False  # It had a schedule that was to go on, so it is missed if it goes.
    permanent: bool = True
    next_run: datetime | None = None
    last_success: datetime | None = None
    last_error: str | None = None
    last_error_at: datetime | None = None
    hours: dict[datetime, Hour] = field(default_factory=dict)
    gone_at: datetime | None = None  # The round that first missed it.
    wiped_with: int = 0  # How many went in that round, if none of its store or of its queue stayed.

    @property
    def is_surely_missed(self) -> bool:
        return self.permanent or self.wiped_with > 0

    def as_job(self, source: str, now: datetime) -> Job:
        """Its row while the store does not show it."""
        is_late = self.gone_at and self.is_surely_missed and self.next_run and self.next_run < now
        due = self.next_run if is_late else None
        return Job(
            source=source,
            key=self.key,
            name=self.name,
            queue=self.queue,
            cadence=self.cadence,
            status="missing",
            last_success=self.last_success,
            last_error=self.last_error,
            last_error_at=self.last_error_at,
            overdue_since=due,
            missed_runs=self.cadence.count_due(due, now) if self.cadence and due else 0,
        )


Memory = Mapping[str, Remembered]  # By the handle of the job's key.


def remember(
    memory: Memory, jobs: Sequence[Job], retired: Set[str], now: datetime, keep: timedelta, *, is_partial: bool = False
) -> Memory:
    """The memory after a scan that reached the store. One that read only some schedules makes none missing."""
    present = {handle: job for job in jobs if not has_lost_its_schedule(job, memory.get(handle := handle_of(job.key)))}
    absent = {h: known for h, known in memory.items() if h not in present and known.is_scheduled and h not in retired}
    scheduled = [(handle, job) for handle, job in present.items() if job.cadence]
    # A new pattern gives a legacy repeatable a new key, and a Medusa upgrade moves a job to a new queue.
    in_place = {(job.queue, job.name) for _, job in scheduled}
    arrivals = {job.name for handle, job in scheduled if handle not in memory}
    gone = {h: k for h, k in absent.items() if (k.queue, k.name) not in in_place and k.name not in arrivals}

    stayed = {job.queue for handle, job in scheduled if handle in memory and memory[handle].gone_at is None}
    went = Counter(known.queue for known in gone.values() if known.gone_at is None)
    after = {handle: seen_again(memory.get(handle), job, now) for handle, job in present.items()}
    for handle, known in gone.items():
        if known.gone_at is None and is_partial:
            after[handle] = known
            continue
        if known.gone_at is None:
            is_queue_wiped = known.queue not in stayed and went[known.queue] > 1
            wiped_with = (went[known.queue] if is_queue_wiped else 0) if stayed else went.total()
            known = replace(known, gone_at=now, wiped_with=wiped_with)
        if known.is_surely_missed or now - (known.gone_at or now) < keep:
            after[handle] = replace(known, hours=with_news(known.hours, known.as_job("", now), now))
    return after


def has_new_absence(memory: Memory, jobs: Sequence[Job]) -> bool:
    present = {job.key for job in jobs if job.cadence and job.status != "missing"}
    return any(known.is_scheduled and not known.gone_at and known.key not in present for known in memory.values())


def has_lost_its_schedule(job: Job, known: Remembered | None) -> bool:
    """A run log still lists a job whose outbox row has been deleted."""
    if job.status == "missing":
        return True
    return known is not None and known.is_scheduled and job.cadence is None and job.system != known.system


def seen_again(known: Remembered | None, job: Job, now: datetime) -> Remembered:
    job = with_past(job, known)
    return Remembered(
        key=job.key,
        name=job.name,
        queue=job.queue,
        system=job.system,
        cadence=job.cadence,
        is_scheduled=job.cadence is not None and job.status != "ended",
        permanent=job.permanent,
        next_run=job.overdue_since or job.next_run,
        last_success=job.last_success,
        last_error=job.last_error,
        last_error_at=job.last_error_at,
        hours=with_news(known.hours if known else {}, job, now),
    )


def with_past(job: Job, known: Remembered | None) -> Job:
    """Gives back the last success and the last error once the store has trimmed them."""
    if known and is_later(known.last_success, job.last_success):
        job = replace(job, last_success=known.last_success)
    if known and is_later(known.last_error_at, job.last_error_at) and (job.last_error_at or not job.last_error):
        job = replace(job, last_error=known.last_error, last_error_at=known.last_error_at)
    return job


def returned(jobs: Sequence[Job], retired: Set[str]) -> set[str]:
    """The retired jobs that have a schedule again. One that `expect` lists was retired under its name."""
    if not retired:
        return set()
    alive = [job for job in jobs if job.cadence and job.status != "missing"]
    return {handle for job in alive for handle in map(handle_of, (job.key, job.name)) if handle in retired}
