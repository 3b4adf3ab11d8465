"""Runs as bars, oldest first, whose heights are their durations. Lengths are in hundredths of the chart."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from unjam.model.detail import MAX_RUNS
from unjam.model.facts import Run

FEWEST_PLACES = 20  # So that two runs are not two slabs.
SHORTEST_BAR = 2


class Bar(NamedTuple):
    run: Run
    x: float
    width: float
    height: float


class Chart(NamedTuple):
    bars: list[Bar]
    longest: timedelta
    usual: timedelta  # The median.


def chart_of(newest_first: Sequence[Run]) -> Chart | None:
    """None unless there are durations to compare."""
    runs = newest_first[:MAX_RUNS]
    durations = sorted(run.duration for run in runs if run.duration is not None)
    if len(durations) < 2 or not durations[-1]:
        return None
    step = 100 / max(len(runs), FEWEST_PLACES)
    heights = (max(100 * ((run.duration or timedelta(0)) / durations[-1]), SHORTEST_BAR) for run in runs)
    bars = [
        Bar(run, round(100 - (place + 0.9) * step, 2), round(0.8 * step, 2), round(height, 1))
        for place, (run, height) in enumerate(zip(runs, heights, strict=True))
    ]
    return Chart(bars[::-1], durations[-1], durations[len(durations) // 2])
