from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from tests.support.cadences import CAP, cron
from unjam.cron import CRONTAB, DIALECTS, Cadence


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


NEW_YEAR = at("2027-01-01")


@pytest.mark.parametrize(
    ("cadence", "shown", "words"),
    [
        (cron("*/10 * * * *"), "*/10 * * * *", "every 10th minute of every hour"),
        (cron("0 3 * * *", zone="Europe/Berlin"), "0 3 * * * (Europe/Berlin)", "at 03:00 every day (Europe/Berlin)"),
        (Cadence(every=timedelta(minutes=30)), "every 30m", "every 30m"),
        (cron("@daily"), "@daily", "at 00:00 every day"),
        (cron("*/5 * * * * *"), "*/5 * * * * *", "every fifth second of every minute"),
        (cron("0 0 13 * 5"), "0 0 13 * 5", "at 00:00 on the 13th day of month and on Friday"),
        (cron("0 0 13 * 5", dialect=CAP), "0 0 13 * 5", "at 00:00 on the 13th day of month if it's on Friday"),
        (cron("nonsense"), "nonsense", "nonsense"),
    ],
)
def test_is_shown_as_written_and_in_words(cadence, shown, words):
    assert (str(cadence), cadence.in_words()) == (shown, words)


@pytest.mark.parametrize(
    ("cadence", "cause"),
    [
        (cron("61 * * * *"), "bad minute field"),
        (cron("* * * * * * *"), "5 or 6 fields"),
        (cron("  "), "5 or 6 fields"),
        (cron("H * * * *"), "at random"),
        (cron("0 0 * * H(1-5)"), "at random"),
        (cron("0 0 LW * *"), "bad day field"),
        (cron("0 0 * * 1#2,3"), "bad weekday field"),
        (cron("*/0 * * * *"), "bad minute field"),
        (cron("0 0 30 2 *"), "never fires"),
        (cron("1," * 600 + "1 * * * *"), "longer than 1024"),
        (cron("0 0 * * *", zone="Mars/Olympus"), "'Mars/Olympus' is unknown"),
        (cron("0 0 * * *", zone="../../etc/passwd"), "is unknown"),
        (cron("0 0 * * *", zone="Europe"), "is unknown"),
        (cron("0 0 * * MON", dialect=CAP), "knows only digits"),
        (cron("@daily", dialect=CAP), "5 or 6 fields"),
        (cron("0 0 * * 5-1", dialect=CAP), "never fires"),
        (Cadence(every=timedelta(0)), "not above zero"),
        (Cadence(), "neither"),
    ],
)
def test_what_cannot_be_read_names_the_cause_and_answers_nothing(cadence, cause):
    assert cause in cadence.problem
    assert cadence.next_after(NEW_YEAR) is None
    assert cadence.count_due(NEW_YEAR, NEW_YEAR) is None
    assert not cadence.zone_free


@pytest.mark.parametrize(
    ("zone", "tick"),
    [("europe/berlin", "02:00"), ("utc", "03:00"), ("UTC+2", "01:00"), ("UTC-3:30", "06:30"), ("+01:00", "02:00")],
)
def test_zones_are_read_as_node_reads_them(zone, tick):
    assert cron("0 3 * * *", zone=zone).next_after(NEW_YEAR) == at(f"2027-01-01 {tick}")


@pytest.mark.parametrize(
    "pattern", ["* * * * *", "*/5 * * * *", "7,22,37,52 * * * *", "*/7 * * * * *", "* 0-23 ? * 0-6"]
)
def test_pattern_that_repeats_each_quarter_hour_is_zone_free(pattern):
    assert cron(pattern).zone_free


@pytest.mark.parametrize(
    "pattern", ["0 * * * *", "*/10 * * * *", "*/30 * * * *", "* 3 * * *", "* * * * 1", "* * 1-30 * *"]
)
def test_pattern_that_kathmandu_or_another_zone_shifts_is_not_zone_free(pattern):
    assert not cron(pattern).zone_free


def test_interval_counts_from_the_given_moment_in_any_zone():
    cadence = Cadence(every=timedelta(minutes=7))
    assert cadence.zone_free
    assert cadence.next_after(NEW_YEAR) == at("2027-01-01 00:07")
    assert cadence.count_due(NEW_YEAR, at("2027-01-01 00:14")) == 3
    assert cadence.count_due(NEW_YEAR, at("2027-01-01 00:13:59")) == 2


def test_first_tick_counts_even_off_the_pattern_and_a_future_one_does_not():
    hourly = cron("0 * * * *")
    assert hourly.count_due(at("2027-01-01 00:20"), at("2027-01-01 02:00")) == 3
    assert hourly.count_due(NEW_YEAR, NEW_YEAR) == 1
    assert hourly.count_due(at("2027-01-01 00:00:00.001"), NEW_YEAR) == 0


def test_per_second_pattern_dead_for_a_year_is_counted_exactly():
    assert cron("* * * * * *", zone="Europe/Berlin").count_due(NEW_YEAR, at("2028-01-01")) == 365 * 86400 + 1


def test_daily_tick_in_the_changing_hour_runs_once_a_day_but_cap_skips_the_gap():
    first, until = at("2027-01-01 01:30"), at("2028-01-01")
    assert cron("30 2 * * *", zone="Europe/Berlin").count_due(first, until) == 365
    assert cron("30 2 * * *", zone="Europe/Berlin", dialect=CAP).count_due(first, until) == 364


def test_daily_tick_that_ran_in_the_first_of_a_repeated_hour_is_not_due_in_the_second():
    assert cron("30 2 * * *", zone="Europe/Berlin").next_after(at("2027-10-31 01:10")) == at("2027-11-01 01:30")


@pytest.mark.parametrize("moment", [datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)])
def test_corrupt_timestamp_at_an_end_of_the_calendar_gives_no_answer(moment):
    assert cron("0 0 * * *", zone="Europe/Berlin").next_after(moment) is None


def test_equal_cadences_are_one_key_even_after_use():
    used = cron("0 0 * * *")
    used.next_after(NEW_YEAR)
    assert len({used, cron("0 0 * * *")}) == 1


def test_pattern_needs_a_dialect():
    with pytest.raises(TypeError, match="dialect"):
        Cadence("0 3 * * *")


@pytest.mark.parametrize(("pattern", "first"), [("0 0 13 * 1", "2027-01-04"), ("0 0 */2 * 1", "2027-01-11")])
def test_crontab_takes_either_kind_of_day_unless_one_starts_with_a_star(pattern, first):
    assert cron(pattern, dialect=CRONTAB).next_after(NEW_YEAR) == at(first)


@pytest.mark.parametrize(
    ("dialect", "pattern", "first", "words"),
    [
        ("crontab", "0 0 1-31 * 1", "2027-01-02", "at 00:00 every day"),
        ("crontab", "@midnight", "2027-01-02", "at 00:00 every day"),
        ("crontab", "0 */5 * * * *", "2027-01-01 00:05", "every fifth minute"),
        ("pg_cron", "0 */5 * * * *", "2027-01-01 05:00", "every fifth hour"),
        ("pg_cron", "0 12 $ * *", "2027-01-31 12:00", "on the last day of every month"),
        ("pg_cron", "0 0 * * 1#2", "2027-01-04", "at 00:00 on Monday"),
        ("croniter", "0 3 * * * 15", "2027-01-01 03:00:15", "at 03:00:15 every day"),
        ("croniter", "0 0 * * L5", "2027-01-29", "on the last Friday of the month"),
        ("croniter", "0 0 */2 * 1", "2027-01-03", "and on Monday"),
        ("croniter", "0 0 15W 5 *", "2027-05-14", "15W"),
        ("croniter", "0 9-9 * * *", "2027-01-01 01:00", "every hour"),
        ("croniter", "0 0 1 1 * 0 2029", "2029-01-01", "2029"),
        ("croniter", "@quarterly", "2027-04-01", "every third month"),
        ("celery", "0, 30 22-2 * * Saturday-mon", "2027-01-02", "22-2"),
        ("celery", "0 3 * December fri-sun", "2027-12-03 03:00", "on Sunday, Friday, and Saturday in December"),
    ],
)
def test_each_dialect_reads_its_own_spellings(dialect, pattern, first, words):
    cadence = cron(pattern, dialect=DIALECTS[dialect])
    assert cadence.next_after(NEW_YEAR) == at(first)
    assert words in cadence.in_words()


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("crontab", '"name":"cron","day_rule":"crontab"'),
        ("cron-parser", '"name":"cron-parser","day_rule":"cron-parser","min_fields":1,"follows_clock_changes":true'),
        ("quartz", '"name":"quartz","day_rule":"both","repeated_hour":"second","syntax":"quartz"'),
    ],
)
def test_dialect_that_an_earlier_release_stored_is_still_the_same(name, stored):
    remembered = msgspec.json.decode(f'{{"pattern":"0 3 * * *","dialect":{{{stored}}}}}', type=Cadence)
    assert {remembered} == {cron("0 3 * * *", dialect=DIALECTS[name])}


@pytest.mark.parametrize(
    ("cadence", "moment", "steps", "tick"),
    [
        (cron("0 9,10 * * *"), "2027-01-02 10:00", 0, "2027-01-02 10:00"),
        (cron("0 9,10 * * *"), "2027-01-02 10:00", 1, "2027-01-02 09:00"),
        (cron("0 9,10 * * *"), "2027-01-02 10:00", 2, "2027-01-01 10:00"),
        (cron("0 9,10 * * *"), "2027-01-02 10:00:00.001", 1, "2027-01-02 10:00"),
        (cron("* * * * * *"), "2027-01-02 10:00", 1, "2027-01-02 09:59:59"),
        (cron("0 0 29 2 *"), "2027-01-02", 1, "2024-02-29"),
        (cron("0 9 * * *", zone="Europe/Berlin"), "2027-03-28 07:00", 1, "2027-03-27 08:00"),
        (Cadence(every=timedelta(hours=1)), "2027-01-02 10:07", 3, "2027-01-02 07:07"),
        (cron("0 0 30 2 *"), "2027-01-02", 1, None),
        (cron("nonsense"), "2027-01-02", 1, None),
    ],
)
def test_tick_before_a_moment(cadence, moment, steps, tick):
    assert cadence.tick_before(at(moment), steps) == (tick and at(tick))
