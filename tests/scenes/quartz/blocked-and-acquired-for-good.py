# One trigger is BLOCKED and one ACQUIRED, and neither has a fired row, so no node will ever release them.
# Only rare races lead here: both states are SET BY HAND. The rest of the cluster is well.
# Repair: under TRIGGER_ACCESS, set them to WAITING if there is still no fired row.
from lib import PAST_THRESHOLD, Node, count, happens, ready, ticks, until

JOBS = ("sync-stock", "send-invoices")

node = Node("node-a", misfire_ms=60_000)
node.schedule("sync-stock", "Serial")
node.schedule("send-invoices", every=1000)
node.schedule("heartbeat")
node.do("start")
until(lambda: all(map(count, JOBS)))
node.do("standby")
for job, state in (("sync-stock", "BLOCKED"), ("send-invoices", "ACQUIRED")):
    wedge = (
        f"UPDATE QRTZ_TRIGGERS SET TRIGGER_STATE = '{state}' WHERE JOB_NAME = '{job}' AND TRIGGER_STATE = 'WAITING'"
        f" AND NOT EXISTS (SELECT 1 FROM QRTZ_FIRED_TRIGGERS WHERE TRIGGER_NAME = '{job}-trigger')"
    )
    until(lambda wedge=wedge: not node.sql("SELECT ENTRY_ID FROM QRTZ_FIRED_TRIGGERS") and node.sql(wedge) == ["1"])
node.do("start")
until(lambda: min(map(node.late, JOBS)) > PAST_THRESHOLD and ticks("heartbeat"))
ready(
    [("trigger-blocked", job) for job in JOBS],
    repair="safe",
    check=lambda: ticks(*JOBS) and happens(lambda: max(map(node.late, JOBS)) < 1, within=10),
)
