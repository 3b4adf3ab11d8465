"""Compares the keys that exist with the ids that the queues list. A live queue moves, so it finds only suspects."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from unjam.base.text import Progress
from unjam.schedulers.bullmq.gaps import CENSUS_KINDS
from unjam.schedulers.bullmq.keys import SIDE_KEYS, STATES, TICK_PREFIX
from unjam.schedulers.bullmq.redis.reader.queue_reader import QueueReader
from unjam.schedulers.bullmq.redis.reader.schedules import V4_MEMBER
from unjam.schedulers.bullmq.snapshot import QueueSnapshot
from unjam.stores.redis.connection import Connection, text

MAX_SUSPECTS = 20_000
KEYS_PER_ROUND = 20_000
TOO_MANY_SUSPECTS = f"Dangling, stranded and stale entries in {{}}: only {MAX_SUSPECTS:,} were checked."
OWN_KEYS = ("meta", "id", "events", "marker", "pc", "priority", "repeat", "limiter", "stalled", "stalled-check")
DEDUP_PREFIX = "de:"


@dataclass
class Suspects:
    dangling: set[str] = field(default_factory=set)
    unlisted: set[str] = field(default_factory=set)
    dedup_ids: set[str] = field(default_factory=set)
    definitions: set[str] = field(default_factory=set)


@dataclass
class Reading:
    """A queue that is being read: its reader, its snapshot so far, and its suspects."""

    reader: QueueReader
    queue: QueueSnapshot
    suspects: Suspects = field(default_factory=Suspects)


def collect_suspects(
    connection: Connection,
    differences: Iterable[tuple[set[bytes], set[bytes]]],
    readings: list[Reading],
    bases: Iterable[bytes],
    progress: Progress,
) -> None:
    """Fills in each reading's suspects, from the keys that no state lists and the listed keys that were not seen.

    `bases` are those of all queues, since the keys of one may start with the base of another.
    """
    by_base: dict[bytes, Reading | None] = dict.fromkeys(bases)
    by_base |= {reading.reader.base: reading for reading in readings if not reading.reader.is_damaged}
    batches: dict[bytes, tuple[list[str], list[str]]] = {}
    starts = tuple({base.partition(b":")[0] for base in by_base})
    room, pending = MAX_SUSPECTS, 0

    def admit(reading: Reading, suspects: set[str], found: list[str]) -> None:
        nonlocal room
        if len(found) > room:
            reading.reader.note(TOO_MANY_SUSPECTS, hides=CENSUS_KINDS)
        suspects.update(sorted(found)[:room])
        room = max(0, room - len(found))

    def sift_batches() -> None:
        connection.run(sift(reading, *batches[base], admit) for base in sorted(batches) if (reading := by_base[base]))
        batches.clear()

    for sides in differences:
        progress("comparing job hashes with the queues' lists")
        for side, keys in enumerate(sides):
            for key in keys:
                if key.startswith(starts) and (base := base_of(key, by_base)) and by_base[base]:
                    batches.setdefault(base, ([], []))[side].append(text(key[len(base) :]))
                    pending += 1
        if pending >= KEYS_PER_ROUND:
            sift_batches()
            pending = 0
    sift_batches()


def base_of(key: bytes, bases: dict[bytes, Reading | None]) -> bytes | None:
    end = len(key)
    while (end := key.rfind(b":", 0, end)) > 0:
        if key[: end + 1] in bases:
            return key[: end + 1]
    return None


async def sift(
    reading: Reading, unlisted: list[str], unseen: list[str], admit: Callable[[Reading, set[str], list[str]], None]
) -> None:
    reader, suspects = reading.reader, reading.suspects
    admit(reading, suspects.dangling, list(set(unseen) - await reader.existing(unseen)))

    dedup_ids = [suffix.removeprefix(DEDUP_PREFIX) for suffix in unlisted if suffix.startswith(DEDUP_PREFIX)]
    owners = await lasting_owners(reader, dedup_ids)
    rows = await fields_of(reader, list(owners.values()), "timestamp", "finishedOn")
    admit(reading, suspects.dedup_ids, [key for key, row in zip(owners, rows, strict=True) if not row[0] or row[1]])

    hashes = [suffix for suffix in unlisted if may_be_job(suffix, reading.queue)]
    rows = await fields_of(reader, hashes, "timestamp", "finishedOn", "pattern", "every")
    jobs, definitions = [], []
    for suffix, (created, finished, pattern, every) in zip(hashes, rows, strict=True):
        if created and not finished:
            jobs.append(suffix)
        elif (pattern or every) and suffix.startswith(TICK_PREFIX):
            definitions.append(suffix.removeprefix(TICK_PREFIX))
    admit(reading, suspects.unlisted, jobs)
    # Removing a repeatable that was first registered by BullMQ 4 leaves its definition behind.
    definitions = definitions if reader.has_all_schedules else []
    admit(reading, suspects.definitions, [member for member in definitions if not V4_MEMBER.fullmatch(member)])


def may_be_job(suffix: str, queue: QueueSnapshot) -> bool:
    if suffix in STATES or suffix in OWN_KEYS or suffix.startswith((DEDUP_PREFIX, "dn:", "metrics:")):
        return False
    if suffix.startswith(TICK_PREFIX):
        return not suffix.endswith(SIDE_KEYS) and suffix.removeprefix(TICK_PREFIX) not in queue.schedules
    # `payment:981:failed` can be a job's own id. From BullMQ 5 an id has no colon or two.
    owner = suffix.rpartition(":")[0]
    is_side_key = suffix.endswith(SIDE_KEYS) and (owner.isdecimal() or (queue.version and owner.count(":") != 1))
    return not is_side_key


async def fields_of(reader: QueueReader, suffixes: list[str], *fields: str) -> list[list[bytes | None]]:
    """Returns these fields of each key. One that is not a hash has none, and is not reported: it is no job."""
    rows: list[list[bytes | None]] = []
    while page := suffixes[len(rows) : len(rows) + reader.pipeline.page]:
        replies = await reader.pipeline.ask_of_each(reader.node, "HMGET", list(map(reader.key, page)), *fields)
        rows += (row if isinstance(row, list) else [None] * len(fields) for row in replies)
    return rows


async def lasting_owners(reader: QueueReader, dedup_ids: Iterable[str]) -> dict[str, str]:
    """Returns the job that owns each of these deduplication ids, for the keys that have no TTL."""
    keys = {dedup_id: reader.key(DEDUP_PREFIX + dedup_id) for dedup_id in dedup_ids}
    replies = await reader.read([(verb, key) for key in keys.values() for verb in ("GET", "PTTL")])
    owned = zip(keys, replies[::2], replies[1::2], strict=True)
    return {dedup_id: text(owner) for dedup_id, owner, ttl in owned if owner and ttl == -1}
