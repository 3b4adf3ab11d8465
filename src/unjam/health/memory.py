"""What a scan takes from memory, and what it leaves there."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Self

from unjam.base.clock import is_later
from unjam.base.grouping import grouped
from unjam.base.handles import handle_of
from unjam.health.hours import hour_of, with_sightings
from unjam.model.kinds import Catalogue
from unjam.model.memory import Memory, PastRepair, Remembered
from unjam.model.record import NO_RECORD, Heard, Record
from unjam.model.report import Coverage, Job, key_without_system

CLOCK_SKEW = timedelta(minutes=5)  # It includes the time that a scan takes.
FEWEST_LOST = 3  # For most of a store's schedules to count as lost, where a restart cannot be seen.

Jobs = Mapping[str, Remembered]  # By the handle of the job's key.


@dataclass(frozen=True, kw_only=True)
class Past:
    """One scheduler's share of the memory, by the keys in its facts and by its store's clock."""

    clock_lead: timedelta = timedelta(0)  # Of the store's clock over this machine's.
    jobs: Mapping[str, Remembered] = field(default_factory=dict)
    repairs: Sequence[PastRepair] = ()  # Oldest first.
    repaired: Mapping[str, datetime] = field(default_factory=dict)  # When a fault that had stopped each last was.
    extra_runs: Mapping[str, datetime] = field(default_factory=dict)  # When the latest of each was ordered.
    records: Mapping[str, datetime] = field(default_factory=dict)  # When each was repaired, if the store hides that.
    record: Record = NO_RECORD  # Of its runs.
    told_elsewhere: Mapping[str, Heard] = field(default_factory=dict)  # By name: the jobs whose outcomes others tell.

    @classmethod
    def of(cls, memory: Memory, system: str, kinds: Catalogue, clock_lead: timedelta) -> Self:
        jobs = without_undone_errors(memory, clock_lead).values()
        made = (each for each in memory.repairs if each.system == system and each.action != "undo")
        repairs = [each._replace(at=each.at + clock_lead) for each in made]
        of_jobs = [(key_without_system(each.job_key, system), each) for each in repairs if each.job_key]
        return cls(
            clock_lead=clock_lead,
            jobs={key_without_system(known.key, system): known for known in jobs if known.system == system},
            repairs=repairs,
            repaired={
                key: each.at for key, each in of_jobs if each.kind and each.kind in kinds and kinds[each.kind].status
            },
            extra_runs={key: each.at for key, each in of_jobs if each.action == "run-now"},
        )


def remember(
    memory: Jobs, jobs: Sequence[Job], coverage: Coverage, now: datetime, keep: timedelta, *, was_reset: bool | None
) -> Jobs:
    """Returns the jobs to remember after a scan. A job is missing only if all of its scheduler's schedules were read.

    `was_reset` says whether the store was restarted or flushed since the last whole scan, where that can be told.
    """
    present = {handle: job for job in jobs if not has_lost_its_schedule(job, memory.get(handle := handle_of(job.key)))}
    scheduled = {handle: job for handle, job in present.items() if job.cadence}
    absent = {handle: known for handle, known in memory.items() if handle not in present and known.is_scheduled}
    replaced = set(superseded(absent, memory, scheduled))
    gone = {handle: known for handle, known in absent.items() if handle not in replaced}
    stayed = [job for handle, job in scheduled.items() if handle in memory and not memory[handle].gone_at]
    went = {handle: known for handle, known in gone.items() if not known.gone_at and coverage.has_all_of(known.system)}
    lost = losses(list(went.values()), stayed, was_reset)
    wipe = max((known.wipe + 1 for known in gone.values() if known.wiped_with), default=0)
    gone |= {h: replace(known, gone_at=now, wiped_with=lost[known.queue], wipe=wipe) for h, known in went.items()}
    after = {handle: seen_again(memory.get(handle), job, now) for handle, job in present.items()}
    for handle, known in gone.items():
        if not known.gone_at:
            after[handle] = known
        elif known.is_surely_missed or now - known.gone_at < keep:
            after[handle] = replace(known, hours=with_sightings(known.hours, known.as_job("", now), now))
    return after


def superseded(absent: Jobs, memory: Jobs, scheduled: Mapping[str, Job]) -> Iterator[str]:
    """Yields the absent jobs that continue under a new key, as a legacy repeatable does with a new pattern."""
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
        went = [handle for handle in handles if not absent[handle].gone_at]
        new = [job for job in in_place.get(place, ()) if namesakes[place] == 1 or job.cadence not in cadences]
        # Among namesakes, one that comes in a later round is another tenant's.
        replaced = handles if namesakes[place] == 1 and new else went if len(new) >= len(went) else []
        for handle in handles:
            known = absent[handle]
            has_moved = (known.system, known.name, known.permanent, known.cadence) in anywhere and place not in in_place
            is_at_once = known.permanent or not known.gone_at
            if handle in replaced or (known.permanent and place in declared) or (has_moved and is_at_once):
                yield handle


def losses(went: Sequence[Remembered], stayed: Sequence[Job], was_reset: bool | None) -> Counter[str | None]:
    """Gives the size of the loss for each queue that lost schedules. Deliberate removals do not count."""
    is_most = len(went) >= FEWEST_LOST and len(went) > len(stayed)
    if not stayed or (is_most if was_reset is None else was_reset):
        return Counter({known.queue: len(went) for known in went})
    counts, queues = Counter(known.queue for known in went), {job.queue for job in stayed}
    emptied = [queue for queue, count in counts.items() if count > 1 and queue not in queues]
    return Counter(dict.fromkeys(emptied, sum(counts[queue] for queue in emptied)))


def without_undone_errors(memory: Memory, clock_lead: timedelta) -> Jobs:
    """Returns the remembered jobs without the errors of a force close that has been undone."""
    undos = {each.job: each.at + clock_lead for each in memory.repairs if each.action == "undo"}

    def cleared(known: Remembered) -> Remembered:
        if not known.last_error_at or not is_later(undos.get(known.name), known.last_error_at):
            return known
        start = hour_of(known.last_error_at)
        hours = {at: hour._replace(failed=0) if at == start else hour for at, hour in known.hours.items()}
        return replace(known, last_error=None, last_error_at=None, miss=None, hours=hours)

    return {handle: cleared(known) for handle, known in memory.jobs.items()} if undos else memory.jobs


def has_lost_its_schedule(job: Job, known: Remembered | None) -> bool:
    """Whether a listed job has no schedule any more. A run log still lists a job whose outbox row is deleted."""
    if job.status == "missing":
        return True
    if known is None or not known.is_scheduled:
        return False
    is_only_logged = job.system != known.system and (job.cadence is None or job.cadence.is_learned)
    return job.is_declared or is_only_logged


def seen_again(known: Remembered | None, job: Job, now: datetime) -> Remembered:
    def believed(moment: datetime | None, before: datetime | None) -> datetime | None:
        """Picks the first that is not in the future, since such a time would prove the job until it has come."""
        return next((each for each in (moment, before) if each and each <= now + CLOCK_SKEW), None)

    # With no known times it may be a single run, which is deleted once it is over.
    may_be_one_off = not (job.permanent or (job.cadence and (job.cadence.pattern or job.cadence.every)))
    goes_on = not job.is_declared and (not may_be_one_off or (known is not None and known.is_scheduled))
    return Remembered(
        key=job.key,
        name=job.name,
        queue=job.queue,
        system=job.system,
        cadence=job.cadence,
        changed_at=None if known is None else known.changed_at if known.cadence == job.cadence else now,
        is_scheduled=job.cadence is not None and job.status not in ("ended", "paused") and goes_on,
        permanent=job.permanent,
        next_run=job.overdue_since or job.next_run,
        is_overdue=job.overdue_since is not None,
        awaited=job.awaited,
        last_start=believed(job.last_start, known.last_start if known else None),
        last_success=believed(job.last_success, known.last_success if known else None),
        kept_success=believed(job.kept_success, known.kept_success if known else None),
        last_error=job.last_error,
        last_error_at=believed(job.last_error_at, known.last_error_at if known else None),
        miss=job.miss if job.cadence else None,  # A job that is run by hand may never run again.
        hours=with_sightings(known.hours if known else {}, job, now),
    )


def returned(jobs: Sequence[Job], retired: Set[str]) -> set[str]:
    """Finds the retired jobs that have a schedule again. One that `expect` lists was retired under its name."""
    alive = [job for job in jobs if retired and job.cadence and job.status != "missing"]
    return {handle for job in alive for handle in map(handle_of, (job.key, job.name)) if handle in retired}
