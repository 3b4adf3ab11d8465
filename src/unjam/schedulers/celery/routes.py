"""Reads kombu's bindings: a routing key, a pattern and a queue, joined by a separator that an application may set."""

import re
from typing import NamedTuple

from unjam.schedulers.celery import BINDING
from unjam.stores.redis.connection import raw, text

DEFAULT_SEPARATOR, COLON = b"\x06\x16", b":"  # Celery's guide to priorities sets the colon.
LONGEST_TO_LEARN_FROM = 300
OWN_NAME = re.compile(rb"(?s)(.+)(.+)\2\1")  # A queue that is bound by its own name, as a task's is by default.


class Route(NamedTuple):
    key: bytes
    pattern: bytes  # Of a topic.
    queue: bytes


class Bindings:
    """The bindings under each `global_keyprefix`. `members` are those of each exchange's set, by its key."""

    def __init__(self, prefixes: list[bytes], members: dict[bytes, list[bytes]]) -> None:
        self.prefixes = prefixes
        learned = {own[2] for each in members.values() for member in each if (own := by_own_name(member))}
        # A binding stays after a change of the setting, so several may be in use.
        self._separators = [DEFAULT_SEPARATOR, *sorted(learned - {DEFAULT_SEPARATOR, COLON}, key=len)[::-1], COLON]
        self.routes = {key: list(filter(None, map(self._route_in, each))) for key, each in members.items()}
        self._of_tasks = {key: each for key, each in self.routes.items() if not key.endswith((b".pidbox", b"celeryev"))}
        self._mailboxes = [box for key, each in members.items() if key.endswith(b".celery.pidbox") for box in each]

    def _route_in(self, member: bytes) -> Route | None:
        """The likeliest reading. A name may contain the separator, so this goes by what surrounds the pattern."""
        if own := by_own_name(member):
            return Route(own[1], b"", own[1])
        patterns = (rb"(?s)(.*?)%s(\^.*\$|)%s(.*)" % (mark, mark) for mark in map(re.escape, self._separators))
        return next((Route(*found.groups()) for each in patterns if (found := re.fullmatch(each, member))), None)

    def queues(self) -> set[tuple[bytes, bytes]]:
        """The prefix and the name of each queue for tasks."""
        return {(key.partition(raw(BINDING))[0], route.queue) for key, each in self._of_tasks.items() for route in each}

    def lists_of(self, prefix: bytes, queue: bytes) -> list[bytes]:
        """The keys that a queue's lists may have. The default steps of priority are 3, 6 and 9."""
        endings = (b"", *(mark + b"%d" % step for mark in self._separators for step in range(1, 10)))
        return [prefix + queue + ending for ending in endings]

    def queue_for(self, prefix: bytes, exchange: str, routing_key: str) -> str:
        """The queue that a message was routed to. The default exchange has no bindings, and routes by name."""
        routes = self.routes.get(prefix + raw(BINDING + exchange), []) if exchange else []
        bound = {route.queue for route in routes if route.key == raw(routing_key)}
        return text(bound.pop()) if len(bound) == 1 else routing_key

    def routing_keys(self) -> dict[str, list[str]]:
        """The keys that are bound, by exchange. `*` stands for a topic's pattern."""
        by_exchange = ((text(key).partition(BINDING)[2], routes) for key, routes in self._of_tasks.items())
        return {name: ["*" if route.pattern else text(route.key) for route in routes] for name, routes in by_exchange}

    def worker_names(self) -> tuple[str, ...]:
        boxes = sorted(route.queue for route in map(self._route_in, self._mailboxes) if route)
        return tuple(text(box).removesuffix(".celery.pidbox") for box in boxes if b"@" in box)

    def separator_of_workers(self) -> bytes:
        """The separator in the workers' mailboxes, which are bound with no key and no pattern."""
        in_use = (mark for mark in self._separators if any(box.startswith(2 * mark) for box in self._mailboxes))
        return next(in_use, DEFAULT_SEPARATOR)


def by_own_name(member: bytes) -> re.Match[bytes] | None:
    return OWN_NAME.fullmatch(member) if len(member) <= LONGEST_TO_LEARN_FROM else None
