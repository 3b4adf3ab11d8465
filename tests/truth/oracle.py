"""Say from the handlers' own log whether a schedule had stopped, or was healthy, during a scan.

Nothing here reads a store or a report. All times are in seconds, and moments are Unix times.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

GRACE = 2
DEADLINE = 3
SHORT_MAX_RUNTIME = 2

# Between these limits and unjam's thresholds lies the borderline, where the oracle decides nothing.
HEALTHY_DELAY = 1
HEALTHY_RUNTIME = 1.5
STOPPED_DELAY = DEADLINE + 1
PAST_GRACE = GRACE + 1

State = Literal["stopped", "healthy", "undecided"]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """What a driver prints about one schedule. docs/development.md explains the fields."""

    name: str
    since: float
    queue: str | None = None
    every: float | None = None
    due: list[float] = field(default_factory=list)
    limit: int | None = None
    fault: str | None = None
    expect: bool = False
    leaves_no_trace: bool = False
    shows_only_sends: bool = False
    fault_is_a_pause: bool = False
    background: bool = False
    setup: dict = field(default_factory=dict)

    def due_after(self, moment):
        """The latest that the next run can be due, or None if none will be."""
        if self.every:
            return moment + self.every
        return next((due for due in self.due if due > moment), None)


@dataclass
class Run:
    started: float
    ended: float | None = None
    outcome: Literal["success", "retry", "failure"] | None = None
    id: str | None = None  # The scheduler's own, which the attempts of one run share.


@dataclass(frozen=True)
class Period:
    began: float
    ended: float


def read_log(path):
    """The runs of each schedule by its name, oldest first."""
    runs = defaultdict(dict)
    for line in path.read_text().split("\n")[:-1]:  # The last line may be half written.
        entry = json.loads(line)
        if entry["event"] == "start":
            runs[entry["schedule"]][entry["run"]] = Run(entry["at"], id=entry.get("id"))
        else:
            run = runs[entry["schedule"]][entry["run"]]
            run.ended, run.outcome = entry["at"], entry["event"]
    return defaultdict(list, {name: list(by_id.values()) for name, by_id in runs.items()})


def time_to_stop(schedules):
    """How long after a fault all of these can be called stopped."""
    return 2 * _longest_interval(schedules) + STOPPED_DELAY + 0.3


def time_to_confirm(schedules):
    """How long the log must go on after a scan to show that all of these were still alive."""
    return _longest_interval(schedules) + HEALTHY_DELAY


def _longest_interval(schedules):
    return max(schedule.every or 0 for schedule in schedules)


def state_of(schedule, runs, scan: Period, now) -> State:
    """`now` is when the log was read, at least `time_to_confirm` after the scan."""
    if _has_stopped(schedule, runs, scan, now):
        return "stopped"
    return "healthy" if _ran_cleanly(runs, scan, now) and _ran_on_time(schedule, runs, scan, now) else "undecided"


def started_lately(schedule, runs, scan):
    """Whether a report may fairly say that the schedule still starts."""
    starts = [run.started for run in runs if run.started <= scan.ended]
    due = schedule.due_after(max(starts)) if starts else schedule.since
    return due is None or scan.began - due <= STOPPED_DELAY


def may_be_ok(schedule, runs, scan):
    """Whether its last due run succeeded, but for a newer one that was within its grace or running."""
    successes = _successes(runs, scan.ended)
    if not successes:
        return False
    due = schedule.due_after(successes[-1])
    if due is None or scan.began - due <= PAST_GRACE or (schedule.limit and len(successes) >= schedule.limit):
        return True
    return any(run.started - due <= PAST_GRACE and (run.ended or scan.ended) >= scan.began for run in runs)


def _successes(runs, until):
    return sorted(run.ended for run in runs if run.outcome == "success" and run.ended <= until)


def _has_stopped(schedule, runs, scan, now):
    """A success just after the scan counts too: that schedule was only short of CPU."""
    successes = _successes(runs, now)
    if schedule.limit and len(successes) >= schedule.limit:
        return False
    due = schedule.due_after(max(successes, default=schedule.since))
    # A run covers its own due time. A store may also show a run that has not reached the handler, or has left it.
    is_running = any(run.started <= scan.ended and (run.ended or scan.ended) >= scan.began for run in runs)
    if due and (schedule.every or is_running):
        due = schedule.due_after(due)
    return due is not None and scan.began - due > STOPPED_DELAY


def _ran_cleanly(runs, scan, now):
    """A run that failed for good, or never ended, deserves a finding even if later ones succeed."""
    for run in runs:
        ended = run.ended or now
        is_long = ended > scan.began - DEADLINE and ended - run.started > HEALTHY_RUNTIME
        if run.started <= scan.ended and (run.outcome == "failure" or is_long):
            return False
    return True


def _ran_on_time(schedule, runs, scan, now):
    """Every run that was due from a deadline before the scan until just after it succeeded promptly."""
    successes = _successes(runs, now)
    gaps = list(zip([schedule.since, *successes], [*successes, now], strict=True))[: schedule.limit]
    for previous, following in gaps:
        due = schedule.due_after(previous)
        if due and previous <= scan.ended and following > scan.began - DEADLINE and following - due > HEALTHY_DELAY:
            return False
    return True
