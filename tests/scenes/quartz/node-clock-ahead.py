# One node's clock is a minute ahead, so it takes its peer for dead. The peer's serial job asks for no recovery. It is
# freed, and its next tick runs beside the first. Quartz's timers are the default ones.
import time

from lib import FOR_EVER, Node, clock, count, ready, until

true = Node("node-true", default_timers=True)
fast = Node("node-fast", env=clock(60), default_timers=True)
true.schedule("settle-payments", "Serial", FOR_EVER)
true.do("start")
until(lambda: count("settle-payments"))
time.sleep(3)  # The peer's row lasts from its check-in to this node's. A scan on a busy machine can miss a short gap.
fast.do("start")
until(lambda: count("settle-payments") >= 2)
ready([("clock-skew", None)], says="clock of node-fast is .* ahead of the database", flags=[])
