# Both nodes are 90 s behind the database. They agree with each other, so neither is taken for dead.
from lib import FOR_EVER, Node, clock, count, ready, ticks, until

nodes = [Node(name, env=clock(-90)) for name in ("node-a", "node-b")]
nodes[0].schedule("heartbeat")
nodes[0].schedule("export", "Serial", FOR_EVER, every=3_600_000)
for node in nodes:
    node.do("start")
until(lambda: ticks("heartbeat"))
nodes[0].do("run_now", job="export")
until(lambda: count("export"))
ready(flags=[], never_shows="has checked in since")
