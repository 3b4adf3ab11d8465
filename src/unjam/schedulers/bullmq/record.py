"""A job's hash, without its payload, in one shape for BullMQ 4, 5 and 6."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from sys import intern
from typing import Any

import msgspec
from msgspec import Struct

from unjam.base.clock import LATEST_MS, to_ms
from unjam.base.text import excerpt
from unjam.cron import DIALECTS, Cadence
from unjam.schedulers.bullmq.keys import EXTRA_RUN_PREFIX, MD5, series_of

CRON = DIALECTS["cron-parser"]
FIELDS = (
    "name", "timestamp", "processedOn", "finishedOn", "delay", "atm", "attemptsMade", "failedReason", "rjk",
    "parentKey", "deid", "opts", "stc", "stalledCounter", "gid", "ats",
)  # fmt: skip


class Repeat(Struct, frozen=True):
    """When a schedule fires and when it ends, from its definition or from a tick's `opts.repeat`."""

    cadence: Cadence | None = None
    limit: int | None = None
    count: int | None = None
    end: int | None = None
    is_ambiguous: bool = False  # It has both an interval and a pattern, since an upsert once deleted no field.
    has_key: bool = False  # Only a legacy repeatable's ticks carry one.


class Record(Struct, frozen=True):
    id: str
    name: str = ""
    created: int | None = None  # None for a ghost: the shell that a worker leaves when it runs an id with no hash.
    started: int | None = None
    finished: int | None = None
    delay: int = 0
    attempts_made: int = 0
    attempts_allowed: int = 1
    reason: str | None = None
    member: str | None = None  # Of `repeat`, for a tick.
    parent_key: str | None = None
    dedup_id: str | None = None
    repeat: Repeat | None = None
    kept_if_completed: int | None = None  # `removeOnComplete.age`, in ms.
    kept_if_failed: int | None = None
    planned: int | None = None  # When it was first due.
    removes_itself: bool = False  # On success.
    removes_failure: bool = False
    is_lifo: bool = False
    starts: int = 0
    stalls: int = 0
    own_backoff: str | None = None  # The type, if it is none of BullMQ's.
    group: str | None = None  # Of BullMQ Pro.
    is_v4: bool = False
    is_from_bull: bool = False  # Bull 3 or 4 added it.
    has_own_id: bool = False  # Its producer chose the id.
    is_corrupt: bool = False

    @property
    def schedule(self) -> str | None:
        """The member that it is a run of, as a tick or as an extra run."""
        return self.member or series_of(self.id, EXTRA_RUN_PREFIX)

    @property
    def cadence(self) -> Cadence | None:
        return self.repeat.cadence if self.repeat else None

    @property
    def is_from_a_boot(self) -> bool:
        """Whether registering its schedule made this tick. A later one is made when the one before is picked up."""
        return self.repeat is None or (self.repeat.count or 1) == 1

    @property
    def is_started_again(self) -> bool:
        return self.starts > 1 or bool(self.reason or self.stalls)

    @property
    def was_never_started(self) -> bool:
        """Whether no handler got it. Bull and BullMQ 4 fetch a job in one step, and mark it as started in a second."""
        return bool(self.created) and not (self.started or self.starts or self.attempts_made)

    @property
    def awaits_retry(self) -> bool:
        """Whether it was retried by hand and has not started again. That wipes its times, and leaves its counts."""
        return not (self.started or self.finished) and bool(self.starts or self.attempts_made)

    @property
    def goes_round(self) -> bool:
        """Whether it stalls, or is a tick that is tried again. Such a job must not be lost between two reads."""
        is_tried_again = self.is_started_again or self.awaits_retry
        return not self.finished and bool(self.stalls or (self.member and is_tried_again))

    def as_job(self, state: str, due: int | None = None) -> dict[str, Any]:
        """Returns what `classify_job` reads of a job that is queued or active."""
        times = {"timestamp": self.created, "processedOn": self.started, "delay": self.delay, "dueOn": due}
        return {"state": state, **times}


def record_from(job_id: str, row: Sequence[bytes | None]) -> Record | None:
    """Parses the values of FIELDS. None if there is no such hash."""
    if not any(row):
        return None
    name, created, started, finished, delay, made, made_in_v4, reason, member, parent, dedup_id, raw_options = row[:12]
    stalls, stalls_before_5_49, group, starts = row[12:]
    options = options_from(raw_options)
    is_corrupt = options is None or any(raw and parse_int(raw) is None for raw in (created, started, finished))
    options = options or {}
    repeat, backoff, kept = options.get("repeat"), options.get("backoff"), options.get("removeOnComplete")
    backoff_type = backoff.get("type") if isinstance(backoff, dict) else None
    added, series = parse_int(created), series_of(job_id)
    bull_member = repeat.get("key") if series and isinstance(repeat, dict) and MD5.fullmatch(series) else None
    return Record(
        id=job_id,
        name=intern((name or b"")[:400].decode(errors="replace")),
        created=added,
        started=parse_int(started),
        finished=parse_int(finished),
        delay=parse_int(delay) or (not started and parse_int(options.get("delay"))) or 0,
        attempts_made=parse_int(made or made_in_v4) or 0,
        attempts_allowed=max(parse_int(options.get("attempts")) or 1, 1),
        reason=excerpt(reason[:4000].decode(errors="replace")) if reason else None,
        member=exact(member) or (bull_member if isinstance(bull_member, str) else None) or series,
        parent_key=exact(parent),
        dedup_id=exact(dedup_id),
        repeat=repeat_from(repeat) if isinstance(repeat, dict) else None,
        kept_if_completed=retention(kept),
        kept_if_failed=retention(options.get("removeOnFail")),
        planned=added and added + (parse_int(options.get("delay")) or 0),
        removes_itself=keeps_none(kept),
        removes_failure=keeps_none(options.get("removeOnFail")),
        is_lifo=bool(options.get("lifo")),
        starts=parse_int(starts or made_in_v4) or 0,
        stalls=parse_int(stalls or stalls_before_5_49) or 0,
        own_backoff=excerpt(str(backoff_type)) if backoff_type not in (None, "fixed", "exponential") else None,
        group=exact(group),
        is_v4=made_in_v4 is not None,
        is_from_bull=member is None and "timestamp" in options and "delay" in options,
        has_own_id=bool(options.get("jobId")) and series is None,
        is_corrupt=is_corrupt,
    )


def options_from(raw: bytes | None) -> dict[str, Any] | None:
    try:
        options = msgspec.json.decode(raw or b"{}")
    except (ValueError, RecursionError):
        return None
    return options if isinstance(options, dict) else {} if options == [] else None  # Lua writes {} as [].


def repeat_from(fields: dict[str, Any]) -> Repeat:
    pattern, every, zone = fields.get("pattern") or fields.get("cron"), parse_int(fields.get("every")), fields.get("tz")
    cadence = cadence_from(str(pattern or ""), every, str(zone) if zone else "UTC" if fields.get("utc") else None)
    limit, count, end = parse_int(fields.get("limit")), parse_int(fields.get("count")), moment(fields.get("endDate"))
    return Repeat(cadence, limit, count, end, is_ambiguous=bool(pattern and every), has_key="key" in fields)


@lru_cache(maxsize=1024)
def cadence_from(pattern: str, every: int | None, zone: str | None) -> Cadence | None:
    """Returns a shared cadence, since thousands of ticks and schedules have the same few."""
    if pattern:
        return Cadence(pattern=pattern, zone=zone, dialect=CRON)
    return Cadence(every=timedelta(milliseconds=every)) if every else None


def keeps_none(option: object) -> bool:
    return option is True or (
        option is not False and (option.get("count") if isinstance(option, dict) else option) == 0
    )


def retention(option: Any) -> int | None:
    seconds = option.get("age") if isinstance(option, dict) else None
    return parse_int(seconds * 1000) if isinstance(seconds, int | float) else None


def moment(value: Any) -> int | None:
    """Parses a date option, which is stored as it was given: a number, or an ISO string."""
    if value is None or (ms := parse_int(value)) is not None:
        return ms if value else None
    try:
        parsed = datetime.fromisoformat(str(value))
    except ValueError:
        return None
    return to_ms(parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC))


def parse_int(value: Any) -> int | None:
    if value is None:
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return int(number) if math.isfinite(number) and abs(number) < LATEST_MS else None


def exact(raw: bytes | None) -> str | None:
    return raw.decode(errors="surrogateescape") if raw else None
