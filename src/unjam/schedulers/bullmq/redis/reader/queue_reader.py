"""Paged reads of one queue, none of which holds the server for long."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from unjam.schedulers.bullmq.gaps import Gaps
from unjam.schedulers.bullmq.keys import LISTS, V4_MARKER, QueueName, State, possible_ticks
from unjam.schedulers.bullmq.record import FIELDS, Record, record_from
from unjam.schedulers.bullmq.redis.reader.replay import Replay
from unjam.schedulers.bullmq.snapshot import QueueSnapshot
from unjam.stores.redis.connection import Connection, raw, text
from unjam.stores.redis.key_set import KeySet
from unjam.stores.redis.pipeline import LARGEST_PAGE, Command, ErrorReply, Request

K = TypeVar("K")

PAGE_BYTES = 1024 * 1024
IDS_PER_ITEM = 4  # A bare id costs far less than a hash or an event.

AskedPage = tuple[Request, int]  # With the number of ids that were asked for.


def pages_by_size(sizes: Mapping[str, int], most_bytes: int) -> Iterator[list[str]]:
    """Yields the ids in pages whose values fit in so many bytes. A larger value gets a page of its own."""
    page: list[str] = []
    page_bytes = 0
    for name, size in sizes.items():
        if page and page_bytes + size > most_bytes:
            yield page
            page, page_bytes = [], 0
        page.append(name)
        page_bytes += size
    if page:
        yield page


class PageSizer:
    """A page size for values of unknown size: it starts small and grows while the replies stay light."""

    def __init__(self, reader: "QueueReader", size: int, most: int = LARGEST_PAGE) -> None:
        self.pipeline, self.size, self.most = reader.pipeline, min(size, most), most

    def learn(self, request: Request, items: int) -> None:
        budget = PAGE_BYTES * self.pipeline.page // LARGEST_PAGE
        fitting = budget * items // max(request.reply_bytes, 1)
        self.size = max(1, min(self.size * 8, self.most, self.pipeline.page, fitting))


class QueueReader:
    """Reads the keys of one queue, and notes what it could not read."""

    logs_moves = True  # Whether the library writes an event for each move of a job.

    def __init__(self, connection: Connection, name: QueueName, gaps: Gaps, listed: KeySet | None = None) -> None:
        self.connection, self.name, self.gaps, self.listed = connection, name, gaps, listed
        self.base, self.pipeline = raw(name.base), connection.pipeline
        self.node = connection.node_for(self.base + b"meta")
        self.is_damaged = False  # A key of the wrong type, or a cap, has kept some of its ids from being read.
        self.has_all_schedules = True
        self.replay = Replay()

    def key(self, suffix: str) -> bytes:
        return self.base + raw(suffix)

    def job_name(self, stored: str) -> str:
        return stored

    def possible_ticks(self, member: str, due: int | None) -> list[str]:
        return possible_ticks(member, due)

    def pause_check(self) -> Command:
        return "HEXISTS", self.key("meta"), "paused"

    async def read_layout(self, queue: QueueSnapshot) -> None:
        """Reads what another library keeps elsewhere, after the header and the schedules and before any job."""

    def ask(self, commands: Sequence[Command]) -> Request:
        return self.pipeline.ask(self.node, commands)

    def note(self, sentence: str, *, hides_schedules: bool = False, hides: tuple[str, ...] = ()) -> None:
        self.gaps.add(sentence, self.name, hides_schedules=hides_schedules, hides=hides)

    async def read(self, commands: Sequence[Command]) -> list[Any]:
        """Returns the replies to any number of commands. A key of the wrong type is noted, and reads as None."""
        replies: list[Any] = []
        while page := commands[len(replies) : len(replies) + self.pipeline.page * IDS_PER_ITEM]:
            replies += await self.ask(page)
        for place, reply in enumerate(replies):
            if isinstance(reply, ErrorReply):
                self.note_wrong_type(commands[place][1])
                replies[place] = None
        return replies

    async def look_up(self, commands: Mapping[K, Command]) -> dict[K, Any]:
        """Returns each command's reply under its label, and leaves out those that are None, 0 or empty."""
        replies = await self.read(list(commands.values()))
        return {label: reply for label, reply in zip(commands, replies, strict=True) if reply}

    async def scores(self, name: str, members: Iterable[str]) -> dict[str, bytes]:
        """Returns the scores of those members that are in the queue's sorted set of this name."""
        key = self.key(name)
        return await self.look_up({member: ("ZSCORE", key, raw(member)) for member in members})

    async def existing(self, ids: Iterable[str], pattern: str = "{}") -> set[str]:
        """Returns the ids whose key exists. With the pattern `{}:lock`, those that have a lock."""
        return set(await self.look_up({id_: ("EXISTS", self.key(pattern.format(id_))) for id_ in ids}))

    def note_wrong_type(self, key: Any) -> None:
        self.gaps.add("Keys of the wrong type were skipped: {}.", text(key))

    def count_in(self, ids: list[bytes]) -> list[bytes]:
        """Tells the census that a state lists these ids, and gives their keys."""
        keys = [self.base + job_id for job_id in ids]
        if self.listed:
            self.listed.add(keys)
        return keys

    def ask_for_page(self, state: State, start: int = 0, sizer: PageSizer | None = None) -> AskedPage:
        wanted = sizer.size if sizer else self.pipeline.page * IDS_PER_ITEM
        verb = "LRANGE" if state in LISTS else "ZREVRANGE"
        return self.ask([(verb, self.key(state), start, start + wanted - 1)]), wanted

    async def pages(
        self, state: State, size: int, sizer: PageSizer | None = None, first: AskedPage | None = None
    ) -> AsyncIterator[list[bytes]]:
        """Yields a state's ids, newest first. It asks for each page before it yields the one before.

        Jobs arrive at this end and leave at the other, so movement repeats ids, which are dropped, and skips none.
        """
        start, last = 0, None
        upcoming = first or (self.ask_for_page(state, start, sizer) if size else None)
        while upcoming:
            (page,) = await upcoming[0]
            if isinstance(page, ErrorReply):
                return
            start += len(page)
            # The bound ends the chase of a state that fills faster than it can be read.
            has_more = len(page) == upcoming[1] and start < 2 * size + 10_000
            upcoming = self.ask_for_page(state, start, sizer) if has_more else None
            fresh = page[page.index(last) + 1 :] if last in page else page
            if page:
                last = page[-1]
            if state in LISTS:
                fresh = [id_ for id_ in fresh if not (id_.startswith(b"0:") and V4_MARKER.fullmatch(text(id_)))]
            yield fresh

    async def records(self, ids: Iterable[str]) -> dict[str, Record]:
        return {record.id: record async for record in self.each_record(ids)}

    async def each_record(self, ids: Iterable[str], base: bytes | None = None) -> AsyncIterator[Record]:
        """Yields the records of those jobs that exist."""
        wanted, sizer, start = list(dict.fromkeys(ids)), PageSizer(self, 16), 0
        while page := wanted[start : start + sizer.size]:
            start += len(page)
            keys = [(self.base if base is None else base) + raw(job_id) for job_id in page]
            request = self.pipeline.ask_of_each(self.node, "HMGET", keys, *FIELDS)
            rows = await request
            sizer.learn(request, len(page))
            for job_id, key, row in zip(page, keys, rows, strict=True):
                if isinstance(row, ErrorReply):
                    self.note_wrong_type(key)
                elif record := record_from(job_id, row):
                    if record.is_corrupt:
                        self.gaps.add("Corrupt jobs, whose options or times cannot be read: {}.", text(key))
                    yield record
