"""Reads a Redis into a snapshot, with plain read commands only: BullMQ's own clients write when they read."""

import time
from dataclasses import dataclass

from unjam.bullmq.keys import QueueName
from unjam.bullmq.reader.access import Access
from unjam.bullmq.reader.census import Census
from unjam.bullmq.reader.choice import choose
from unjam.bullmq.reader.completed import read_completed
from unjam.bullmq.reader.discovery import Found, bases_with_workers, discover, name_of
from unjam.bullmq.reader.events import read_events
from unjam.bullmq.reader.failed import Counted, read_failed
from unjam.bullmq.reader.flows import oldest_parents, stuck_parents
from unjam.bullmq.reader.gaps import Gaps
from unjam.bullmq.reader.live import read_header, read_live
from unjam.bullmq.reader.schedules import read_payloads, read_schedules
from unjam.bullmq.reader.second_look import confirm
from unjam.bullmq.reader.server import Clock, read_server
from unjam.bullmq.reader.suspects import Reading, Suspects, collect_suspects
from unjam.bullmq.snapshot import QueueSnapshot, Server, StoreSnapshot
from unjam.clock import to_ms
from unjam.errors import UnjamError
from unjam.redis.link import Link, raw
from unjam.redis.pipeline import Denied
from unjam.settings.source import Source
from unjam.system import Look

SMALL_STORE_KEYS = 10_000
KEYS_PER_SECOND_WATCHED = 1000
LONGEST_BETWEEN_SURVEYS = 600


@dataclass(frozen=True)
class Survey:
    """What going through every key found."""

    at: float
    found: Found
    suspects: dict[QueueName, Suspects]

    def is_recent(self, keys: int) -> bool:
        rest = min(keys / KEYS_PER_SECOND_WATCHED, LONGEST_BETWEEN_SURVEYS)
        return keys > SMALL_STORE_KEYS and time.monotonic() - self.at < rest


class Reader:
    """Remembers, for a watcher's next round, what is costly to find out again."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.prefixes = [prefix.removesuffix(":") for prefix in source.prefixes]
        self.grace = min(to_ms(source.grace_for(job)) for job in (None, *source.jobs))
        self.survey: Survey | None = None
        self.counted: dict[QueueName, Counted | None] = {}

    def read(self, link: Link, look: Look) -> StoreSnapshot:
        if not look.watching:
            self.survey, self.counted = None, {}
        gaps = Gaps()
        server, clock, keys = read_server(link, gaps)
        survey = self.survey if self.survey and self.survey.is_recent(keys) else None
        census = None if survey else Census()
        existing, listed_keys = (census.existing, census.listed) if census else (None, None)
        found = survey.found if survey else discover(link, self.prefixes, existing, look.progress)
        bases = (found.bullmq | found.worker_only | set(bases_with_workers(server))) - found.bull
        names = frozenset(name_of(base, server, self.prefixes) for base in bases)
        wanted = choose(names, found.bull, self.source.queues, self.prefixes, link, gaps)

        accesses = [Access(link, name, gaps, listed_keys) for name in wanted]
        results = link.run(self.read_queue(access, server, clock, look) for access in accesses)
        readings = [reading for reading in results if reading]
        if not readings:
            raise UnjamError(gaps.sentences()[-1])
        if survey:
            gaps.add("New queues and dangling or stranded jobs: a store this large is searched up to 10 minutes apart.")
            for reading in readings:
                reading.suspects = survey.suspects.get(reading.queue.name, reading.suspects)
        elif census and census.is_complete:
            collect_suspects(link, census, readings, map(raw, bases | found.bull), look.progress)
        else:
            gaps.add(
                "Dangling ids, stranded jobs and stale deduplication keys: too many keys to compare; try --prefix."
            )
        confirm(link, readings, self.grace)

        suspects = {reading.queue.name: reading.suspects for reading in readings}
        self.survey = Survey(survey.at if survey else time.monotonic(), found, suspects)
        # A failed job that lost its hash changes the count and leaves the set as it was.
        self.counted = {r.queue.name: self.counted.get(r.queue.name) for r in readings if not r.queue.dangling}
        queues = [reading.queue for reading in readings]
        return StoreSnapshot(clock(), server, queues, names, gaps.sentences(), gaps.hides_schedules)

    async def read_queue(self, access: Access, server: Server, clock: Clock, look: Look) -> Reading | None:
        if server.is_cluster and not access.name.has_hash_tag:
            access.note("Queues without a {hash tag}, to which a cluster refuses every add: {}.")
            return None
        queue = QueueSnapshot(access.name, clock(), workers=server.workers_of(access.name))
        look.progress(f"reading {access.name}")
        try:
            in_line = await read_header(access, queue)
            queue.schedules = await read_schedules(access)
            await read_live(access, queue, in_line)
            queue.events = await read_events(access, queue)
            await read_payloads(access, queue)
            await read_completed(access, queue, watching=look.watching)
            self.counted[queue.name] = await read_failed(access, queue, self.counted.get(queue.name), look.progress)
            parents = await oldest_parents(access, queue.counts["waiting-children"], queue.now - self.grace)
            queue.parents = await stuck_parents(access, parents)
        except Denied as denial:
            if "NOPERM" not in str(denial) or "key" not in str(denial):
                raise
            access.note("The user may not read the keys of {}.")
            access.gaps.hides_schedules = True
            return None
        return Reading(access, queue)
