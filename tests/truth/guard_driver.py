"""The truth test's driver for the guard: each job has a scheduler of its own, in one or two real processes."""

import asyncio
import json
import math
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

from unjam.runlog import guard

HEALTHY_JOBS = 4
REAL_PACE = os.environ.get("TRUTH_PACE") == "real"
CADENCES = (
    [(30, None), (60, "* * * * *"), (120, "*/2 * * * *")]
    if REAL_PACE
    else [(1.3, None), (1.5, None), (1, "* * * * * *")]
)
RUNTIMES = (0.1, 5, 20) if REAL_PACE else (0, 0.02, 0.2)
LEASES = ("30s",) if REAL_PACE else ("3s", "30s")

# Forking saves each process the second that importing unjam takes.
processes = multiprocessing.get_context("fork")


def throw():
    raise ConnectionError("upstream answered 503")


def time_out():
    time.sleep(0.7)
    raise TimeoutError


def kill_itself():
    os.kill(os.getpid(), signal.SIGKILL)


def hang():
    threading.Event().wait()


IN_THE_JOB = {
    "throws": throw,
    "times out": time_out,
    "exits with status 1": lambda: sys.exit(1),
    "hangs": hang,
    "killed in mid-run": kill_itself,
    "killed in every run, and restarted": kill_itself,
    "frozen in mid-run": lambda: os.kill(os.getpid(), signal.SIGSTOP),
}
IN_THE_SCHEDULER = {"scheduler hangs": hang, "scheduler killed between runs": kill_itself}


@contextmanager
def logged_run(name, will_retry):
    run = uuid.uuid4().hex

    def write(event):
        with Path(os.environ["TRUTH_LOG"]).open("a") as log:
            log.write(json.dumps({"at": time.time(), "schedule": name, "run": run, "event": event}) + "\n")

    write("start")
    try:
        yield
    except BaseException:
        write("retry" if will_retry else "failure")
        raise
    write("success")


def draw_job(draw, number, fault):
    every, cron = draw.choice(CADENCES)
    return {
        "name": f"job-{number}",
        "fault": fault,
        "every": every,
        "cron": cron,
        "offset": draw.uniform(0, 0.4),
        "runtime": draw.choice(RUNTIMES),
        "lease": draw.choice(LEASES),
        "keep": draw.choice(["1s", "30d"]),
        "style": draw.choice(["decorator", "with", "async"]),
        "instances": draw.choice([1, 1, 1, 2]),
        "flaky": draw.random() < 0.2,
        "expect": draw.random() < 0.2,
    }


class Scheduler:
    """Starts one job under the guard at each of its ticks."""

    def __init__(self, job, broken, has_run):
        self.job, self.broken, self.has_run = job, broken, has_run

    def run_forever(self):
        job = self.job
        cadence = {"cron": job["cron"], "timezone": "UTC"} if job["cron"] else {"every": f"{job['every']}s"}
        self.guard = guard(job["name"], os.environ["DATABASE_URL"], lease=job["lease"], keep=job["keep"], **cadence)
        while True:
            self.cause(IN_THE_SCHEDULER)
            for will_retry in [True, False] if job["flaky"] else [False]:
                with suppress(guard.Busy, ConnectionError, TimeoutError, SystemExit):
                    self.start(will_retry)
            self.has_run.value = True
            next_tick = (math.floor(time.time() / job["every"]) + 1) * job["every"]
            time.sleep(max(0, next_tick + job["offset"] - time.time()))

    def cause(self, faults):
        if self.broken.value and self.job["fault"] in faults:
            faults[self.job["fault"]]()

    def start(self, will_retry):
        async def guarded():
            async with self.guard:
                self.work(will_retry)

        match self.job["style"]:
            case "decorator":
                self.guard(self.work)(will_retry)
            case "with":
                with self.guard:
                    self.work(will_retry)
            case "async":
                asyncio.run(guarded())

    def work(self, will_retry):
        with logged_run(self.job["name"], will_retry):
            self.cause(IN_THE_JOB)
            if will_retry:
                throw()
            time.sleep(self.job["runtime"])


def supervise(scheduler):
    while True:
        process = processes.Process(target=scheduler.run_forever)
        process.start()
        process.join()


def main():
    draw = random.Random(os.environ["TRUTH_SEED"])
    faults = [None] * HEALTHY_JOBS + ([] if REAL_PACE else [*IN_THE_JOB, *IN_THE_SCHEDULER])
    jobs = [draw_job(draw, number, fault) for number, fault in enumerate(faults)]
    # Flags without locks, since a killed process would never give a lock back.
    broken = processes.RawValue("b", False)
    schedulers = [Scheduler(job, broken, processes.RawValue("b", False)) for job in jobs]
    for scheduler in schedulers:
        is_supervised = scheduler.job["fault"] == "killed in every run, and restarted"
        for _ in range(scheduler.job["instances"]):
            processes.Process(target=supervise if is_supervised else Scheduler.run_forever, args=[scheduler]).start()
    # A job is known to the guard from its first run on.
    while not all(scheduler.has_run.value for scheduler in schedulers):
        time.sleep(0.05)

    shown = ("name", "every", "fault", "expect")
    schedules = [{key: job[key] for key in shown} | {"since": time.time(), "setup": job} for job in jobs]
    print(json.dumps({"schedules": schedules}), flush=True)
    for line in sys.stdin:
        if line.strip() == "break":
            broken.value = True
            print(json.dumps({"broken": True}), flush=True)
    if os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
