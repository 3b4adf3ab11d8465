"""cds 10.0.3: a daily job is killed in mid-run. A boot moves its row to tomorrow and leaves it at `processing`."""

import json

from lib import ago, db, now, ready

db.execute("""CREATE TABLE cds_outbox_Messages (ID TEXT PRIMARY KEY, timestamp TEXT, target TEXT, msg TEXT,
  attempts INTEGER DEFAULT 0, "partition" INTEGER, lastError TEXT, lastAttemptTimestamp TEXT,
  status TEXT, task TEXT, appid TEXT)""")
due = ago(hours=-21)[:14] + "00:00.000Z"
every = f"0 {int(due[11:13])} * * *"
message = json.dumps(
    {"service": "CronService", "event": "cron.nightly", "data": {}, "queue": {"task": "nightly", "every": every}}
)
db.execute(
    "INSERT INTO cds_outbox_Messages VALUES ('a1', ?, 'queue', ?, 0, 0, NULL, NULL, 'processing', 'nightly', NULL)",
    (due, message),
)
assert due > now.isoformat()


def is_released():
    return db.execute("SELECT status, timestamp FROM cds_outbox_Messages").fetchall() == [(None, due)]


ready([{"kind": "outbox-wedge", "id": "nightly"}], is_released, repair="confirm")
