"""Patterns that pg_cron reads in its own way, held against one minute of the real one."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.stores.sql.store import Store
from tests.support.cadences import cron
from tests.support.programs import pg_cron_folder
from tests.support.servers import PostgresServer
from tests.support.waiting import wait_until
from unjam.cron import DIALECTS

MINUTE = timedelta(minutes=1)
STARTED = """SELECT jobname, date_trunc('minute', start_time) FROM cron.job JOIN cron.job_run_details USING (jobid)
WHERE start_time >= ?"""


@pytest.mark.soak
def test_the_same_patterns_fire():
    today = datetime.now(UTC)
    day, weekday, other = today.day, today.isoweekday(), (today.isoweekday() + 3) % 7
    days = ["* * *", f"1-31 * {other}", f"*/1 * {other}", f"{day} * {other}"]
    days += [f"* * {weekday}#1", f"* * {weekday}#2", f"* {today:%b %a}", f"* * {weekday} {other}", f"* * {other} *"]
    patterns = [f"* * {each}" for each in days]
    settings = "shared_preload_libraries=pg_cron", "cron.use_background_workers=on", "max_worker_processes=20"
    with PostgresServer(*settings, programs=pg_cron_folder()) as server:
        store = Store(f"{server.url}/postgres")
        store.sql("CREATE EXTENSION pg_cron")
        for pattern in patterns:
            store.sql("SELECT cron.schedule(?, ?, 'SELECT 1')", pattern, pattern)
        tick = (datetime.now(UTC) + timedelta(seconds=5)).replace(second=0, microsecond=0) + MINUTE
        # Once the minute after it has begun, all of this one's jobs have started.
        wait_until(lambda: store.sql(STARTED, tick + MINUTE), timeout=150)
        fired = {pattern for pattern, minute in store.sql(STARTED, tick) if minute == tick}
    assert {
        text for text in patterns if cron(text, dialect=DIALECTS["pg_cron"]).next_after(tick - MINUTE) == tick
    } == fired
