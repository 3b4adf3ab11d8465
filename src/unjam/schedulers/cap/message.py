"""The JSON in the `msg` column. Only its envelope is kept: `data` is the application's business."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import msgspec

from unjam.base.clock import LONGEST_DURATION, to_ms


class Fields(msgspec.Struct):
    service: Any = None
    event: Any = None
    queue: Any = None
    context: Any = None
    data: msgspec.Raw = msgspec.Raw()


@dataclass(frozen=True)
class Envelope:
    service: str | None
    data_digest: str
    event: str | None
    task: str | None
    every: str | int | None
    tenant: str | None
    is_marker: bool  # It tells the provider to flush a tenant's table.


def read_envelope(message: object) -> Envelope | None:
    try:
        fields = msgspec.json.decode(as_text(message), type=Fields)
    except (msgspec.DecodeError, RecursionError):
        return None
    queue, context = (part if isinstance(part, dict) else {} for part in (fields.queue, fields.context))
    every = queue.get("every")
    is_interval = isinstance(every, int | float) and every
    return Envelope(
        service=word(fields.service),
        data_digest=sha256(fields.data).hexdigest(),
        event=word(fields.event),
        task=word(queue.get("task")),
        every=int(max(min(every or 0, to_ms(LONGEST_DURATION)), 0)) if is_interval else word(every),
        tenant=word(context.get("tenant")),
        is_marker=(fields.service, fields.event) == ("scheduling", "flush"),
    )


def once_only(message: object) -> str:
    """The same message without its schedule. Everything else is carried over byte for byte."""
    parts = msgspec.json.decode(as_text(message), type=dict[str, msgspec.Raw])
    return msgspec.json.encode({name: part for name, part in parts.items() if name != "queue"}).decode()


def as_text(message: object) -> str:
    return message.decode(errors="replace") if isinstance(message, bytes) else str(message)


def word(value: object) -> str | None:
    return value if isinstance(value, str) and value else None
