"""Reads one application from the stores that answer, and says what they cannot show."""

from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING

from msgspec.structs import replace

from unjam.base.clock import earliest, from_ms, is_later, utcnow
from unjam.base.errors import UnjamError
from unjam.base.text import counted, listed
from unjam.cron.zones import read_zone
from unjam.model.facts import Facts, Gap
from unjam.schedulers.celery import ASK_WORKERS, MAPPED_BEAT, RESULTS, RESULTS_DB, TASKS, USE_TZ
from unjam.schedulers.celery.beat_lock import LockWatch
from unjam.schedulers.celery.broker import MAX_IN_A_LIST, BrokerReader
from unjam.schedulers.celery.facts import Application, facts_of
from unjam.schedulers.celery.heard import declared_entries, file_beat
from unjam.schedulers.celery.locks import SINGLETON, read_locks
from unjam.schedulers.celery.redbeat import RedBeatReader, prefixes_in
from unjam.schedulers.celery.result_keys import (
    RESULT_KEY,
    StoredResults,
    databases_with_results,
    read_results,
    results_in,
    stored_results,
)
from unjam.schedulers.celery.result_owners import with_unrecorded_ticks
from unjam.schedulers.celery.snapshot import (
    DEFAULT_QUEUE,
    MAX_FAILURES,
    Arguments,
    Beat,
    Broker,
    Entry,
    Lock,
    Result,
    Snapshot,
    has_result_table,
)
from unjam.schedulers.interface import ScanContext
from unjam.settings.source import Source
from unjam.stores.redis.connection import Connection, raw
from unjam.stores.redis.store import RedisStore

if TYPE_CHECKING:
    from unjam.stores.sql.store import SqlStore

BROKER_KINDS = ("no-worker", "pending-too-long", "stuck-active", "abandoned-active", "stale-lock")
RESULT_KINDS = ("exhausted-retries", "task-not-registered")
NO_BROKER = Gap(
    "Celery's queues, workers and task locks: no Redis broker was seen. If it is one, give its URL too.",
    hides_kinds=BROKER_KINDS,
)
MORE_FAILURES = Gap(f"Celery's failures beyond the newest {MAX_FAILURES:,}.")
LOCAL_TIMES = (
    "django-celery-beat's times lie in the future, so they are probably local (USE_TZ = False): "
    "set use_tz = false and timezone for this source in unjam.toml"
)


def zone_of(source: Source) -> tzinfo:
    """Of the times that a database stores without one."""
    if source.option(USE_TZ) is not False:
        return UTC
    if source.timezone is None:
        raise UnjamError("use_tz = false needs timezone, as in Django's TIME_ZONE")
    return read_zone(source.timezone)


class Memory:
    """What a watcher keeps from round to round."""

    def __init__(self) -> None:
        self.first_seen: dict[str, datetime] = {}
        self.entry_keys: dict[bytes, list[bytes]] = {}
        self.in_redis = StoredResults([], ())
        self.results_at: datetime | None = None  # When those were read.
        self.unanswered: dict[str, tuple[datetime, datetime]] = {}  # By entry: a success, and the first tick after it.
        self.lock_watches: dict[bytes, LockWatch] = {}


class Reader:
    def __init__(self, source: Source, memory: Memory, context: ScanContext) -> None:
        self.source, self.memory, self.context = source, memory, context
        self.now = utcnow()
        self.entries: list[Entry] = []
        self.beats: list[Beat] = []
        self.results: list[Result] = []
        self.results_at: datetime | None = None
        self.locks: list[Lock] = []
        self.broker: Broker | None = None
        self.arguments: dict[str, Arguments] = {}
        self.has_mapped_beat = False
        self.checked: list[str] = []
        self.gaps: list[Gap] = []

    def read(self, database: "SqlStore | None", redis: RedisStore | None) -> Facts[Snapshot] | None:
        if database:
            self._read_tables(database)
        if redis:
            with redis.reading() as connection:
                self._read_keys(redis, connection)
                self._place_locks(database, connection)
        if not self.checked:
            return None
        self.gaps += [] if self.broker else [NO_BROKER]
        if self.context.watching:
            self._note_unanswered()
        others = {name for names in self.context.listed.values() for name in names} if self.context.listed else None
        self.entries += declared_entries(self.source, self.entries, others)
        self.beats += file_beat(self.entries)
        return facts_of(self._snapshot())

    def _snapshot(self) -> Snapshot:
        wanted, broker = self.source.queues, self.broker
        entries = [e for e in self.entries if not wanted or (e.queue or DEFAULT_QUEUE) in wanted]
        if wanted and broker:
            lines = [line for line in broker.lines if line.key.removeprefix(line.prefix) in wanted]
            kept = [message for message in broker.messages if any(line.key == message.queue for line in lines)]
            broker = replace(broker, lines=lines, messages=kept, is_whole=broker.is_whole and kept == broker.messages)
        keys, results = {entry.key for entry in entries}, sorted(self.results, key=lambda r: r.at, reverse=True)
        return Snapshot(
            now=self.now,
            entries=with_unrecorded_ticks(entries, results),
            beats=self.beats,
            results=results,
            results_at=self.results_at,
            broker=broker,
            locks=[lock for lock in self.locks if lock.entry in keys],
            result_prefixes=self.memory.in_redis.prefixes,
            results_db=self.memory.in_redis.database,
            may_ask=bool(self.source.option(ASK_WORKERS)),
            has_schedules=self.source.schedules and not self.has_mapped_beat,
            is_watching=self.context.watching,
            checked=self.checked,
            gaps=self.gaps,
        )

    def _read_tables(self, store: "SqlStore") -> None:
        from unjam.schedulers.celery.result_table import ResultTable
        from unjam.schedulers.celery.rows import RowReader
        from unjam.stores.sql.database import now_of

        self.has_mapped_beat = any(map(store.catalog.in_any_schema, MAPPED_BEAT))
        with store.reading() as connection:
            self.now, zone = now_of(connection), zone_of(self.source)
            if tasks := store.catalog.named(TASKS):
                reader = RowReader(connection, store.catalog, self.now, zone)
                if (found := reader.read(tasks)) is None:
                    raise UnjamError(LOCAL_TIMES)
                self.entries, self.beats, self.arguments = found[0], [found[1]], reader.arguments
                self.checked.append(tasks.name)
        try:
            with store.reading() as connection:
                if table := store.catalog.named(RESULTS):
                    results = ResultTable(connection, table, zone)
                    failures = list(results.failures())
                    self.results = [*results.successes(sorted({entry.task for entry in self.entries})), *failures]
                    self.checked.append(table.name)
                    self.results_at = self.now
                    if len(failures) >= MAX_FAILURES:
                        self.gaps.append(MORE_FAILURES)
        except UnjamError as error:
            self.gaps.append(Gap(f"Celery's results cannot be read: {error}.", hides_kinds=RESULT_KINDS, is_error=True))

    def _read_keys(self, store: RedisStore, redis: Connection) -> None:
        signs, now = list(store.keys.signs), from_ms(store.server.now())
        prefixes = prefixes_in(redis, signs)
        for prefix in prefixes:
            if store.keys.all is not None:
                inner = tuple(other for other in prefixes if other != prefix and other.startswith(prefix))
                keys = (key for keys in (signs, store.keys.all) for key in keys if key.startswith(prefix))
                self.memory.entry_keys[prefix] = [key for key in keys if not key.startswith(inner)]
            reader = RedBeatReader(redis, prefix, now)
            entries, beat = reader.read(self.memory.entry_keys.get(prefix, ()))
            watch = self.memory.lock_watches.pop(prefix, LockWatch())
            if beat.lock and any(entry.is_late(self.source, now) for entry in entries):
                self.memory.lock_watches[prefix] = watch
                beat = watch.watched(beat, entries, redis, store.server)
            if entries or beat.lost:
                self.entries += entries
                self.beats.append(beat)
                self.arguments |= reader.arguments
                self.checked.append(f"RedBeat ({beat.prefix})")
        may_ask = self.source.option(ASK_WORKERS)
        if self.entries or self.source.jobs or may_ask:
            self._read_results(store, redis)

        broker, grace = BrokerReader(redis, store, self.memory.first_seen), self.source.shortest_grace
        application = Application(self._snapshot())
        self.broker, self.locks = broker.read(
            signs,
            {entry.queue for entry in self.entries if entry.queue},
            read_locks(redis, signs, list(application.entries.values()), self.arguments),
            grace,
            must_listen=any(self._may_be_lost(entry, application) for entry in application.entries.values()),
        )
        self.now = broker.now()
        if self.broker:
            self.checked.append(counted(len(self.broker.lines), "Celery queue"))
            if not self.broker.is_whole and any(line.length > MAX_IN_A_LIST for line in self.broker.lines):
                self.gaps.append(Gap(f"Celery's messages beyond the oldest {MAX_IN_A_LIST:,} of a list."))
            if broker.is_deaf:
                sentence = "Whether Celery's workers are idle: their heartbeats are denied (grant +psubscribe and &*)."
                self.gaps.append(Gap(sentence, hides_kinds=("stale-lock",)))

    def _may_be_lost(self, entry: Entry, application: Application) -> bool:
        """Whether a tick has had no result for so long that it is worth hearing whether any task runs."""
        success, grace = application.last_success(entry), self.source.grace_for(entry.name)
        tick = success and earliest(entry.last_sent, entry.cadence.next_after(success) if entry.cadence else None)
        return application.awaits_result(entry) and is_later(self.now - grace, tick)

    def _read_results(self, store: RedisStore, redis: Connection) -> None:
        """A watcher goes through the keys of a large store only now and then, and keeps what it has read."""
        memory, stated = self.memory, self.source.option(RESULTS_DB)
        if store.keys.all is not None:
            tasks, now = {*(entry.task for entry in self.entries), *self.source.jobs}, from_ms(store.server.now())
            found = read_results(store, redis, tasks, stated)
            if not (found.prefixes or self.results) and stated is None and not redis.is_cluster:
                others, is_shared = databases_with_results(store, redis)
                is_clear = len(others) == 1 and not is_shared
                found = (
                    read_results(store, redis, tasks, others[0])
                    if is_clear
                    else found._replace(other_databases=tuple(others))
                )
            memory.in_redis, memory.results_at = found, now
        self.results += memory.in_redis.results
        self.results_at = self.results_at or memory.results_at
        self.gaps += [MORE_FAILURES] * memory.in_redis.has_more_failures
        if numbers := memory.in_redis.other_databases:
            where = f"database {listed([str(number) for number in numbers], 5, 'or')}"
            self.gaps.append(Gap(f"Celery's results: if those in {where} are this application's, set results_db."))

    def _note_unanswered(self) -> None:
        """Beat keeps only its last tick, so the store forgets since when they have gone without a result."""
        application, before, self.memory.unanswered = Application(self._snapshot()), self.memory.unanswered, {}
        for place, entry in enumerate(self.entries):
            if (success := application.last_success(entry)) and entry.last_sent and entry.last_sent > success:
                known = before.get(entry.key)
                self.memory.unanswered[entry.key] = (
                    known if known and known[0] == success else (success, entry.last_sent)
                )
                self.entries[place] = replace(entry, unanswered_since=self.memory.unanswered[entry.key][1])

    def _place_locks(self, database: "SqlStore | None", redis: Connection) -> None:
        """A singleton's lock holds its run's id, whose result may show that it is over, and whose it is."""
        ids = [lock.value for lock in self.locks if lock.key.startswith(SINGLETON)]
        ended = {result.id: result for result in self._failures(database, redis, ids)}
        application = Application(self._snapshot()) if ended else None
        for place, lock in enumerate(self.locks):
            if application and (result := ended.get(lock.value)):
                owner = lock.entry or next((entry.key for entry in application.owners.entries_of(result)), "")
                self.locks[place] = replace(lock, entry=owner, run_error=result.error)

    def _failures(self, database: "SqlStore | None", redis: Connection, ids: Sequence[str]) -> list[Result]:
        found = [result for result in self.memory.in_redis.results if result.id in ids]
        found += results_in(stored_results(redis, [RESULT_KEY + raw(id) for id in ids]))
        if ids and database and has_result_table(self.checked):
            from unjam.schedulers.celery.result_table import ResultTable

            with database.reading() as connection:
                found += ResultTable(connection, database.catalog.required(RESULTS), zone_of(self.source)).failures(ids)
        return [result for result in found if result.error]
