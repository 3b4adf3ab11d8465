"""Reads a Redis into a snapshot, with plain read commands only: BullMQ's own clients write when they read."""

from unjam.base.clock import to_ms
from unjam.base.errors import UnjamError
from unjam.base.text import listed
from unjam.schedulers.bullmq.gaps import CENSUS_KINDS, Gaps, choose
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.redis.reader.completed import read_completed
from unjam.schedulers.bullmq.redis.reader.discovery import Libraries, has_queues, libraries_in, name_of, server_of
from unjam.schedulers.bullmq.redis.reader.events import read_events
from unjam.schedulers.bullmq.redis.reader.failed import Counted, read_failed
from unjam.schedulers.bullmq.redis.reader.flows import oldest_parents, stuck_parents
from unjam.schedulers.bullmq.redis.reader.for_repairs import read_for_repairs
from unjam.schedulers.bullmq.redis.reader.live import read_fingerprint, read_header, read_live
from unjam.schedulers.bullmq.redis.reader.queue_reader import QueueReader
from unjam.schedulers.bullmq.redis.reader.replay import Replay
from unjam.schedulers.bullmq.redis.reader.schedules import read_payloads, read_schedules
from unjam.schedulers.bullmq.redis.reader.second_look import confirm
from unjam.schedulers.bullmq.redis.reader.suspects import Reading, Suspects, collect_suspects
from unjam.schedulers.bullmq.snapshot import QueueSnapshot, Server, StoreSnapshot
from unjam.schedulers.interface import ScanContext
from unjam.settings.source import Source
from unjam.stores.redis.connection import Connection, raw
from unjam.stores.redis.key_set import KeySet
from unjam.stores.redis.pipeline import Denied
from unjam.stores.redis.store import SMALL_STORE_KEYS, RedisStore

TOO_MANY_KEYS = "Dangling ids, stranded jobs and stale deduplication keys: too many keys to compare; try --prefix."


class Reader:
    """Reads the queues of one source. For a watcher's next round, it remembers what is slow to read again."""

    queue_reader: type[QueueReader] = QueueReader

    def __init__(self, source: Source, store: RedisStore) -> None:
        self.source, self.store = source, store
        self.prefixes = [prefix.removesuffix(":") for prefix in source.prefixes]
        self.grace = to_ms(source.shortest_grace)
        self.libraries = Libraries(set(), set(), None)
        self.names: frozenset[QueueName] = frozenset()
        self.suspects: dict[QueueName, Suspects] = {}
        self.counted: dict[QueueName, Counted | None] = {}
        self.replays: dict[QueueName, Replay] = {}

    def read(self, connection: Connection, scan: ScanContext) -> StoreSnapshot | None:
        if not scan.watching:
            self.counted = {}
        gaps, server = Gaps(), server_of(connection, self.store.server)
        self.libraries = libraries_in(connection, self.store, server)
        bases, own = self.libraries.bullmq | self.libraries.bull, self.own_bases(self.libraries)
        self.names = frozenset(name_of(base, server, self.prefixes) for base in bases)
        wanted = [name for name in choose(self.names, self.source.queues, self.prefixes, gaps) if name.base in own]
        if not wanted:
            return None
        all_keys, listed_keys = self.store.keys.all, KeySet()
        if all_keys:  # They are compared with every id, so none is replayed. This also limits the age of a replay.
            self.replays = {}
        readers = [self.queue_reader(connection, name, gaps, listed_keys if all_keys else None) for name in wanted]
        readings = list(filter(None, connection.run(self.read_queue(reader, server, scan) for reader in readers)))
        if not readings:
            raise UnjamError(gaps.all()[-1].sentence)

        if not all_keys:
            gaps.add("New queues and dangling or stranded jobs: a store this large is searched up to 10 minutes apart.")
            for reading in readings:
                reading.suspects = self.suspects.get(reading.queue.name, reading.suspects)
        elif all_keys.is_full or listed_keys.is_full:
            gaps.add(TOO_MANY_KEYS, hides=CENSUS_KINDS)
        else:
            collect_suspects(connection, all_keys.differences(listed_keys), readings, map(raw, bases), scan.progress)
        self.look_again(connection, readings, scan)
        connection.run(read_for_repairs(reading.reader, reading.queue) for reading in readings)

        queues = [reading.queue for reading in readings]
        for queue in queues:
            if queue.is_pro:
                gaps.add("BullMQ Pro in {}: its groups, their limits and their jobs are not checked.", queue.name)
        self.suspects = {reading.queue.name: reading.suspects for reading in readings}
        # A failed job that lost its hash changes the count and leaves the set as it was.
        self.counted = {queue.name: self.counted.get(queue.name) for queue in queues if not queue.dangling}
        return StoreSnapshot(self.store.server.now(), server, queues, self.names, gaps.all())

    def own_bases(self, libraries: Libraries) -> set[str]:
        return libraries.bullmq

    def look_again(self, connection: Connection, readings: list[Reading], scan: ScanContext) -> None:
        confirm(connection, readings, self.grace)

    def absence(self, connection: Connection) -> str:
        """Says what the last read looked for, and what it found instead."""
        named = f" named {listed(self.source.queues)}" if self.source.queues else ""
        prefixed = f" with the prefix {listed(self.prefixes)}" if self.prefixes else ""
        database = "" if connection.is_cluster else f" in database {connection.database}"
        missed = f"no BullMQ queues{named}{prefixed} found{database}"
        if self.names:
            return f"{missed}; it has {listed(sorted(map(str, self.names)), 5)}"
        numbers = list(map(str, self.store.other_databases(has_queues)))
        return f"{missed}; database {listed(numbers)} has some: end the URL with /{numbers[0]}" if numbers else missed

    async def read_queue(self, reader: QueueReader, server: Server, scan: ScanContext) -> Reading | None:
        if server.is_cluster and not reader.name.has_hash_tag:
            reader.note("A cluster refuses every job for these queues, which have no {hash tag}: {}.")
            return None
        queue = QueueSnapshot(reader.name, self.store.server.now(), workers=server.workers_of(reader.name))
        queue.has_bull_worker = reader.name.base in (self.libraries.subscribed or ())
        scan.progress(f"reading {reader.name}")
        try:
            in_line = await read_header(reader, queue)
            if scan.watching and reader.logs_moves and self.store.server.keys > SMALL_STORE_KEYS:
                fingerprint, earlier = await read_fingerprint(reader, queue, in_line), self.replays.get(queue.name)
                reader.replay = earlier if earlier and earlier.fingerprint == fingerprint else Replay(fingerprint)
                self.replays[queue.name] = reader.replay
            queue.schedules = await read_schedules(reader)
            await reader.read_layout(queue)
            await read_live(reader, queue, in_line)
            queue.events = await read_events(reader, queue, to_ms(self.source.deadline_for(None, queue.name.name)))
            await read_payloads(reader, queue)
            await read_completed(reader, queue, watching=scan.watching)
            self.counted[queue.name] = await read_failed(reader, queue, self.counted.get(queue.name), scan.progress)
            parents = await oldest_parents(reader, queue.counts["waiting-children"], queue.now - self.grace)
            queue.parents = await stuck_parents(reader, parents)
        except Denied as denial:
            if "NOPERM" not in str(denial) or "key" not in str(denial):
                raise
            reader.note("The user may not read the keys of {}.", hides_schedules=True)
            return None
        if reader.is_damaged:
            queue.is_incomplete = True
            reader.note("Dangling, stranded and stale entries in {}: not every id could be read.", hides=CENSUS_KINDS)
        return Reading(reader, queue)
