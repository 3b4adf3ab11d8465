"""What earlier rounds saw of each job, and what that adds to a scan."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from unjam.base.clock import is_later
from unjam.base.grouping import grouped
from unjam.base.handles import handle_of
from unjam.cron import Cadence
from unjam.model.report import Job
from unjam.watch.hours import Hour, hour_of, with_news

FEWEST_LOST = 3  # For most of a store's schedules to count as lost, where a restart cannot be seen.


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
    is_overdue: bool = False
    last_success: datetime | None = None
    last_error: str | None = None
    last_error_at: datetime | None = None
    hours: dict[datetime, Hour] = field(default_factory=dict)
    gone_at: datetime | None = None  # The round that first missed it.
    wiped_with: int = 0  # How many went in that round, if they were lost and not removed.
    wipe: int = 0  # Tells apart the losses that are open at one time.

    @property
    def is_surely_missed(self) -> bool:
        return self.permanent or self.wiped_with > 0

    def as_job(self, source: str, now: datetime) -> Job:
        """Its row while the store does not show it."""
        is_late = self.is_surely_missed and self.next_run and self.next_run < now if self.gone_at else self.is_overdue
        due = self.next_run if is_late else None
        return Job(
            source=source,
            key=self.key,
            name=self.name,
            queue=self.queue,
            cadence=self.cadence,
            system=self.system,
            status="missing" if self.gone_at else "unknown",
            last_success=self.last_success,
            last_error=self.last_error,
            last_error_at=self.last_error_at,
            overdue_since=due,
            missed_runs=self.cadence.count_due(due, now) if self.cadence and due else 0,
        )


Memory = Mapping[str, Remembered]  # By the handle of the job's key.


def remember(
    memory: Memory,
    jobs: Sequence[Job],
    now: datetime,
    keep: timedelta,
    *,
    is_partial: bool = False,
    unread: Set[str] = frozenset(),
    was_reset: bool | None = None,
) -> Memory:
    """The memory after a scan that reached the store. One that read only some schedules makes none missing.

    Nor does any go missing whose scheduler is among the `unread`.
    `was_reset` says whether the store was restarted or flushed since the last whole scan, where that can be told.
    """
    present = {handle: job for job in jobs if not has_lost_its_schedule(job, memory.get(handle := handle_of(job.key)))}
    scheduled = {handle: job for handle, job in present.items() if job.cadence}
    absent = {handle: known for handle, known in memory.items() if handle not in present and known.is_scheduled}
    replaced = set(superseded(absent, memory, scheduled))
    gone = {handle: known for handle, known in absent.items() if handle not in replaced}
    if not is_partial:
        stayed = [job for handle, job in scheduled.items() if handle in memory and not memory[handle].gone_at]
        went = [known for known in gone.values() if not known.gone_at and known.system not in unread]
        lost, wipe = (
            losses(went, stayed, was_reset),
            max((k.wipe + 1 for k in gone.values() if k.wiped_with), default=0),
        )
        for handle, known in gone.items():
            if not known.gone_at and known.system not in unread:
                gone[handle] = replace(known, gone_at=now, wiped_with=lost[known.queue], wipe=wipe)
    after = {handle: seen_again(memory.get(handle), job, now) for handle, job in present.items()}
    for handle, known in gone.items():
        if not known.gone_at:
            after[handle] = known
        elif known.is_surely_missed or now - known.gone_at < keep:
            after[handle] = replace(known, hours=with_news(known.hours, known.as_job("", now), now))
    return after


def superseded(absent: Memory, memory: Memory, scheduled: Mapping[str, Job]) -> Iterator[str]:
    """Those that go on under a new key, as a legacy repeatable does with a new pattern, and Medusa's in an upgrade."""
    if not absent:
        return
    arrivals = [job for handle, job in scheduled.items() if handle not in memory]
    in_place = grouped(arrivals, lambda job: (job.queue, job.name))
    anywhere = {(job.system, job.name, job.permanent, job.cadence) for job in arrivals}
    # Where an application declares its jobs, the name is the identity, and a second schedule was a duplicate.
    declared = {(job.queue, job.name) for job in scheduled.values() if job.permanent}
    namesakes = Counter((known.queue, known.name) for known in memory.values())
    for place, handles in grouped(absent, lambda handle: (absent[handle].queue, absent[handle].name)).items():
        cadences = {absent[handle].cadence for handle in handles}
        heirs = [job for job in in_place.get(place, ()) if namesakes[place] == 1 or job.cadence not in cadences]
        for handle in handles:
            known = absent[handle]
            has_moved = (known.system, known.name, known.permanent, known.cadence) in anywhere and place not in in_place
            is_at_once = known.permanent or not known.gone_at
            if len(heirs) >= len(handles) or (known.permanent and place in declared) or (has_moved and is_at_once):
                yield handle


def losses(went: Sequence[Remembered], stayed: Sequence[Job], was_reset: bool | None) -> Counter[str | None]:
    """For each queue that lost schedules, how many were lost in all. None were where they seem to have been removed."""
    is_most = len(went) >= FEWEST_LOST and len(went) > len(stayed)
    if not stayed or (is_most if was_reset is None else was_reset):
        return Counter({known.queue: len(went) for known in went})
    counts, queues = Counter(known.queue for known in went), {job.queue for job in stayed}
    emptied = [queue for queue, count in counts.items() if count > 1 and queue not in queues]
    return Counter(dict.fromkeys(emptied, sum(counts[queue] for queue in emptied)))


def without_undone_errors(memory: Memory, undos: Mapping[str | None, datetime]) -> Memory:
    """Force close records an error, and its undo takes that back. `undos` are the latest, by the job's name."""

    def cleared(known: Remembered) -> Remembered:
        if not known.last_error_at or not is_later(undos.get(known.name), known.last_error_at):
            return known
        start = hour_of(known.last_error_at)
        hours = {at: hour._replace(failed=0) if at == start else hour for at, hour in known.hours.items()}
        return replace(known, last_error=None, last_error_at=None, hours=hours)

    return {handle: cleared(known) for handle, known in memory.items()} if undos else memory


def has_new_absence(memory: Memory, jobs: Sequence[Job], unread: Set[str] = frozenset()) -> bool:
    present = {job.key for job in jobs if job.cadence and job.status != "missing"}
    expected = (known for known in memory.values() if known.is_scheduled and known.system not in unread)
    return any(not known.gone_at and known.key not in present for known in expected)


def has_lost_its_schedule(job: Job, known: Remembered | None) -> bool:
    """A run log still lists a job whose outbox row has been deleted."""
    if job.status == "missing":
        return True
    return known is not None and known.is_scheduled and job.cadence is None and job.system != known.system


def seen_again(known: Remembered | None, job: Job, now: datetime) -> Remembered:
    job = with_past(job, known)
    # With no known times it may be a single run, which is deleted once it is over.
    may_be_one_off = not (job.permanent or (job.cadence and (job.cadence.pattern or job.cadence.every)))
    goes_on = not may_be_one_off or (known is not None and known.is_scheduled)
    return Remembered(
        key=job.key,
        name=job.name,
        queue=job.queue,
        system=job.system,
        cadence=job.cadence,
        is_scheduled=job.cadence is not None and job.status != "ended" and goes_on,
        permanent=job.permanent,
        next_run=job.overdue_since or job.next_run,
        is_overdue=job.overdue_since is not None,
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
