"""Reading many Redis keys that hold JSON."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from unjam.stores.redis.connection import Connection
from unjam.stores.redis.pipeline import Command, ErrorReply

PAGE = 500


def each(redis: Connection, commands: Iterable[Command]) -> Iterator[Any]:
    """The replies, with None for a key of another type. Each command has its key first."""
    remaining = iter(commands)
    while page := list(islice(remaining, PAGE)):
        requests = [redis.pipeline.ask(redis.node_for(command[1]), [command]) for command in page]  # type: ignore[arg-type]
        redis.run(())
        replies = (request.result()[0] for request in requests)
        yield from (None if isinstance(reply, ErrorReply) else reply for reply in replies)


def one(redis: Connection, *command: Any) -> Any:
    return next(each(redis, [command]))


def json_of(stored: bytes | str | None) -> Any:
    """None for whatever is not JSON."""
    try:
        return json.loads(stored or "null")
    except (ValueError, RecursionError):
        return None


def json_object(stored: bytes | str | None) -> dict[str, Any]:
    return as_object(json_of(stored))


def as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
