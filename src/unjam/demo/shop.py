"""A small application on the real BullMQ, with its own Redis, that jams in four ways.

It runs as a process of its own: `python -m unjam.demo.shop SERVER_PROGRAM FOLDER`. It prints its Redis URL once it is
jammed, then the name of each job that it finishes. When its stdin closes, it stops the server and exits, so nothing
outlives the demo, however that ends.
"""

import asyncio
import os
import socket
import subprocess
import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from threading import Thread
from typing import Any, NoReturn

from bullmq import Queue, Worker
from redis.asyncio import Redis

EVERY_SECOND = {"every": 1000}
KEEP_A_FEW = {"removeOnComplete": {"count": 100}}


class Shop:
    def __init__(self, url: str) -> None:
        self.url = url
        self.runs: Counter[str] = Counter()
        self.queues: list[Any] = []
        self.is_jammed = False

    async def jam(self) -> None:
        await asyncio.gather(self.healthy(), self.blocked_id(), self.hung_job(), self.lost_tick(), self.not_found())
        self.is_jammed = True
        print(self.url, flush=True)
        await asyncio.Event().wait()

    async def healthy(self) -> None:
        queue = self.queue("housekeeping")
        await queue.upsertJobScheduler("heartbeat", EVERY_SECOND, opts=KEEP_A_FEW)
        await queue.upsertJobScheduler("nightly-report", {"pattern": "0 2 * * *", "tz": "UTC"})

    async def blocked_id(self) -> None:
        """Keeps adding a fixed id whose finished record is never trimmed, since nothing else finishes."""
        queue = self.queue("analytics")

        async def keep_adding() -> None:
            while True:
                await queue.add("compute-cohorts", {}, {"jobId": "cohorts", "removeOnComplete": {"age": 1}})
                await asyncio.sleep(0.5)

        self._adding = asyncio.create_task(keep_adding())
        await self.has_run("compute-cohorts")

    async def hung_job(self) -> None:
        """Starts a run that never returns and holds the worker's only slot, so the other schedule starves."""
        hangs = asyncio.Event()

        async def handle(name: str) -> None:
            if name == "export-feed":
                hangs.set()
                await asyncio.Event().wait()

        queue = self.queue("feeds", handle)
        await queue.upsertJobScheduler("update-rates", EVERY_SECOND)
        await self.has_run("update-rates")
        await queue.upsertJobScheduler("export-feed", EVERY_SECOND)
        await hangs.wait()

    async def lost_tick(self) -> None:
        """Deletes a tick, as an eviction does. Each tick arms the next, so that ends the schedule."""
        await self.queue("mail").upsertJobScheduler("send-reminders", EVERY_SECOND, opts=KEEP_A_FEW)
        await self.has_run("send-reminders")
        async with Redis.from_url(self.url, decode_responses=True) as redis:
            while not (popped := await redis.zpopmin("bull:mail:delayed")):
                await asyncio.sleep(0.02)
            await redis.delete(f"bull:mail:{popped[0][0]!s}")

    async def not_found(self) -> None:
        """Lets a worker take a job whose definition it never loaded."""

        async def handle(name: str) -> None:
            raise LookupError(f'Workflow with id "job-{name}" not found')

        queue = self.queue("workflows", handle)
        await queue.add("inventory-sync", {})
        while not await queue.getJobCountByTypes("failed"):
            await asyncio.sleep(0.02)

    def queue(self, name: str, handle: Callable[[str], Awaitable[None]] | None = None) -> Any:
        """Makes a queue with a worker."""

        async def process(job: Any, token: str) -> None:
            if handle:
                await handle(job.name)

        # By default it waits for a job as long as redis-py waits for a reply, and sleeps 15 s if that times out.
        Worker(name, process, {"connection": self.url, "drainDelay": 1}).on("completed", self.count_run)
        self.queues.append(Queue(name, {"connection": self.url}))
        return self.queues[-1]

    def count_run(self, job: Any, result: object) -> None:
        self.runs[job.name] += 1
        if self.is_jammed:
            print(job.name, flush=True)

    async def has_run(self, name: str) -> None:
        while not self.runs[name]:
            await asyncio.sleep(0.02)


def main(program: str, folder: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--loglevel", "notice"]
    server = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)

    def stop(status: int) -> NoReturn:
        server.kill()
        server.wait()
        os._exit(status)  # The hung job would hold up an orderly exit for ever.

    def stop_with_the_demo() -> None:
        sys.stdin.read()
        stop(0)

    Thread(target=stop_with_the_demo, daemon=True).start()
    try:
        line = ""
        for line in server.stdout or ():
            if "ready to accept" in line.lower():
                asyncio.run(Shop(f"redis://127.0.0.1:{port}").jam())
        print(f"{program} did not start: {line.strip()}", file=sys.stderr, flush=True)
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
    finally:
        stop(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
