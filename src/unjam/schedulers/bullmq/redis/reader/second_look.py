"""Confirms suspects. A read-only user has no transaction, so a fault counts only if two looks both show it."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from unjam.schedulers.bullmq.gaps import CENSUS_KINDS
from unjam.schedulers.bullmq.keys import LIVE_STATES, series_of
from unjam.schedulers.bullmq.record import parse_int
from unjam.schedulers.bullmq.redis.reader.events import read_latest_start
from unjam.schedulers.bullmq.redis.reader.flows import confirm_parents
from unjam.schedulers.bullmq.redis.reader.live import (
    NEXT_IN_LINE,
    keep_failed_ticks,
    queued_again,
    runs_among,
    ticks_and_active,
)
from unjam.schedulers.bullmq.redis.reader.queue_reader import QueueReader
from unjam.schedulers.bullmq.redis.reader.schedules import read_definitions
from unjam.schedulers.bullmq.redis.reader.sighting import sight, without_hash, without_owner
from unjam.schedulers.bullmq.redis.reader.suspects import (
    MAX_SUSPECTS,
    TOO_MANY_SUSPECTS,
    Reading,
    Suspects,
    lasting_owners,
)
from unjam.schedulers.bullmq.snapshot import Queued, QueueSnapshot, Sighting, StaleKey
from unjam.schedulers.bullmq.ticks import QueueTicks, Ticks
from unjam.stores.redis.connection import Connection, raw, text

PAUSE_SECONDS = 0.1


@dataclass
class Broken:
    """What one look found."""

    jobs: dict[str, Sighting] = field(default_factory=dict)
    owners: dict[str, str] = field(default_factory=dict)  # By deduplication id.
    unarmed: dict[str, int | None] = field(default_factory=dict)  # Scores, by member.

    def __bool__(self) -> bool:
        return bool(self.jobs or self.unarmed)


def confirm(connection: Connection, readings: list[Reading], grace: int) -> None:
    """Fills in the broken invariants of each snapshot, and leaves as suspects only those that were confirmed."""
    first = connection.run(first_look(reading, grace) for reading in readings)
    still = [reading for reading in readings if stands_still(reading.queue, grace)]
    if any(first) or still or any(reading.queue.parents or reading.queue.crowded for reading in readings):
        time.sleep(PAUSE_SECONDS)
    connection.run(read_latest_start(reading.reader, reading.queue) for reading in still)
    connection.run(read_crowded_again(reading) for reading in readings if reading.queue.crowded)
    connection.run(second_look(reading, broken) for reading, broken in zip(readings, first, strict=True))
    by_base = {reading.queue.name.base: reading.queue for reading in readings}
    connection.run(find_split(reading, by_base) for reading in readings if not connection.is_cluster)

    stranded = {r.queue.name.base + id_: seen.record for r in readings for id_, seen in r.queue.stranded.items()}
    parent_keys = {record.parent_key for record in stranded.values() if record and record.parent_key}
    connection.run(confirm_parents(reading.reader, reading.queue, parent_keys, stranded) for reading in readings)


async def first_look(reading: Reading, grace: int) -> Broken:
    reader, queue, suspects = reading.reader, reading.queue, reading.suspects
    ids = suspects.dangling | suspects.unlisted
    ids |= {run.record.id for run in queue.running if not run.is_locked and is_older(run.record.started, queue, grace)}
    ids |= {job_id for job_id, drops in queue.events.duplicates.items() if drops.count >= 3}
    async for record in reader.each_record(queue.events.duplicates.keys() - ids):
        if record.finished and (record.kept_if_completed is not None or record.kept_if_failed is not None):
            ids.add(record.id)
    if queue.counts["paused"] and not queue.is_paused:
        ids |= await oldest_paused(reader, queue)

    queue.schedules |= await read_definitions(reader, dict.fromkeys(suspects.definitions - queue.schedules.keys()))
    without_tick = [] if reader.is_damaged else seem_unarmed(queue)
    if await read_last_ticks(reader, queue, without_tick):
        without_tick = seem_unarmed(queue)
    unarmed = {ticks.member: ticks.schedule.score for ticks in without_tick}
    return await look(reading, Broken(dict.fromkeys(ids, Sighting(None, ())), {}, unarmed), suspects.dedup_ids)


def seem_unarmed(queue: QueueSnapshot) -> list[Ticks]:
    return [
        ticks
        for ticks in map(QueueTicks(queue).__getitem__, queue.schedules)
        if (not ticks.live or ticks.schedule.score is None or ticks.has_lost_definition) and not ticks.has_no_run_left
    ]


async def read_last_ticks(reader: QueueReader, queue: QueueSnapshot, schedules: list[Ticks]) -> bool:
    """Adds the finished ticks that these schedules point at and that were not read. Returns whether there were any."""
    unread = (ticks for ticks in schedules if ticks.lacks_last_record)
    ids = {id_ for ticks in unread for id_ in reader.possible_ticks(ticks.member, ticks.schedule.score)}
    completed, failed = await reader.scores("completed", ids), await reader.scores("failed", ids)
    records = [record async for record in reader.each_record([*completed, *failed]) if record.created]
    for record in records:
        queue.add_finished(record, succeeded=record.id in completed)
    return bool(records)


async def oldest_paused(reader: QueueReader, queue: QueueSnapshot) -> set[str]:
    if queue.counts["paused"] > MAX_SUSPECTS:
        reader.note(TOO_MANY_SUSPECTS, hides=CENSUS_KINDS)
    count, step = min(queue.counts["paused"] + 1, MAX_SUSPECTS), 20 * NEXT_IN_LINE
    pages = await reader.read([("LRANGE", reader.key("paused"), -at - step, -at - 1) for at in range(0, count, step)])
    return {text(job_id) for page in pages for job_id in page or ()}


async def look(reading: Reading, suspected: Broken, dedup_ids: Collection[str]) -> Broken:
    reader, queue = reading.reader, reading.queue
    owners = await lasting_owners(reader, dedup_ids)
    sightings = await sight(reader, queue, suspected.jobs.keys() | owners.values())
    owner_ids, unlocked = set(owners.values()), {run.record.id for run in queue.running if not run.is_locked}
    jobs = {id_: seen for id_, seen in sightings.items() if is_notable(id_, seen, queue, owner_ids, unlocked)}
    unarmed = await still_unarmed(reader, queue, suspected.unarmed)
    return Broken(jobs, {key: owner for key, owner in owners.items() if owner in jobs}, unarmed)


def is_notable(job_id: str, seen: Sighting, queue: QueueSnapshot, owners: set[str], unlocked: set[str]) -> bool:
    if seen.record is None:
        return bool(seen.states) or job_id in owners
    if seen.states == ("active",):
        return job_id in unlocked
    if seen.record.finished:
        return job_id in queue.events.duplicates or job_id in owners
    return not seen.states or (seen.states == ("paused",) and not queue.is_paused)


async def still_unarmed(
    reader: QueueReader, queue: QueueSnapshot, scores: dict[str, int | None]
) -> dict[str, int | None]:
    """Returns the schedules that still have no tick, and the same score: arming a tick would have moved it."""
    if not scores:
        return {}
    known = QueueTicks(queue)
    undefined = {member for member in scores if known[member].has_lost_definition}
    ticks = await ticks_and_active(reader, queue, first_look=False)
    armed = {record.member async for record in reader.each_record(ticks)}
    latest = await reader.scores("repeat", scores)
    defined = await reader.look_up({member: ("HEXISTS", reader.key(f"repeat:{member}"), "name") for member in scores})

    def is_unarmed(member: str) -> bool:
        if scores[member] is None:
            return member in defined
        return member not in armed or (member in undefined and member not in defined)

    return {m: score for m, score in scores.items() if parse_int(latest.get(m)) == score and is_unarmed(m)}


async def read_crowded_again(reading: Reading) -> None:
    """Reads the delayed ticks of each crowded schedule. Ticks that were due at the first look have armed them."""
    reader, crowded = reading.reader, reading.queue.crowded
    pages = reader.pages("delayed", reading.queue.counts["delayed"], first=reader.ask_for_page("delayed"))
    delayed = [id_ async for page in pages for id_ in map(text, runs_among(page)) if series_of(id_) in crowded]
    async for tick in reader.each_record(delayed):
        if tick.member in crowded and not tick.started:
            crowded[tick.member].append(Queued(tick, "delayed", tick.planned))


async def second_look(reading: Reading, first: Broken) -> None:
    reader, queue = reading.reader, reading.queue
    dedup_ids = first.owners.keys() | {seen.record.dedup_id for seen in first.jobs.values() if seen.record}
    second = await look(reading, first, [dedup_id for dedup_id in dedup_ids if dedup_id])
    steady = {job_id: seen for job_id, seen in second.jobs.items() if first.jobs.get(job_id) == seen}
    (is_paused,) = await reader.read([reader.pause_check()]) if steady else [False]
    for job_id, seen in steady.items():
        file_sighting(queue, job_id, seen, bool(is_paused))
    await confirm_abandoned(reader, queue, {job_id for job_id, seen in steady.items() if seen.states})

    for dedup_id, owner in second.owners.items():
        if owner in steady and owner not in queue.grouped and (owner in queue.stranded or not is_live(steady[owner])):
            queue.stale_keys[dedup_id] = StaleKey(owner, steady[owner].record, owner in queue.stranded)
    queue.dangling = await without_hash(reader, queue.dangling)
    queue.stale_keys = await without_owner(reader, queue.stale_keys)
    queue.unarmed = second.unarmed.keys() - set(queue.grouped.values())
    unlisted = {member for member, schedule in queue.schedules.items() if schedule.score is None}
    for member in unlisted - queue.unarmed:
        del queue.schedules[member]
    reading.suspects = Suspects(set(queue.dangling), {*queue.stranded, *queue.grouped}, set(queue.stale_keys), unlisted)


async def confirm_abandoned(reader: QueueReader, queue: QueueSnapshot, unmoved: set[str]) -> None:
    """Keeps a running job that has no lock only if it has not moved, and still has none."""
    unlocked = [run.record.id for run in queue.running if not run.is_locked]
    abandoned = unmoved.intersection(unlocked)
    abandoned -= await reader.existing(abandoned, "{}:lock")
    # A run that ended between two reads has no lock either. Its start may be the only sign that the queue moves.
    starts = [queue.events.last_start, *(run.record.started for run in queue.running)]
    queue.events.last_start = max(filter(None, starts), default=None)
    queue.running = [run for run in queue.running if run.is_locked or run.record.id in abandoned]
    moved_on = await reader.records(job_id for job_id in unlocked if job_id not in abandoned)
    queue.queued += (queued_again(job, queue) for job in moved_on.values() if job.goes_round)
    await keep_failed_ticks(reader, queue, moved_on.values())


def is_live(seen: Sighting) -> bool:
    return any(state in LIVE_STATES for state in seen.states)


def file_sighting(queue: QueueSnapshot, job_id: str, seen: Sighting, is_paused: bool) -> None:
    if seen.record is None:
        if seen.states:
            queue.dangling[job_id] = seen.states
    elif seen.record.finished:
        if job_id in queue.events.duplicates and not is_live(seen):
            queue.blocking[job_id] = seen
    elif seen.record.group and not seen.states:
        queue.grouped[job_id] = seen.record.member
    elif seen.record.created and queue.is_used and (not seen.states or (seen.states == ("paused",) and not is_paused)):
        queue.stranded[job_id] = seen


async def find_split(reading: Reading, others: Mapping[str, QueueSnapshot]) -> None:
    """Looks for the hashes of dangling ids under a shorter base, where a client's key prefix would have left them."""
    reader, queue = reading.reader, reading.queue
    base, ids = queue.name.base, sorted(queue.dangling)[:5]
    for shorter in (base[at:] for at in range(1, len(queue.name.prefix))):
        other = others.get(shorter)
        async for record in reader.each_record(ids, base=raw(shorter)):
            has_own_lists = other.is_used if other else (await reader.read([("EXISTS", raw(shorter + "id"))]))[0]
            if not has_own_lists or (other and record.id in other.stranded):
                queue.hashes_under = shorter
                if other:
                    other.stranded = {id_: seen for id_, seen in other.stranded.items() if id_ not in queue.dangling}
                return


def stands_still(queue: QueueSnapshot, grace: int) -> bool:
    has_due_work = queue.overdue_delayed or queue.counts["wait"] or queue.counts["prioritized"]
    return bool(has_due_work) and is_older(queue.last_moved, queue, grace)


def is_older(moment: int | None, queue: QueueSnapshot, age: int) -> bool:
    return moment is None or queue.now - moment > age
