"""Celery's crontab, held against Celery."""

import json
import random
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.programs import python_of
from unjam.cron import DIALECTS, Cadence
from unjam.schedulers.celery.crontab import BadCrontab, cadence_of

START = datetime(2027, 1, 1, tzinfo=UTC)
ASK_CELERY = """
import json, sys
from datetime import datetime
from zoneinfo import ZoneInfo
from celery import Celery
from celery.schedules import ParseException, crontab

def answer(fields, zone, after):
    app, after = Celery(), datetime.fromtimestamp(after, ZoneInfo(zone))
    app.conf.timezone = zone
    names = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")
    try:
        schedule = crontab(**dict(zip(names, fields)), nowfun=lambda: after, app=app)
        return after.timestamp() + schedule.remaining_estimate(after).total_seconds()
    except ParseException:
        return "fatal"
    except (ValueError, RuntimeError):
        return "skipped"

print(json.dumps([answer(*case) for case in json.load(sys.stdin)]))
"""
TERMS = (
    ["*", "0", "5,35", "*/15", "0, 30", "50-10", "10-40/7", "55-20/10"],
    ["*", "3", "22-2", "*/5", "9-17/2", "03"],
    ["*", "*", "13", "*/10", "28-3", "1,15"],
    ["*", "*", "jan-mar", "*/4", "December", "11-2"],
    ["*", "*", "fri-mon", "5", "*/2", "Sunday,wed", "1-5"],
)
ODD = ["7", "1-7", "5/15", "L", "?", "*/0", "60", "[0, 30]", "", "0,", "*/", "-1", "1-", "1-3x", "mon", " *", "1-2-3"]


def answer(fields, zone, after):
    try:
        return cadence_of(tuple(fields), zone).next_after(datetime.fromtimestamp(after, UTC)).timestamp()
    except BadCrontab as error:
        return "fatal" if error.is_fatal else "skipped"


@pytest.mark.live
def test_next_ticks_and_refusals_are_celerys():
    draw, cases = random.Random(1), []
    for number in range(600):
        fields = [draw.choice(terms) for terms in TERMS]
        if number % 3 == 0:
            fields[draw.randrange(5)] = draw.choice(ODD)
        after = START + timedelta(seconds=draw.randrange(365 * 86400))
        cases.append((fields, draw.choice(["UTC", "Asia/Tokyo", "Asia/Kolkata"]), after.timestamp()))
    asked = subprocess.run(
        [python_of("celery"), "-c", ASK_CELERY], input=json.dumps(cases), capture_output=True, text=True
    )
    assert not asked.returncode, asked.stderr
    theirs = json.loads(asked.stdout)
    assert {"fatal", "skipped"} < set(theirs)
    assert [(case, wanted) for case, wanted in zip(cases, theirs, strict=True) if answer(*case) != wanted] == []
    for (fields, zone, after), wanted in zip(cases, theirs, strict=True):
        if not isinstance(wanted, str):  # A mapping passes the fields on as they are stored.
            stored = Cadence(" ".join(fields), zone=zone, dialect=DIALECTS["celery"])
            assert stored.next_after(datetime.fromtimestamp(after, UTC)).timestamp() == wanted, fields


@pytest.mark.parametrize(
    ("pattern", "zone", "after", "tick"),
    [
        ("0 0 13 * 5", "UTC", "2027-01-01T00:00Z", "2027-08-13T00:00Z"),
        ("30 2 * * *", "Europe/Berlin", "2027-03-27T12:00Z", "2027-03-28T01:30Z"),
        ("30 1 * * *", "America/New_York", "2027-11-07T05:30Z", "2027-11-08T06:30Z"),
    ],
)
def test_both_day_fields_must_match_and_clock_changes_cost_no_tick(pattern, zone, after, tick):
    cadence = cadence_of(tuple(pattern.split()), zone)
    assert cadence.next_after(datetime.fromisoformat(after)) == datetime.fromisoformat(tick)
