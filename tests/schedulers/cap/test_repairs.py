import json
from contextlib import closing
from datetime import timedelta

import pytest
from msgspec import msgpack

from tests.stores.sql.store import OUTBOX, SECRET, Store, ago, ahead, journal, notes, verdicts
from unjam.model.repair import Change
from unjam.service.repairing import Repairer
from unjam.stores.sql.times import read_moment


def state_of(store):
    return store.sql(f"SELECT status, attempts, lastAttemptTimestamp FROM {OUTBOX}")


def planned(store):
    """The system and the change, as a later process would read it from the journal."""
    session = store.session()
    repair = session.scan().findings[0].repair
    [change] = session.scheduler("cap").changes(repair)
    return session.scheduler("cap"), Change(change.ids, msgpack.decode(msgpack.encode(change.archive)))


def test_unwedge_releases_the_row_and_undo_restores_it(store):
    store.schedule("import", ago("2h"), status="processing")
    store.schedule("heartbeat", ahead("5m"))
    before = store.dump(OUTBOX)
    entry = store.repair("outbox-wedge")
    assert (entry.action, entry.outcome, entry.count) == ("force-unwedge", "unwedged", 1)
    assert "next run of heartbeat (in 4m" in entry.afterwards
    assert state_of(store) == [(None, 0, None)] * 2
    assert store.undo(entry).outcome == "undone"
    assert store.dump(OUTBOX) == before
    assert verdicts(store.scan()) == [("outbox-wedge", "import", "critical")]


def test_row_just_unwedged_is_late_until_it_runs_and_not_wedged_again_until_its_time_is_up(store):
    store.schedule("import", ago("2h"), status="processing")
    store.repair("outbox-wedge")
    [late] = store.scan().findings
    assert (late.kind, late.repair) == ("missed-run", None)
    assert "has yet to succeed" in " ".join(late.details)
    store.sql(f"UPDATE {OUTBOX} SET status = 'processing'")
    assert not store.scan().findings
    [again] = store.scan(max_runtime=timedelta(0)).findings
    assert again.details[0].startswith("unjam released it")


def test_release_counts_for_its_own_tenant_however_the_schema_is_given(postgres):
    for tenant in ("t1", "t2"):
        postgres.sql(f"CREATE SCHEMA {tenant}")
        tables = Store(f"{postgres.url}?options=-csearch_path%3D{tenant}").deploy(OUTBOX)
        tables.schedule("import", ago("2h"), status="processing", ID="the same in each tenant")
    Store(f"{postgres.url}?schema=t1").repair("outbox-wedge")
    assert verdicts(postgres.scan(schema="T1")) == [("missed-run", "import", "critical")]
    assert verdicts(Store(f"{postgres.url}?schema=t2").scan()) == [("outbox-wedge", "import", "critical")]


def test_row_that_a_colleague_released_since_the_scan_is_not_released_under_its_new_run(sqlite):
    def released_and_claimed():
        sqlite.repair("outbox-wedge")
        sqlite.sql(f"UPDATE {OUTBOX} SET status = 'processing'")

    sqlite.schedule("import", ago("2h"), status="processing")
    assert sqlite.repair("outbox-wedge", meanwhile=released_and_claimed).outcome == "skipped"
    assert state_of(sqlite) == [("processing", 0, None)]
    assert sqlite.repair("outbox-wedge", max_runtime=timedelta(0)).outcome == "unwedged"


def test_journal_that_cannot_be_read_is_said_and_hides_nothing(sqlite, tmp_path):
    (tmp_path / "state.db").write_text("not a database" * 100)
    sqlite.schedule("import", ago("2h"), status="processing")
    report = sqlite.scan()
    assert verdicts(report) == [("outbox-wedge", "import", "critical")]
    assert "cannot use the journal" in notes(report)


def test_released_retry_keeps_its_attempts_and_its_next_claim_is_not_timed_out(store):
    store.schedule("import", ago("3h"), status="processing", attempts=2, lastAttemptTimestamp=ago("2h"))
    before = store.dump(OUTBOX)
    entry = store.repair("outbox-wedge")
    [(status, attempts, last_attempt)] = state_of(store)
    assert (status, attempts) == (None, 2)
    assert ago("1m") < read_moment(last_attempt) <= ago("1.25s")
    assert not store.is_sqlite or last_attempt[10] + last_attempt[-1] == "TZ"
    store.undo(entry)
    assert store.dump(OUTBOX) == before


def test_young_claim_is_released_only_by_name_and_never_along_with_a_wedge(sqlite, unjam):
    def claimed_after(*flags):
        unjam.in_process("fix", sqlite.url, "--apply", "--also", "outbox-wedge", *flags)
        return sorted(id for (id,) in sqlite.sql(f"SELECT ID FROM {OUTBOX} WHERE status IS NOT NULL"))

    sqlite.schedule("import", ago("5s"), status="processing", ID="import")
    sqlite.queue("mail", ago("5s"), status="processing", ID="young")
    assert claimed_after() == ["import", "young"]
    assert claimed_after("--job", "import") == ["young"]
    sqlite.queue("mail", ago("2h"), status="processing", ID="old")
    assert claimed_after("--job", "mail") == ["young"]


RACES = {
    "the tick ends": "timestamp = ?, status = NULL",
    "the next tick is claimed": "timestamp = ?",
    "the run fails and its retry is claimed": "attempts = 1, lastAttemptTimestamp = ?",
}


@pytest.mark.parametrize("race", RACES)
def test_release_that_races_a_tick_changes_nothing(store, race):
    store.schedule("import", ago("2h"), status="processing")
    session = store.session()
    [finding] = session.scan().findings
    system, change = planned(store)
    store.sql(f"UPDATE {OUTBOX} SET {RACES[race]}", ago("1s"))
    after_the_tick = store.dump(OUTBOX)
    assert Repairer(session, journal(), "tester").apply(finding).outcome == "skipped"
    assert list(system.apply(change).skipped) == list(finding.ids)
    assert store.dump(OUTBOX) == after_the_tick


def test_settle_tells_whether_the_release_was_made(store):
    row = store.schedule("import", ago("2h"), status="processing")
    system, change = planned(store)
    assert system.was_applied(change).applied == ()
    system.apply(change)
    assert system.was_applied(change).applied == (row,)


def test_undo_is_refused_once_the_job_has_ticked(store):
    store.schedule("import", ago("2h"), status="processing")
    entry = store.repair("outbox-wedge")
    store.sql(f"UPDATE {OUTBOX} SET timestamp = ?", ahead("10m"))
    assert store.undo(entry).outcome == "refused"
    assert state_of(store) == [(None, 0, None)]


def test_revive_clears_the_attempts_and_their_time_and_undo_restores_both(store):
    store.schedule("import", ago("3h"), attempts=10, lastAttemptTimestamp=ago("2h"), lastError="Error: no")
    before = store.dump(OUTBOX)
    entry = store.repair("dead-letter")
    assert state_of(store) == [(None, 0, None)]
    assert verdicts(store.scan()) == [("missed-run", "import", "critical")]
    store.undo(entry)
    assert store.dump(OUTBOX) == before


def test_repair_of_a_locked_row_is_refused(store, monkeypatch):
    monkeypatch.setattr("unjam.stores.sql.backends.sqlite.LOCK_SECONDS", 0.1)
    store.schedule("import", ago("2h"), status="processing")
    with closing(store.connect()) as app:

        def lock():
            app.execute("BEGIN")
            app.execute(f"UPDATE {OUTBOX} SET attempts = 0")

        entry = store.repair("outbox-wedge", meanwhile=lock)
    assert entry.outcome == "refused"
    assert "locked" in entry.detail


def run_now(store):
    session = store.session()
    return Repairer(session, journal(), "tester").run_now(session.scan().jobs[0])


def test_run_now_adds_a_copy_without_the_schedule_and_undo_takes_it_away(store, tmp_path):
    store.schedule("import", ago("1s"), status="processing", appid="shop")
    before = store.dump(OUTBOX)
    entry = run_now(store)
    [(msg, *rest)] = store.sql(f"SELECT msg, task, status, target, appid FROM {OUTBOX} WHERE ID = ?", *entry.ids)
    original = json.loads(before[0][3])
    assert json.loads(msg) | {"queue": original["queue"]} == original
    assert "queue" not in json.loads(msg)
    assert rest == [None, None, "queue", "shop"]
    assert SECRET.encode() not in (tmp_path / "state.db").read_bytes()
    assert store.undo(entry).outcome == "undone"
    assert store.dump(OUTBOX) == before


def test_extra_run_that_has_started_cannot_be_undone(store):
    store.schedule("import", ahead("1h"))
    entry = run_now(store)
    store.sql(f"UPDATE {OUTBOX} SET status = 'processing' WHERE task IS NULL")
    assert store.undo(entry).outcome == "refused"
    assert len(store.dump(OUTBOX)) == 2


def test_claim_that_ends_between_two_looks_is_no_wedge(store, monkeypatch):
    store.schedule("import", ago("2h"), status="processing")
    finish = f"UPDATE {OUTBOX} SET status = NULL, timestamp = ?"
    monkeypatch.setattr("unjam.schedulers.cap.reader.sleep", lambda _: store.sql(finish, ahead("5m")))
    assert verdicts(store.scan()) == []
