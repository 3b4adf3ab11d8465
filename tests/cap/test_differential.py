"""On the real framework, a schedule that was broken and repaired goes on exactly like its twin."""

import json
from datetime import timedelta
from itertools import pairwise

import pytest

from tests.sql.store import LOG, OUTBOX, Store
from tests.support.scenes import Scene
from tests.support.waiting import wait_until
from unjam.stores.sql.times import read_moment

JOB, SECOND = "import-orders", timedelta(seconds=1)
KINDS = {"hang": "outbox-wedge", "unrecoverable": "dead-letter"}
CASES = [
    pytest.param(release, fault, every, marks=pytest.mark.soak)
    for release in ("", "cds10old", "cds9")
    for fault in KINDS
    for every in ("1s", "* * * * * *")
    if (release, fault) != ("cds9", "hang")  # Its lock goes with its process.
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
