from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unjam.stores.sql.times import read_moment, written_like

MOMENT = datetime(2026, 12, 25, 16, 28, 53, tzinfo=UTC)
FORMS = [
    "2026-12-25T16:28:53.000Z",
    "2026-12-25T16:28:53Z",
    "2026-12-25 16:28:53",
    "2026-12-25 16:28:53.000000",
    "2026-12-26T01:28:53.000+09:00",
    "2026-12-25 16:28:53.000 +00:00",
    "2026-12-25T16:28:53.0000000Z",
    "2026-12-25 11:28:53-05",
    "2026-12-25 16:28:53 UTC",
    "2026-12-25 16:28:53.000000000 +0000 UTC",
    1798216133,
    1798216133.0,
    1798216133000,
    MOMENT,
    MOMENT.replace(tzinfo=None),
]


@pytest.mark.parametrize("stored", FORMS)
def test_time_is_read_as_utc_and_written_back_as_it_was(stored):
    assert (read_moment(stored), written_like(stored, MOMENT)) == (MOMENT, stored)


@pytest.mark.parametrize(
    "stored",
    [
        None,
        "",
        "soon",
        "0001-01-01T00:00:00+09:00",
        "2026-13-01 00:00:00",
        1e300,
        float("nan"),
        b"\0",
        "2026-12-25",
        2461400.5,
        0,
    ],
)
def test_what_is_not_a_time_is_none(stored):
    assert read_moment(stored) is None


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(FORMS), st.timedeltas(timedelta(seconds=1), timedelta(days=9000)))
def test_later_time_sorts_later_in_any_form(stored, later):
    written = written_like(stored, MOMENT + later)
    assert written > stored
    assert abs(read_moment(written) - (MOMENT + later)) < timedelta(seconds=1)
