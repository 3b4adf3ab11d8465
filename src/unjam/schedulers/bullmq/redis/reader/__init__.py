"""Reads a Redis into a snapshot, with plain read commands only: BullMQ's own clients write when they read."""

from dataclasses import dataclass, field

from unjam.base.clock import to_ms
from unjam.base.errors import UnjamError
from unjam.schedulers.bullmq.gaps import CENSUS_KINDS, Gaps, choose
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.redis.reader.census import Census
from unjam.schedulers.bullmq.redis.reader.choice import what_is_there, what_was_missed
from unjam.schedulers.bullmq.redis.reader.completed import read_completed
from unjam.schedulers.bullmq.redis.reader.discovery import name_of, server_of
from unjam.schedulers.bullmq.redis.reader.events import read_events
from unjam.schedulers.bullmq.redis.reader.failed import Counted, read_failed
from unjam.schedulers.bullmq.redis.reader.flows import oldest_parents, stuck_parents
from unjam.schedulers.bullmq.redis.reader.for_repairs import read_for_repairs
from unjam.schedulers.bullmq.redis.reader.libraries import Libraries, libraries_in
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
from unjam.stores.redis.pipeline import Denied
from unjam.stores.redis.store import SMALL_STORE_KEYS, Keys, RedisStore


@dataclass(frozen=True)
class Survey:
    """What going through every key found."""

    keys: Keys
    libraries: Libraries
    names: frozenset[QueueName]
    suspects: dict[QueueName, Suspects] = field(default_factory=dict)


class Reader:
    """Remembers, for a watcher's next round, what is costly to find out again."""

    queue_reader: type[QueueReader] = QueueReader

    def __init__(self, source: Source, store: RedisStore) -> None:
        self.source, self.store = source, store
        self.prefixes = [prefix.removesuffix(":") for prefix in source.prefixes]
        self.grace = to_ms(source.shortest_grace)
        self.survey: Survey | None = None
        self.counted: dict[QueueName, Counted | None] = {}
        self.replays: dict[QueueName, Replay] = {}

    def read(self, connection: Connection, scan: ScanContext) -> StoreSnapshot | None:
        if not scan.watching:
            self.counted = {}
        gaps, keys, server = Gaps(), self.store.keys, server_of(connection, self.store.server)
        earlier = self.survey if self.survey and self.survey.keys is keys else None
        census = Census(keys.all) if keys.all else None
        libraries = libraries_in(connection, self.store, server)
        bases = libraries.bullmq | libraries.bull
        names = frozenset(name_of(base, server, self.prefixes) for base in bases)
        self.survey = survey = Survey(keys, libraries, names, earlier.suspects if earlier else {})
        own = self.own_bases(libraries)
        wanted = [name for name in choose(names, self.source.queues, self.prefixes, gaps) if name.base in own]
        if not wanted:
            return None
        readers = [self.queue_reader(connection, name, gaps, census.listed if census else None) for name in wanted]
        if census:  # It needs every id. This also bounds the age of what is replayed.
            self.replays = {}
        readings = list(filter(None, connection.run(self.read_queue(reader, server, scan) for reader in readers)))
        if not readings:
            raise UnjamError(gaps.all()[-1].sentence)

        if census is None:
            gaps.add("New queues and dangling or stranded jobs: a store this large is searched up to 10 minutes apart.")
            for reading in readings:
                reading.suspects = survey.suspects.get(reading.queue.name, reading.suspects)
        elif census.is_complete:
            collect_suspects(connection, census, readings, map(raw, bases), scan.progress)
        else:
            gaps.add(
                "Dangling ids, stranded jobs and stale deduplication keys: too many keys to compare; try --prefix.",
                hides=CENSUS_KINDS,
            )
        self.look_again(connection, readings, scan)
        connection.run(read_for_repairs(reading.reader, reading.queue) for reading in readings)

        for reading in readings:
            if reading.queue.is_pro:
                reading.reader.note(
                    "BullMQ Pro in {}: its groups, their limits and the jobs that wait in them are not checked."
                )

        survey.suspects.update({reading.queue.name: reading.suspects for reading in readings})
        # A failed job that lost its hash changes the count and leaves the set as it was.
        self.counted = {r.queue.name: self.counted.get(r.queue.name) for r in readings if not r.queue.dangling}
        queues = [reading.queue for reading in readings]
        return StoreSnapshot(self.store.server.now(), server, queues, names, gaps.all())

    def own_bases(self, libraries: Libraries) -> set[str]:
        return libraries.bullmq

    def look_again(self, connection: Connection, readings: list[Reading], scan: ScanContext) -> None:
        confirm(connection, readings, self.grace)

    def absence(self, connection: Connection) -> str:
        """Says what the last read looked for, and what it found instead."""
        assert self.survey
        there = what_is_there(self.survey.names, self.store, connection)
        return what_was_missed(self.source.queues, self.prefixes, connection) + there

    async def read_queue(self, reader: QueueReader, server: Server, scan: ScanContext) -> Reading | None:
        if server.is_cluster and not reader.name.has_hash_tag:
            reader.note("Queues without a {hash tag}, to which a cluster refuses every add: {}.")
            return None
        queue = QueueSnapshot(reader.name, self.store.server.now(), workers=server.workers_of(reader.name))
        queue.has_bull_worker = bool(self.survey and self.survey.libraries.has_bull_worker(reader.name.base))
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
