"""Finds out in which states given jobs are, without a transaction."""

from unjam.base.grouping import pages
from unjam.schedulers.bullmq.keys import LISTS, STATES, State
from unjam.schedulers.bullmq.redis.reader.queue_reader import QueueReader
from unjam.schedulers.bullmq.redis.reader.suspects import DEDUP_PREFIX
from unjam.schedulers.bullmq.snapshot import QueueSnapshot, Sighting, StaleKey
from unjam.stores.redis.connection import raw, text
from unjam.stores.redis.pipeline import Command

SHORT_LIST = 1000
IDS_PER_LIST_READ = 50


async def sight(reader: QueueReader, queue: QueueSnapshot, ids: set[str]) -> dict[str, Sighting]:
    """Returns where these jobs are. It leaves out those whose hash changed while the states were read."""
    if not ids:
        return {}
    before = await reader.records(ids)
    wanted = set(map(raw, ids))
    found: dict[State, set[str]] = {}
    for state in STATES:
        if state in LISTS:
            listing = reader.pages(state, queue.counts[state] + 1)
            found[state] = {text(job_id) async for page in listing for job_id in wanted.intersection(page)}
        else:
            found[state] = set(await reader.scores(state, ids))
    after = await reader.records(ids)
    # A hash of the wrong type, or with none of a job's fields, has no record and is not missing either.
    not_jobs = await reader.existing(ids - after.keys())
    steady = (job_id for job_id in ids - not_jobs if before.get(job_id) == after.get(job_id))
    return {id_: Sighting(after.get(id_), tuple(state for state in STATES if id_ in found[state])) for id_ in steady}


async def without_hash(reader: QueueReader, dangling: dict[str, tuple[State, ...]]) -> dict[str, tuple[State, ...]]:
    """Returns the ids that are listed and have no hash at the same moment.

    A fixed id can come and go between two reads, but the server runs commands that arrive together without a break.
    An id cannot pass through a long list so fast.
    """
    healthy: set[str] = set()
    for state in STATES:
        key = reader.key(state)
        for page in pages([job_id for job_id, states in dangling.items() if state in states], IDS_PER_LIST_READ):
            exists: list[Command] = [("EXISTS", reader.key(job_id)) for job_id in page]
            if state in LISTS:
                members, *hashes = await reader.read([("LRANGE", key, 0, SHORT_LIST - 1), *exists])
                is_long, present = len(members or ()) == SHORT_LIST, set(members or ())
                listed = [is_long or raw(job_id) in present for job_id in page]
            else:
                replies = await reader.read([*(("ZSCORE", key, raw(job_id)) for job_id in page), *exists])
                listed, hashes = [score is not None for score in replies[: len(page)]], replies[len(page) :]
            healthy.update(id_ for id_, is_in, has in zip(page, listed, hashes, strict=True) if has or not is_in)
    return {job_id: states for job_id, states in dangling.items() if job_id not in healthy}


async def without_owner(reader: QueueReader, stale: dict[str, StaleKey]) -> dict[str, StaleKey]:
    """Drops each deduplication key whose job seemed to be gone, unless one read shows the key and no job."""
    gone = {key: owner.owner for key, owner in stale.items() if owner.record is None}
    pairs = ((("GET", reader.key(DEDUP_PREFIX + key)), ("EXISTS", reader.key(owner))) for key, owner in gone.items())
    replies = await reader.read([command for pair in pairs for command in pair])
    checks = zip(gone, replies[::2], replies[1::2], strict=True)
    healthy = {key for key, owner, has_hash in checks if has_hash or owner != raw(gone[key])}
    return {key: owner for key, owner in stale.items() if key not in healthy}
