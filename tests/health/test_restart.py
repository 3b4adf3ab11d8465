"""A scheduler that has just booted gets its lag and the grace again."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.judging import a_source
from unjam.health.parts import part_of
from unjam.health.rules import Rules
from unjam.model.facts import Dispatcher, Facts, Schedule, due_ticks
from unjam.schedulers.registry import kinds

NOW, MINUTE = datetime(2026, 3, 1, tzinfo=UTC), timedelta(minutes=1)


@pytest.mark.parametrize(
    ("booted", "last_seen", "liveness", "found"),
    [
        (3, 11, "unknown", [("scheduler-down", "info")]),
        (5, 11, "unknown", [("scheduler-down", "critical")]),
        (3, 11, "dead", [("scheduler-down", "critical")]),
        (3, 1, "alive", []),
        (5, 1, "alive", [("overdue-task", "critical")]),
    ],
)
def test_late_run_is_no_alarm_just_after_a_restart(booted, last_seen, liveness, found):
    schedule = Schedule(key="a", name="a", next_due=NOW - 10 * MINUTE, lag=3 * MINUTE, queue="beat")
    dispatcher = Dispatcher(
        key="beat",
        due=due_ticks([schedule], NOW),
        liveness=liveness,
        restarted=NOW - booted * MINUTE,
        last_seen=NOW - last_seen * MINUTE,
    )
    facts = Facts(now=NOW, checked=[], schedules=[schedule], dispatchers=[dispatcher], extra=None)
    assert [(f.kind, f.severity) for f in part_of(Rules(facts, a_source()), kinds()).findings] == found
