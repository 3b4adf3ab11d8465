from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import accumulate, pairwise
from random import Random

import pytest

from tests.support.cadences import cron
from tests.support.judging import a_source
from unjam.health.pace import at_its_pace, pace_of
from unjam.health.parts import part_of
from unjam.health.rules import Rules
from unjam.model.facts import ALWAYS, Facts, Retention, Run, RunHistory, Schedule
from unjam.schedulers.registry import kinds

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
    assert pace(ticks("0 3 * * 1-5", 15))[:3] == (timedelta(days=1), timedelta(days=3), True)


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


@pytest.mark.parametrize(
    ("pattern", "last_run", "silent_hours", "status"),
    [
        pytest.param("*/5 9-17 * * 1-5", "03-02T17:55", 15, "unproved", id="its first night"),
        pytest.param("*/5 9-17 * * 1-5", "03-02T17:55", 26, "overdue", id="longer than a night"),
        pytest.param("*/5 9-17 * * 1-5", "03-06T17:55", 63, "unproved", id="its first weekend"),
        pytest.param("0 * * * 1-5", "03-06T23:00", 48, "unproved", id="a weekend without nights"),
        pytest.param("0 * * * 1-5", "03-06T23:00", 74, "overdue", id="longer than a weekend"),
        pytest.param("*/5 * * * *", "03-06T17:40", 1, "overdue", id="within an hour"),
        pytest.param("0 * * * *", "03-04T12:00", 2, "overdue", id="on a Wednesday"),
        pytest.param("0 * * * *", "03-08T22:00", 2, "overdue", id="on Sunday night"),
        pytest.param("0 * * * *", "03-07T18:00", 40, "overdue", id="from Saturday to Monday"),
        pytest.param("*/5 * * * *", "03-06T10:55", 2, "overdue", id="on Friday morning"),
        pytest.param("* * * * *", "03-02T22:59", 3, "overdue", id="its runs leave no room for such a night"),
        pytest.param("0 * * * *", "03-13T23:00", 2, "overdue", id="it has run through a weekend"),
    ],
)
def test_pause_that_may_be_a_first_night_or_weekend_is_unproved(pattern, last_run, silent_hours, status):
    last = datetime.fromisoformat(f"2026-{last_run}+01:00").astimezone(UTC)
    now, starts = last + timedelta(hours=silent_hours), [t for t in ticks(pattern, 1400) if t <= last.timestamp()]
    run = Run(outcome="succeeded", started=last, ended=last)
    history = RunHistory(runs=(run,), retention=Retention(starts_since=ALWAYS, successes_since=ALWAYS))
    schedule = at_its_pace(Schedule(key="a", name="a", history=history, is_log=True), pace(starts), last, now, None)

    part = part_of(Rules(Facts(now=now, checked=[], schedules=[schedule], extra=None), a_source()), kinds())

    assert (part.jobs[0].status, bool(part.findings)) == (status, status == "overdue")
    assert ("`cron`" in (part.jobs[0].to_prove or "")) == (status == "unproved")
