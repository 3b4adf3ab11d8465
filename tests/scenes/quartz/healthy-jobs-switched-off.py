# Healthy. The owner has switched two jobs off in the usual ways: the framework pauses the job of a disabled method,
# and another has a cron that is parked in 2099. No group is paused, and the other jobs fire.
from lib import Node, count, ready, until

node = Node("node-a")
node.schedule("heartbeat")
node.schedule("legacy-sync")
node.schedule("year-end-close", cron="0 0 0 1 1 ? 2099")
node.do("start")
until(lambda: count("legacy-sync"))
node.do("pause_job", job="legacy-sync")
until(lambda: node.late("legacy-sync") > 5)
ready(statuses={"legacy-sync": "paused"})
