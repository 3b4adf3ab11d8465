"""Runs `unjam serve` beside an application, kills it at will, and notes what it has vouched for and alerted."""

import re
import time
from collections import defaultdict
from dataclasses import dataclass

from sqlalchemy import select

from tests.truth.drivers import DRIVERS
from tests.truth.oracle import DEADLINE, GRACE
from tests.watch.serving import Served
from unjam.base.stored import decoded
from unjam.model.incident import Incident
from unjam.schedulers.registry import declarations
from unjam.service.sources import load_settings
from unjam.state.database import open_state
from unjam.state.history import History
from unjam.state.runs import RunRecord
from unjam.state.stores import source_handles
from unjam.state.tables import incidents

INTERVAL = 1
EVERY_RUN = 10_000


@dataclass(frozen=True)
class Alert:
    title: str
    at: float
    is_recovery: bool
    incident: Incident

    def is_about(self, schedule):
        faults = self.incident.faults.values()
        return schedule.name in self.incident.jobs or any(
            f.job is None and f.queue == (schedule.queue or "?") for f in faults
        )


class Watched:
    """`covered` has, for each schedule, the periods for which the record has claimed to hold every run."""

    def __init__(self, app, unjam, receiver):
        self.app, self.unjam, self.receiver = app, unjam, receiver
        self.covered = defaultdict(dict)
        self._state = open_state()
        (store,) = source_handles(load_settings((), app.config).sources)
        self._history, self._record = History(self._state, store), RunRecord(self._state, store)
        self._start()

    def _start(self):
        lag = DRIVERS[self.app.name].lag
        thresholds = ["--grace", f"{GRACE}s", "--deadline", f"{DEADLINE}s", *["--lag", lag] * bool(lag)]
        alerts = ["--alert", self.receiver.url, "--public-url", "http://localhost"]
        self.served = Served(self.unjam, "--config", self.app.config, *thresholds, *alerts, interval=f"{INTERVAL}s")

    def kill_and_start(self):
        self.served.process.kill()
        self.served.process.wait()
        self._note_coverage()
        self._start()

    def wait(self, seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            time.sleep(0.5)
            self._note_coverage()

    def _records(self):
        jobs = self._history.memory().jobs.values()
        records = {
            each.name: self._record.of(each.name) for each in declarations() if any(j.system == each.name for j in jobs)
        }
        return [(job, records[job.system]) for job in jobs if job.system in records]

    def _note_coverage(self):
        for job, record in self._records():
            hearing = record.hearing
            places = (
                [
                    place
                    for place in hearing.since
                    if place == job.key or (place.endswith(":") and job.key.startswith(place))
                ]
                if hearing
                else []
            )
            if places and hearing.until:
                self.covered[job.name][hearing.since[max(places)].timestamp()] = hearing.until.timestamp()

    def recorded(self):
        """Each schedule's runs by their ids."""
        runs = defaultdict(dict)
        for job, record in self._records():
            if job.key in record.jobs:
                runs[job.name] |= {run.id: run for run in self._record.in_full(record.jobs[job.key], EVERY_RUN)[0]}
        return runs

    def alerts(self):
        """One for each incident, also of those that were sent together."""
        with self._state.connect() as connection:
            known = {row.id: decoded(row.record, Incident) for row in connection.execute(select(incidents))}
            rows = connection.exec_driver_sql("SELECT incident, title, at FROM unjam_deliveries WHERE outcome = 'sent'")
            sent = [(id, title, at / 1000) for id, title, at in rows]
        received = " ".join(f"{alert['title']} {alert['message']}" for alert in self.receiver.alerts)
        assert bool(sent) <= bool(received)
        return [Alert(title, at, bool(re.match("Recovered", title)), known[id]) for id, title, at in sent]

    def stop(self):
        self.served.stop()
        self._state.dispose()
