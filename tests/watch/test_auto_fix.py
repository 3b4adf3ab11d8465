from datetime import timedelta

import pytest

from tests.schedulers.bullmq.redis.store import add_failures
from tests.watch.reports import HOUR, MINUTE, NOON, entry, finding, repair
from unjam.schedulers.registry import kinds
from unjam.settings.serve import ServeSettings
from unjam.settings.source import Source
from unjam.state.leases import Leases
from unjam.watch.auto_fix import MAX_IN_A_ROUND, due_repairs
from unjam.watch.delivery import AlertSender
from unjam.watch.rounds import SourceWatch

SETTINGS = ServeSettings(auto_fix=("blocked-job-id",), auto_fix_per_hour=2)
BLOCKED = finding("blocked-job-id", repair=repair(), since=NOON - MINUTE)


def test_only_safe_repairs_of_the_chosen_kinds_are_made():
    risky = finding("blocked-job-id", job="other", repair=repair("confirm"))
    findings = [BLOCKED, risky, finding("stale-dedup-key", repair=repair()), finding("blocked-job-id", job="none")]
    assert due_repairs(findings, [], SETTINGS, NOON) == [BLOCKED]
    assert due_repairs(findings, [], ServeSettings(), NOON) == []


@pytest.mark.parametrize(
    ("entries", "is_applied"),
    [
        ([entry(NOON - MINUTE)], True),
        ([entry(NOON - MINUTE)] * 2, False),
        ([entry(NOON - MINUTE), entry(NOON - HOUR)], True),
        ([entry(NOON - MINUTE, job="other")] * 2, True),
        ([entry(NOON - MINUTE, actor="someone")] * 2, True),
        ([entry(NOON - MINUTE, outcome="refused")], False),
        ([entry(NOON - 6 * MINUTE, outcome="refused")], True),
        ([entry(NOON - 50 * MINUTE, actor="someone", action="undo", undoes=1)], False),
    ],
)
def test_limit_an_error_and_an_undo_each_hold_a_repair_back(entries, is_applied):
    assert due_repairs([BLOCKED], entries, SETTINGS, NOON) == [BLOCKED] * is_applied


def test_round_makes_a_bounded_number_of_repairs():
    many = [finding("blocked-job-id", job=f"job-{n}", repair=repair()) for n in range(100)]
    assert due_repairs(many, [], SETTINGS, NOON) == many[:MAX_IN_A_ROUND]


def test_kinds_that_may_be_automatic_are_those_that_the_catalogue_calls_safe():
    safe = {name for name, kind in kinds().items() if "safe" in kind.repair.lower() and kind.repair[:4] != "None"}
    assert {name for name, kind in kinds().items() if kind.has_safe_repair} == safe


def test_fault_that_is_back_in_every_round_and_cured_in_each_is_not_alerted(redis_server, state, receiver):
    add_failures(redis_server.client, 1)
    settings = ServeSettings(auto_fix=("dangling-reference",), alert_on="warning", alert_after=timedelta(0))
    source = Source(name="shop", url=redis_server.url, grace=timedelta(0))
    sender = AlertSender(receiver.url, 1, leases := Leases(state))
    watch = SourceWatch(source, "store", settings, leases, [sender])
    redis_server.client.delete("bull:q:1", "bull:q:failed")
    with watch.session:
        for _ in range(3):
            redis_server.client.zadd("bull:q:delayed", {"lost": 4096})
            watch.round()
    assert [entry.outcome for entry in watch.journal.latest()] == ["repaired"] * 3
    assert len(sender.store.waiting()) == 0
