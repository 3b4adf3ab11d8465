"""On the real framework, a schedule that was broken and repaired goes on exactly like its twin."""

import json
from datetime import timedelta
from itertools import pairwise

import pytest

from tests.stores.sql.store import OUTBOX, Store
from tests.support.scenes import Scene
from tests.support.waiting import wait_until
from unjam.stores.sql.times import read_moment

JOB, SECOND = "import-orders", timedelta(seconds=1)
LOG = "com_sap_developers_ims_PipelineLog"
OLDER = ("cds10old", "cds9")
KINDS = {"hang": "outbox-wedge", "unrecoverable": "dead-letter"}
CASES = [
    pytest.param(release, fault, every, marks=pytest.mark.soak)
    for release in ("", *OLDER)
    for fault in KINDS
    for every in ("1s", "* * * * * *")
    # On cds 9 a lock goes with its process, and a pattern has no seconds.
    if release != "cds9" or (fault, every) == ("unrecoverable", "1s")
]


def row_between_ticks(store, task):
    columns = 'target, attempts, "partition", lastError, lastAttemptTimestamp, status, appid, msg'
    [row] = wait_until(lambda: store.sql(f"SELECT {columns} FROM {OUTBOX} WHERE task = ? AND status IS NULL", task))
    return *row[:-1], json.loads(row[-1].replace(task, "NAME"))


def starts(store, job, since):
    rows = store.sql(f"SELECT startedAt FROM {LOG} WHERE summary = ? AND startedAt > ? ORDER BY 1", job, since)
    return [read_moment(start) for (start,) in rows]


@pytest.mark.parametrize(("release", "fault", "every"), CASES)
def test_repaired_schedule_goes_on_like_its_twin(postgres_url, release, fault, every):
    store = Store(postgres_url)
    with Scene("cap/lib/twins", postgres_url, env={"CDS": release, "FAULT": fault, "EVERY": every}):
        entry = store.repair(KINDS[fault], job=JOB, max_runtime=2 * SECOND)
        assert entry.count == 1
        wait_until(lambda: len(starts(store, JOB, entry.at)) >= 4)
        assert row_between_ticks(store, JOB) == row_between_ticks(store, "twin")
        assert store.sql(f"SELECT count(*) FROM {OUTBOX}") == [(3,)]
        repaired = starts(store, JOB, entry.at)
    if every == "1s":
        assert min(later - earlier for earlier, later in pairwise(repaired)) >= SECOND, "a tick was run twice"
    else:
        assert len({start.replace(microsecond=0) for start in repaired}) == len(repaired), "a tick was run twice"


@pytest.mark.soak
def test_wedge_that_a_boot_moved_is_like_its_twin_once_released_and_at_each_tick(postgres_url):
    store = Store(postgres_url)

    def row(task):
        return row_between_ticks(store, task), store.sql(f"SELECT timestamp FROM {OUTBOX} WHERE task = ?", task)

    with Scene("cap/lib/moved-twins", postgres_url) as scene:
        assert store.repair("outbox-wedge", job=JOB).count == 1
        for ticks in (1, 2, 3):
            assert row(JOB) == row("twin")
            assert scene.check()
            runs = scene.send("runs")["runs"]
            assert (runs[JOB], runs["twin"]) == (ticks, ticks)
        assert row(JOB) == row("twin")


@pytest.mark.soak
@pytest.mark.parametrize(
    ("name", "release"),
    [*(("dead-letter-message", release) for release in ("", *OLDER)), ("cds8-dead-letter-message", "")],
)
def test_revived_message_is_delivered_once_and_leaves_the_table(postgres_url, name, release):
    store = Store(postgres_url)
    with Scene(f"cap/{name}", postgres_url, env={"CDS": release}) as scene:
        assert store.repair("dead-letter").count == 1
        assert scene.check()
        wait_until(lambda: not store.sql(f"SELECT 1 FROM {OUTBOX} WHERE msg LIKE '%sendInvoice%'"))
        assert scene.send("runs")["runs"]["sendInvoice"] == (2 if "cds8" in name else 1)  # Another message wakes cds 8.


@pytest.mark.parametrize(
    ("empty", "cds"),
    [("sqlite", ""), *(pytest.param("postgres", cds, marks=pytest.mark.soak) for cds in ("", *OLDER))],
    indirect=["empty"],
)
def test_extra_run_is_made_once_and_keeps_the_schedule(empty, cds, unjam):
    schedule = f"SELECT * FROM {OUTBOX} WHERE task = '{JOB}'"
    with Scene("cap/healthy-daily-wait", empty.url, env={"CDS": cds}) as scene:
        before, runs = empty.sql(schedule), scene.send("runs")["runs"].get(JOB, 0)  # cds 9 runs it at boot.
        result = unjam.in_process("run-now", empty.url, JOB, "--yes")
        assert result.returncode == 0, result.stderr
        wait_until(lambda: not empty.sql(f"SELECT 1 FROM {OUTBOX} WHERE task IS NULL"))
        assert scene.check()
        assert scene.send("runs")["runs"][JOB] == runs + 1
        assert empty.sql(schedule) == before
