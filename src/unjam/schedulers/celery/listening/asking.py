"""Asks the workers through their mailboxes, as `celery inspect` does. It is the only write that watching makes."""

import json
import socket
import time
from base64 import b64encode
from collections.abc import Sequence
from typing import Any
from uuid import NAMESPACE_URL, uuid4, uuid5

from unjam.schedulers.celery import BINDING
from unjam.schedulers.celery.broker import body_of
from unjam.schedulers.celery.keys import as_object, json_object
from unjam.schedulers.celery.snapshot import Broker
from unjam.stores.redis.connection import Connection, raw

MAILBOXES, REPLIES = "celery.pidbox", "reply.celery.pidbox"
SECONDS_TO_ANSWER, SECONDS_BETWEEN_LOOKS = 1, 0.02


class Mailboxes:
    """The list for the answers has no TTL. It keeps its name, so the next start clears what a kill has left."""

    def __init__(self, redis: Connection, broker: Broker, prefix: str) -> None:
        self.redis, self._id = redis, str(uuid5(NAMESPACE_URL, f"unjam on {socket.gethostname()}"))
        self._channel, self._bindings = raw(f"{prefix}/{redis.database}.{MAILBOXES}"), raw(prefix + BINDING + REPLIES)
        self._list = raw(f"{prefix}{self._id}.{REPLIES}")
        self._binding = raw(broker.separator.join((self._id, "", f"{self._id}.{REPLIES}")))

    def tell(self, method: str, workers: Sequence[str] | None = None, **fields: object) -> int:
        """Gives the number of those that have got it."""
        command = {"method": method, "arguments": {}, "destination": workers, **fields}
        properties = {
            "body_encoding": "base64",
            "delivery_tag": str(uuid4()),
            "delivery_info": {"exchange": MAILBOXES, "routing_key": ""},
        }
        envelope = {
            "body": b64encode(json.dumps(command).encode()).decode(),
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": {"clock": 1, "expires": 0},
            "properties": properties,
        }
        return int(self.redis.call(("PUBLISH", self._channel, json.dumps(envelope)))[0])

    def ask(self, method: str) -> tuple[dict[str, dict[str, Any]], int]:
        """The answers by worker, and the number of those that were asked."""
        ticket, answers = str(uuid4()), dict[str, dict[str, Any]]()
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
