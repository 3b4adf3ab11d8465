"""What `unjam serve` knows of an outbox, and one scan does not."""

from datetime import timedelta
from unittest.mock import patch

import pytest

from tests.stores.sql.store import OUTBOX, ago, ahead, verdicts
from tests.watch.serving import Served


def test_row_that_is_claimed_late_is_a_wedge_only_once_that_claim_is_old(sqlite):
    sqlite.schedule("import", ago("2h"))
    session = sqlite.session(max_runtime=timedelta(minutes=1))
    assert verdicts(session.scan()) == [("overdue-task", "import", "critical")]
    sqlite.sql(f"UPDATE {OUTBOX} SET status = 'processing'")
    assert [verdicts(session.scan()) for _ in range(2)] == [[], []]
    with patch("unjam.schedulers.cap.reader.now_of", lambda _: ahead("2m")):
        [wedge] = session.scan().findings
    assert (wedge.kind, wedge.details[0].startswith("It was last seen waiting 2m")) == ("outbox-wedge", True)


def test_wedge_that_is_older_than_the_watcher_stays_one(sqlite):
    sqlite.schedule("import", ago("2h"), status="processing")
    session = sqlite.session()
    assert [verdicts(session.scan()) for _ in range(2)] == [[("outbox-wedge", "import", "critical")]] * 2


@pytest.mark.live
def test_deleted_row_is_missing_even_if_its_run_log_shows_a_rhythm(sqlite, unjam):
    sqlite.schedule("import", ahead("1h"), 3_600_000)
    sqlite.schedule("export", ahead("1h"))
    for hours in range(24):
        sqlite.log("import", "SUCCESS", ago(f"{hours}h 2s"), "1s")
    served = Served(unjam, sqlite.url, interval="0.1s")
    sqlite.sql(f"DELETE FROM {OUTBOX} WHERE task = 'import'")
    served.wait_for_rounds(2)
    assert [(f["kind"], f["job"], f["severity"]) for f in served.findings()] == [
        ("missing-schedule", "import", "critical")
    ]
