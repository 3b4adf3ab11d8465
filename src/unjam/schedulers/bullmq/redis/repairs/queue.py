"""One queue on a connected Redis: plain reads of its keys, and our scripts."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from unjam.base.errors import Refused, UnjamError
from unjam.base.grouping import pages
from unjam.schedulers.bullmq.keys import LISTS, STATES, State
from unjam.schedulers.bullmq.redis.repairs.scripts import script
from unjam.stores.redis.connection import Connection, pairs, raw, text
from unjam.stores.redis.pipeline import Command, ErrorReply, Node, Request

Argument = bytes | str | int
Steps = Sequence[tuple[str, Sequence[Argument]]]  # Each id with the script's arguments for it.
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
    "NOPERM": "this user may not run scripts on the queue's keys; repairs need +eval",
    "unknown command": "this Redis runs no scripts, and every repair is one",
    "MISCONF": "Redis takes no writes, since it cannot save to its disk",
    "NOREPLICAS": "Redis takes no writes, since too few replicas are connected",
    "MOVED": "the cluster is moving the queue to another node; try again",
}


def listing(items: Collection[Argument]) -> list[Argument]:
    """Returns a list as the scripts take it: its length, then its items."""
    return [len(items), *items]


def flat(fields: dict[Any, Any]) -> list[Argument]:
    return [2 * len(fields), *chain.from_iterable(fields.items())]


@dataclass
class Queue:
    connection: Connection
    base: bytes
    uses_marker: bool
    scripts: Path  # The folder of its library's Lua.
    proofs: dict[bytes, object]  # See `unqueued`. They are kept from one batch of a retry to the next.
    has_written: bool = False

    def key(self, name: str) -> bytes:
        return self.base + raw(name)

    def read(self, commands: Iterable[Command]) -> list[Any]:
        """Returns the replies. A key of the wrong type reads as None."""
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
        """Yields a state's ids from the end that workers take last, so that their taking skips none."""
        verb, start = "LRANGE" if state in LISTS else "ZREVRANGE", 0
        while page := self.ask(verb, state, start, start + PAGE - 1):
            yield from map(text, page)
            start += PAGE

    def failures(self, since: Argument, until: Argument) -> Iterator[dict[bytes, bytes]]:
        """Yields pages of failed ids with their scores, oldest first.

        A page starts from a score and not from a rank, so that jobs which leave meanwhile make it skip no others.
        """

        def scored(low: Argument, high: Argument, offset: int) -> dict[bytes, bytes]:
            return pairs(self.ask("ZRANGEBYSCORE", "failed", low, high, "WITHSCORES", "LIMIT", offset, PAGE) or ())

        while page := scored(since, until, 0):
            last, offset = page[next(reversed(page))], 0
            while tied := scored(last, last, offset):  # Any number may have failed in that one millisecond.
                page |= tied
                offset += len(tied)
            yield from map(dict, pages(list(page.items()), 2 * PAGE))
            since = b"(" + last

    def check_access(self, commands: Sequence[str]) -> None:
        """Refuses unless this server takes repairs, and the user may run all these commands."""
        if self.connection.is_replica:
            raise Refused(REPLICA)
        if self.connection.version and self.connection.version < OLDEST_REDIS:
            raise Refused("repairs need Redis 6.2 or later: on this one they could not be undone")
        (denied,) = self.run("check_access", [("any-job", listing(commands))])
        if denied:
            raise Refused(f"this Redis user lacks {denied} on the queue's keys, and a repair could stop before its end")

    def run(self, name: str, steps: Steps, at_once: int = MAX_STEPS) -> list[str]:
        """Runs the script for each id, and returns what it replied. Other clients get a turn after every few ids."""
        meta, size = self.key("meta"), at_once
        replies: list[str] = []
        while len(replies) < len(steps):
            words: list[Argument] = ["EVAL", script(name, self.scripts), 1, meta, int(self.uses_marker)]
            for about, arguments in steps[len(replies) : len(replies) + size]:
                words += raw(about), len(arguments), *arguments
            (reply,) = self.connection.call(tuple(words), near=meta, optional=True)
            if isinstance(reply, ErrorReply):
                raise failure(str(reply))
            made, took_long = reply
            replies += map(text, made)
            self.has_written |= raw(DONE) in made
            size = min(2 * len(made), at_once)
            if took_long:
                time.sleep(REST_SECONDS)
        return replies


def failure(error: str) -> UnjamError:
    reason = next((reason for sign, reason in REFUSALS.items() if sign in error[:200]), None)
    is_from_within = "NOPERM" in error and "script:" in error
    if reason and not is_from_within:
        return Refused(reason)
    return UnjamError(reason or f"Redis stopped a script: {error[:200]}")
