"""Seeded random patterns, ticked through by the real cron-parser and by CAP's own code."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.cadences import CAP, cron
from tests.support.scenes import node

pytestmark = pytest.mark.live
TICKS = 6
SEEDS = [1, pytest.param(2, marks=pytest.mark.soak)]
CLOCK_CHANGES = {
    "UTC": ["2027-02-28 23:00", "2028-02-28 23:00", "2027-12-31 23:00"],
    "Asia/Kathmandu": ["2027-06-30 18:00"],
    "Europe/Berlin": ["2027-03-28 01:00", "2027-10-31 01:00"],
    "Europe/London": ["2027-03-28 01:00", "2027-10-31 01:00"],
    "America/New_York": ["2027-03-14 07:00", "2027-11-07 06:00"],
    "Australia/Adelaide": ["2027-04-03 16:30", "2027-10-02 16:30"],
}

# Each tick is worked out afresh from the one before, as the schedulers do.
CHAINS = """
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
const require = createRequire(process.cwd() + '/');
const from = (release, name) => require(require.resolve(name, { paths: [require.resolve(release)] }));
const libraries = {
  bullmq5: (pattern, tz, currentDate) =>
    from('bullmq5', 'cron-parser').parseExpression(pattern, { tz, currentDate }).next().getTime(),
  bullmq6: (pattern, tz, currentDate) =>
    from('bullmq6', 'cron-parser').CronExpressionParser.parse(pattern, { tz, currentDate }).next().getTime(),
  cap(pattern, tz, date) {
    if (process.env.TZ !== tz) process.env.TZ = tz;
    const { next_execution_time_for_cron: next } = require('../node_modules/@sap/cds/libx/queue/utils.js');
    return Date.parse(next(pattern, date));
  },
};
const { library, ticks, cases } = JSON.parse(readFileSync(0));
console.log(JSON.stringify(cases.map(([pattern, zone, ms]) => {
  try {
    return Array.from({ length: ticks }, () => (ms = libraries[library](pattern, zone, new Date(ms))));
  } catch (error) {
    if (error.code) throw error;
    return null;
  }
})));
"""


def real_ticks(library, cases, ticks=TICKS):
    sent = [(pattern, zone, round(start.timestamp() * 1000)) for pattern, zone, start in cases]
    chains = node(CHAINS, input=json.dumps({"library": library, "ticks": ticks, "cases": sent}))
    return [chain and [datetime.fromtimestamp(ms / 1000, UTC) for ms in chain] for chain in chains]


def our_ticks(cadence, start, ticks=TICKS):
    return [start := cadence.next_after(start) for _ in range(ticks)]


def field(rng, least, most, favourites=(), extras=()):
    def value():
        return rng.choice(favourites) if favourites and rng.random() < 0.7 else rng.randint(least, most)

    low, high = sorted((value(), value()))
    step = rng.randint(2, max(2, most // 2))
    forms = ["*", f"{low}", f"{high}", f"{low},{high}" if low < high else "*", f"{low}-{high}", f"*/{step}"]
    return rng.choice([*forms, f"{low}-{high}/{step}", f"{low}/{step}", *extras])


def random_cases(seed, count, dialect):
    rng = random.Random(seed)
    for _ in range(count):
        bullmq = dialect == "bullmq"
        day = field(rng, 1, 31, (1, 28, 29, 31), ("L", "15,L", "?") if bullmq else ("0/2", "20-40"))
        month = field(rng, 1, 12, (2, 3, 10, 11), ("FEB", "mar-Nov") if bullmq else ())
        weekday = field(rng, 0, 7, (0, 6, 7), ("5L", "MON-FRI", "sun", "THU#2", "0#5", "wed", "?") if bullmq else ())
        days = [written if rng.random() < 0.35 else "*" for written in (day, month, weekday)]
        fields = [field(rng, 0, 59, (0, 30, 59)), field(rng, 0, 23, (0, 1, 2, 3), () if bullmq else ("0-24",)), *days]
        if rng.random() < 0.2:
            fields.insert(0, field(rng, 0, 59, (0,)))
        zone = rng.choice(list(CLOCK_CHANGES))
        change = datetime.fromisoformat(rng.choice(CLOCK_CHANGES[zone])).replace(tzinfo=UTC)
        before = timedelta(milliseconds=rng.randint(1, 1000 * rng.choice([600, 7200, 86400, 200 * 86400])))
        yield " ".join(fields), zone, change - before


def assert_same(cadence, start, ticks):
    assert our_ticks(cadence, start, len(ticks)) == ticks, (cadence, start)
    assert cadence.count_due(start, ticks[-1]) == len(ticks) + 1, (cadence, start)
    assert cadence.count_due(ticks[0], ticks[-1] - timedelta(milliseconds=1)) == len(ticks) - 1, (cadence, start)
    assert cadence.in_words()


@pytest.mark.parametrize("seed", SEEDS)
def test_ticks_are_cron_parsers_wherever_its_two_versions_agree(seed):
    cases = list(random_cases(seed, 200, "bullmq"))
    both = zip(cases, real_ticks("bullmq5", cases), real_ticks("bullmq6", cases), strict=True)
    agreed = [(case, old) for case, old, new in both if old and old == new]
    assert len(agreed) > 0.8 * len(cases)
    for (pattern, zone, start), ticks in agreed:
        assert_same(cron(pattern, zone=zone), start, ticks)


def test_only_ticks_that_both_versions_fire_count_where_they_differ():
    patterns = ["0 0 */1 * MON", "0 0 1 * 1-7", "0 0 15 * 1#1", "0 0 1-30 * 1", "0 0 * * 2-7/2"]
    start = datetime(2027, 1, 1, tzinfo=UTC)
    cases = [(pattern, "UTC", start) for pattern in patterns]
    olds, news = (real_ticks(library, cases, 160) for library in ("bullmq5", "bullmq6"))
    for pattern, old, new in zip(patterns, olds, news, strict=True):
        assert old != new, pattern
        assert_same(cron(pattern), start, sorted(set(old) & set(new)))


def test_aliases_and_short_patterns_tick_as_in_cron_parser():
    aliases = "@yearly @annually @monthly @weekly @daily @hourly @minutely @secondly @weekdays @weekends"
    patterns = [*aliases.split(), "3 * * *", "1", " 0  3\t* * * ", "0 0 * * FRIL", "05 03 * * *"]
    cases = [(pattern, "Europe/Berlin", datetime(2027, 1, 1, tzinfo=UTC)) for pattern in patterns]
    for (pattern, zone, start), ticks in zip(cases, real_ticks("bullmq6", cases), strict=True):
        assert_same(cron(pattern, zone=zone), start, ticks)


@pytest.mark.parametrize("seed", SEEDS)
def test_ticks_are_caps(seed):
    cases = sorted(random_cases(seed, 600, "cap"), key=lambda case: case[1])
    ticking = [(case, ticks) for case, ticks in zip(cases, real_ticks("cap", cases), strict=True) if ticks]
    assert len(ticking) > 0.8 * len(cases)
    for (pattern, zone, start), ticks in ticking:
        assert_same(cron(pattern, zone=zone, dialect=CAP), start, ticks)
