import json

import pytest

from tests.released.recording import SECOND, read
from tests.released.stores import SqliteStore
from tests.support.cadences import cron
from unjam.cron import DIALECTS
from unjam.state.database import open_state
from unjam.state.history import History


@pytest.mark.live
def test_celery_schedule_that_the_release_remembered_does_not_look_changed(tmp_path):
    released = read(SECOND, "state")
    dialect = {"name": "celery", "day_rule": "both", "digits_only": True, "follows_clock_changes": True}
    record = {"key": "k", "name": "sync", "cadence": {"pattern": "0 3 * * *", "dialect": dialect}}
    rows = {key: row for key, row in released["rows"].items() if key.startswith("unjam_schema")}
    rows["unjam_jobs 1"] = {"store": "s", "job": "j", "record": json.dumps(record), "at": 0}
    SqliteStore(tmp_path / "state.db").fill(released["schema"], rows)

    remembered = History(open_state(), "s").memory().jobs["j"]

    assert remembered.cadence == cron("0 3 * * *", dialect=DIALECTS["celery"])
