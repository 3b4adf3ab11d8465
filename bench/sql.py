"""Scan SQL stores and print a Markdown table. Times are medians of whole processes, start-up included."""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

from bench.measure import WrongAnswer, measure_scan, require
from tests.stores.sql.store import LAST_RUN, LOG, OUTBOX, Store, ago, ahead, message
from tests.support.servers import PostgresServer
from unjam.demo.sql import staged

NOW = "(now() AT TIME ZONE 'UTC')"
JOBS = 40


def fill_log(store, size):
    """A month of runs of forty jobs. One in a hundred failed, and the last row is an orphan."""
    store.sql(f"""
        INSERT INTO {LOG}
        SELECT gen_random_uuid(), 'SCHEDULED_JOB', CASE WHEN n % 101 = 0 THEN 'FAILED' ELSE 'SUCCESS' END, started,
          started + interval '1 s', n % 5000, 'system', CASE WHEN n % 101 = 0 THEN 'upstream answered 503' END,
          '{{"jobName":"job-' || n % {JOBS} || '"}}'
        FROM generate_series(2, {size}) n, LATERAL (SELECT {NOW} - interval '30 d' * (1 - n / {size}.0) started) s""")
    store.log("job-0", "RUNNING", ago("3h"))
    store.sql(f"INSERT INTO {LAST_RUN} SELECT 'job-' || n, {NOW} FROM generate_series(0, {JOBS - 1}) n")
    return {"orphaned-run": 1}


def fill_outbox(store, size, *, overdue):
    template = message("event-%s", {"invoice": "%s", "customer": "ACME Trading Company", "lines": [1, 2, 3]})
    store.sql(
        f"""INSERT INTO {OUTBOX} (ID, timestamp, target, msg)
        SELECT gen_random_uuid(), ?::timestamp + n * interval '1 ms', 'queue', format(?, n % 5, n)
        FROM generate_series(1, {size}) n""",
        ago("5h") if overdue else ahead("5h"),
        template,
    )
    return {"overdue-task": size} if overdue else {}


def timed(url, wanted, repeats):
    runs = [measure_scan(url) for _ in range(repeats)]
    for run in runs:
        counts = {}
        for finding in run.output["findings"]:
            counts[finding["kind"]] = counts.get(finding["kind"], 0) + finding["count"]
        require(counts, wanted, "rows by kind of finding")
    return f"{median(run.seconds for run in runs):.2f} s | {max(run.megabytes for run in runs):.0f} MB"


def rows(size, repeats):
    with tempfile.TemporaryDirectory() as folder, staged(Path(folder)) as demo:
        yield "SQLite: the demo's application", timed(demo.url, {"outbox-wedge": 1, "orphaned-run": 1}, repeats)
    with PostgresServer() as server, server.database() as url:
        store = Store(url).deploy()

        def scanned(wanted):
            store.sql("VACUUM ANALYZE")
            store.sql("CHECKPOINT")
            return timed(url, wanted, repeats)

        def only_schedules():
            store.sql(f"TRUNCATE {OUTBOX}")
            for number in range(JOBS):
                store.schedule(f"job-{number}", ahead("2h"), "0 */3 * * *")

        only_schedules()
        yield f"PostgreSQL: {size:,} overdue messages", scanned(fill_outbox(store, size, overdue=True))
        orphan = fill_log(store, size)
        yield f"PostgreSQL: {size:,} runs and as many overdue messages", scanned(orphan | {"overdue-task": size})
        only_schedules()
        yield f"PostgreSQL: {size:,} runs", scanned(orphan)
        fill_outbox(store, size, overdue=False)
        yield f"PostgreSQL: {size:,} runs and as many messages not yet due", scanned(orphan)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.sql", description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000, help="rows in each large table")
    parser.add_argument("--runs", type=int, default=3, help="scans of each store; default: 3")
    args = parser.parse_args()
    print("| Store | unjam | Peak memory |\n| --- | --- | --- |")
    try:
        for title, figures in rows(args.size, args.runs):
            print(f"| {title} | {figures} |", flush=True)
    except WrongAnswer as error:
        print(f"WRONG: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
