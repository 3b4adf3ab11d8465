"""Reads RedBeat's keys, and whether the beat that holds its lock is alive."""

import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any, NamedTuple

from msgspec.structs import replace

from unjam.base.clock import MILLISECOND, from_ms, is_later, latest
from unjam.cron import Cadence
from unjam.cron.pattern import Unreadable
from unjam.cron.zones import read_zone
from unjam.schedulers.celery.crontab import FIELDS, BadCrontab, cadence_of, zone_of_offset
from unjam.schedulers.celery.keys import PAGE, as_object, json_object, replies, reply
from unjam.schedulers.celery.snapshot import LONGEST_SLEEP, LOOP, ROUTED, Arguments, Beat, BeatEntry, digest
from unjam.settings.source import Source
from unjam.stores.redis.connection import Connection, raw, text
from unjam.stores.redis.server import Client, ServerInfo
from unjam.stores.redis.store import Keys

DEFAULT_PREFIX = b"redbeat:"
INDEX, STATICS, LOCK = b":schedule", b":statics", b":lock"
TIME_PARTS = ("year", "month", "day", "hour", "minute", "second", "microsecond")
PAUSE, JITTER = 0.25, timedelta(seconds=1)
LONGEST_WATCH = LOOP + timedelta(seconds=1.5)  # A beat that sleeps for longer is seen to wake only by a watcher.


class StoredEntry(NamedTuple):
    definition: dict[str, Any]
    score: float | None  # None if the index has lost it.
    was_sent: bool
    last_run: datetime | None  # Until it is sent, when it was saved.
    zone: str | None  # The application's.


class LockState(NamedTuple):
    at: datetime
    token: bytes | None
    expires: datetime | None
    counts: dict[str, int]  # Of the ticks that were sent, by entry.

    def shows_life_since(self, earlier: "LockState") -> bool:
        is_renewed = bool(self.expires and earlier.expires and self.expires > earlier.expires + JITTER)
        has_sent = any(count > earlier.counts.get(key, count) for key, count in self.counts.items())
        return self.token not in (None, earlier.token) or is_renewed or has_sent


def prefixes_in(redis: Connection, signs: Iterable[bytes]) -> list[bytes]:
    """RedBeat's prefixes. Other programs' keys end in the same words, so each needs an entry or its two colons."""
    found = set()
    for key in signs:
        if key.startswith(DEFAULT_PREFIX) and not key.endswith((INDEX, STATICS)):
            found.add(DEFAULT_PREFIX)
        elif key.endswith(INDEX) and (members := reply(redis, "ZRANGE", key, 0, 9)):
            if key.endswith(b":" + INDEX) or any(replies(redis, (("HEXISTS", m, "definition") for m in members))):
                found.add(key.removesuffix(INDEX))
        elif key.endswith(STATICS) and reply(redis, "SCARD", key):
            found.add(key.removesuffix(STATICS))
    # The entries of `redbeat` or `redbeat:shop:` also start like those of the default.
    is_only_alike = any(p != DEFAULT_PREFIX and p.startswith(DEFAULT_PREFIX[:-1]) for p in found)
    if is_only_alike and not any(replies(redis, [("EXISTS", DEFAULT_PREFIX + end) for end in (INDEX, STATICS)])):
        found.discard(DEFAULT_PREFIX)
    return sorted(found)


class RedBeatReader:
    """Reads one prefix. It is kept from scan to scan, so that an earlier look at the lock is the first of two."""

    def __init__(self, prefix: bytes) -> None:
        self.prefix = prefix
        self._keys: list[bytes] = []  # Those that may be entries which the index has lost.
        self._first_look: LockState | None = None  # The oldest since the last sign of life.
        self._renewed: datetime | None = None

    def note_keys(self, keys: Keys, prefixes: Iterable[bytes]) -> None:
        """Keeps the keys that have its prefix and no longer one, since a watcher lists them only now and then."""
        if keys.all is not None:
            inner = tuple(other for other in prefixes if other != self.prefix and other.startswith(self.prefix))
            own = (key for key in chain(keys.signs, keys.all) if key.startswith(self.prefix))
            self._keys = [key for key in own if not key.startswith(inner)]

    def read(
        self, redis: Connection, server: ServerInfo, source: Source, arguments: dict[str, Arguments]
    ) -> tuple[list[BeatEntry], Beat]:
        """Its entries and their beat. Each entry's arguments are added to `arguments`."""
        prefix, now = self.prefix, from_ms(server.now())
        statics = {prefix + name for name in reply(redis, "SMEMBERS", prefix + STATICS) or ()}
        stored = dict(self._stored(redis, {*statics, *self._keys}))
        lost = [key.removeprefix(prefix) for key in sorted(statics - stored.keys())]
        sent = (each.last_run for each in stored.values() if each.was_sent)
        token, ttl = replies(redis, [("GET", prefix + LOCK), ("PTTL", prefix + LOCK)])
        beat = Beat(
            prefix=text(prefix),
            last_sent=latest(*(at for at in sent if not is_later(at, now + LONGEST_SLEEP))),
            lock=token and text(token),
            lock_ends=ttl * MILLISECOND if ttl > 0 else None,
            lost=tuple(text(name) for name in lost if reply(redis, "SISMEMBER", prefix + STATICS, name)),
        )
        for key, each in stored.items():
            args = each.definition.get("args")
            arguments[text(key)] = args if isinstance(args, list) else [], as_object(each.definition.get("kwargs"))
        entries = [entry_of(text(key.removeprefix(prefix)), each, beat, now) for key, each in stored.items()]
        if beat.lock and any(is_late(entry, source, now) for entry in entries):
            self._watch_lock(redis, server, [entry.key for entry in entries[:PAGE]])
            may_be_connected = server.clients is None or any(may_be_a_beat(each, redis) for each in server.clients)
            return entries, replace(beat, lock_renewed=self._renewed, may_be_connected=may_be_connected)
        self._first_look = self._renewed = None
        return entries, beat

    def _stored(self, redis: Connection, other_keys: set[bytes]) -> Iterator[tuple[bytes, StoredEntry]]:
        index, cursor, scores = self.prefix + INDEX, None, dict[bytes, bytes | None]()
        while cursor != b"0":  # Ranks change at every tick, so this goes by cursor.
            cursor, flat = reply(redis, "ZSCAN", index, cursor or 0, "COUNT", PAGE) or (b"0", [])
            scores.update(zip(flat[::2], flat[1::2], strict=True))
        keys = sorted({*scores, *other_keys})
        for key, fields in zip(keys, replies(redis, (("HMGET", k, "definition", "meta") for k in keys)), strict=True):
            if fields and fields[0] and key not in scores:
                # RedBeat writes an entry and its score together, so a change between the reads shows in a second one.
                scores[key], fields = replies(redis, [("ZSCORE", index, key), ("HMGET", key, "definition", "meta")])
            if fields and fields[0]:
                meta, score = json_object(fields[1]), float(stored) if (stored := scores[key]) else None
                yield key, StoredEntry(json_object(fields[0]), score, "total_run_count" in meta, *last_run_in(meta))

    def _watch_lock(self, redis: Connection, server: ServerInfo, entries: Sequence[str]) -> None:
        """Waits until the holder shows life, or the looks span `LONGEST_WATCH`. Beat renews the lock when it wakes."""
        while True:
            token, ttl = replies(redis, [("GET", self.prefix + LOCK), ("PTTL", self.prefix + LOCK)])
            now = from_ms(server.now())
            metas = zip(entries, replies(redis, (("HGET", raw(key), "meta") for key in entries)), strict=True)
            counts = {key: n for key, meta in metas if isinstance(n := json_object(meta).get("total_run_count"), int)}
            look = LockState(now, token, now + ttl * MILLISECOND if ttl > 0 else None, counts)
            first = self._first_look = self._first_look or look
            if look.shows_life_since(first):  # Between two scans, that may have been at any time since the first.
                self._first_look, self._renewed = look, first.at
                return
            if look.token is None or look.at - first.at >= LONGEST_WATCH:
                return
            time.sleep(PAUSE)


def entry_of(name: str, stored: StoredEntry, beat: Beat, now: datetime) -> BeatEntry:
    definition, score, was_sent, last, zone = stored
    task, queue = str(definition.get("task")), as_object(definition.get("options")).get("queue")
    entry = BeatEntry(
        name=name,
        prefix=beat.prefix,
        task=task,
        call=digest(task, definition.get("args"), as_object(definition.get("kwargs"))),
        queue=queue if isinstance(queue, str) else ROUTED,
        last_sent=last if was_sent else None,
        lag=LONGEST_SLEEP,
    )
    try:
        cadence = cadence_in(as_object(definition.get("schedule")), zone)
    except BadCrontab as error:
        return replace(entry, flaw="fatal", problem=str(error))
    entry, is_paused = replace(entry, cadence=cadence), definition.get("enabled") is False
    if is_paused or (score is not None and score < 0):
        return replace(entry, is_on=False, is_paused=is_paused)
    if is_later(last, now + LONGEST_SLEEP):
        return replace(entry, flaw="future", problem=f"its last_run_at is in the future, at {last:%F %R} UTC")
    due = cadence.next_after(last) if cadence and last else None
    if score is None:
        return replace(entry, due=due, flaw="unindexed", problem="it is not in the index of due times")

    scored = from_ms(int(min(score, 1e12) * 1000))
    if due is None:  # A restart scores an entry too early, so an rrule's past score says nothing.
        due = scored if scored > now or (cadence and score) else None
    elif cadence and cadence.pattern and due < scored <= due + timedelta(days=1):
        due = scored  # Its last_run_at was given in another zone than the application's.
    # Saving an overdue entry scores it with that moment. If beat sent others until then, it was not due before.
    if due and beat.last_sent and scored <= now:
        due = max(due, min(scored, beat.last_sent))
    return replace(entry, due=due)


def is_late(entry: BeatEntry, source: Source, now: datetime) -> bool:
    allowance = source.lag_or(entry.lag) + source.grace_for(entry.name, entry.queue)
    return entry.due is not None and not entry.flaw and now - entry.due > allowance


def may_be_a_beat(client: Client, redis: Connection) -> bool:
    """Whether its last command is part of a recent tick. A beat that waits for the lock has only tried SET."""
    is_ticking = client.command in ("exec", "evalsha", "multi", "hget", "zrangebyscore")
    is_recent = timedelta(seconds=client.idle_seconds) <= LONGEST_SLEEP + LOOP
    return is_ticking and is_recent and client.database == redis.database


def last_run_in(meta: dict[str, Any]) -> tuple[datetime | None, str | None]:
    """An entry's `last_run_at`, and the zone that it is written in."""
    written = as_object(meta.get("last_run_at"))
    try:
        zone = written.get("timezone", "UTC")
        zone = zone if isinstance(zone, str) else zone_of_offset(timedelta(seconds=zone))
        parts = {name: written[name] for name in TIME_PARTS}
        # The later of a repeated hour, since which one it was is not stored.
        return datetime(**parts, tzinfo=read_zone(zone), fold=1).astimezone(UTC), zone
    except (KeyError, TypeError, ValueError, OverflowError, Unreadable):
        return None, None


def cadence_in(schedule: dict[str, Any], zone: str | None) -> Cadence | None:
    """The cadence of a stored schedule, or None for an rrule."""
    match schedule:
        case {"__type__": "interval", "every": int() | float() as seconds} if 0 <= seconds < 1e12:
            return Cadence(every=timedelta(seconds=max(seconds, 1e-6)))
        case {"__type__": "crontab"}:
            fields = (schedule.get(name, "*") for name in FIELDS)  # A number or a list is kept as such.
            return cadence_of(tuple(",".join(map(str, f)) if isinstance(f, list) else str(f) for f in fields), zone)
        case {"__type__": "rrule"}:
            return None
    raise BadCrontab("its definition has no schedule that RedBeat can read")
