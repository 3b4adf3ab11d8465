"""Where given jobs are, told without a transaction."""

from unjam.bullmq.keys import LISTS, STATES, State
from unjam.bullmq.reader.access import Access
from unjam.bullmq.reader.suspects import DEDUP_PREFIX
from unjam.bullmq.snapshot import QueueSnapshot, Sighting, StaleKey
from unjam.redis.link import raw
from unjam.redis.pipeline import Command

SHORT_LIST = 1000
IDS_PER_LIST_READ = 50


async def sight(access: Access, queue: QueueSnapshot, ids: set[str]) -> dict[str, Sighting]:
    """Where these jobs are, for those whose hash is the same before and after."""
    if not ids:
        return {}
    before = await access.records(ids)
    wanted = {raw(job_id): job_id for job_id in ids}
    states: dict[str, list[State]] = {job_id: [] for job_id in ids}
    for state in STATES:
        if state in LISTS:
            found = {id_ async for page in access.pages(state, queue.counts[state] + 1) for id_ in wanted.keys() & page}
        else:
            scores = await access.read([("ZSCORE", access.key(state), job_id) for job_id in wanted])
            found = {job_id for job_id, score in zip(wanted, scores, strict=True) if score is not None}
        for job_id in found:
            states[wanted[job_id]].append(state)
    after = await access.records(ids)
    # A hash of the wrong type, or with none of a job's fields, has no record and is not missing either.
    absent = [job_id for job_id in ids if job_id not in after]
    exists = await access.read([("EXISTS", access.key(job_id)) for job_id in absent])
    odd = {job_id for job_id, is_there in zip(absent, exists, strict=True) if is_there}
    return {id_: Sighting(after.get(id_), tuple(states[id_])) for id_ in ids - odd if before.get(id_) == after.get(id_)}


async def without_hash(access: Access, dangling: dict[str, tuple[State, ...]]) -> dict[str, tuple[State, ...]]:
    """A fixed id can come and go between two reads of its hash, so state and hash are read back to back.

    The server runs commands that arrive together without a break. An id cannot flit through a long list.
    """
    sound: set[str] = set()
    for state in STATES:
        ids = [job_id for job_id, states in dangling.items() if state in states]
        for start in range(0, len(ids), IDS_PER_LIST_READ):
            page, key = ids[start : start + IDS_PER_LIST_READ], access.key(state)
            exists: list[Command] = [("EXISTS", access.key(job_id)) for job_id in page]
            if state in LISTS:
                members, *hashes = await access.read([("LRANGE", key, 0, SHORT_LIST - 1), *exists])
                is_long, present = len(members or ()) == SHORT_LIST, set(members or ())
                listed = [is_long or raw(job_id) in present for job_id in page]
            else:
                replies = await access.read([*(("ZSCORE", key, raw(job_id)) for job_id in page), *exists])
                listed, hashes = [score is not None for score in replies[: len(page)]], replies[len(page) :]
            sound.update(id_ for id_, is_in, has in zip(page, listed, hashes, strict=True) if has or not is_in)
    return {job_id: states for job_id, states in dangling.items() if job_id not in sound}


async def without_owner(access: Access, stale: dict[str, StaleKey]) -> dict[str, StaleKey]:
    """The same for a deduplication key whose job, with a fixed id, was never caught alive."""
    gone = {key: owner.owner for key, owner in stale.items() if owner.record is None}
    pairs = ((("GET", access.key(DEDUP_PREFIX + key)), ("EXISTS", access.key(owner))) for key, owner in gone.items())
    replies = await access.read([command for pair in pairs for command in pair])
    checks = zip(gone, replies[::2], replies[1::2], strict=True)
    sound = {key for key, owner, has_hash in checks if has_hash or owner != raw(gone[key])}
    return {key: owner for key, owner in stale.items() if key not in sound}
