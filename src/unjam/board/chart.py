"""Runs and periods as bars, oldest first, whose heights are durations. Lengths are in hundredths of the chart."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Generic, NamedTuple, TypeVar

from unjam.model.detail import MAX_RUNS, Period, Trend
from unjam.model.facts import Run

T = TypeVar("T")

FEWEST_PLACES = 20  # So that a few bars are not too wide.
SHORTEST_BAR = 2


class Bar(NamedTuple, Generic[T]):
    of: T
    x: float
    width: float
    height: float


class Chart(NamedTuple, Generic[T]):
    bars: list[Bar[T]]
    longest: timedelta


def chart_of(newest_first: Sequence[Run]) -> Chart[Run] | None:
    """Returns a bar for each run, or None unless there are durations to compare."""
    runs = newest_first[:MAX_RUNS]
    if sum(run.duration is not None for run in runs) < 2 or not any(run.duration for run in runs):
        return None
    return drawn([(run, place, run.duration) for place, run in enumerate(runs)])


def chart_of_trend(trend: Trend | None) -> Chart[Period] | None:
    """Returns a bar for each period, or None until there are two. A period without runs keeps its place."""
    if trend is None or len(trend.periods) < 2:
        return None
    length, last = timedelta(**{f"{trend.unit}s": 1}), trend.periods[-1].start
    return drawn([(each, (last - each.start) // length, each.totals.mean_duration) for each in reversed(trend.periods)])


def drawn(newest_first: Sequence[tuple[T, int, timedelta | None]]) -> Chart[T]:
    """Returns the bars for these items, each of which has its place, counted from the right, and its duration."""
    longest = max(duration or timedelta(0) for _, _, duration in newest_first)
    step = 100 / max(newest_first[-1][1] + 1, FEWEST_PLACES)
    bars = []
    for of, place, duration in reversed(newest_first):
        height = max(100 * (duration / longest) if duration else 0, SHORTEST_BAR)
        bars.append(Bar(of, round(100 - (place + 0.9) * step, 2), round(0.8 * step, 2), round(height, 1)))
    return Chart(bars, longest)
