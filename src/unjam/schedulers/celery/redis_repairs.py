"""The writes to Redis. An archive holds a step of `writes.lua`, the step that undoes it, and a read that shows it."""

import hashlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from secrets import token_hex
from typing import Any

from unjam.base.errors import Refused
from unjam.model.repair import Change, Repair, Result
from unjam.schedulers.celery.keys import as_object, each, json_object, json_of, one
from unjam.schedulers.celery.redbeat import INDEX
from unjam.schedulers.celery.routes import DEFAULT_SEPARATOR
from unjam.schedulers.celery.snapshot import Entry, Line, Message
from unjam.stores.redis.connection import Connection, raw, text
from unjam.stores.redis.pipeline import Command, ErrorReply

SCRIPT = Path(__file__).with_name("writes.lua")
PRIORITY_STEP = 3


def changes(redis: Connection, repair: Repair) -> Iterator[Change]:
    match repair.action, repair.target:
        case "release-lock", (name, key, value):
            yield release(redis, name, raw(key), raw(value))
        case "rearm", entry:
            yield from rearm(redis, entry)
        case "run-now", (entry, spent):
            yield from copy(redis, entry, spent)
        case "requeue", (line, messages):
            for message in messages:
                yield from requeue(redis, line, message)


def change(id: str, keys: list[bytes], step: list[Any], undo: list[Any], probe: list[Any], before: Any) -> Change:
    """It has been made once `probe` no longer gives `before`."""
    return Change((id,), {"keys": keys, "step": step, "undo": undo, "probe": probe, "before": before})


def release(redis: Connection, name: str, key: bytes, value: bytes) -> Change:
    ttl = one(redis, "PTTL", key)
    return change(name, [key], ["release", value, ttl], ["restore_lock", value, ttl], ["GET", key], value)


def rearm(redis: Connection, entry: Entry) -> Iterator[Change]:
    key, index, score = raw(entry.key), raw(entry.prefix or "") + INDEX, int(time.time())
    fields = one(redis, "HMGET", key, "definition", "meta")
    if fields and fields[0] and (fields[1] or not (entry.due or entry.last_sent)):
        step = ["index", *(hashlib.sha1(field or b"", usedforsecurity=False).hexdigest() for field in fields), score]
        yield change(entry.name, [key, index], step, ["unindex", score, 0], ["ZSCORE", index, key], None)


def copy(redis: Connection, entry: Entry, spent: tuple[str, ...]) -> Iterator[Change]:
    """A rule with one occurrence, which lies in the past on any clock."""
    if definition := json_object(one(redis, "HGET", raw(entry.key), "definition")):
        name, prefix, score = f"{entry.name} (run-now {token_hex(4)})", raw(entry.prefix or ""), int(time.time())
        once = {"__type__": "rrule", "freq": "DAILY", "count": 1, "dtstart": score - 2 * 86400}
        step = ["add", json.dumps(definition | {"name": name, "schedule": once, "enabled": True}), score]
        keys = [prefix + raw(name), prefix + INDEX, *(prefix + raw(old) for old in spent)]
        yield change(name, keys, step, ["unindex", score, 1], ["EXISTS", keys[0]], 0)


def requeue(redis: Connection, line: Line, message: Message) -> Iterator[Change]:
    """Does what kombu does after the visibility timeout."""
    unacked, tag = raw(line.prefix) + b"unacked", raw(message.tag or "")
    held, score = each(redis, [("HGET", unacked, tag), ("ZSCORE", unacked + b"_index", tag)])
    if not (held and score and abs(float(score) - message.since.timestamp()) < 0.01):
        return
    envelope = json_of(held)[0]
    properties = as_object(envelope.get("properties"))
    for part in (envelope.get("headers"), properties.get("delivery_info")):
        as_object(part)["redelivered"] = True
    priority = min(max(properties["priority"], 0), 9) if isinstance(properties.get("priority"), int) else 0
    step = priority - priority % PRIORITY_STEP
    # Every worker asks for the plain list. Another is used only if it exists, since the steps can be configured.
    ranked = raw(line.key) + DEFAULT_SEPARATOR + b"%d" % step
    key = ranked if step and one(redis, "EXISTS", ranked) else raw(line.key)
    arguments = [tag, score, json.dumps(envelope)]
    keys, probe = [unacked, unacked + b"_index", key], ["ZSCORE", unacked + b"_index", tag]
    yield change(message.id, keys, ["requeue", *arguments], ["unqueue", *arguments, held], probe, score)


def run(redis: Connection, change: Change, step: str) -> Result:
    keys = change.archive["keys"]
    command: Command = ("EVAL", SCRIPT.read_bytes(), len(keys), *keys, *change.archive[step])
    (reply,) = redis.call(command, near=keys[0], optional=True)
    if isinstance(reply, ErrorReply):
        raise Refused(f"Redis refused the repair: {reply}")
    return Result(change.ids) if reply == 1 else Result(skipped=dict.fromkeys(change.ids, text(reply)))


def was_applied(redis: Connection, change: Change) -> Result:
    return Result(() if one(redis, *change.archive["probe"]) == change.archive["before"] else change.ids)
