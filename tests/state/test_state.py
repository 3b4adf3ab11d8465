import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.support.cadences import cron
from tests.watch.reports import HOUR, NOON, entry, failure
from unjam.base.clock import utcnow
from unjam.model.memory import Memory, Remembered
from unjam.model.report import Miss
from unjam.state.alerts import AlertStore, LastAlert, Notice
from unjam.state.history import History, prune
from unjam.state.journal import Journal
from unjam.state.leases import Leases


def test_memory_comes_back_whole_whatever_is_in_a_name(any_state):
    jobs = {
        "a": Remembered(key="a", name="nul\0 \udcff é", last_success=NOON, miss=Miss(since=NOON, failures=2)),
        "b": Remembered(key="b", name="b", cadence=cron("0 3 * * *", zone="Asia/Tokyo")),
    }
    memory = Memory(at=NOON, generation="1", jobs=jobs, findings=(failure("b", "503"),))
    History(any_state, "one").save(Memory(), memory)
    assert History(any_state, "one").memory() == memory
    assert History(any_state, "other").memory() == Memory()
    History(any_state, "one").save(memory, Memory())
    assert History(any_state, "one").memory() == Memory()


def test_pruning_drops_only_what_no_watcher_uses(any_state):
    books = [AlertStore(Leases(any_state), name) for name in ("used", "unused")]
    for book in books:
        History(any_state, book.destination).save(Memory(), Memory(jobs={"job": Remembered(key="job", name="job")}))
        book.review("used", HOUR, lambda before, _: (before, [Notice(incident="a", level="critical", title="down")]))
    prune(any_state, utcnow() - HOUR, ["used"], ["used"])
    assert [len(book.waiting()) for book in books] == [1, 1]
    prune(any_state, utcnow() + HOUR, ["used"], ["used"])
    assert [len(book.waiting()) for book in books] == [1, 0]
    assert [len(History(any_state, book.destination).memory().jobs) for book in books] == [1, 0]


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
        book.review("store", HOUR, lambda *_: ({"a": LastAlert(level="critical")}, [object()]))
    book.review("store", HOUR, lambda before, _: (before, seen.append(before) or []))
    assert seen == [{}]


def test_secret_in_an_entrys_detail_is_masked_when_it_is_read(state):
    Journal(state).begin(entry(NOON, detail="login(password='Sekret') failed"))
    [read] = Journal(state).latest()
    assert ("***" in read.detail, "Sekret" in read.detail) == (True, False)
