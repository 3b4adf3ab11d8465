"""Reads RedBeat's keys."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from unjam.base.clock import from_ms, is_later, latest
from unjam.cron import Cadence
from unjam.cron.pattern import Unreadable
from unjam.cron.zones import read_zone
from unjam.schedulers.celery.crontab import FIELDS, BadCrontab, cadence_of, field_text
from unjam.schedulers.celery.keys import PAGE, as_object, each, json_object, one
from unjam.schedulers.celery.snapshot import LONGEST_SLEEP, Arguments, Beat, Entry, digest
from unjam.stores.redis.connection import Connection, text

DEFAULT_PREFIX = b"redbeat:"
INDEX, STATICS, LOCK = b":schedule", b":statics", b":lock"
TIME_PARTS = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def prefixes_in(redis: Connection, signs: Iterable[bytes]) -> list[bytes]:
    """Other programs' keys end in the same words, so a prefix is proved by an entry or by RedBeat's two colons."""
    found = set()
    for key in signs:
        if key.startswith(DEFAULT_PREFIX) and not key.endswith((INDEX, STATICS)):
            found.add(DEFAULT_PREFIX)
        elif key.endswith(INDEX):
            members = one(redis, "ZRANGE", key, 0, 9) or []
            if key.endswith(b":" + INDEX) or any(each(redis, (("HEXISTS", m, "definition") for m in members))):
                found |= {key.removesuffix(INDEX)} if members else set()
        elif key.endswith(STATICS) and one(redis, "SCARD", key):
            found.add(key.removesuffix(STATICS))
    # The entries of `redbeat` or `redbeat:shop:` also start like those of the default.
    is_only_alike = any(p != DEFAULT_PREFIX and p.startswith(DEFAULT_PREFIX[:-1]) for p in found)
    if is_only_alike and not any(each(redis, [("EXISTS", DEFAULT_PREFIX + end) for end in (INDEX, STATICS)])):
        found.discard(DEFAULT_PREFIX)
    return sorted(found)


class RedBeatReader:
    def __init__(self, redis: Connection, prefix: bytes, now: datetime) -> None:
        self.redis, self.prefix, self.now = redis, prefix, now
        self.arguments: dict[str, Arguments] = {}  # By key, for finding locks.

    def read(self, keys: Iterable[bytes]) -> tuple[list[Entry], Beat]:
        """`keys` start with the prefix, and may be entries that the index has lost."""
        redis, prefix = self.redis, self.prefix
        scores = dict(self._scores())
        statics = {prefix + name for name in one(redis, "SMEMBERS", prefix + STATICS) or ()}
        wanted = sorted({*scores, *statics, *keys})
        stored = dict(zip(wanted, each(redis, (("HMGET", key, "definition", "meta") for key in wanted)), strict=True))
        # RedBeat writes an entry and its score together, so what changed between the reads shows in a second one.
        for key in [key for key, fields in stored.items() if key not in scores and fields and fields[0]]:
            if (score := one(redis, "ZSCORE", prefix + INDEX, key)) is not None:
                scores[key] = float(score)
            stored[key] = one(redis, "HMGET", key, "definition", "meta")
        present = {key: fields for key, fields in stored.items() if fields and fields[0]}
        lost = [key[len(prefix) :] for key in sorted(statics - present.keys())]
        lost = [name for name in lost if one(redis, "SISMEMBER", prefix + STATICS, name)]

        times = {key: last_run_in(json_object(meta)) for key, (_, meta) in present.items()}
        has_ticked = {key for key, (_, meta) in present.items() if "total_run_count" in json_object(meta)}
        last_sent = latest(*(at for key in has_ticked if (at := times[key][0]) and at <= self.now + LONGEST_SLEEP))
        token, ttl = each(redis, [("GET", prefix + LOCK), ("PTTL", prefix + LOCK)])
        beat = Beat(
            prefix=text(prefix),
            last_sent=last_sent,
            lock=token and text(token),
            lock_ends=timedelta(milliseconds=ttl) if ttl > 0 else None,
            lost=tuple(map(text, lost)),
        )
        return [
            self._entry(key, json_object(fields[0]), *times[key], key in has_ticked, scores.get(key), last_sent)
            for key, fields in present.items()
        ], beat

    def _scores(self) -> Iterator[tuple[bytes, float]]:
        """Ranks change at every tick, so this goes by cursor."""
        cursor = None
        while cursor != b"0":
            cursor, flat = one(self.redis, "ZSCAN", self.prefix + INDEX, cursor or 0, "COUNT", PAGE) or (b"0", [])
            yield from zip(flat[::2], map(float, flat[1::2]), strict=True)

    def _entry(
        self,
        key: bytes,
        definition: dict[str, Any],
        last: datetime | None,
        zone: str | None,
        has_ticked: bool,
        score: float | None,
        last_of_any: datetime | None,
    ) -> Entry:
        task, options = str(definition.get("task")), as_object(definition.get("options"))
        args, kwargs = definition.get("args"), as_object(definition.get("kwargs"))
        self.arguments[text(key)] = args if isinstance(args, list) else [], kwargs
        known: dict[str, Any] = {
            "name": text(key[len(self.prefix) :]),
            "prefix": text(self.prefix),
            "task": task,
            "call": digest(task, args, kwargs),
            "queue": options["queue"] if isinstance(options.get("queue"), str) else None,
            "last_sent": last if has_ticked else None,
            "lag": LONGEST_SLEEP,
        }
        try:
            cadence = known["cadence"] = cadence_in(as_object(definition.get("schedule")), zone)
        except BadCrontab as error:
            return Entry(**known, flaw="fatal", problem=str(error))
        if definition.get("enabled") is False or (score is not None and score < 0):
            return Entry(**known, is_on=False, is_paused=definition.get("enabled") is False)
        if is_later(last, self.now + LONGEST_SLEEP):
            return Entry(**known, flaw="future", problem=f"its last_run_at is in the future, at {last:%F %R} UTC")
        due = cadence.next_after(last) if cadence and last else None
        if score is None:
            return Entry(**known, due=due, flaw="unindexed", problem="it is not in the index of due times")

        scored = from_ms(int(min(score, 1e12) * 1000))
        if due is None:  # A restart scores an entry too early, so an rrule's past score says nothing.
            due = scored if scored > self.now or (cadence and score) else None
        elif cadence and cadence.pattern and due < scored <= due + timedelta(days=1):
            due = scored  # Its last_run_at was given in another zone than the application's.
        # Saving an overdue entry scores it with that moment. If beat sent others until then, it was not due before.
        if due and last_of_any and scored <= self.now:
            due = max(due, min(scored, last_of_any))
        return Entry(**known, due=due)


def last_run_in(meta: dict[str, Any]) -> tuple[datetime | None, str | None]:
    """With its zone, which is the application's."""
    written = as_object(meta.get("last_run_at"))
    try:
        zone = written.get("timezone", "UTC")
        if not isinstance(zone, str):
            zone = f"{'-' if zone < 0 else '+'}{abs(int(zone)) // 3600:02}:{abs(int(zone)) // 60 % 60:02}"
        parts = {name: written[name] for name in TIME_PARTS}
        # The later of a repeated hour, since which one it was is not stored.
        return datetime(**parts, tzinfo=read_zone(zone), fold=1).astimezone(UTC), zone
    except (KeyError, TypeError, ValueError, OverflowError, Unreadable):
        return None, None


def cadence_in(schedule: dict[str, Any], zone: str | None) -> Cadence | None:
    """None for an rrule."""
    match schedule:
        case {"__type__": "interval", "every": int() | float() as seconds} if 0 <= seconds < 1e12:
            return Cadence(every=timedelta(seconds=max(seconds, 1e-6)))
        case {"__type__": "crontab"}:
            return cadence_of(tuple(field_text(schedule.get(name, "*")) for name in FIELDS), zone)
        case {"__type__": "rrule"}:
            return None
    raise BadCrontab("its definition has no schedule that RedBeat can read")
