# The only job throws on every run. The store cannot show that, so it is no finding, and the job is not `ok`.
from lib import EVERY_SECOND, Node, count, ready, until

node = Node("node-a")
node.schedule("export-orders", cron=EVERY_SECOND, throws="yes")
node.do("start")
until(lambda: count("export-orders") >= 6)
ready(flags=[], statuses={"export-orders": "unproved|running"})
