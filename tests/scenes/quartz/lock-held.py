# An open transaction keeps the row TRIGGER_ACCESS. The node checks in, and claims a trigger that it cannot fire.
from lib import PAST_THRESHOLD, Node, count, ready, ticks, until

node = Node("node-a", misfire_ms=60_000)
node.schedule("heartbeat")
node.do("start")
until(lambda: count("heartbeat"))
node.sql("START TRANSACTION")
node.sql("SELECT LOCK_NAME FROM QRTZ_LOCKS WHERE LOCK_NAME = 'TRIGGER_ACCESS' FOR UPDATE")
observer = Node("observer")
until(lambda: observer.late("heartbeat") > PAST_THRESHOLD)
ready([("scheduler-down", None)], allow=["overdue-task", "stuck-active"], check=lambda: ticks("heartbeat"))
