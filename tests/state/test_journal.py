"""The state on SQLite and on PostgreSQL."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import inspect

from tests.schedulers.bullmq.redis.store import QUEUE, Store, add_failures, all_failures, finding_for
from unjam.base.clock import utcnow
from unjam.base.errors import UnjamError
from unjam.model.repair import Change
from unjam.schedulers.bullmq import targets
from unjam.service.repairing import Repairer
from unjam.state.database import StateError, existing_state, open_state
from unjam.state.entry import JournalEntry
from unjam.state.journal import Journal
from unjam.state.migrations import MIGRATIONS
from unjam.state.tables import entries

STATES = Path(__file__).with_name("states")


@pytest.fixture(params=["sqlite", "postgres"])
def anywhere(request, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("UNJAM_STATE", request.getfixturevalue("postgres_url"))


def begun(journal, **fields):
    names = {"actor": "me", "source": "s", "url": "u", "address": "here", "system": "x", "action": "a", "change": "c"}
    return journal.begin(JournalEntry(**{"at": utcnow(), **names, **fields}))


def in_force(store, entry):
    return [id for batch in store.journal.batches_of(entry.id, pending=False) for id in batch.in_force]


def test_repair_is_journalled_undone_once_and_pruned(anywhere, redis_server):
    with Store(redis_server) as store:
        add_failures(store.client, 300)
        before, first = store.contents(), store.repair(all_failures())
        assert (first.count, len(first.ids), first.can_undo) == (300, 20, True)
        assert len(in_force(store, first)) == 300

        undo = store.undo(first)
        assert (undo.count, store.contents()) == (300, before)
        assert in_force(store, first) == []
        assert store.undo(first).detail == f"Entry {undo.id} has already undone it"
        assert store.undo(undo).outcome == "refused"

        second = store.repair(all_failures())
        assert store.journal.prune(second.at) == 1
        assert store.journal.entry(second.id).can_undo
        assert store.journal.prune(utcnow() + timedelta(seconds=1)) == 1
        assert store.undo(second).detail == "Its archive has been pruned"


def test_entries_are_paged_and_narrowed_and_hold_any_text(anywhere):
    journal = Journal(open_state())
    old = begun(journal, at=utcnow() - timedelta(hours=2), job="a\0\udcff", ids=("a\0\udcff",))
    auto, new = begun(journal, actor="auto"), begun(journal)
    assert [entry.id for entry in journal.latest(2)] == [new.id, auto.id]
    older = journal.search((), None, 50, before=auto.id)
    assert [(entry.job, entry.ids) for entry in older] == [("a\\x00\\udcff", old.ids)]
    assert [entry.id for entry in journal.since(utcnow() - timedelta(hours=1), actor="me")] == [new.id]
    assert journal.entry(10**30) is None


@pytest.mark.live
def test_processes_that_create_the_state_at_once_all_succeed(anywhere):
    program = "from unjam.state.database import open_state; input(); open_state()"
    processes = [subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) for _ in range(3)]
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]


def test_looking_for_the_state_creates_none_and_cannot_write(anywhere, tmp_path):
    assert (existing_state(), list(tmp_path.iterdir())) == (None, [])
    open_state()
    with pytest.raises(StateError):
        begun(Journal(existing_state()))


def test_schema_of_a_newer_release_is_refused(anywhere):
    with open_state().begin() as connection:
        connection.exec_driver_sql(f"INSERT INTO unjam_schema VALUES ({len(MIGRATIONS.steps) + 1})")
    for opener in (open_state, existing_state):
        with pytest.raises(UnjamError, match="upgrade unjam"):
            opener()


@pytest.mark.parametrize("version", [1])
def test_state_of_an_earlier_schema_keeps_its_entries_and_gets_todays_tables(version, tmp_path, monkeypatch):
    def columns(engine):
        tables = inspect(engine).get_multi_columns().items()
        return {table: sorted(column["name"] for column in described) for table, described in tables}

    fresh = columns(open_state())
    monkeypatch.setenv("UNJAM_STATE", str(tmp_path / "old.db"))
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript((STATES / f"schema-{version}.sql").read_text())
    journal = Journal(open_state())
    assert columns(journal.engine) == fresh
    (batch,) = journal.batches_of(journal.entry(1).id, pending=False)
    assert batch.change.archive["items"][0]["fields"][b"failedReason"] == b"boom"


def test_archive_of_the_first_release_can_still_be_restored(store, tmp_path, monkeypatch):
    monkeypatch.setenv("UNJAM_STATE", str(tmp_path / "old.db"))
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript((STATES / "schema-1.sql").read_text())
    (batch,) = Journal(open_state()).batches_of(1, pending=False)
    store.client.xadd("bull:q:events", {"event": "drained"}, id=batch.change.archive["witness"]["last_event"])
    assert store.session.scheduler("bullmq").undo(batch.change, batch.in_force).applied == ("1",)
    assert (store.job("1")["failedReason"], store.ids("failed")) == ("boom", ["1"])


@pytest.mark.parametrize("existed", [False, True])
def test_file_is_its_owners_alone_and_pruning_leaves_no_payload_in_it(existed, tmp_path):
    path = tmp_path / "state.db"
    if existed:
        path.touch(0o644)
    journal = Journal(open_state())
    entry = begun(journal)
    journal.record(journal.stage(entry.id, Change(("1",), {"data": b"card number" * 1000})), ("1",))
    journal.finish(entry.id, "repaired")
    assert (path.stat().st_mode & 0o777, b"card number" in path.read_bytes()) == (0o600, True)
    journal.prune(utcnow() + timedelta(seconds=1))
    assert (path.stat().st_mode & 0o777, b"card number" in path.read_bytes()) == (0o600, False)


@pytest.mark.parametrize(
    ("owner", "is_settled"),
    [
        ({"pid": os.getpid()}, False),
        ({"pid": 2**31 - 1}, True),
        ({"pid": 2**31 - 1, "host": "elsewhere"}, False),
        ({"host": "elsewhere", "seen_at": utcnow() - timedelta(minutes=11)}, True),
    ],
)
def test_entry_under_way_is_settled_only_once_its_process_is_gone(owner, is_settled):
    journal = Journal(open_state())
    begun(journal)
    with journal.engine.begin() as connection:
        connection.execute(entries.update().values(owner))
    assert bool(journal.unsettled()) == is_settled


def test_settling_tells_of_every_kind_of_write_whether_it_was_made(store):
    store.node(
        """
        await q.add('fails', {}); await work(1, boom);
        await q.add('stranded', {}); await outside.del(q.toKey('wait'));
        await schedule(q, 's', daily()); await outside.del(q.toKey('delayed'));
        await q.setGlobalConcurrency(0); await q.pause();
        await outside.set(q.toKey('de:k'), 'gone'); await outside.zadd(q.toKey('completed'), 1, 'gone');
        """
    )
    system = store.session.scheduler("bullmq")
    arming = next(finding for finding in store.session.scan().findings if finding.kind == "scheduler-not-armed")
    for target in (
        all_failures(),
        targets.RemoveDanglingIds(queue=QUEUE, states={"gone": ("completed",)}),
        targets.ReleaseDedupKeys(queue=QUEUE, owners={"k": "gone"}),
        targets.Requeue(queue=QUEUE, origin=None, processed_on={"2": None}),
        arming.repair.target,
        targets.ExtraRun(queue=QUEUE, member="s", kept_ticks=()),
        targets.RemoveSchedule(queue=QUEUE, member="s"),
        targets.LiftCap(queue=QUEUE),
        targets.Resume(queue=QUEUE),
    ):
        (change,) = system.changes(finding_for(target).repair)
        assert system.was_applied(change).applied == (), target
        assert system.apply(change).applied == system.was_applied(change).applied == change.ids, target


def test_extra_run_that_has_come_and_gone_is_settled_from_the_events(store):
    store.node("await schedule(q, 's', daily(), {opts: {removeOnComplete: true}});")
    system, target = store.session.scheduler("bullmq"), targets.ExtraRun(queue=QUEUE, member="s", kept_ticks=())
    (change,) = system.changes(finding_for(target).repair)
    entry = begun(store.journal, address=store.session.source.address, system="bullmq", outcome="failed")
    store.journal.stage(entry.id, change)
    system.apply(change)
    store.node("await work(1);")
    assert [settled.ids for settled in Repairer(store.session, store.journal).settled] == [change.ids]
