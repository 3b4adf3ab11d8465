"""Reads the Redis broker. Messages carry no time of sending, so whatever may be stuck is watched for a moment."""

import time
from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from unjam.base.clock import from_ms
from unjam.schedulers.celery import BINDING
from unjam.schedulers.celery.connections import clients_of, hides_a_worker, process_age, subscribers_in
from unjam.schedulers.celery.keys import as_object, each, json_object, json_of, one
from unjam.schedulers.celery.routes import Route, priority_endings, queue_of, routes_in, routing_key_of, separators_in
from unjam.schedulers.celery.snapshot import DEFAULT_QUEUE, LONGEST_WATCH, Broker, Line, Lock, Message, Worker, digest
from unjam.stores.redis.connection import Connection, raw, text
from unjam.stores.redis.pipeline import Denied
from unjam.stores.redis.store import RedisStore
from unjam.stores.redis.subscription import Subscription
from unjam.stores.sql.times import read_moment

PIDBOX, EVENTS = b".pidbox", b"celeryev"
PAGE, MAX_IN_A_LIST, MAX_BYTES = 250, 5000, 64 * 1024 * 1024
PAUSE = 0.25
SHORTEST_WATCH = 2.5  # A worker's heartbeat comes every two seconds.


def body_of(envelope: dict[str, Any]) -> Any:
    """None unless it is plain JSON."""
    with suppress(ValueError, TypeError, KeyError):
        if envelope["content-type"] == "application/json":
            return json_of(b64decode(envelope["body"]))
    return None


def message_of(envelope: dict[str, Any], queue: str, since: datetime, tag: str | None = None) -> Message:
    headers, properties = as_object(envelope.get("headers")), as_object(envelope.get("properties"))
    task, name = headers.get("task"), headers.get("periodic_task_name") or properties.get("periodic_task_name")
    body = None if name or not task else body_of(envelope)
    return Message(
        id=str(headers.get("id") or properties.get("correlation_id") or properties.get("delivery_tag")),
        queue=queue,
        task=task and str(task),
        name=name and str(name),
        call=digest(str(task), *body[:2]) if isinstance(body, list) and body[1:] else None,
        is_tick=bool(name or headers.get("celery_beat_task")) and not headers.get("retries"),
        eta=read_moment(headers.get("eta")),
        since=since,
        tag=tag,
        is_redelivered=bool(headers.get("redelivered")),
    )


def add_heartbeats(subscription: Subscription, heard: dict[str, int]) -> None:
    """Notes for each worker the most runs that it has had in flight."""
    for message in subscription.messages():
        beat = as_object(body_of(json_object(message.data)))
        if isinstance(name := beat.get("hostname"), str) and isinstance(active := beat.get("active"), int):
            heard[name] = max(active, heard.get(name, 0))


def separator_of_mailboxes(bound: dict[bytes, list[bytes]], separators: list[bytes]) -> bytes:
    """The one that the workers use. A mailbox is bound with no key and no pattern."""
    boxes = [box for key, members in bound.items() if key.endswith(b".celery" + PIDBOX) for box in members]
    return next((mark for mark in separators if any(box.startswith(2 * mark) for box in boxes)), separators[0])


class BrokerReader:
    """`first_seen` is a watcher's memory of when each waiting message was first seen, and is brought up to date."""

    def __init__(self, redis: Connection, store: RedisStore, first_seen: dict[str, datetime]) -> None:
        self.redis, self.store, self.first_seen = redis, store, first_seen
        self.bytes_read = 0
        self.is_whole, self.is_deaf, self.hides_a_worker = True, False, False
        self.waiting: set[str] = set()  # The connections that were seen to wait for work.

    def now(self) -> datetime:
        return from_ms(self.store.server.now())

    def read(
        self, signs: Sequence[bytes], queues: set[str], locks: list[Lock], grace: timedelta, *, must_listen: bool
    ) -> tuple[Broker | None, list[Lock]]:
        """Also gives those of the locks that stayed. `queues` are the ones that schedules name."""
        redis, marker = self.redis, raw(BINDING)
        prefixes = {key.partition(marker)[0] for key in signs if marker in key} or {b""}
        known = (*signs, *(self.store.keys.all or () if prefixes - {b""} else ()))
        keys = sorted({key for key in known if marker in key and PIDBOX + b"." not in key})
        stored = zip(keys, each(redis, (("SMEMBERS", key) for key in keys)), strict=True)
        bound = {key: members for key, members in stored if members}
        separators = separators_in(bound)
        bindings = {key: routes_in(members, separators) for key, members in bound.items()}
        priorities = priority_endings(separators)
        workers = self._workers()
        if not bindings and not workers:
            return None, locks

        routes = {key: members for key, members in bindings.items() if not key.endswith((PIDBOX, EVENTS))}
        lines = {(prefix, raw(name)) for prefix in prefixes for name in {DEFAULT_QUEUE, *queues}}
        lines |= {(key.partition(marker)[0], route.queue) for key in routes for route in routes[key]}
        heads = self._heads([prefix + name + priority for prefix, name in lines for priority in priorities])
        started = self.now()
        is_holding = any(started - m.ready_since > grace for m in self._unacked(prefixes, bindings))

        still = dict(heads)

        def is_in_doubt() -> bool:
            nonlocal still, locks, workers
            workers = self._workers()
            still = {key: head for key, head in self._heads(list(still)).items() if head == still[key]}
            values = each(redis, (("GET", raw(lock.key)) for lock in locks))
            locks = [lock for lock, value in zip(locks, values, strict=True) if value == raw(lock.value)]
            return bool(still or locks or is_holding or must_listen)

        heard = None
        if heads or locks or is_holding or must_listen:
            heard = self._watch(is_in_doubt, lambda: len(workers or ()))
        messages, read_lines = [], []
        for prefix, name in sorted(lines):
            lists = [key for priority in priorities if (key := prefix + name + priority) in heads]
            line, found = self._line(prefix, name, lists, still, started)
            read_lines.append(line)
            messages += found
        # Read last, so that a message that has just left a list is not missed.
        messages += self._unacked(prefixes, bindings)
        self.first_seen.clear()
        self.first_seen.update((message.id, message.since) for message in messages if message.tag is None)
        boxes = (box.queue for key, members in bindings.items() if key.endswith(b".celery" + PIDBOX) for box in members)
        return Broker(
            lines=read_lines,
            messages=messages,
            routes={text(key.partition(marker)[2]): list(map(routing_key_of, routes[key])) for key in routes},
            workers=workers,
            heartbeats=heard,
            worker_names=tuple(text(box).removesuffix(".celery.pidbox") for box in sorted(boxes) if b"@" in box),
            hides_a_worker=self.hides_a_worker,
            prefixes=tuple(map(text, sorted(prefixes))),
            separator=text(separator_of_mailboxes(bound, separators)),
            is_whole=self.is_whole,
        ), locks

    def _watch(self, is_in_doubt: Callable[[], bool], workers: Callable[[], int]) -> dict[str, int] | None:
        """Ends as soon as all has moved. Gives the heartbeats if it listened for long enough."""
        with ExitStack() as stack:
            subscription, started, heard = None, time.monotonic(), dict[str, int]()
            with suppress(Denied):
                pattern = b"*/%d.celeryev/worker.heartbeat" % self.redis.database
                subscription = stack.enter_context(Subscription(self.store.url, [pattern]))
            self.is_deaf = subscription is None
            while True:
                time.sleep(PAUSE)
                if not is_in_doubt():
                    return None
                if subscription:
                    add_heartbeats(subscription, heard)
                is_awaited = subscription and len(heard) < workers()
                if time.monotonic() - started >= (LONGEST_WATCH.total_seconds() if is_awaited else SHORTEST_WATCH):
                    return heard if subscription else None

    def _heads(self, keys: list[bytes]) -> dict[bytes, int]:
        """A hash of each list's oldest message."""
        oldest = zip(keys, each(self.redis, (("LINDEX", key, -1) for key in keys)), strict=True)
        return {key: hash(head) for key, head in oldest if head and b'"delivery_tag"' in head}

    def _workers(self) -> list[Worker] | None:
        if self.store.server.clients is None:
            return None
        clients, now, workers = clients_of(self.redis), self.now(), []
        asking, subscribers = [client for client in clients if client.get("cmd") == "brpop"], subscribers_in(clients)
        self.hides_a_worker = hides_a_worker(asking, subscribers)
        for client in asking:
            if "b" in client["flags"]:
                self.waiting.add(client["id"])
            ages = process_age(client, subscribers), int(client["idle"])
            connected, asked = (now - timedelta(seconds=age) for age in ages)
            workers.append(Worker(connected=connected, full_since=None if client["id"] in self.waiting else asked))
        return workers

    def _line(
        self, prefix: bytes, name: bytes, lists: list[bytes], still: dict[bytes, int], seen: datetime
    ) -> tuple[Line, list[Message]]:
        key, length, messages = text(prefix + name), 0, {}
        for list_key in lists:
            size, read = one(self.redis, "LLEN", list_key) or 0, 0
            while read < min(size, MAX_IN_A_LIST) and self.bytes_read < MAX_BYTES:
                # The first page is small, since messages may be large.
                count = PAGE if read else PAGE // 10
                for stored in reversed(one(self.redis, "LRANGE", list_key, -read - count, -read - 1) or ()):
                    self.bytes_read += len(stored)
                    message = message_of(json_object(stored), key, seen)
                    since = self.first_seen.get(message.id, seen)
                    messages[message.id] = replace(message, since=since, is_moving=list_key not in still)
                read += count
            length += size
            self.is_whole &= read >= size and (list_key in still or size <= PAGE // 10)
        has_moved = any(list_key not in still for list_key in lists)
        return Line(key=key, prefix=text(prefix), length=length, has_moved=has_moved), list(messages.values())

    def _unacked(self, prefixes: set[bytes], bindings: dict[bytes, list[Route]]) -> Iterator[Message]:
        """Under each prefix, those that were taken first."""
        for prefix in sorted(prefixes):
            flat = one(self.redis, "ZRANGE", prefix + b"unacked_index", 0, MAX_IN_A_LIST, "WITHSCORES") or []
            self.is_whole &= len(flat) <= 2 * MAX_IN_A_LIST
            stored = each(self.redis, (("HGET", prefix + b"unacked", tag) for tag in flat[::2]))
            for tag, score, value in zip(flat[::2], flat[1::2], stored, strict=True):
                match json_of(value):
                    case [dict() as envelope, str() as exchange, str() as routing_key]:
                        routes = bindings.get(prefix + raw(BINDING + exchange), []) if exchange else []
                        queue = text(prefix) + (queue_of(routes, routing_key) or routing_key)
                        yield message_of(envelope, queue, from_ms(int(float(score) * 1000)), text(tag))
