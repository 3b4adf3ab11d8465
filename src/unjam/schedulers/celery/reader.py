"""Reads one application from the stores that answer, and says what they cannot show."""

import time
from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING

from msgspec.structs import replace

from unjam.base.clock import EPOCH, earliest, from_ms, is_later, utcnow
from unjam.base.errors import UnjamError
from unjam.base.text import counted, listed
from unjam.cron.zones import read_zone
from unjam.model.facts import Gap
from unjam.schedulers.celery import ASK_WORKERS, MAPPED_BEAT, RESULTS, RESULTS_DB, TASKS, USE_TZ
from unjam.schedulers.celery.broker import BrokerReader
from unjam.schedulers.celery.facts import Application
from unjam.schedulers.celery.heard import declared_entries
from unjam.schedulers.celery.locks import SINGLETON, lock_owners
from unjam.schedulers.celery.redbeat import RedBeatReader, prefixes_in
from unjam.schedulers.celery.result_keys import ResultKeys
from unjam.schedulers.celery.result_owners import with_unrecorded_ticks
from unjam.schedulers.celery.snapshot import DEFAULT_QUEUE, MAX_RESULTS, Arguments, BeatEntry, Snapshot
from unjam.schedulers.interface import ScanContext
from unjam.settings.source import Source
from unjam.stores.redis.connection import Connection, text
from unjam.stores.redis.store import RedisStore

if TYPE_CHECKING:
    from unjam.stores.sql.store import SqlStore

RESULT_KINDS = ("exhausted-retries", "task-not-registered")
NO_BROKER = Gap(
    "Celery's queues, workers and task locks: no Redis broker was seen. If your broker is Redis, give its URL too.",
    hides_kinds=("no-worker", "pending-too-long", "stuck-active", "abandoned-active", "stale-lock"),
)
MORE_FAILURES = Gap(f"Celery's failures beyond the newest {MAX_RESULTS:,}.")


def zone_of(source: Source) -> tzinfo:
    """The zone of the times that a database stores without one."""
    if source.option(USE_TZ) is not False:
        return UTC
    if source.timezone is None:
        raise UnjamError("use_tz = false needs timezone, as in Django's TIME_ZONE")
    return read_zone(source.timezone)


class Reader:
    """Fills in a new snapshot at each `read`. Between a watcher's rounds, it keeps what the stores forget."""

    def __init__(self, source: Source) -> None:
        self.source, self.snapshot = source, Snapshot(now=EPOCH)
        self.result_keys = ResultKeys()
        self._was_busy = False  # When the keys were listed.
        self._arguments: dict[str, Arguments] = {}  # By entry, for finding locks.
        self._redbeats: dict[bytes, RedBeatReader] = {}  # By prefix.
        self._first_seen: dict[str, datetime] = {}  # By the id of a waiting message.
        self._unanswered: dict[tuple[str, datetime], datetime] = {}  # By an entry and its last success: the next tick.

    def read(self, context: ScanContext, database: "SqlStore | None", store: RedisStore | None) -> Snapshot | None:
        source, may_ask = self.source, bool(self.source.option(ASK_WORKERS))
        snapshot = Snapshot(now=utcnow(), may_ask=may_ask, has_schedules=source.schedules, is_watching=context.watching)
        self.snapshot, self._arguments = snapshot, {}
        began = time.monotonic()
        if database:
            self._read_tables(database)
        if store:
            # From here on all is by the clock of Redis, which need not agree with the database's.
            snapshot.results_at = snapshot.results_at and from_ms(store.server.time_at(began))
            with store.reading() as redis:
                self._read_redbeat(store, redis)
                if snapshot.entries or source.jobs or may_ask:
                    self._read_result_keys(store, redis)
        declared = declared_entries(source, snapshot.entries, context.listed)
        snapshot.results.sort(key=lambda result: result.at, reverse=True)
        snapshot.entries = with_unrecorded_ticks(list(filter(self._is_wanted, snapshot.entries)), snapshot.results)
        application = Application(snapshot)
        if store:
            with store.reading() as redis:
                self._read_broker(store, redis, application)
                self._find_runs_of_locks(database, redis, application)
        if context.watching:
            self._note_unanswered_ticks(application)
        snapshot.entries += filter(self._is_wanted, declared)
        snapshot.gaps += [] if snapshot.broker else [NO_BROKER]
        return snapshot if snapshot.checked else None

    def _is_wanted(self, entry: BeatEntry) -> bool:
        return not self.source.queues or (entry.queue or DEFAULT_QUEUE) in self.source.queues

    def _read_tables(self, store: "SqlStore") -> None:
        from unjam.schedulers.celery.result_table import ResultTable
        from unjam.schedulers.celery.rows import RowReader
        from unjam.stores.sql.database import now_of

        snapshot, zone = self.snapshot, zone_of(self.source)
        snapshot.has_schedules &= not any(map(store.catalog.in_any_schema, MAPPED_BEAT))
        with store.reading() as connection:
            snapshot.now = now_of(connection)
            if tasks := store.catalog.named(TASKS):
                rows = RowReader(connection, store.catalog, snapshot.now, zone)
                snapshot.entries, beat = rows.read(tasks)
                self._arguments |= rows.arguments
                snapshot.beats.append(beat)
                snapshot.checked.append(tasks.name)
        try:
            with store.reading() as connection:
                if table := store.catalog.named(RESULTS):
                    results = ResultTable(connection, table, zone)
                    failures = list(results.failures())
                    snapshot.results = [*results.successes({entry.task for entry in snapshot.entries}), *failures]
                    snapshot.results_at = snapshot.now
                    snapshot.checked.append(table.name)
                    snapshot.gaps += [MORE_FAILURES] if len(failures) >= MAX_RESULTS else []
        except UnjamError as error:
            sentence = f"Celery's results cannot be read: {error}."
            snapshot.gaps.append(Gap(sentence, hides_kinds=RESULT_KINDS, is_error=True))

    def _read_redbeat(self, store: RedisStore, redis: Connection) -> None:
        prefixes = prefixes_in(redis, store.keys.signs)
        self._redbeats = {prefix: self._redbeats.get(prefix) or RedBeatReader(prefix) for prefix in prefixes}
        for reader in self._redbeats.values():
            reader.note_keys(store.keys, prefixes)
            entries, beat = reader.read(redis, store.server, self.source, self._arguments)
            if entries or beat.lost:
                self.snapshot.entries += entries
                self.snapshot.beats.append(beat)
                self.snapshot.checked.append(f"RedBeat ({beat.prefix})")

    def _read_result_keys(self, store: RedisStore, redis: Connection) -> None:
        """Adds the results in Redis. A watcher lists the keys of a large store only now and then, and keeps them."""
        snapshot = self.snapshot
        if store.keys.all is not None:
            tasks, found = {*(entry.task for entry in snapshot.entries), *self.source.jobs}, ResultKeys()
            found.read(store, redis, tasks, self.source.option(RESULTS_DB), may_search=not snapshot.results)
            self.result_keys = found
        snapshot.results += self.result_keys.results
        if self.result_keys.results or not snapshot.results_at:
            snapshot.results_at = self.result_keys.read_at
        snapshot.gaps += [MORE_FAILURES] if self.result_keys.has_more_failures else []
        if numbers := self.result_keys.other_databases:
            where = f"database {listed([str(number) for number in numbers], 5, 'or')}"
            snapshot.gaps.append(Gap(f"Celery's results: if those in {where} are this application's, set results_db."))

    def _read_broker(self, store: RedisStore, redis: Connection, application: Application) -> None:
        snapshot, entries = self.snapshot, list(application.entries.values())
        reader = BrokerReader(redis, store, self.source, self._first_seen)
        reader.read_locks(lock_owners(map(text, store.keys.signs), entries, self._arguments))
        must_listen = any(self._may_be_lost(entry, application) for entry in entries)
        snapshot.broker = reader.read({entry.queue for entry in snapshot.entries}, must_listen=must_listen)
        snapshot.now, snapshot.locks = from_ms(store.server.now()), reader.locks
        if store.keys.all is None:
            snapshot.was_busy = self._was_busy and bool(self.result_keys.results)
        else:
            self._was_busy = not (snapshot.broker and snapshot.broker.is_idle)
        if snapshot.broker:
            snapshot.checked.append(counted(len(snapshot.broker.queues), "Celery queue"))
            snapshot.gaps += reader.gaps
            self._first_seen = {each.id: each.since for each in snapshot.broker.messages if each.tag is None}

    def _may_be_lost(self, entry: BeatEntry, application: Application) -> bool:
        """Whether a tick has had no result for so long that it is worth listening whether any task runs."""
        success, grace = application.last_success(entry), self.source.grace_for(entry.name)
        tick = success and earliest(entry.last_sent, entry.cadence.next_after(success) if entry.cadence else None)
        return application.awaits_result(entry) and is_later(self.snapshot.now - grace, tick)

    def _find_runs_of_locks(self, database: "SqlStore | None", redis: Connection, application: Application) -> None:
        """Looks up the run that each singleton's lock names. Its failure shows that it is over, and whose it is."""
        locks = self.snapshot.locks
        ids = [lock.value for lock in locks if lock.key.startswith(SINGLETON)]
        results = self.result_keys.with_ids(redis, ids)
        if ids and database and self.snapshot.has_result_table:
            from unjam.schedulers.celery.result_table import ResultTable

            with database.reading() as connection:
                table = ResultTable(connection, database.catalog.required(RESULTS), zone_of(self.source))
                results += table.failures(ids)
        failures = {result.id: result for result in results if result.error}
        for place, lock in enumerate(locks):
            if failure := failures.get(lock.value):
                owner = lock.entry or next((entry.key for entry in application.owners.entries_of(failure)), "")
                locks[place] = replace(lock, entry=owner, run_error=failure.error)
        self.snapshot.locks = [lock for lock in locks if lock.entry]

    def _note_unanswered_ticks(self, application: Application) -> None:
        """Remembers since when each entry's ticks have had no result, since beat keeps only its last tick."""
        before, self._unanswered = self._unanswered, {}
        for place, entry in enumerate(self.snapshot.entries):
            if (success := application.last_success(entry)) and entry.last_sent and entry.last_sent > success:
                first = self._unanswered[entry.key, success] = before.get((entry.key, success), entry.last_sent)
                self.snapshot.entries[place] = replace(entry, unanswered_since=first)
