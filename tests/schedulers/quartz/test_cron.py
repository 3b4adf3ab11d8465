"""Quartz's dialect, against the fire times that its own CronExpression gave."""

import csv
from datetime import datetime

import pytest
from tzlocal.windows_tz import win_tz

from tests.support.scenes import SCENES
from unjam.cron import Cadence
from unjam.schedulers.quartz.snapshot import DIALECT
from unjam.schedulers.quartz.zones import JAVA_ZONES, zone_name

CASES = list(csv.DictReader((SCENES / "quartz/cron-cases.tsv").read_text().splitlines(), delimiter="\t"))


def cron(pattern, zone=None):
    return Cadence(pattern, zone=zone, dialect=DIALECT)


@pytest.mark.parametrize("topic", ["corner", "dst-gap", "dst-overlap", "random"])
def test_fire_times_and_their_counts_are_quartzs(topic):
    cases = [case for case in CASES if case["topic"] == topic]
    assert len(cases) >= 30
    for case in cases:
        cadence, start = cron(case["expression"], case["zone"]), datetime.fromisoformat(case["start"])
        tick = start
        for count, column in enumerate(("first", "second", "third"), 2):
            tick = tick and cadence.next_after(tick)
            assert tick == (None if case[column] == "-" else datetime.fromisoformat(case[column])), case
            assert tick is None or cadence.count_due(start, tick) == count, case


@pytest.mark.parametrize(
    ("days", "in_may"),  # 1 and 15 May 2027 are Saturdays.
    [("1,L", [1, 31]), ("1W,15W", [3, 14]), ("L-1,L", [30, 31]), ("2-3,9W,LW", [2, 3, 10, 31]), ("15,LW", [15, 31])],
)
def test_last_days_and_nearest_weekdays_in_a_list(days, in_may):
    cadence, tick, found = cron(f"0 0 12 {days} * ?"), datetime.fromisoformat("2027-05-01T00:00:00Z"), []
    while (tick := cadence.next_after(tick)).month == 5:
        found.append(tick.day)
    assert found == in_may


def test_every_zone_of_java_and_windows_is_read():
    assert [zone for zone in (*JAVA_ZONES, *win_tz) if cron("0 0 2 * * ?", zone_name(zone)).problem] == []


@pytest.mark.parametrize(
    "pattern",
    [
        "0 12 * * ?",
        "@daily",
        "0 0 12 * * *",
        "0 0 12 ? * ?",
        "0 0 12 ? * 0",
        "0 H 12 * * ?",
        "0 0 24 * * ?",
        "0 0, 1 * * ?",
        "0 0 12 1,0W * ?",
    ],
)
def test_what_it_cannot_read_is_a_problem(pattern):
    assert pattern in cron(pattern).problem


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("0 0 12 ? * 1", "at 12:00 on Sunday"),
        ("0 30 9 ? * 2-6", "at 09:30 on Monday through Friday"),
        ("0 0 12 ? * 6L", "at 12:00 on the last Friday of the month"),
        ("0 0 12 1W,15W * ?", "0 0 12 1W,15W * ?"),
        ("0 0 12 1 JAN/3 ?", "at 12:00 on January 1"),
        ("0 0 12 1 1 ? 2030", "0 0 12 1 1 ? 2030"),
    ],
)
def test_in_words(pattern, words):
    assert cron(pattern).in_words() == words
