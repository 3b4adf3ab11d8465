"""Reads the events stream."""

from collections.abc import AsyncIterator

from unjam.schedulers.bullmq.digest import MAX_EVENTS, Digest
from unjam.schedulers.bullmq.keys import V4_MARKER
from unjam.schedulers.bullmq.redis.reader.queue_reader import PAGE_BYTES, PageSizer, QueueReader
from unjam.schedulers.bullmq.snapshot import Events, QueueSnapshot
from unjam.stores.redis.connection import pairs, raw
from unjam.stores.redis.pipeline import Command, ErrorReply

MEGABYTE = 1024 * 1024
MAX_MEGABYTES = 64
LIGHT_STREAM_BYTES = 2 * MEGABYTE
UNEVENNESS = 16  # How much heavier than the average a stretch of events is taken to be.
PAYLOADS = {b"returnvalue", b"data"}

Page = tuple[list[tuple[int, dict[bytes, bytes]]], bool]  # Events with their times, and whether a cap ends them here.


async def sizer_for_events(reader: QueueReader) -> PageSizer:
    """Chooses the size of a page of events. They carry return values, and large ones may lie behind small ones."""
    key = reader.key("events")
    asked = [("MEMORY", "USAGE", key, "SAMPLES", 0), ("XLEN", key)]
    size, length = await reader.pipeline.ask(reader.node, asked, optional=True)
    if not (isinstance(size, int) and isinstance(length, int) and length):
        return PageSizer(reader, 2)
    if size <= LIGHT_STREAM_BYTES:
        return PageSizer(reader, reader.pipeline.page)
    return PageSizer(reader, 2, most=max(1, PAGE_BYTES * length // (size * UNEVENNESS)))


async def read_events(reader: QueueReader, queue: QueueSnapshot, deadline: int) -> Events:
    digest = Digest(queue, deadline)
    async for events, is_cut in reader.replay.pages("events", event_pages(reader), without_payloads):
        for at, fields in events:
            digest.add(at, fields)
        if is_cut:
            reader.note(f"Events of {{}}: only the newest {MAX_EVENTS:,}, or {MAX_MEGABYTES} MB of them, were read.")
            digest.events.is_whole = False
    return digest.events


async def event_pages(reader: QueueReader) -> AsyncIterator[Page]:
    sizer, read, read_bytes, before = await sizer_for_events(reader), 0, 0, "+"
    while True:
        wanted = sizer.size
        request = reader.ask([("XREVRANGE", reader.key("events"), before, "-", "COUNT", wanted)])
        (entries,) = await request
        if isinstance(entries, ErrorReply):
            reader.note_wrong_type(reader.key("events"))
            return
        sizer.learn(request, len(entries))
        read, read_bytes = read + len(entries), read_bytes + request.reply_bytes
        is_last = len(entries) < wanted
        is_cut = not is_last and (read >= MAX_EVENTS or read_bytes >= MAX_MEGABYTES * MEGABYTE)
        yield [(int(entry_id.partition(b"-")[0]), pairs(fields)) for entry_id, fields in entries], is_cut
        if is_last or is_cut:
            return
        ms, sequence = map(int, entries[-1][0].split(b"-"))
        before = f"{ms}-{sequence - 1}" if sequence else str(ms - 1)  # Redis 5 has no exclusive ranges.


def without_payloads(page: Page) -> Page:
    events, is_cut = page
    return [(at, {key: fields[key] for key in fields.keys() - PAYLOADS}) for at, fields in events], is_cut


async def read_latest_start(reader: QueueReader, queue: QueueSnapshot) -> None:
    """Notes whether a job has started since the queue was read, as one does after a worker has just connected.

    Where no event or record is kept, the only sign is that another job is now first in line.
    """
    commands: list[Command] = [("XRANGE", reader.key("events"), queue.now, "+", "COUNT", 10)]
    for state, head in queue.heads.items():
        line = ("LRANGE", reader.key(state), -1, -1) if state == "wait" else ("ZRANGE", reader.key(state), 0, 0)
        commands += line, ("HMGET", reader.key(head), "timestamp", "processedOn")
    entries, *replies = await reader.read(commands)
    for entry_id, fields in entries or ():
        if pairs(fields).get(b"event") == b"active":
            queue.events.last_start = int(entry_id.partition(b"-")[0])
    for head, first, times in zip(queue.heads.values(), replies[::2], replies[1::2], strict=True):
        created, started = times or (True, None)
        if first != [raw(head)] and (started or not created) and not V4_MARKER.fullmatch(head):
            queue.events.last_start = queue.now
