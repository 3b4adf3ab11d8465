# A long run takes the only thread. Nothing else starts until it ends, and it is within its limit.
import time

from lib import PAST_THRESHOLD, Node, count, ready, until

node = Node("node-a", threads=1)
node.schedule("heartbeat")
node.do("start")
until(lambda: count("heartbeat"))
node.schedule("month-end", "Serial", 600_000, every=3_600_000)
until(lambda: count("month-end"))
time.sleep(PAST_THRESHOLD + 1)
ready(flags=["--grace", "2s"])
