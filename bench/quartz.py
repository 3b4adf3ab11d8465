"""Scan Quartz's tables on PostgreSQL at two sizes, to show that time and memory grow linearly."""

import argparse
import sys

from bench.measure import WrongAnswer
from bench.sql import timed
from tests.schedulers.quartz.store import JobStore
from tests.support.servers import PostgresServer

MIDNIGHT = "extract(epoch FROM date_trunc('day', now(), 'UTC'))::bigint * 1000"
DAY = 86_400_000


def fill(store, size, days_late):
    """Each trigger fires once a day, at a second of its own."""
    rows = f"FROM generate_series(1, {size}) n"
    store.sql(f"INSERT INTO qrtz_job_details SELECT 'shop', 'job-' || n, 'DEFAULT', 'shop.Job', n % 2 = 0 {rows}")
    pattern = "concat_ws(' ', n % 60, n / 60 % 60, n / 3600 % 24, '* *', chr(63))"
    store.sql(f"INSERT INTO qrtz_cron_triggers SELECT 'shop', 'job-' || n, 'DEFAULT', {pattern}, 'UTC' {rows}")
    store.sql(f"""
        INSERT INTO qrtz_triggers
        SELECT 'shop', 'job-' || n, 'DEFAULT', 'job-' || n, 'DEFAULT', due, due - {DAY}, 5, 'WAITING', 'CRON', 1, 0
        {rows}, LATERAL (SELECT {MIDNIGHT} + n % 86400 * 1000::bigint today) t, LATERAL (
          SELECT today + {DAY}::bigint * ((today < extract(epoch FROM now()) * 1000)::int - {days_late}) due) d""")
    store.sql("ANALYZE")


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.quartz", description=__doc__)
    parser.add_argument("--size", type=int, default=10_000, help="triggers in the larger store")
    parser.add_argument("--runs", type=int, default=3, help="scans of each store; default: 3")
    args = parser.parse_args()
    print("| Store | unjam | Peak memory |\n| --- | --- | --- |")
    with PostgresServer() as server:
        for is_down, size in ((down, size) for down in (False, True) for size in (args.size // 10, args.size)):
            with server.database() as url:
                fill(JobStore(url).deploy(), size, days_late=3 * is_down)
                try:
                    figures = timed(url, {"scheduler-down": size} if is_down else {}, args.runs)
                except WrongAnswer as error:
                    print(f"WRONG: {error}")
                    return 1
                print(
                    f"| Quartz: {size:,} cron triggers, {'all overdue' if is_down else 'healthy'} | {figures} |",
                    flush=True,
                )
    return 0


if __name__ == "__main__":
    sys.exit(main())
