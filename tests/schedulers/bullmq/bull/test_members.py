import pytest

from unjam.schedulers.bullmq.bull.members import head_of, schedule_from
from unjam.schedulers.bullmq.keys import is_bulls_interval


@pytest.mark.parametrize(
    ("member", "head", "cadence", "end"),
    [
        ("poll:::60000", "poll:", "every 1m", None),
        ("poll:17:1800000000000:60000", "poll:17", "every 1m", 1800000000000),
        ("sync::::*/5 * * * *", "sync:", "*/5 * * * *", None),
        ("report:daily:tenant:1::Europe/Berlin:0 3 * * *", "report:daily:tenant:1", "0 3 * * *", None),
    ],
)
def test_a_member_is_read_from_the_right(member, head, cadence, end):
    repeat = schedule_from(member, 1).repeat
    assert (head_of(member), repeat.cadence.pattern or str(repeat.cadence), repeat.end) == (head, cadence, end)


def test_an_interval_of_bullmq_has_one_field_more():
    assert is_bulls_interval("poll:::60000")
    assert not is_bulls_interval("poll::::60000")
    assert schedule_from("nightly", 1) is None
