# A scheduler without clustering writes no check-ins and takes no row lock. The stale check-in is from the days
# when it was clustered: nothing will ever remove it. One job throws on every run, which leaves no trace, and one has
# no trigger.
import time

from lib import FAILOVER, Node, ready, ticks, until

earlier = Node("node-a")
earlier.do("start")
earlier.do("shutdown")
earlier.kill()
stopped = time.monotonic()
node = Node("NON_CLUSTERED", clustered=False, misfire_ms=60_000)
node.schedule("heartbeat")
node.do("job", name="push-metrics", type="Plain", millis=0, throws="always")
node.do("trigger", name="push-metrics-trigger", group="DEFAULT", job="push-metrics", every=1000)
node.do("job", name="reindex-on-demand", type="Plain", millis=0)
node.do("start")
until(lambda: time.monotonic() - stopped > FAILOVER + 2.5)
ready(check=lambda: ticks("heartbeat", "push-metrics"))
