"""As in django-apscheduler, the start is a timestamp and the finish a number. Closing must keep each form."""

from lib import ago, db, mapped, now, ready

db.execute("CREATE TABLE runs (id INTEGER PRIMARY KEY, job TEXT, status TEXT, started_at datetime, finished decimal)")
rows = [("SUCCESS", ago(minutes=1), round(now.timestamp() - 59, 2)), ("RUNNING", ago(hours=2), None)]
db.executemany("INSERT INTO runs (job, status, started_at, finished) VALUES ('report', ?, ?, ?)", rows)


def is_closed():
    status, finished = db.execute("SELECT status, finished FROM runs WHERE id = 2").fetchone()
    return status == "FAILED" and isinstance(finished, int | float) and abs(finished - now.timestamp()) < 3 * 3600


ready(
    [{"kind": "orphaned-run", "id": "report"}],
    is_closed,
    repair="safe",
    config=mapped('table = "runs"\nfinished = "finished"\nrepair = true'),
)
