from collections import Counter
from datetime import datetime, timedelta
from itertools import accumulate, pairwise
from random import Random

import pytest

from tests.support.cadences import cron
from unjam.health.pace import pace_of

MONDAY = datetime.fromisoformat("2026-03-02T00:00Z")


def pace(starts):
    return pace_of(Counter(round(later - earlier) for earlier, later in pairwise(sorted(starts))))


def ticks(pattern, count):
    cadence, moment = cron(pattern, zone="Europe/Berlin"), MONDAY
    return [(moment := cadence.next_after(moment)).timestamp() for _ in range(count)]


@pytest.mark.parametrize("count", [20, 60, 1500])
@pytest.mark.parametrize(
    "pattern", ["* * * * *", "0 3 * * *", "0 3 * * 1-5", "*/5 9-17 * * 1-5", "0 6,14 * * *", "0 0 1 * *"]
)
def test_cron_is_regular_with_jitter_a_second_instance_an_outage_and_runs_by_hand(pattern, count):
    draw, due = Random(count), ticks(pattern, count + 10)
    del due[10:20]
    starts = [tick + draw.uniform(0, 3) for tick in due * 2]
    assert pace([*starts, draw.uniform(due[0], due[-1])]).is_regular


def test_longest_gap_of_a_job_for_working_days_is_the_weekend():
    assert pace(ticks("0 3 * * 1-5", 15)) == (timedelta(days=1), timedelta(days=3), True)


@pytest.mark.parametrize(("count", "most"), [(20, 5), (50, 0), (500, 0)])
def test_runs_on_demand_are_hardly_ever_taken_for_a_schedule(count, most):
    draw = Random(count)
    assert sum(pace(draw.uniform(0, 3e6) for _ in range(count)).is_regular for _ in range(200)) <= most


def test_interval_that_counts_from_the_end_of_an_uneven_run_is_regular():
    draw = Random(1)
    assert pace(accumulate(300 + draw.uniform(0, 90) for _ in range(40))).is_regular


def test_even_bursts_on_demand_are_no_schedule():
    draw = Random(1)
    bursts = [draw.uniform(0, 3e6) for _ in range(12)]
    assert not pace(burst + 5 * n for burst in bursts for n in range(50)).is_regular
