"""Sends one destination's queued notices until each is accepted. One that is refused delays no other."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from threading import Event

from msgspec.structs import replace

from unjam.base.clock import EPOCH, utcnow
from unjam.base.errors import UnjamError
from unjam.base.grouping import grouped
from unjam.base.handles import handle_of
from unjam.state.alerts import AlertStore, Notice
from unjam.state.incidents import Delivery
from unjam.state.leases import Leases
from unjam.watch.destination import Destination
from unjam.watch.notices import digest

log = logging.getLogger("unjam")

LONGEST_PAUSE_SECONDS = 30
MAX_ONE_BY_ONE = 5
# Apprise does not tell a refusal from an outage. After this many failures, the message itself is suspected.
TRIES_AS_IT_IS = 3
GIVE_UP_AFTER = timedelta(days=1)  # Only where the destination, or another target of it, is known to work.

Batch = Mapping[int, Notice]  # What goes as one message, by the ids in the queue.


class AlertSender:
    def __init__(self, url: str, number: int, leases: Leases) -> None:
        self.destination = Destination(url, number)
        self.name = self.destination.name
        self.store = AlertStore(leases, handle_of(url))
        self.wake = Event()
        self.failures = 0  # Passes in a row that left something unsent.
        self.unsent = 0
        self._tries: Counter[int] = Counter()
        self._last_accepted = EPOCH  # The time of the newest notice that the destination has taken.
        self._stopping = Event()

    def run(self, stopping: Event) -> None:
        self._stopping, retry_at = stopping, 0.0
        while not stopping.is_set():
            self.wake.clear()
            is_retry, had_failed = time.monotonic() >= retry_at, self.failures
            try:
                self.deliver(only_new=not is_retry)
            except Exception as error:
                self.failures += 1
                log.warning("%s: %s", self.name, error if isinstance(error, UnjamError) else type(error).__name__)
            if self.failures and (is_retry or not had_failed):
                retry_at = time.monotonic() + min(2 ** min(self.failures - 1, 10), LONGEST_PAUSE_SECONDS)
            self.wake.wait(max(retry_at - time.monotonic(), 0) if self.failures else None)

    def deliver(self, *, only_new: bool = False) -> None:
        """Goes through the queue once. With `only_new` it skips what has failed before."""
        waiting = self.store.waiting()
        self.unsent = len(waiting)
        self._tries = Counter({number: self._tries[number] for number in waiting})
        for series in self._series_in(waiting):
            if not only_new or any(not self._tries[number] for batch in series for number in batch):
                self._deliver_series(series)
        if self.unsent and not self.failures:
            log.warning("%s did not accept an alert; it is kept and tried again", self.name)
        self.failures = max(self.failures + (not only_new), 1) if self.unsent else 0

    def _series_in(self, waiting: Batch) -> Iterator[Sequence[Batch]]:
        """Yields the messages that must keep their order: those of one incident, or the digests of many."""
        incidents = grouped(waiting, lambda number: waiting[number].incident).values()
        # What has failed may be refused, so the notices of other incidents do not go in one message with it.
        for alike in grouped(incidents, lambda ids: self._tries[ids[0]] > 0).values():
            numbers = sorted(number for ids in alike for number in ids)
            if len(numbers) > MAX_ONE_BY_ONE and not self.destination.is_pager:
                digests = grouped(numbers, lambda number: waiting[number].reached).values()
                yield [{number: waiting[number] for number in ids} for ids in digests]
            else:
                yield from ([{number: waiting[number]} for number in ids] for ids in alike)

    def _deliver_series(self, series: Sequence[Batch]) -> None:
        suspects: list[Batch] = []
        for batch in series:
            if self._stopping.is_set() or not self.store.may_send(min(batch)):
                return
            if not self._send(batch):
                if self._tries[min(batch)] <= TRIES_AS_IT_IS:
                    return
                suspects.append(batch)
            elif suspects:
                # The destination works. If it came back just now, its last message must still be the newest.
                if [each for each in suspects if self._send(each, is_last_try=True)]:
                    self.destination.send(message_of(batch))
                suspects = []

    def _send(self, batch: Batch, *, is_last_try: bool = False) -> bool:
        """Sends one message, and returns whether any target has it."""
        notice, first = message_of(batch), min(batch)
        self._tries.update(batch.keys())
        attempt = self.destination.send(notice)
        if not (attempt.is_sent or attempt.reached) and self._tries[first] >= TRIES_AS_IT_IS:
            attempt = self.destination.send(notice, is_short=True)
        is_old = utcnow() - notice.at > GIVE_UP_AFTER
        if attempt.is_sent:
            log.info("sent to %s: %s", self.name, notice.title)
            self._last_accepted = max(self._last_accepted, notice.at)
            self._settle(batch, "sent")
        elif attempt.reached != notice.reached:
            self._settle(batch, "partly-sent", attempt.reached)
        elif attempt.reached and is_old:
            self._settle(batch, None)
        elif is_last_try or (is_old and self._last_accepted > notice.at and self._tries[first] > TRIES_AS_IT_IS):
            log.warning("%s accepts other alerts and refuses this one: %s", self.name, notice.title)
            self._settle(batch, "refused")
        return attempt.is_sent or bool(attempt.reached)

    def _settle(self, batch: Batch, outcome: str | None, reached: frozenset[str] | None = None) -> None:
        """Removes it from the queue, unless it has reached only some targets."""
        changes = {number: replace(each, reached=reached) if reached else None for number, each in batch.items()}
        deliveries = [
            Delivery(each.incident, utcnow(), self.name, each.title, outcome) for each in batch.values() if outcome
        ]
        self.unsent -= 0 if reached else len(batch)
        self.store.record(changes, deliveries)


def message_of(batch: Batch) -> Notice:
    notices = list(batch.values())
    return digest(notices) if len(notices) > 1 else notices[0]
