"""Leaves out the events of ticks whose hash was lost."""

from collections.abc import Sequence

from unjam.schedulers.bullmq.keys import series_of
from unjam.stores.redis.connection import Connection, raw

QueueEvent = tuple[int, bytes, str, str]  # Its time, what happened, the job's id, and its name or reason.


async def without_ghosts(connection: Connection, queue: str, events: Sequence[QueueEvent]) -> list[QueueEvent]:
    """Drops the events of ghosts: a worker that takes an id without a hash completes an empty job."""
    ticks = [job_id for _, event, job_id, _ in events if event == b"completed" and series_of(job_id)]
    commands = [("HMGET", raw(queue + tick), "timestamp", "finishedOn") for tick in ticks]
    times = await connection.pipeline.ask(connection.node_for(raw(queue)), commands, optional=True)
    ghosts = {
        tick for tick, each in zip(ticks, times, strict=True) if isinstance(each, list) and each[1] and not each[0]
    }
    return [event for event in events if event[2] not in ghosts]
