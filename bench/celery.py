"""Scan both of Celery's schedule stores at two sizes, to show that time and memory grow linearly."""

import argparse
import sys
from itertools import product

from bench.measure import WrongAnswer
from bench.sql import timed
from tests.schedulers.celery.application import Application
from tests.support.servers import PostgresServer, RedisServer

# Each schedule fires once a day, at a minute of its own in the last twelve hours.
LAST_RUNS = """
from datetime import timedelta
newest = lib.now().replace(second=0, microsecond=0) - timedelta(days={days_late})
last_runs = {{f"job-{{n}}": newest - timedelta(minutes=n % 720) for n in range({size})}}
"""
DJANGO = """
lib.setup("django")
from django_celery_beat.models import CrontabSchedule, PeriodicTask, PeriodicTasks
crontabs = {at: CrontabSchedule.objects.create(minute=at.minute, hour=at.hour) for at in set(last_runs.values())}
PeriodicTask.objects.bulk_create(
    PeriodicTask(name=name, task="shop.plain", args=json.dumps([name]), crontab=crontabs[at], last_run_at=at)
    for name, at in last_runs.items()
)
PeriodicTask.objects.update(date_changed=newest - timedelta(days=7))
PeriodicTasks.objects.update(last_update=newest - timedelta(days=7))
"""
REDBEAT = """
from celery.schedules import crontab
app = lib.setup("redbeat")
for name, at in last_runs.items():
    lib.entry(app, name, crontab(minute=at.minute, hour=at.hour), last_run_at=at)
"""
STAGING = {"django-celery-beat on PostgreSQL": DJANGO, "RedBeat": REDBEAT}


def figures(postgres, staging, size, is_down, runs):
    script = LAST_RUNS.format(size=size, days_late=3 * is_down) + staging
    with RedisServer() as redis, postgres.database() as database, Application(script, redis.url, database):
        return timed(database if staging is DJANGO else redis.url, {"scheduler-down": size} if is_down else {}, runs)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.celery", description=__doc__)
    parser.add_argument("--size", type=int, default=10_000, help="schedules in the larger store")
    parser.add_argument("--runs", type=int, default=3, help="scans of each store; default: 3")
    args = parser.parse_args()
    print("| Store | unjam | Peak memory |\n| --- | --- | --- |")
    with PostgresServer() as postgres:
        for title, is_down, size in product(STAGING, (False, True), (args.size // 10, args.size)):
            try:
                cells = figures(postgres, STAGING[title], size, is_down, args.runs)
            except WrongAnswer as error:
                print(f"WRONG: {error}")
                return 1
            print(f"| {title}: {size:,} crontabs, {'all overdue' if is_down else 'healthy'} | {cells} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
