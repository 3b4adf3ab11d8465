"""Reads the Redis broker. Messages carry no time of sending, so whatever may be stuck is watched for a moment."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from unjam.base.clock import MILLISECOND, from_ms
from unjam.model.facts import Gap
from unjam.schedulers.celery import BINDING
from unjam.schedulers.celery.connections import clients_of, hides_a_worker, process_age
from unjam.schedulers.celery.keys import as_object, body_of, json_object, json_of, replies, reply
from unjam.schedulers.celery.routes import Bindings
from unjam.schedulers.celery.snapshot import (
    DEFAULT_QUEUE,
    LONGEST_WATCH,
    Broker,
    BrokerQueue,
    Lock,
    Message,
    Worker,
    digest,
)
from unjam.settings.source import Source
from unjam.stores.redis.connection import Connection, raw, text
from unjam.stores.redis.pipeline import Denied
from unjam.stores.redis.store import RedisStore
from unjam.stores.redis.subscription import Subscription
from unjam.stores.sql.times import read_moment

FIRST_PAGE, PAGE, MAX_IN_A_LIST, MAX_BYTES = 25, 250, 5000, 64 * 1024 * 1024
PAUSE = 0.25
SHORTEST_WATCH = 2.5  # A worker's heartbeat comes every two seconds.
NO_HEARTBEATS = "Whether Celery's workers are idle: their heartbeats are denied (grant +psubscribe and &*)."


class BrokerReader:
    """Reads the broker once. Afterwards `locks` has those that stayed the same while it watched."""

    def __init__(self, redis: Connection, store: RedisStore, source: Source, first_seen: dict[str, datetime]) -> None:
        self.redis, self.store, self.source, self.first_seen = redis, store, source, first_seen
        self.locks: list[Lock] = []
        self.gaps: list[Gap] = []
        self._bytes_read, self._is_whole, self._hides_a_worker = 0, True, False
        self._workers: list[Worker] | None = None
        self._waiting: set[str] = set()  # The connections that were seen to wait for work.
        self._unmoved: dict[bytes, int] = {}  # The lists that have kept their oldest message, with its hash.

    def read_locks(self, owners: dict[str, str]) -> None:
        """Reads the task locks with these keys. `owners` has the entry of each."""
        values, ttls = (list(replies(self.redis, ((verb, raw(key)) for key in owners))) for verb in ("GET", "PTTL"))
        for (key, entry), value, ttl in zip(owners.items(), values, ttls, strict=True):
            if value:
                ends = ttl * MILLISECOND if ttl > 0 else None
                self.locks.append(Lock(key=key, value=text(value), entry=entry, ends=ends))

    def read(self, named_queues: set[str], *, must_listen: bool) -> Broker | None:
        bindings, wanted = self._bindings(), self.source.queues
        self._read_workers()
        if not bindings.routes and not self._workers:
            return None
        places = {(prefix, raw(name or DEFAULT_QUEUE)) for prefix in bindings.prefixes for name in {"", *named_queues}}
        lists = {place: bindings.lists_of(*place) for place in sorted(places | bindings.queues())}
        heads = self._unmoved = self._heads([key for keys in lists.values() for key in keys])
        started, grace = self._now(), self.source.shortest_grace
        must_listen |= any(started - message.ready_since > grace for message in self._unacked(bindings))
        heartbeats = self._watch(must_listen=must_listen) if heads or self.locks or must_listen else None

        queues, messages = [], []
        for (prefix, name), keys in lists.items():
            queue, found = self._queue(prefix, name, [key for key in keys if key in heads], started)
            queues.append(queue)
            messages += found
        messages += self._unacked(bindings)  # Last, so that a message that has just left a list is not missed.
        if not self._is_whole and any(queue.length > MAX_IN_A_LIST for queue in queues):
            self.gaps.append(Gap(f"Celery's messages beyond the oldest {MAX_IN_A_LIST:,} of a list."))
        by_key = {queue.key: queue for queue in queues if not wanted or queue.name in wanted}
        kept = [message for message in messages if not wanted or message.queue in by_key]
        return Broker(
            queues=list(by_key.values()),
            messages=kept,
            routes=bindings.routing_keys(),
            workers=self._workers,
            heartbeats=heartbeats,
            worker_names=bindings.worker_names(),
            hides_a_worker=self._hides_a_worker,
            prefixes=tuple(map(text, bindings.prefixes)),
            separator=text(bindings.separator_of_workers()),
            is_whole=self._is_whole and len(kept) == len(messages),
        )

    def _now(self) -> datetime:
        return from_ms(self.store.server.now())

    def _bindings(self) -> Bindings:
        signs, marker = self.store.keys.signs, raw(BINDING)
        prefixes = sorted({key.partition(marker)[0] for key in signs if marker in key} or {b""})
        known = (*signs, *(self.store.keys.all or () if any(prefixes) else ()))
        keys = sorted({key for key in known if marker in key and b".pidbox." not in key})
        stored = zip(keys, replies(self.redis, (("SMEMBERS", key) for key in keys)), strict=True)
        return Bindings(prefixes, {key: members for key, members in stored if members})

    def _watch(self, *, must_listen: bool) -> dict[str, int] | None:
        """Looks again until every list and lock has moved. If it waits long enough, it returns the heartbeats."""
        with ExitStack() as stack:
            subscription, started, heard = None, time.monotonic(), dict[str, int]()
            try:
                pattern = b"*/%d.celeryev/worker.heartbeat" % self.redis.database
                subscription = stack.enter_context(Subscription(self.store.url, [pattern]))
            except Denied:
                self.gaps.append(Gap(NO_HEARTBEATS, hides_kinds=("stale-lock",)))
            while True:
                time.sleep(PAUSE)
                self._look_again()
                if not (self._unmoved or self.locks or must_listen):
                    return None
                for message in subscription.messages() if subscription else ():
                    event = as_object(body_of(json_object(message.data)))
                    if isinstance(name := event.get("hostname"), str) and isinstance(event.get("active"), int):
                        heard[name] = max(event["active"], heard.get(name, 0))
                is_awaited = subscription and len(heard) < len(self._workers or ())
                if time.monotonic() - started >= (LONGEST_WATCH.total_seconds() if is_awaited else SHORTEST_WATCH):
                    return heard if subscription else None

    def _look_again(self) -> None:
        self._read_workers()
        heads = self._heads(list(self._unmoved))
        self._unmoved = {key: head for key, head in heads.items() if head == self._unmoved[key]}
        values = replies(self.redis, (("GET", raw(lock.key)) for lock in self.locks))
        self.locks = [lock for lock, value in zip(self.locks, values, strict=True) if value == raw(lock.value)]

    def _heads(self, keys: list[bytes]) -> dict[bytes, int]:
        """A hash of each list's oldest message."""
        oldest = zip(keys, replies(self.redis, (("LINDEX", key, -1) for key in keys)), strict=True)
        return {key: hash(head) for key, head in oldest if head and b'"delivery_tag"' in head}

    def _read_workers(self) -> None:
        if self.store.server.clients is None:
            return
        asking, subscribers = clients_of(self.redis)
        now, self._workers = self._now(), []
        self._hides_a_worker = hides_a_worker(asking, subscribers)
        self._waiting |= {client["id"] for client in asking if "b" in client["flags"]}
        for client in asking:
            connected = now - timedelta(seconds=process_age(client, subscribers))
            full_since = None if client["id"] in self._waiting else now - timedelta(seconds=int(client["idle"]))
            self._workers.append(Worker(connected=connected, full_since=full_since))

    def _queue(self, prefix: bytes, name: bytes, lists: list[bytes], at: datetime) -> tuple[BrokerQueue, list[Message]]:
        key, length, messages = text(prefix + name), 0, {}
        for list_key in lists:
            size, read, is_moving = reply(self.redis, "LLEN", list_key) or 0, 0, list_key not in self._unmoved
            while read < min(size, MAX_IN_A_LIST) and self._bytes_read < MAX_BYTES:
                count = PAGE if read else FIRST_PAGE  # Messages may be large.
                for stored in reversed(reply(self.redis, "LRANGE", list_key, -read - count, -read - 1) or ()):
                    self._bytes_read += len(stored)
                    message = message_of(json_object(stored), key, at)
                    since = self.first_seen.get(message.id, at)
                    messages[message.id] = replace(message, since=since, is_moving=is_moving)
                read += count
            length += size
            self._is_whole &= read >= size and (not is_moving or size <= FIRST_PAGE)
        has_moved = any(list_key not in self._unmoved for list_key in lists)
        return BrokerQueue(key=key, prefix=text(prefix), length=length, has_moved=has_moved), list(messages.values())

    def _unacked(self, bindings: Bindings) -> Iterator[Message]:
        """The messages that workers hold. Of too many under a prefix, those that were taken first."""
        for prefix in bindings.prefixes:
            flat = reply(self.redis, "ZRANGE", prefix + b"unacked_index", 0, MAX_IN_A_LIST, "WITHSCORES") or []
            self._is_whole &= len(flat) <= 2 * MAX_IN_A_LIST
            stored = replies(self.redis, (("HGET", prefix + b"unacked", tag) for tag in flat[::2]))
            for tag, score, value in zip(flat[::2], flat[1::2], stored, strict=True):
                match json_of(value):
                    case [dict() as envelope, str() as exchange, str() as routing_key]:
                        queue = text(prefix) + bindings.queue_for(prefix, exchange, routing_key)
                        yield message_of(envelope, queue, from_ms(int(float(score) * 1000)), text(tag))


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
