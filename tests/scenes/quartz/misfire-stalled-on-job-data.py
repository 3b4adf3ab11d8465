# A release changes a class whose object is in a job's data. The job's own class is there, and the misfire handler fails
# on that trigger in every pass all the same.
from lib import EVERY_SECOND, PAST_THRESHOLD, Node, now, ready, ticks, until

old = Node("old-release")
old.do("job", name="send-report", type="Plain", millis=0, object="yes")
old.do("trigger", name="send-report-trigger", group="DEFAULT", job="send-report", cron=EVERY_SECOND, start=now() - 5000)
old.schedule("send-invoices")
old.kill()
new = Node("new-release", misfire_ms=3000, env={"RELEASE": "2"})
until(lambda: new.late("send-invoices") > PAST_THRESHOLD + 0.5)
new.do("start")
new.schedule("heartbeat")
until(lambda: ticks("heartbeat"))
ready([("overdue-task", "send-report"), ("overdue-task", "send-invoices")], says="job data")
