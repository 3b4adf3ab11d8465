"""Scan BullMQ's tables on PostgreSQL at two sizes, to show that time and memory grow linearly."""

import argparse
import sys

from bench.measure import WrongAnswer, measure_scan, require
from bench.shapes import healthy
from tests.schedulers.bullmq.postgres.staging import sql, stage
from tests.support.servers import PostgresServer

# BullMQ writes one schedule and one failed job. The rest are copies of their rows.
FIRST = """const q = await queue('cron');
await q.add('mail', { note: 'x'.repeat(500) });
await work(q, () => q.getFailedCount(), boom);
await q.upsertJobScheduler('report-1', daily());"""
COPY = """INSERT INTO bullmq.{table} SELECT copy.* FROM bullmq.{table} AS t, generate_series(2, {size}) AS n,
LATERAL jsonb_populate_record(t, jsonb_build_object({changed})) AS copy WHERE {only}"""
NAMED = "'scheduler_id', 'report-' || n, 'name', 'report-' || n"


def schedules(url, size):
    tick = f"{NAMED}, 'id', replace(t.id, 'report-1', 'report-' || n)"
    sql(url, COPY.format(table="scheduler", size=size, changed=NAMED, only="true"))
    sql(url, COPY.format(table="job", size=size, changed=tick, only="t.state = 'delayed'"))
    sql(url, "DELETE FROM bullmq.job WHERE state = 'failed'")
    return lambda report: healthy(report, 1, size)


def failed_jobs(url, size):
    sql(url, COPY.format(table="job", size=size, changed="'id', n", only="t.state = 'failed'"))
    return lambda report: require([finding["count"] for finding in report["findings"]], [size], "failures")


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.bullmq_postgres", description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="scans of each store; default: 3")
    runs = parser.parse_args().runs
    print("| Store | unjam | Peak memory |\n| --- | --- | --- |")
    with PostgresServer() as server:
        for fill, size in ((schedules, 1000), (schedules, 10_000), (failed_jobs, 100_000)):
            with server.database() as url:
                stage(url, FIRST)
                check = fill(url, size)
                sql(url, "ANALYZE")
                try:
                    scans = sorted((measure_scan(url) for _ in range(runs)), key=lambda scan: scan.seconds)
                    check(scans[0].output)
                except WrongAnswer as error:
                    print(f"WRONG: {error}")
                    return 1
            figures = f"{scans[runs // 2].seconds:.2f} s | {max(scan.megabytes for scan in scans):.0f} MB"
            print(f"| BullMQ on PostgreSQL: {size:,} {fill.__name__.replace('_', ' ')} | {figures} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
