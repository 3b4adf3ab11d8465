# One node's clock is 90 s behind. Its check-ins always look stale, so its peer takes it for dead and recovers its runs:
# a serial job that asks for recovery runs on both nodes at once. The slow node keeps putting its row back.
from lib import FOR_EVER, Node, clock, count, ready, runs, ticks, until

# With a thread to spare, the slow node could take the recovery run itself.
slow = Node("node-slow", env=clock(-90), misfire_ms=60_000, threads=1)
slow.do("job", name="settle-payments", type="Serial", millis=FOR_EVER, recover="yes")
slow.do("trigger", name="settle-payments-trigger", group="DEFAULT", job="settle-payments", every=3_600_000)
slow.do("start")
until(lambda: count("settle-payments"))
peer = Node("node-true", misfire_ms=60_000)
peer.schedule("heartbeat")
peer.do("start")
until(lambda: count("settle-payments") == 2 and ticks("heartbeat"))
assert {node for job, node, _ in runs if job == "settle-payments"} == {"node-slow", "node-true"}
ready([("clock-skew", None)], says="clock of node-slow is 1m.*settle-payments", flags=[])
