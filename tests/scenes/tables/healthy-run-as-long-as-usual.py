"""Each of the last thirty nightly runs took three hours. Tonight's is ninety minutes old and must be left alone."""

from lib import ago, db, mapped, ready

db.execute("CREATE TABLE runs (id INTEGER PRIMARY KEY, job TEXT, status TEXT, started_at TEXT, ended_at TEXT)")
rows = [("SUCCESS", ago(days=n, minutes=90), ago(days=n, minutes=-90)) for n in range(1, 31)]
db.executemany(
    "INSERT INTO runs (job, status, started_at, ended_at) VALUES ('etl', ?, ?, ?)",
    [*rows, ("RUNNING", ago(minutes=90), None)],
)


def is_untouched():
    return db.execute("SELECT count(*) FROM runs WHERE status = 'RUNNING'").fetchone() == (1,)


ready([], is_untouched, repair="harmless", config=mapped('table = "runs"\nfinished = "ended_at"'))
