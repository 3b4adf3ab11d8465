# Someone deletes a trigger's row in CRON_TRIGGERS. Quartz fails to load it on every pass, and claims nothing behind it.
# Repair: set it to ERROR, since it can never fire. The others then go on.
from lib import PAST_THRESHOLD, Node, count, ready, ticks, until

node = Node("node-a")
node.schedule("legacy-export", cron="* * * * * ?", misfire="ignore")
node.schedule("heartbeat")
node.do("start")
until(lambda: count("heartbeat"))
node.sql("DELETE FROM QRTZ_CRON_TRIGGERS WHERE TRIGGER_NAME = 'legacy-export-trigger'")
until(lambda: node.late("legacy-export") > 2 * PAST_THRESHOLD)
ready(
    [("dangling-reference", "legacy-export")],
    allow=["scheduler-down", "overdue-task"],
    repair="safe",
    check=lambda: ticks("heartbeat"),
)
