"""Reads kombu's bindings: a routing key, a pattern and a queue, joined by a separator that an application may set."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from unjam.stores.redis.connection import raw, text

DEFAULT_SEPARATOR = b"\x06\x16"
USUAL_SEPARATORS = (DEFAULT_SEPARATOR, b":")  # Celery's guide to priorities sets a colon.
LONGEST_TO_LEARN_FROM = 300
# A queue that is bound by its own name, which a task's queue is by default.
OWN_NAME = re.compile(rb"(?s)(.+)(.+)\2\1")


class Route(NamedTuple):
    key: bytes
    pattern: bytes  # Of a topic.
    queue: bytes


def separators_in(bindings: Mapping[bytes, Sequence[bytes]]) -> list[bytes]:
    """Those that may be in use. A binding outlives a change of the setting, so there can be several."""
    members = (member for members in bindings.values() for member in members if len(member) <= LONGEST_TO_LEARN_FROM)
    learned = {found[2] for member in members if (found := OWN_NAME.fullmatch(member))}
    return [DEFAULT_SEPARATOR, *sorted(learned - {*USUAL_SEPARATORS}, key=len, reverse=True), *USUAL_SEPARATORS[1:]]


def routes_in(members: Sequence[bytes], separators: Sequence[bytes]) -> list[Route]:
    return [route for member in members if (route := next(readings_of(member, separators), None))]


def readings_of(member: bytes, separators: Sequence[bytes]) -> Iterator[Route]:
    """The likeliest first. A name may have the separator in it, so this goes by what surrounds the pattern."""
    if len(member) <= LONGEST_TO_LEARN_FROM and (own := OWN_NAME.fullmatch(member)):
        yield Route(own[1], b"", own[1])
    for mark in map(re.escape, separators):
        if found := re.fullmatch(rb"(?s)(.*?)%s(\^.*\$|)%s(.*)" % (mark, mark), member):
            yield Route(*found.groups())


def queue_of(routes: Sequence[Route], routing_key: str) -> str | None:
    """`routes` are an exchange's. The default exchange has none, and routes by name."""
    bound = {route.queue for route in routes if route.key == raw(routing_key)}
    return text(bound.pop()) if len(bound) == 1 else None if routes else routing_key


def routing_key_of(route: Route) -> str:
    """`*` for a topic's pattern."""
    return "*" if route.pattern else text(route.key)


def priority_endings(separators: Sequence[bytes]) -> list[bytes]:
    """What may follow a queue's name in the keys of its lists. The default steps are 3, 6 and 9."""
    return [b"", *(mark + b"%d" % step for mark in separators for step in range(1, 10))]
