"""The jobs that no store has a schedule for: those in the settings, and checks."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from unjam.base.clock import is_later, latest
from unjam.base.text import counted
from unjam.health.memory import Past
from unjam.health.pace import Pace, at_its_pace, first_owed, tick_after
from unjam.health.rules import Missed, Rules, StuckRuns
from unjam.model.facts import ActiveRun, Expected, Facts, Schedule
from unjam.model.record import Heard
from unjam.model.report import Finding
from unjam.settings.source import Source

UNHEARD = Heard()


class Declared(Rules[None]):
    """Judges the jobs in `names` by their runs in `Past.told_elsewhere`.

    `missing` are the jobs of `expect` that are gone. `paces` are learned, for jobs with no schedule in their settings.
    """

    def __init__(
        self,
        names: Sequence[str],
        missing: Sequence[str],
        source: Source,
        now: datetime,
        past: Past,
        paces: Mapping[str, Pace] | None = None,
    ) -> None:
        heard = {name: past.told_elsewhere.get(name, UNHEARD) for name in names}
        facts = Facts(
            now=now,
            checked=[counted(len(names), "check")] if source.takes_check_ins else [],
            schedules=[schedule_of(name, heard[name], (paces or {}).get(name), source, now) for name in names],
            runs=[run for name in names for run in runs_under_way(name, heard[name])],
            expected=[Expected(schedule=Schedule(key=name, name=name), known_from="configuration") for name in missing],
            extra=None,
        )
        super().__init__(facts, source, past)

    def missing(self, finding: Finding, expected: Expected) -> Finding:
        return dataclasses.replace(
            finding,
            details=("The configuration lists it under `expect`, and the store has no schedule of that name.",),
            next_step="Restart the application that registers it, or remove it from `expect` if it is retired.",
        )

    def missed(self, finding: Finding, missed: Missed) -> Finding:
        if not self.source.takes_check_ins or self.summary(missed.schedule).has_failed:
            return finding
        why = "It has not checked in: it did not run, has not ended, or could not reach unjam."
        step = "Read the job's own log, and check what starts it."
        return dataclasses.replace(finding, details=(why, *finding.details), next_step=step)

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        why = "It reported its start but not its end: it is still running, or it was killed."
        return dataclasses.replace(finding, details=(*finding.details, why))


def schedule_of(name: str, heard: Heard, pace: Pace | None, source: Source, now: datetime) -> Schedule:
    """Builds a job's schedule. A run counts as missed only if it would have been heard."""
    schedule, recorded = Schedule(key=name, name=name, is_declared=True, is_permanent=False), heard.recorded
    last_sign = latest(recorded.last_start, recorded.last_end)
    if cadence := source.cadence_for(name):
        tick = tick_after(cadence, recorded.last_start, None, recorded.last_end)
        upcoming = tick if is_later(tick, now) else cadence.next_after(now) if cadence.pattern else None
        owed = first_owed(cadence, recorded.last_start, recorded.last_end, heard.since)
        return replace(schedule, cadence=cadence, upcoming=upcoming, missed_from=owed)
    if pace and last_sign:
        last_start, since = recorded.last_start or last_sign, latest(last_sign, heard.since)
        paced = at_its_pace(schedule, pace, last_start, now, source.zone_for(name), since)
        upcoming = last_sign + pace.usual if last_sign + pace.usual > now else None
        return replace(paced, next_due=None, upcoming=upcoming, missed_from=heard.since and paced.missed_from)
    return schedule


def runs_under_way(name: str, heard: Heard) -> Iterator[ActiveRun]:
    """Yields its unfinished runs, except those that may have ended while nobody listened."""
    for run in heard.recorded.unfinished:
        if run.started and heard.covers(run.started):
            yield ActiveRun(id=run.id, job=name, schedule=name, started=run.started, owner="unknown", holds="record")
