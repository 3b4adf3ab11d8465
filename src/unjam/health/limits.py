"""How long a run may take."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from unjam.base.clock import format_duration
from unjam.base.text import counted
from unjam.model.facts import ActiveRun
from unjam.settings.source import DEFAULT_MAX_RUNTIME, Source

ENOUGH_RUNS = 5
SHORTEST_LEARNED = timedelta(seconds=60)
LEARNED_MARGIN = 3
USUAL_MARGIN = 1.5
MANY_INTERVALS = 5


class Limit(NamedTuple):
    duration: timedelta
    origin: Literal["configured", "default", "learned", "framework"]

    @property
    def is_a_guess(self) -> bool:
        return self.origin in ("learned", "framework")


def limit_for(run: ActiveRun, source: Source, queue: str | None, interval: timedelta | None) -> Limit:
    """Works out how long a run may take.

    Kept runs can always lengthen the limit. They shorten it only where a hung run wastes a slot. If they are few, the
    limit is also at least several of the schedule's intervals.
    """
    if (configured := source.max_runtime_for(run.job, queue)) is not None:
        return Limit(configured + run.lag, "configured")
    default = Limit(DEFAULT_MAX_RUNTIME + run.lag, "default")
    if run.usual_limit:
        default = Limit(run.usual_limit, "framework")
    if run.durations is None:
        return default
    is_known = run.durations.runs >= ENOUGH_RUNS
    margin = LEARNED_MARGIN if is_known else USUAL_MARGIN
    learned = Limit(max(margin * run.durations.longest, SHORTEST_LEARNED), "learned")
    if learned.duration > default.duration or (is_known and run.holds in ("slot", "queue")):
        return learned
    if interval is None or run.holds not in ("slot", "queue"):
        return default
    shorter = max(learned.duration, LEARNED_MARGIN * run.durations.longest, MANY_INTERVALS * interval)
    return Limit(shorter, "learned") if shorter < default.duration else default


def plain_limit(source: Source, job: str | None = None, queue: str | None = None) -> timedelta:
    """Gives the limit of a run of which nothing else is known."""
    configured = source.max_runtime_for(job, queue)
    return DEFAULT_MAX_RUNTIME if configured is None else configured


def describe_limit(limit: Limit, run: ActiveRun) -> str:
    length = format_duration(limit.duration)
    if limit.origin == "learned" and run.durations:
        runs, longest = run.durations
        return f"a limit of {length}; its {counted(runs, 'kept run')} took up to {format_duration(longest)}"
    return f"{'its' if limit.origin == 'configured' else 'the default'} limit of {length}"


def is_usual(run: ActiveRun, now: datetime) -> bool:
    """Whether its kept runs have taken about as long as it has so far."""
    return run.durations is not None and now - run.started <= run.durations.longest * USUAL_MARGIN
