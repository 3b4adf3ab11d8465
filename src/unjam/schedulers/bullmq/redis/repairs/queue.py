"""One queue on a connected Redis: plain reads of its keys, and our scripts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from unjam.base.errors import Refused, UnjamError
from unjam.schedulers.bullmq.keys import LISTS, STATES, State
from unjam.schedulers.bullmq.redis.repairs.scripts import Scripts, script
from unjam.stores.redis.connection import Connection, pairs, raw, text
from unjam.stores.redis.pipeline import Command, ErrorReply

Argument = bytes | str | int
DONE, AGAIN = "done", "again"
PAGE = 500
OLDEST_REDIS = (6, 2)
REPLICA = "this Redis is a replica: repair on its master"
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
    return listing(part for pair in fields.items() for part in pair)


@dataclass(frozen=True)
class Queue:
    connection: Connection
    base: bytes
    uses_marker: bool
    scripts: Scripts = field(default_factory=Scripts)

    def key(self, name: str) -> bytes:
        return self.base + raw(name)

    def read(self, commands: Iterable[Command]) -> list[Any]:
        """A key of the wrong type reads as None."""
        replies = self.connection.call(*commands, near=self.key("meta"))
        return [None if isinstance(reply, ErrorReply) else reply for reply in replies]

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
        # Twice, since only a second run is sent by its digest.
        denied = self.run("check_access", [("any-job", listing((*self.scripts.commands, *more_commands)))] * 2)[0]
        if denied != DONE:
            raise Refused(f"this Redis user lacks {denied} on the queue's keys, and a repair could stop half way")

    def run(self, name: str, steps: Sequence[tuple[str, Sequence[Argument]]]) -> list[str]:
        """Runs the script once for each id, so that no one command holds the server for long."""
        source, digest = script(name, self.scripts.folder)
        meta = self.key("meta")
        commands = [
            (*(("EVALSHA", digest) if number else ("EVAL", source)), 1, meta, int(self.uses_marker), raw(about), *rest)
            for number, (about, rest) in enumerate(steps)
        ]
        replies = self.connection.call(*commands, near=meta, optional=True)
        if errors := [str(reply) for reply in replies if isinstance(reply, ErrorReply)]:
            raise failure(errors[0], wrote_nothing=len(errors) == len(replies) or name == "check_access")
        return [text(reply) for reply in replies]


def failure(error: str, *, wrote_nothing: bool) -> UnjamError:
    reason = next((reason for sign, reason in REFUSALS.items() if sign in error[:200]), None)
    if reason and wrote_nothing:
        return Refused(reason)
    return UnjamError(reason or f"Redis stopped a script: {error[:200]}")
