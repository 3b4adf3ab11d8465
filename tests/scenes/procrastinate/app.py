"""usage: python app.py URL SCHEMA. The schema `public` gets every kind of periodic task, and any other one or two."""

import asyncio
import itertools
import os
import sys
import time

import procrastinate

url, schema = sys.argv[1:]
is_first_boot = not os.environ.get("IS_RESTARTED")
app = procrastinate.App(
    connector=procrastinate.PsycopgConnector(
        conninfo=url, kwargs={"options": f"-c search_path={schema}"}, min_size=1, max_size=3
    )
)


def task(name, outcomes=("finish",), **options):
    """Each run prints its start and its end, which is the truth that the tests go by."""
    outcomes = itertools.cycle(outcomes)

    async def handle(timestamp=None, does=None, card=None):
        does = does or next(outcomes)
        print("started", name, flush=True)
        if does == "hang":
            await asyncio.Event().wait()
        print("threw" if does == "throw" else "finished", name, flush=True)
        if does == "throw":
            raise RuntimeError(f"{name} is out of paper")

    return app.task(name=name, **options)(handle)


def minutely(task, **options):
    return app.periodic(cron="* * * * *", **options)(task)


async def defer_by_hand():
    """The application's own jobs, which neither prove a schedule nor fail it."""
    while True:
        await asyncio.sleep(60 - (time.time() - 30) % 60)
        await app.tasks["also_by_hand"].defer_async(does="throw")
        await app.tasks["throws_unless_by_hand"].defer_async(does="finish")


minutely(task("works"), task_kwargs={"card": "private-4111"})
if schema == "public":
    minutely(task("throws", ["throw"]))
    minutely(task("also_by_hand"))
    minutely(task("throws_unless_by_hand", ["throw"]))
    minutely(task("retried", ["throw", "finish"], retry=1))
    minutely(task("backs_off", ["throw"], retry=procrastinate.RetryStrategy(max_attempts=5, wait=3600)))
    minutely(task("no_worker", queue="idle", queueing_lock="no_worker"))
    minutely(shared := task("shared"), periodic_id="good", task_kwargs={"does": "finish"})
    minutely(shared, periodic_id="bad", task_kwargs={"does": "throw"})
elif schema == "deleted":
    minutely(task("recovered", ["throw", *["finish"] * 99]))
elif schema != "stopped":
    minutely(task("hangs", ["hang" if is_first_boot else "finish"], lock="hangs", priority=-1))


async def main():
    async with app.open_async():
        if is_first_boot:
            await app.connector.execute_query_async(f"CREATE SCHEMA IF NOT EXISTS {schema}")
            await app.schema_manager.apply_schema_async()
        by_hand = asyncio.create_task(defer_by_hand() if schema == "public" else asyncio.sleep(0))
        await app.run_worker_async(queues=["default"], delete_jobs="successful" if schema == "deleted" else "never")
        by_hand.cancel()


asyncio.run(main())
