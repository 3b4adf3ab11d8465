"""The truth test's driver for Quartz: a cluster of two nodes, and a scheduler for each fault that stops a whole one."""

import json
import os
import random
import sys
import threading
import time
from pathlib import Path

from tests.scenes.quartz import lib

REAL_PACE = os.environ.get("TRUTH_PACE") == "real"
AS_SHIPPED = os.environ.get("TRUTH_SETTINGS") == "default"  # No cluster, and the default misfire instruction.
HEALTHY_JOBS = 10 if REAL_PACE else 6
CADENCES = (
    [(30, None), (60, "0 * * * * ?"), (120, "0 0/2 * ? * 1-7"), (180, None)]
    if REAL_PACE
    else [(1.3, None), (1.5, None), (1, "* * * * * ?"), (2, "0/2 * * ? * *")]
)
RUNTIMES = (100, 5_000, 20_000, 81_000) if REAL_PACE else (0, 20, 200)
REDEPLOY_EVERY = 200


def replaced(**changes):
    return lambda node, job: node.do(
        "job", **{"name": job["name"], "type": job["type"], "millis": job["millis"], **changes}
    )


def wedged(state):
    def wedge(node, job):
        statement = (
            f"UPDATE QRTZ_TRIGGERS SET TRIGGER_STATE = '{state}' WHERE JOB_NAME = '{job['name']}' AND NOT EXISTS"
            f" (SELECT 1 FROM QRTZ_FIRED_TRIGGERS WHERE TRIGGER_NAME = '{job['name']}-trigger')"
        )
        node.do("pause_job", job=job["name"])
        lib.until(lambda: node.sql(statement) == ["1"])

    return wedge


def lose_schedule(node, job):
    table = "QRTZ_CRON_TRIGGERS" if job["cron"] else "QRTZ_SIMPLE_TRIGGERS"
    node.sql(f"DELETE FROM {table} WHERE TRIGGER_NAME = '{job['name']}-trigger'")


IN_THE_CLUSTER = {
    "throws": replaced(throws="always"),
    "unschedules itself": replaced(throws="unschedule"),
    "serial job hangs": replaced(type="Serial", millis=lib.FOR_EVER),
    "cannot be built": replaced(type="Unbuildable"),
    "left BLOCKED": wedged("BLOCKED"),
    "left ACQUIRED": wedged("ACQUIRED"),
    "job paused": lambda node, job: node.do("pause_job", job=job["name"]),
    "group paused": lambda node, job: node.do("pause_group", group=job["name"]),
    "unscheduled": lambda node, job: node.do("unschedule", name=f"{job['name']}-trigger", group=job["name"]),
}
ALONE = {
    "killed": lambda node, job: node.kill(),
    "standby": lambda node, job: node.do("standby"),
    "takes every thread": replaced(type="Plain", millis=lib.FOR_EVER),
    "listener throws": lambda node, job: (replaced(type="Serial")(node, job), node.do("failing_listener")),
    "schedule's row deleted": lose_schedule,
}


def write_log(word, job, run, at):
    with Path(os.environ["TRUTH_LOG"]).open("a") as log:
        log.write(json.dumps({"at": at, "schedule": job, "run": run, "event": word.replace("run", "start")}) + "\n")


def draw_job(draw, number, fault):
    every, cron = draw.choice(CADENCES)
    return {
        "name": f"job-{number}",
        "fault": fault,
        "every": every,
        "cron": cron,
        "type": draw.choice(["Plain", "Serial"]),
        "millis": draw.choice(RUNTIMES),
        "misfire": draw.choice(["smart", "skip"] if cron and not AS_SHIPPED else ["smart"]),
        "expect": fault == "unscheduled" or draw.random() < 0.2,
        "leaves_no_trace": fault in ("throws", "takes every thread"),
        "fault_is_a_pause": fault in ("job paused", "group paused"),
        "clustered": draw.random() < 0.5 and not AS_SHIPPED,
    }


def start_node(name, **options):
    node = lib.Node(name, default_timers=REAL_PACE, **{"threads": 20, **options})
    node.do("start")
    return node


def redeploy(nodes):
    """Shuts each node down in turn, and starts its successor."""
    for number in range(len(nodes), sys.maxsize):
        time.sleep(REDEPLOY_EVERY)
        old = nodes.pop(0)
        nodes.append(start_node(f"node-{number}"))
        old.do("shutdown")
        old.kill()


def main():
    draw = random.Random(os.environ["TRUTH_SEED"])
    lib.listeners.append(write_log)
    faults = [None] * HEALTHY_JOBS + ([] if REAL_PACE else [*IN_THE_CLUSTER, *draw.sample(sorted(ALONE), 3)])
    jobs = [draw_job(draw, number, fault) for number, fault in enumerate(faults)]
    cluster = [] if AS_SHIPPED else [start_node(f"node-{number}") for number in range(2)]
    single = start_node("NON_CLUSTERED", scheduler="single", clustered=False) if REAL_PACE or AS_SHIPPED else None
    nodes = {}
    for job in jobs:
        node = cluster[0] if job["clustered"] or not single else single
        if job["fault"] in ALONE:
            node = start_node(job["name"], scheduler=job["name"], clustered=job["clustered"], threads=2)
        nodes[job["name"]] = node
    for job in jobs:
        when = {"cron": job["cron"]} if job["cron"] else {"every": int(job["every"] * 1000)}
        nodes[job["name"]].schedule(
            job["name"], job["type"], job["millis"], job["name"], misfire=job["misfire"], **when
        )
    if REAL_PACE:
        threading.Thread(target=redeploy, args=[cluster], daemon=True).start()
    else:
        lib.until(lambda: all(lib.count(job["name"]) for job in jobs))

    shown = ("name", "every", "fault", "expect", "leaves_no_trace", "fault_is_a_pause")
    schedules = [{key: job[key] for key in shown} | {"since": time.time(), "setup": job} for job in jobs]
    print(json.dumps({"schedules": schedules}), flush=True)
    for line in sys.stdin:
        if line.strip() == "break":
            for job in (job for job in jobs if job["fault"]):
                (IN_THE_CLUSTER | ALONE)[job["fault"]](nodes[job["name"]], job)
            print(json.dumps({"broken": True}), flush=True)


if __name__ == "__main__":
    main()
