"""The writes to Redis. An archive holds a step of `writes.lua`, the step that undoes it, and a read that shows it."""

import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from unjam.base.errors import Refused
from unjam.model.repair import Change, Repair, Result
from unjam.schedulers.celery.copies import name_of_copy
from unjam.schedulers.celery.keys import as_object, json_object, json_of, replies, reply
from unjam.schedulers.celery.redbeat import INDEX
from unjam.schedulers.celery.routes import DEFAULT_SEPARATOR
from unjam.schedulers.celery.snapshot import BeatEntry, BrokerQueue, Message
from unjam.stores.redis.connection import Connection, raw, text
from unjam.stores.redis.pipeline import Command, Denied, ErrorReply

SCRIPT = Path(__file__).with_name("writes.lua")
PRIORITY_STEP = 3


class ScriptStep(NamedTuple):
    """Makes, checks or undoes one of the changes below."""

    change: Change

    def apply(self, url: str) -> Result:
        return self._run(url, "step")

    def undo(self, url: str, ids: Sequence[str]) -> Result:
        return self._run(url, "undo")

    def was_applied(self, url: str) -> Result:
        with connected(url) as redis:
            is_as_before = reply(redis, *self.change.archive["probe"]) == self.change.archive["before"]
        return Result(() if is_as_before else self.change.ids)

    def _run(self, url: str, step: str) -> Result:
        ids, keys = self.change.ids, self.change.archive["keys"]
        command: Command = ("EVAL", SCRIPT.read_bytes(), len(keys), *keys, *self.change.archive[step])
        with connected(url) as redis:
            (answer,) = redis.call(command, near=keys[0], optional=True)
        if isinstance(answer, ErrorReply):
            raise Refused(f"Redis refused the repair: {answer}")
        return Result(ids) if answer == 1 else Result(skipped=dict.fromkeys(ids, text(answer)))


@contextmanager
def connected(url: str) -> Iterator[Connection]:
    try:
        with Connection(url) as redis:
            yield redis
    except Denied as error:  # Only plain reads raise this, and none comes after a write.
        raise Refused(str(error)) from None


def changes(url: str, repair: Repair) -> Iterator[Change]:
    with connected(url) as redis:
        match repair.action, repair.target:
            case "release-lock", (name, key, value):
                lock = raw(value), reply(redis, "PTTL", raw(key))
                yield change(name, [raw(key)], ["release", *lock], ["restore_lock", *lock], ["GET", raw(key)], lock[0])
            case "rearm", entry:
                yield from rearm(redis, entry)
            case "run-now", (entry, spent):
                yield from copy(redis, entry, spent)
            case "requeue", (queue, messages):
                for message in messages:
                    yield from requeue(redis, queue, message)


def change(id: str, keys: list[bytes], step: list[Any], undo: list[Any], probe: list[Any], before: Any) -> Change:
    """A change that counts as made once the command `probe` no longer gives `before`."""
    return Change((id,), {"keys": keys, "step": step, "undo": undo, "probe": probe, "before": before})


def rearm(redis: Connection, entry: BeatEntry) -> Iterator[Change]:
    key, index, score = raw(entry.key), raw(entry.prefix or "") + INDEX, int(time.time())
    fields = reply(redis, "HMGET", key, "definition", "meta")
    if fields and fields[0] and (fields[1] or not (entry.due or entry.last_sent)):
        step = ["index", *(hashlib.sha1(field or b"", usedforsecurity=False).hexdigest() for field in fields), score]
        yield change(entry.name, [key, index], step, ["unindex", score, 0], ["ZSCORE", index, key], None)


def copy(redis: Connection, entry: BeatEntry, spent: tuple[str, ...]) -> Iterator[Change]:
    """Adds a copy whose rule has one occurrence, which is in the past on any clock."""
    if definition := json_object(reply(redis, "HGET", raw(entry.key), "definition")):
        name, prefix, score = name_of_copy(entry.name), raw(entry.prefix or ""), int(time.time())
        once = {"__type__": "rrule", "freq": "DAILY", "count": 1, "dtstart": score - 2 * 86400}
        step = ["add", json.dumps(definition | {"name": name, "schedule": once, "enabled": True}), score]
        keys = [prefix + raw(name), prefix + INDEX, *(prefix + raw(old) for old in spent)]
        yield change(name, keys, step, ["unindex", score, 1], ["EXISTS", keys[0]], 0)


def requeue(redis: Connection, queue: BrokerQueue, message: Message) -> Iterator[Change]:
    """Moves a held message back to its list, as kombu does after the visibility timeout."""
    unacked, tag = raw(queue.prefix) + b"unacked", raw(message.tag or "")
    held, score = replies(redis, [("HGET", unacked, tag), ("ZSCORE", unacked + b"_index", tag)])
    if not (held and score and abs(float(score) - message.since.timestamp()) < 0.01):
        return
    envelope = json_of(held)[0]
    properties = as_object(envelope.get("properties"))
    for part in (envelope.get("headers"), properties.get("delivery_info")):
        as_object(part)["redelivered"] = True
    priority = min(max(properties["priority"], 0), 9) if isinstance(properties.get("priority"), int) else 0
    step = priority - priority % PRIORITY_STEP
    # Every worker asks for the plain list. Another is used only if it exists, since the steps can be configured.
    ranked = raw(queue.key) + DEFAULT_SEPARATOR + b"%d" % step
    key = ranked if step and reply(redis, "EXISTS", ranked) else raw(queue.key)
    arguments = [tag, score, json.dumps(envelope)]
    keys, probe = [unacked, unacked + b"_index", key], ["ZSCORE", unacked + b"_index", tag]
    yield change(message.id, keys, ["requeue", *arguments], ["unqueue", *arguments, held], probe, score)
