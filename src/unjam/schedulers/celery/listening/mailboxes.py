"""Asks the workers through their mailboxes, as `celery inspect` does. It is the only write that watching makes."""

import json
import socket
import time
from base64 import b64encode
from typing import Any
from uuid import NAMESPACE_URL, uuid4, uuid5

from unjam.schedulers.celery import BINDING
from unjam.schedulers.celery.keys import as_object, body_of, json_object
from unjam.schedulers.celery.listening.conf import entries_in
from unjam.schedulers.celery.snapshot import BeatEntry, Broker
from unjam.stores.redis.connection import Connection, raw
from unjam.stores.redis.pipeline import Denied

MAILBOXES, REPLIES = "celery.pidbox", "reply.celery.pidbox"
SECONDS_TO_ANSWER, SECONDS_BETWEEN_LOOKS = 1, 0.02
SHORTEST_PAUSE, LONGEST_PAUSE = 5, 600  # In seconds. The longer is for workers that log an error for each question.
NO_ANSWER = "no worker answers unjam's questions (is JSON among their accept_content?)"
DENIED = "the user may not ask the workers (grant +publish +sadd +srem +rpop +del and &*)"

Answers = dict[str, dict[str, Any]]  # By worker.


class Mailboxes:
    """The mailboxes under one `global_keyprefix`."""

    def __init__(self, redis: Connection, broker: Broker, prefix: str) -> None:
        # The list for the answers has no TTL. It keeps its name, so the next start clears what a kill has left.
        self.redis, self._id = redis, str(uuid5(NAMESPACE_URL, f"unjam on {socket.gethostname()}"))
        self._channel, self._bindings = raw(f"{prefix}/{redis.database}.{MAILBOXES}"), raw(prefix + BINDING + REPLIES)
        self._list = raw(f"{prefix}{self._id}.{REPLIES}")
        self._binding = raw(broker.separator.join((self._id, "", f"{self._id}.{REPLIES}")))

    def tell(self, method: str, workers: list[str] | None = None, **fields: object) -> int:
        """Sends a command, and returns how many workers have received it."""
        command = {"method": method, "arguments": {}, "destination": workers, **fields}
        route = {"exchange": MAILBOXES, "routing_key": ""}
        envelope = {
            "body": b64encode(json.dumps(command).encode()).decode(),
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": {"clock": 1, "expires": 0},
            "properties": {"body_encoding": "base64", "delivery_tag": str(uuid4()), "delivery_info": route},
        }
        return int(self.redis.call(("PUBLISH", self._channel, json.dumps(envelope)))[0])

    def ask(self, method: str) -> tuple[Answers, int]:
        """The answers to a command, and how many workers were asked."""
        ticket, answers = str(uuid4()), Answers()
        self.redis.call(("SADD", self._bindings, self._binding), near=self._bindings)
        try:
            asked = self.tell(method, ticket=ticket, reply_to={"exchange": REPLIES, "routing_key": self._id})
            deadline = time.monotonic() + SECONDS_TO_ANSWER
            while len(answers) < asked:
                # A client that blocks here would be taken for a worker.
                if (stored := self.redis.call(("RPOP", self._list), near=self._list)[0]) is not None:
                    envelope = json_object(stored)
                    if as_object(envelope.get("headers")).get("ticket") == ticket:
                        answers |= {name: as_object(each) for name, each in as_object(body_of(envelope)).items()}
                elif time.monotonic() > deadline:
                    break
                else:
                    time.sleep(SECONDS_BETWEEN_LOOKS)
        finally:
            self.redis.call(("SREM", self._bindings, self._binding), near=self._bindings)
            self.redis.call(("DEL", self._list), near=self._list)
        return answers, asked


class Survey:
    """Asks for the workers' counts now and then, and for the schedule when the workers have changed."""

    def __init__(self, url: str, entries: list[BeatEntry]) -> None:
        self.url, self.entries, self.problem = url, entries, ""
        self._workers: set[tuple[str, object]] = set()  # Those that gave the schedule, with their process ids.
        self._told: set[tuple[str, object]] = set()  # Those whose events were switched on.
        self._next_at, self._failures = 0.0, 0

    def tell_again(self, name: str) -> None:
        """Soon switches on the events of a worker that is new, or has stopped sending them."""
        self._told = {worker for worker in self._told if worker[0] != name}
        self._next_at = self._next_at if self._failures else 0

    def stats(self, broker: Broker, *, is_one_busy: bool) -> Answers:
        """Each worker's `stats`, if it is time to ask. While one is too busy to answer, the known schedule stays."""
        if time.monotonic() < self._next_at:
            return {}
        try:
            with Connection(self.url) as redis:
                answers = self._ask([Mailboxes(redis, broker, prefix) for prefix in broker.prefixes], is_one_busy)
        except Denied:
            answers, self.problem = {}, DENIED
        self._failures = self._failures + 1 if self.problem else 0
        self._next_at = time.monotonic() + min(SHORTEST_PAUSE * 2 ** min(self._failures, 10), LONGEST_PAUSE)
        return answers

    def _ask(self, mailboxes: list[Mailboxes], is_one_busy: bool) -> Answers:
        replies = [each.ask("stats") for each in mailboxes]
        answers = {name: stats for answered, _ in replies for name, stats in answered.items()}
        workers = {(name, stats.get("pid")) for name, stats in answers.items()}
        if new := sorted(name for name, _ in workers - self._told):
            for each in mailboxes:
                each.tell("enable_events", new)
        self._told = workers
        if workers and workers != self._workers and not (is_one_busy and self.entries):
            settings = [conf for each in mailboxes for conf in each.ask("conf")[0].values() if "error" not in conf]
            if len(settings) >= len(workers):
                self.entries, self._workers = entries_in(settings), workers
        # A solo worker answers nothing while it runs a task.
        self.problem = NO_ANSWER if not answers and not self._workers and any(asked for _, asked in replies) else ""
        return answers
