"""Keeps one source's incidents, and what each destination was told: in the state or, while that fails, in memory."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial

from unjam.base.clock import EPOCH, utcnow
from unjam.model.incident import Incident, Snooze
from unjam.settings.serve import ServeSettings
from unjam.state.database import StateError
from unjam.state.incidents import Incidents
from unjam.state.leases import Leases
from unjam.watch.delivery import AlertSender
from unjam.watch.notices import alerts_due


class IncidentKeeper:
    """Stores each review. While the state fails, the replica that last had the lease continues from memory."""

    def __init__(self, store: str, settings: ServeSettings, leases: Leases, senders: Sequence[AlertSender]) -> None:
        self.store, self.settings, self.leases, self.senders = store, settings, leases, senders
        self.open: list[Incident] = []
        self.error: str | None = None  # Why the last review could not be stored.
        self._incidents, self._is_reviewer = Incidents(leases.engine), True
        self._stored, self._waits_until = self._incidents.open_in(store), EPOCH
        for sender in senders:
            sender.store.load(store)
        self._unstored: dict[str, Incident] | None = None  # With those that have ended meanwhile.

    def review(
        self, decide: Callable[[list[Incident]], list[Incident]], snoozes: Sequence[Snooze], lease_ttl: timedelta
    ) -> None:
        """Brings the incidents up to date, and queues what each destination is to be told."""
        self.error = None
        try:
            if utcnow() < self._waits_until:
                self.open = self._stored = self._incidents.open_in(self.store)
                return
            self._is_reviewer, self._stored = self._incidents.claim(self.store, self.leases, lease_ttl)
        except StateError as error:
            self.error = str(error)
            if not self._is_reviewer:  # The reviewer's lease lapses meanwhile, and only it knows what has happened.
                self._waits_until = utcnow() + lease_ttl
        if self._is_reviewer:
            known = self._stored if self._unstored is None else list(self._unstored.values())
            after = [*(each for each in known if each.ended), *decide([each for each in known if not each.ended])]
            self._unstored = {incident.id: incident for incident in after}
            self._save(after, lease_ttl)
        else:
            after, self._unstored = self._stored, None
        self.open = [incident for incident in after if not incident.ended]
        tell = partial(alerts_due, snoozes=snoozes, settings=self.settings)
        for sender in self.senders:
            try:
                if not self.error:
                    sender.store.review(self.store, lease_ttl, tell)
            except StateError as error:
                self.error = str(error)
            if self.error and self._is_reviewer:
                sender.store.review_in_memory(self.store, after, tell)
            sender.wake.set()

    def _save(self, after: list[Incident], lease_ttl: timedelta) -> None:
        try:
            if not self.error:
                self._incidents.save(self.store, self.leases, lease_ttl, self._stored, after)
                self._stored, self._unstored = [incident for incident in after if not incident.ended], None
        except StateError as error:
            self.error = str(error)
