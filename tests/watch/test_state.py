import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from unjam.watch.last_seen import LastSeen
from unjam.watch.memory import Remembered, remember

from tests.support.cadences import cron
from tests.watch.reports import HOUR, NOON, entry, failure, job
from unjam.base.clock import utcnow
from unjam.model.incident import Description, Fault, Incident
from unjam.state.alerts import AlertStore
from unjam.state.history import History, prune
from unjam.state.incidents import Incidents
from unjam.state.journal import Journal
from unjam.state.leases import Leases
from unjam.watch.notices import Notice


def test_memory_comes_back_whole_whatever_is_in_a_name(any_state):
    jobs = [job("nul\0 \udcff é", last_success=NOON), job("b", cadence=cron("0 3 * * *", zone="Asia/Tokyo"))]
    memory = remember({}, jobs, NOON, HOUR)
    History(any_state, "one").save({}, memory)
    assert History(any_state, "one").load(Remembered) == memory
    assert History(any_state, "other").load(Remembered) == {}
    History(any_state, "one").save(memory, {})
    assert History(any_state, "one").load(Remembered) == {}


def test_secrets_that_an_earlier_release_stored_are_masked_when_they_are_read(state):
    error, leases, history = "login(password='Sekret') failed", Leases(state), History(state, "shop")
    history.save({}, remember({}, [job("feed", last_error=error, last_error_at=NOON)], NOON, HOUR))
    history.save_last_seen(LastSeen(at=NOON, findings=(failure("feed", error, details=(error,)),)))
    alerts, notice = AlertStore(leases, "hook"), Notice(incident="a", level="critical", title="feed", lines=(error,))
    alerts.review("shop", HOUR, dict, lambda before, _: (before, [notice]))
    times = dict.fromkeys(("began", "noticed", "joined_at", "phase_since"), NOON)
    about = {"description": Description(headline="feed fails", details=(error,)), "is_confirmed": True}
    faults = {"a": Fault(kind="exhausted-retries", level="critical", appeared=NOON)}
    incident = Incident(id="a", source="shop", address="shop", faults=faults, **about, **times)
    Incidents(state).review("shop", leases, HOUR, lambda _: [incident])
    Journal(state).begin(entry(NOON, detail=error))

    found = list(Incidents(state).latest(["login"]))
    for read in (
        history.load(Remembered),
        history.last_seen(LastSeen),
        alerts.waiting(Notice),
        found,
        Journal(state).latest(),
    ):
        assert ("***" in repr(read), "Sekret" in repr(read)) == (True, False)
    assert list(Incidents(state).latest(["sekret"])) == []


def test_pruning_drops_only_what_no_watcher_uses(any_state):
    books = [AlertStore(Leases(any_state), name) for name in ("used", "unused")]
    for book in books:
        History(any_state, book.destination).save({}, {"job": 1})
        book.review("used", HOUR, dict, lambda before, _: (before, ["news"]))
    prune(any_state, utcnow() - HOUR, ["used"], ["used"])
    assert [book.unsent() for book in books] == [1, 1]
    prune(any_state, utcnow() + HOUR, ["used"], ["used"])
    assert [book.unsent() for book in books] == [1, 0]
    assert [History(any_state, book.destination).load(int) for book in books] == [{"job": 1}, {}]


def test_one_of_many_replicas_gets_a_lease_until_it_lets_go(any_state):
    replicas = [Leases(any_state) for _ in range(8)]
    with ThreadPoolExecutor(8) as threads:
        held = list(threads.map(lambda replica: replica.hold("duty", HOUR), replicas))
    assert held.count(True) == 1
    holder, other = replicas[held.index(True)], replicas[held.index(False)]
    assert (holder.hold("duty", HOUR), other.hold("duty", HOUR)) == (True, False)
    holder.release_all()
    assert other.hold("duty", HOUR)


def test_lease_that_has_run_out_is_taken_over(any_state):
    assert Leases(any_state).hold("duty", timedelta(seconds=-1))
    assert Leases(any_state).hold("duty", HOUR)


@pytest.mark.live
def test_lease_of_a_process_that_died_on_this_machine_is_taken_at_once(state):
    with subprocess.Popen([sys.executable, "-c", ""]) as process:
        dead = Leases(state)
        dead.owner["pid"] = process.pid
    assert dead.hold("duty", HOUR)
    assert Leases(state).hold("duty", HOUR)


def test_incident_is_not_marked_as_told_unless_its_notice_is_queued(any_state):
    book, seen = AlertStore(Leases(any_state), "hook"), []
    with pytest.raises(TypeError):
        book.review("store", HOUR, dict, lambda *_: ({"told": True}, [object()]))
    book.review("store", HOUR, dict, lambda before, _: (before, seen.append(before)))
    assert seen == [{}]
