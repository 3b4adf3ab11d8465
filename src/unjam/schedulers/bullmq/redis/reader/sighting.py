"""Where given jobs are, told without a transaction."""

from unjam.schedulers.bullmq.keys import LISTS, STATES, State
from unjam.schedulers.bullmq.redis.reader.queue_reader import QueueReader
from unjam.schedulers.bullmq.redis.reader.suspects import DEDUP_PREFIX
from unjam.schedulers.bullmq.snapshot import QueueSnapshot, Sighting, StaleKey
from unjam.stores.redis.connection import raw
from unjam.stores.redis.pipeline import Command

SHORT_LIST = 1000
IDS_PER_LIST_READ = 50


async def sight(reader: QueueReader, queue: QueueSnapshot, ids: set[str]) -> dict[str, Sighting]:
    """Where these jobs are, for those whose hash is the same before and after."""
    if not ids:
        return {}
    before = await reader.records(ids)
    wanted = {raw(job_id): job_id for job_id in ids}
    states: dict[str, list[State]] = {job_id: [] for job_id in ids}
    for state in STATES:
        if state in LISTS:
            found = {id_ async for page in reader.pages(state, queue.counts[state] + 1) for id_ in wanted.keys() & page}
        else:
            scores = await reader.read([("ZSCORE", reader.key(state), job_id) for job_id in wanted])
            found = {job_id for job_id, score in zip(wanted, scores, strict=True) if score is not None}
        for job_id in found:
            states[wanted[job_id]].append(state)
    after = await reader.records(ids)
    # A hash of the wrong type, or with none of a job's fields, has no record and is not missing either.
    absent = [job_id for job_id in ids if job_id not in after]
    exists = await reader.read([("EXISTS", reader.key(job_id)) for job_id in absent])
    odd = {job_id for job_id, is_there in zip(absent, exists, strict=True) if is_there}
    return {id_: Sighting(after.get(id_), tuple(states[id_])) for id_ in ids - odd if before.get(id_) == after.get(id_)}


async def without_hash(reader: QueueReader, dangling: dict[str, tuple[State, ...]]) -> dict[str, tuple[State, ...]]:
    """A fixed id can come and go between two reads of its hash, so state and hash are read back to back.

    The server runs commands that arrive together without a break. An id cannot flit through a long list.
    """
    sound: set[str] = set()
    for state in STATES:
        ids = [job_id for job_id, states in dangling.items() if state in states]
        for start in range(0, len(ids), IDS_PER_LIST_READ):
            page, key = ids[start : start + IDS_PER_LIST_READ], reader.key(state)
            exists: list[Command] = [("EXISTS", reader.key(job_id)) for job_id in page]
            if state in LISTS:
                members, *hashes = await reader.read([("LRANGE", key, 0, SHORT_LIST - 1), *exists])
                is_long, present = len(members or ()) == SHORT_LIST, set(members or ())
                listed = [is_long or raw(job_id) in present for job_id in page]
            else:
                replies = await reader.read([*(("ZSCORE", key, raw(job_id)) for job_id in page), *exists])
                listed, hashes = [score is not None for score in replies[: len(page)]], replies[len(page) :]
            sound.update(id_ for id_, is_in, has in zip(page, listed, hashes, strict=True) if has or not is_in)
    return {job_id: states for job_id, states in dangling.items() if job_id not in sound}


async def without_owner(reader: QueueReader, stale: dict[str, StaleKey]) -> dict[str, StaleKey]:
    """The same for a deduplication key whose job, with a fixed id, was never caught alive."""
    gone = {key: owner.owner for key, owner in stale.items() if owner.record is None}
    pairs = ((("GET", reader.key(DEDUP_PREFIX + key)), ("EXISTS", reader.key(owner))) for key, owner in gone.items())
    replies = await reader.read([command for pair in pairs for command in pair])
    checks = zip(gone, replies[::2], replies[1::2], strict=True)
    sound = {key for key, owner, has_hash in checks if has_hash or owner != raw(gone[key])}
    return {key: owner for key, owner in stale.items() if key not in sound}
