"""One queue on a connected Redis: plain reads of its keys, and our scripts."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from unjam.base.errors import Refused, UnjamError
from unjam.schedulers.bullmq.keys import LISTS, STATES, State
from unjam.schedulers.bullmq.redis.repairs.scripts import Scripts, script
from unjam.stores.redis.connection import Connection, pairs, raw, text
from unjam.stores.redis.pipeline import Command, ErrorReply, Node, Request

Argument = bytes | str | int
DONE, AGAIN = "done", "again"
PAGE = 500
MAX_STEPS = 64
REST_SECONDS = 0.01  # After a script that took milliseconds, so that the application keeps most of Redis's time.
OLDEST_REDIS = (6, 2)
REPLICA = "this Redis is a replica: give the URL of its master"
# Redis gives these before a script's first write, if at all.
REFUSALS = {
    "READONLY": REPLICA,
    "OOM": "Redis is out of memory, and only removals work until there is room",
    "NOPERM": "this user may not run scripts on the queue's keys; repairs need +eval +evalsha",
    "unknown command": "this Redis runs no scripts, and every repair is one",
    "MISCONF": "Redis takes no writes, since it cannot save to its disk",
    "NOREPLICAS": "Redis takes no writes, since too few replicas are connected",
    "MOVED": "the cluster is moving the queue to another node; try again",
}


def listing(items: Iterable[Argument]) -> list[Argument]:
    """A list as the scripts take it."""
    listed = list(items)
    return [len(listed), *listed]


def flat(fields: dict[Any, Any]) -> list[Argument]:
    return [2 * len(fields), *chain.from_iterable(fields.items())]


@dataclass(frozen=True)
class Queue:
    connection: Connection
    base: bytes
    uses_marker: bool
    scripts: Scripts = field(default_factory=Scripts)
    sent: set[str] = field(default_factory=set)  # The scripts that Redis knows by their digest.

    def key(self, name: str) -> bytes:
        return self.base + raw(name)

    def read(self, commands: Iterable[Command]) -> list[Any]:
        """A key of the wrong type reads as None."""
        return self._replies(self.connection.pipeline.ask(self._node, list(commands)))

    def read_each(self, verb: str, keys: Sequence[bytes], *arguments: str) -> list[Any]:
        return self._replies(self.connection.pipeline.ask_of_each(self._node, verb, keys, *arguments))

    @property
    def _node(self) -> Node:
        return self.connection.node_for(self.key("meta"))

    def _replies(self, request: Request) -> list[Any]:
        self.connection.run(())
        replies = request.result()
        return [None if isinstance(reply, ErrorReply) else reply for reply in replies] if request.errors else replies

    def ask(self, verb: str, name: str, *arguments: Argument) -> Any:
        return self.read([(verb, self.key(name), *arguments)])[0]

    def hash(self, name: str) -> dict[bytes, bytes]:
        return pairs(self.ask("HGETALL", name) or ())

    def now(self) -> int:
        seconds, microseconds = self.read([("TIME",)])[0]
        return int(seconds) * 1000 + int(microseconds) // 1000

    def places(self, job_id: str, states: Sequence[State] = STATES) -> dict[State, bytes]:
        """The states that hold the id, with its score in each set."""
        replies = self.read(("LPOS" if state in LISTS else "ZSCORE", self.key(state), raw(job_id)) for state in states)
        found = zip(states, replies, strict=True)
        return {state: b"" if state in LISTS else place for state, place in found if place is not None}

    def members(self, state: State) -> Iterator[str]:
        """From the end that workers take last, so that their taking skips nothing."""
        if state in LISTS:
            for start in range(0, self.ask("LLEN", state) or 0, PAGE):
                yield from map(text, self.ask("LRANGE", state, start, start + PAGE - 1))
        else:
            for end in range(self.ask("ZCARD", state) or 0, 0, -PAGE):
                yield from map(text, self.ask("ZRANGE", state, max(0, end - PAGE), end - 1))

    def check_access(self, more_commands: Sequence[str] = ()) -> None:
        if self.connection.is_replica:
            raise Refused(REPLICA)
        if self.connection.version and self.connection.version < OLDEST_REDIS:
            raise Refused("repairs need Redis 6.2 or later: on this one they could not be undone")
        for _ in range(2):  # Only a second run is sent by its digest.
            (denied,) = self.run("check_access", [("any-job", listing((*self.scripts.commands, *more_commands)))])
        if denied != DONE:
            raise Refused(f"this Redis user lacks {denied} on the queue's keys, and a repair could stop half way")

    def run(self, name: str, steps: Sequence[tuple[str, Sequence[Argument]]]) -> list[str]:
        """Runs the script for each id, a few at a time. Redis turns to no other client within one pipeline."""
        replies: list[str] = []
        size = MAX_STEPS
        while len(replies) < len(steps):
            words: list[Argument] = []
            for about, arguments in steps[len(replies) : len(replies) + size]:
                words += raw(about), len(arguments), *arguments
            reply = self._evaluate(name, words)
            if isinstance(reply, ErrorReply):
                raise failure(str(reply), wrote_nothing=DONE not in replies)
            made, took_long = reply
            replies += map(text, made)
            size = min(2 * len(made), MAX_STEPS)
            if took_long:
                time.sleep(REST_SECONDS)
        return replies

    def _evaluate(self, name: str, words: Sequence[Argument]) -> Any:
        source, digest = script(name, self.scripts.folder)
        meta = self.key("meta")
        call = ("EVALSHA", digest) if name in self.sent else ("EVAL", source)
        (reply,) = self.connection.call((*call, 1, meta, int(self.uses_marker), *words), near=meta, optional=True)
        if isinstance(reply, ErrorReply) and str(reply).startswith("NOSCRIPT"):
            self.sent.remove(name)
            return self._evaluate(name, words)
        self.sent.add(name)
        return reply


def failure(error: str, *, wrote_nothing: bool) -> UnjamError:
    reason = next((reason for sign, reason in REFUSALS.items() if sign in error[:200]), None)
    is_from_within = "NOPERM" in error and "script:" in error
    if reason and wrote_nothing and not is_from_within:
        return Refused(reason)
    return UnjamError(reason or f"Redis stopped a script: {error[:200]}")
