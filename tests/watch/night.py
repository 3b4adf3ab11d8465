"""Incidents and their notices over rounds that are made by hand."""

from datetime import timedelta

from tests.watch.reports import NOON
from unjam.base.stored import decoded, encoded
from unjam.model.incident import Incident
from unjam.model.memory import Memory
from unjam.settings.serve import ServeSettings
from unjam.state.alerts import LastAlert
from unjam.watch.incidents import review
from unjam.watch.notices import alerts_due
from unjam.watch.observation import Round, View


class Night:
    """Rounds half a minute apart. Each reads what it knows back from text, as after a restart."""

    def __init__(self, **settings):
        self.settings, self.rounds, self.snoozes, self.retired = ServeSettings(**settings), 0, [], set()
        self.open, self.ended, self.told, self.notices, self.repairs = [], [], {}, [], []

    @property
    def now(self):
        return NOON + self.rounds * timedelta(seconds=30)

    def see(self, *reports):
        for each in reports:
            snoozes = [snooze for snooze in self.snoozes if snooze.until > self.now]
            view = View(report=each, memory=Memory(retired=self.retired, repairs=self.repairs))
            seen = Round(view=view, store="store", address="", settings=self.settings, now=self.now, snoozes=snoozes)
            incidents = decoded(encoded(review(self.open, seen)), list[Incident])
            self.open = [incident for incident in incidents if not incident.ended]
            self.ended += [incident for incident in incidents if incident.ended]
            told, notices = alerts_due(self.told, incidents, snoozes, self.settings)
            self.told = decoded(encoded(told), dict[str, LastAlert])
            self.notices += [(self.rounds, notice) for notice in notices]
            self.rounds += 1
        return self

    def stay(self, report, rounds=3):
        """Three rounds are enough for an alert or a recovery."""
        return self.see(*[report] * rounds)

    @property
    def titles(self):
        return [notice.title for _, notice in self.notices]
