"""What the gaps between a job's runs say of its schedule."""

from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

# Gaps within such a factor count as the same. The loose one is for an interval that counts from the end of a run.
LOOSE, EXACT = 1.4, 1.05
REPEATS = 3
REGULAR_SHARE = 0.7
RUNS_PER_OUTAGE, MAX_OUTAGES = 20, 3


class Pace(NamedTuple):
    usual: timedelta  # The median gap.
    longest: timedelta
    is_regular: bool


def pace_of(gaps: Mapping[int, int]) -> Pace | None:
    """`gaps` says how often each gap, in seconds, lay between two starts. Starts in one second count as one."""
    counts = sorted((gap, count) for gap, count in gaps.items() if gap > 0)
    if not counts:
        return None
    half = sum(count for _, count in counts) / 2
    usual = next(gap for gap, count in counts if (half := half - count) <= 0)
    return Pace(timedelta(seconds=usual), timedelta(seconds=counts[-1][0]), is_regular(counts))


def is_regular(counts: list[tuple[int, int]]) -> bool:
    """Whether a few gaps, again and again, fill most of the time. Counted by runs, any burst would seem regular."""
    runs = sum(count for _, count in counts)
    outages = min(1 + runs // RUNS_PER_OUTAGE, MAX_OUTAGES)
    others, in_patterns = list(counts), 0
    # The usual gap, then those of a job that rests at night and at the weekend.
    for width, least in ((LOOSE, max(REPEATS, runs // 3)), (EXACT, REPEATS), (EXACT, REPEATS)):
        seconds, first, end = fullest_pattern(others, width, least)
        in_patterns += seconds
        del others[first:end]
    singles = [gap for gap, count in others[-outages:] for _ in range(min(count, outages))]
    in_others = sum(gap * count for gap, count in others) - sum(singles[-outages:])
    return in_patterns > 0 and in_patterns >= REGULAR_SHARE * (in_patterns + in_others)


def fullest_pattern(counts: list[tuple[int, int]], width: float, least: int) -> tuple[int, int, int]:
    """The like gaps that fill the most time: their seconds, and their slice of `counts`."""
    best, first, seconds, repeats = (0, 0, 0), 0, 0, 0
    for last, (gap, count) in enumerate(counts):
        seconds, repeats = seconds + gap * count, repeats + count
        while counts[first][0] * width + 1 < gap:
            seconds, repeats = seconds - counts[first][0] * counts[first][1], repeats - counts[first][1]
            first += 1
        if repeats >= least:
            best = max(best, (seconds, first, last + 1))
    return best
