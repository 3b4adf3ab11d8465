"""Tells a client's key prefix from dangling ids and stranded jobs, which it looks like."""

from collections.abc import Mapping

from unjam.schedulers.bullmq.redis.reader.suspects import Reading
from unjam.schedulers.bullmq.snapshot import QueueSnapshot
from unjam.stores.redis.connection import raw


async def find_split(reading: Reading, others: Mapping[str, QueueSnapshot]) -> None:
    """Looks for the hashes of dangling ids under every base that a client's prefix could have been put before."""
    reader, queue = reading.reader, reading.queue
    base, ids = queue.name.base, sorted(queue.dangling)[:5]
    for shorter in [base[at:] for at in range(1, len(queue.name.prefix))] if not reader.connection.is_cluster else ():
        other = others.get(shorter)
        async for record in reader.each_record(ids, base=raw(shorter)):
            has_own_lists = other.is_used if other else (await reader.read([("EXISTS", raw(shorter + "id"))]))[0]
            if not has_own_lists or (other and record.id in other.stranded):
                queue.hashes_under = shorter
                if other:
                    other.stranded = {id_: seen for id_, seen in other.stranded.items() if id_ not in queue.dangling}
                return
