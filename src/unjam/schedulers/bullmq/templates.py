"""The jobs that a schedule's stored definition gives. No I/O."""

import json
from collections.abc import Mapping
from typing import Any

from unjam.base.errors import Refused
from unjam.schedulers.bullmq.record import options_from

Fields = Mapping[bytes, bytes]

# With any of these a job would join the schedule's chain, wait for its time, or be dropped as a duplicate.
NOT_FOR_AN_EXTRA_RUN = frozenset(
    ("jobId", "repeat", "repeatJobKey", "prevMillis", "timestamp", "delay", "de", "deduplication", "debounce",
     "parent", "tm")
)  # fmt: skip


def has_template(definition: Fields) -> bool:
    """Whether it is a job scheduler's. A legacy repeatable stores none of these fields."""
    return any(name in definition for name in (b"ic", b"data", b"opts"))


def options_in(fields: Fields) -> dict[str, Any]:
    options = options_from(fields.get(b"opts"))
    if options is None:
        raise Refused("the stored options of the schedule are not a JSON object")
    return options


def tick_fields(member: str, definition: Fields, options: Mapping[str, Any], now: int) -> dict[str, bytes]:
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
