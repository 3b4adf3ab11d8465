# The application rebuilds its triggers with getTriggerBuilder(), which keeps their start of a month ago. Until the next
# misfire pass they are a month late and have never fired.
from lib import Node, now, ready, ticks, until

JOBS = {"send-digest": {"cron": "0 0 2 * * ?"}, "sync-stock": {"every": 3_600_000}}

node = Node("node-a", misfire_ms=600_000)
node.schedule("heartbeat")
for job, when in JOBS.items():
    node.schedule(job, start=now() - 30 * 86_400_000, **when)
node.do("start")
until(lambda: all(node.late(job) < 86_400 for job in JOBS) and ticks("heartbeat"))
for job in JOBS:
    node.do("rebuild", name=f"{job}-trigger", group="DEFAULT")
assert node.late("sync-stock") > 86_400
ready(flags=[], statuses={"sync-stock": "unknown"})
