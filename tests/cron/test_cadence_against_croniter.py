"""Seeded random patterns, ticked through by the real croniter."""

import json
import random
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.cron.test_cadence_against_libraries import CLOCK_CHANGES, assert_same, field, our_ticks
from tests.support.cadences import cron
from tests.support.programs import python_of
from unjam.cron import DIALECTS

pytestmark = [pytest.mark.live, pytest.mark.soak]
CRONITER = DIALECTS["croniter"]
CHAINS = """
import json, sys
from datetime import datetime
from zoneinfo import ZoneInfo
from croniter import CroniterError, croniter

def chain(pattern, zone, moment, ticks):
    try:
        return [
            moment := croniter(pattern, datetime.fromtimestamp(moment, ZoneInfo(zone))).get_next(float)
            for _ in range(ticks)
        ]
    except CroniterError:
        return []

print(json.dumps([chain(*case) for case in json.load(sys.stdin)]))
"""


def real_ticks(cases, ticks=6):
    sent = json.dumps([(pattern, zone, start.timestamp(), ticks) for pattern, zone, start in cases])
    asked = subprocess.run([python_of("python-schedulers"), "-c", CHAINS], input=sent, capture_output=True, text=True)
    assert not asked.returncode, asked.stderr
    return [[datetime.fromtimestamp(tick, UTC) for tick in chain] for chain in json.loads(asked.stdout)]


def random_pattern(rng):
    day = field(rng, 1, 31, (1, 28, 29, 31), ("L", "15,l", "?", "1-31", "20-L", "25-5/3", "15W", "w1", "30W", "31W"))
    month = field(rng, 1, 12, (2, 3, 10, 11), ("FEB", "mar-Jul", "nov-feb"))
    nth = ("L5", "l7", "THU#2", "1#1,5#3", "1#1,L5", "mon-wed#2", "7#5")
    weekday = field(rng, 0, 7, (0, 6, 7), (*nth, "MON-FRI", "fri-mon", "sat-sun", "0-6", "0-7", "1-7", "*,1", "?"))
    days = [written if rng.random() < 0.5 else "*" for written in (day, month, weekday)]
    fields = [field(rng, 0, 59, (0, 30, 59), ("50-10/7",)), field(rng, 0, 23, (0, 1, 2, 3), ("22-2",)), *days]
    fields += [field(rng, 0, 59, (0,)), rng.choice(["*", "2029", "2028-2040/3"])][: rng.choice([0, 0, 0, 1, 2])]
    return " ".join(fields)


@pytest.mark.parametrize("seed", range(1, 12))
def test_ticks_are_croniters(seed):
    rng = random.Random(seed)
    aliases = ["@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@HOURLY"]
    patterns = [*aliases, *(random_pattern(rng) for _ in range(400))]
    starts = [datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.randrange(500 * 86400)) for _ in patterns]
    cases = [(text, rng.choice(["UTC", "Asia/Kathmandu"]), start) for text, start in zip(patterns, starts, strict=True)]
    ticking = [(case, ticks) for case, ticks in zip(cases, real_ticks(cases), strict=True) if ticks]
    assert len(ticking) > 0.8 * len(cases)
    for (pattern, zone, start), ticks in ticking:
        assert_same(cron(pattern, zone, CRONITER), start, ticks)


@pytest.mark.parametrize("hours", ["*", "1", "2", "1-3", "*/2"])
def test_no_tick_is_invented_when_clocks_change(hours):
    cases = [
        (f"0,30 {hours} * * *", zone, datetime.fromisoformat(change).replace(tzinfo=UTC) - timedelta(hours=3))
        for zone, changes in CLOCK_CHANGES.items()
        for change in changes
    ]
    for (pattern, zone, start), ticks in zip(cases, real_ticks(cases, 20), strict=True):
        cadence = cron(pattern, zone, CRONITER)
        assert {cadence.next_after(moment) for moment in (start, *ticks[:12])} <= set(ticks), (cadence, start)
        assert hours != "*" or our_ticks(cadence, start, 20) == ticks, (cadence, start)
