"""The jobs that a schedule's stored definition gives, and when. No I/O."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from unjam.base.clock import from_ms, to_ms
from unjam.base.errors import Refused
from unjam.cron import Cadence
from unjam.schedulers.bullmq.record import CRON, options_from, parse_int

Fields = Mapping[bytes, bytes]

# With any of these a job would join the schedule's chain, wait for its time, or be dropped as a duplicate.
NOT_FOR_AN_EXTRA_RUN = frozenset(
    ("jobId", "repeat", "repeatJobKey", "prevMillis", "timestamp", "delay", "de", "deduplication", "debounce",
     "parent", "tm")
)  # fmt: skip


def has_template(definition: Fields) -> bool:
    """A legacy repeatable stores neither its data nor a count; a scheduler omits only data that is empty."""
    return b"ic" in definition or b"data" in definition


def options_in(fields: Fields) -> dict[str, Any]:
    options = options_from(fields.get(b"opts"))
    if options is None:
        raise Refused("the stored options of the schedule are not a JSON object")
    return options


def due_times(definition: Fields, score: int | None, zone: str | None, now: int) -> Iterator[int]:
    """The schedule's future ticks, without regard to its end. The time in `repeat` is trusted while it lies ahead."""
    every, start = parse_int(definition.get(b"every")), parse_int(definition.get(b"startDate")) or 0
    if every and every > 0:
        phase = score or (start if start > now else parse_int(definition.get(b"offset")) or start)
        due = phase if phase > now else now + every - (now - phase) % every
        while True:
            yield due
            due += every
    stored_zone = definition.get(b"tz", b"").decode(errors="replace")
    pattern = definition.get(b"pattern", b"").decode(errors="replace")
    cadence = Cadence(pattern=pattern, zone=stored_zone or zone, dialect=CRON)
    if cadence.problem:
        raise Refused(cadence.problem)
    if score and score > now:
        yield score
    moment = from_ms(max(now, start, score or 0))
    while following := cadence.next_after(moment):
        yield to_ms(moment := following)


def tick_fields(member: str, definition: Fields, due: int, now: int) -> dict[str, bytes]:
    """A worker arms the tick after this one from its `opts.repeat`, so that must say all that the definition does."""
    words = {name: definition.get(name.encode(), b"").decode(errors="replace") for name in ("pattern", "tz")}
    numbers = {name: parse_int(definition.get(name.encode())) for name in ("every", "limit", "startDate", "endDate")}
    repeat = {name: value for name, value in (*words.items(), *numbers.items()) if value}
    repeat["count"] = (parse_int(definition.get(b"ic")) or 0) + 1
    if every := numbers["every"]:
        repeat["offset"] = due % every
    own = {"jobId": f"repeat:{member}:{due}", "delay": due - now, "timestamp": now, "prevMillis": due}
    options = options_in(definition) | own | {"repeat": repeat, "repeatJobKey": member}
    return job_fields(definition, options, now) | {"rjk": member.encode(errors="surrogateescape")}


def extra_run_fields(template: Fields, now: int) -> dict[str, bytes]:
    options = {name: value for name, value in options_in(template).items() if name not in NOT_FOR_AN_EXTRA_RUN}
    return job_fields(template, options, now)


def job_fields(template: Fields, options: Mapping[str, Any], now: int) -> dict[str, bytes]:
    numbers = {"timestamp": now, "delay": options.get("delay", 0), "priority": options.get("priority") or 0}
    return {
        "name": template.get(b"name", b""),
        "data": template.get(b"data", b"{}"),
        "opts": json.dumps({"attempts": 0, **options}, separators=(",", ":")).encode(),
        **{name: str(value).encode() for name, value in numbers.items()},
    }
