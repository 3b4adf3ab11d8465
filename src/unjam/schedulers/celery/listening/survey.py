"""Under `ask_workers`: asks for the workers' counts now and then, and for the schedule when they have changed."""

import time
from typing import Any

from unjam.schedulers.celery.listening.asking import Mailboxes
from unjam.schedulers.celery.listening.conf import entries_in
from unjam.schedulers.celery.snapshot import Broker, Entry
from unjam.stores.redis.connection import Connection
from unjam.stores.redis.pipeline import Denied

SECONDS_BETWEEN_QUESTIONS = 5, 600  # The longer is for workers that log an error for each.
NO_ANSWER = "no worker answers what unjam asks (is JSON among their accept_content?)"
DENIED = "the user may not ask the workers (grant +publish +sadd +srem +rpop +del and &*)"


class Survey:
    def __init__(self, url: str, entries: list[Entry]) -> None:
        self.url, self.entries, self.problem = url, entries, ""
        self._workers: set[tuple[str, object]] = set()  # Those that answered last, with their process ids.
        self._told: set[tuple[str, object]] = set()
        self._next_at, self._failures = 0.0, 0

    def hurry(self) -> None:
        """For a worker that is new, or has stopped sending events."""
        self._next_at = self._next_at if self._failures else 0

    def tell_again(self, name: str) -> None:
        self._told = {worker for worker in self._told if worker[0] != name}

    def counts(self, broker: Broker, *, is_one_busy: bool) -> dict[str, dict[str, Any]]:
        """Each worker's `stats`, if it is time to ask. A worker that is new is told to send events.

        While one is too busy to answer, the schedule that it has told stays.
        """
        if time.monotonic() < self._next_at:
            return {}
        answers: dict[str, dict[str, Any]] = {}
        try:
            with Connection(self.url) as redis:
                answers, self.problem = self._ask([Mailboxes(redis, broker, p) for p in broker.prefixes], is_one_busy)
        except Denied:
            self.problem = DENIED
        self._failures = self._failures + 1 if self.problem else 0
        shortest, longest = SECONDS_BETWEEN_QUESTIONS
        self._next_at = time.monotonic() + min(shortest * 2 ** min(self._failures, 10), longest)
        return answers

    def _ask(self, mailboxes: list[Mailboxes], is_one_busy: bool) -> tuple[dict[str, dict[str, Any]], str]:
        replies = [each.ask("stats") for each in mailboxes]
        answers = {name: stats for answered, _ in replies for name, stats in answered.items()}
        workers = {(name, stats.get("pid")) for name, stats in answers.items()}
        if new := sorted(name for name, _ in workers - self._told):
            for each in mailboxes:
                each.tell("enable_events", new)
        self._told = workers
        if workers and workers != self._workers and not (is_one_busy and self.entries):
            settings = [
                answer for each in mailboxes for answer in each.ask("conf")[0].values() if "error" not in answer
            ]
            if len(settings) >= len(workers):
                self.entries, self._workers = entries_in(settings), workers
        # A solo worker answers nothing while it runs a task.
        is_unanswered = not answers and not self._workers and any(asked for _, asked in replies)
        return answers, NO_ANSWER if is_unanswered else ""
