"""Tells a client's key prefix from dangling ids and stranded jobs, which it looks like."""

from unjam.bullmq.reader.suspects import Reading
from unjam.redis.link import raw


async def find_split(reading: Reading, readings: list[Reading]) -> None:
    """Looks for the hashes of dangling ids under every base that a client's prefix could have been put before."""
    access, queue = reading.access, reading.queue
    base, ids = queue.name.base, sorted(queue.dangling)[:5]
    others = {other.queue.name.base: other.queue for other in readings}
    for shorter in [base[at:] for at in range(1, len(queue.name.prefix))] if not access.link.is_cluster else ():
        other = others.get(shorter)
        async for record in access.each_record(ids, base=raw(shorter)):
            has_own_lists = other.is_used if other else (await access.read([("EXISTS", raw(shorter + "id"))]))[0]
            if not has_own_lists or (other and record.id in other.stranded):
                queue.hashes_under = shorter
                if other:
                    other.stranded = {id_: seen for id_, seen in other.stranded.items() if id_ not in queue.dangling}
                return
