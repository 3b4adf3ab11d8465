"""Records what a released commit writes, for tests/released: `.venv/bin/python -m scripts.record_release COMMIT`.

It installs that commit with its own pinned packages, jams real stores, lets it watch and repair them, and saves its
state and the stores. It needs git history and `make tools`; the tests need neither the history nor Node. Run it only
to add a release or a case, since nothing in a later release changes what an earlier one wrote.
"""

import json
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

from scripts.record_release_scenes import record_scenes
from tests.released.recording import FIRST, FIRST_FAULTS, RECORDINGS, Addresses, handle_of, moved, shifted
from tests.released.stores import PostgresStore, RedisStore, SqliteStore, changes_between, unpacked
from tests.support.command import Unjam
from tests.support.programs import CHECKOUT, postgres_folder
from tests.support.scenes import node
from tests.support.servers import PostgresServer, RedisServer
from tests.support.waiting import wait_until
from tests.watch.receiver import Receiver
from tests.watch.serving import Served, form_at

# The entry's name in the tests: the source, and the kind, queue and job of the finding.
REPAIRS = {
    "free-ids": ("shop", "blocked-job-id", "cohorts", "compute"),
    "remove-failures": ("shop", "exhausted-retries", "mail", "receipt"),
    "remove-not-found": ("shop", "orphaned-not-found", "flows", "import-prices"),
    "remove-dangling-ids": ("shop", "dangling-reference", "reminders", None),
    "release-dedup-key": ("shop", "stale-dedup-key", "sync", None),
    "requeue-from-active": ("shop", "abandoned-active", "video", "transcode"),
    "requeue-from-paused": ("shop", "stranded-job", "thumbnails", None),
    "requeue-from-nowhere": ("shop", "stranded-job", "labels", None),
    "wake-workers": ("shop", "pending-too-long", "search", "index"),
    "resume": ("shop", "queue-paused", "uploads", None),
    "lift-cap": ("shop", "concurrency-zero", "reports", None),
    "re-arm": ("shop", "scheduler-not-armed", "beats", "heartbeat"),
    "remove-schedule": ("shop", "leftover-schedule", "medusa-workflows-jobs", "legacy-cleanup"),
    "unwedge": ("erp", "outbox-wedge", None, "import-orders"),
    "revive": ("erp", "dead-letter", None, "send-invoices"),
    "close-run-in-mapped-table": ("erp", "orphaned-run", None, "rebuild-index"),
    "close-guarded-run": ("erp", "orphaned-run", None, "reindex"),
    "close-run-in-schema-of-url": ("tenant-a", "orphaned-run", None, "count-stock"),
    "unwedge-in-configured-schema": ("tenant-b", "outbox-wedge", None, "post-ledger"),
}
STORE_OF = {"shop": "redis", "erp": "sqlite", "tenant-a": "postgres", "tenant-b": "postgres"}

# Runs the release under a made-up user and host. KILL_AT ends it as a crash would, in the middle of a repair.
LAUNCHER = """#!{python}
import getpass, importlib.metadata, os, pkgutil, signal, socket, sys

getpass.getuser, socket.gethostname = lambda: "oncall", lambda: "app.invalid"
if sys.argv[1] == "python":
    sys.exit(exec(sys.argv[2]))
if moment := os.environ.get("KILL_AT"):
    owner, name = {write!r} if moment == "before the write" else ("unjam.state.journal.Journal", "record")
    setattr(pkgutil.resolve_name(owner), name, lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
importlib.metadata.entry_points(group="console_scripts")["unjam"].load()()
"""

GUARDED_JOBS = """
from contextlib import suppress
from unjam.runlog import guard

where = {{"url": {url!r}, "schema": {schema!r}}}
with guard("nightly-export", cron="0 3 * * *", timezone="Europe/Berlin", **where): pass
with guard("four-fields", cron={four_fields!r}, timezone="UTC", **where): pass
with suppress(OSError), guard("upload-backup", every="1h", **where): raise OSError("the disk is full")
with guard("reindex", lease="1s", **where): os._exit(0)
"""

REFUNDS_STOP = """
import { queue } from './lib.mjs';

const refunds = queue('refunds', { prefix: 'billing' });
await refunds.setGlobalConcurrency(0);
await refunds.add('refund', {});
"""

# As `cds deploy` makes them.
CAP_TABLES = {
    "cds_outbox_Messages": """ID varchar(36) PRIMARY KEY, timestamp {time}, target varchar(255), msg text,
        attempts integer DEFAULT 0, "partition" integer DEFAULT 0, lastError text, lastAttemptTimestamp {time},
        status varchar(23), task varchar(255), appid varchar(255)""",
    "app_PipelineLog": """ID varchar(36) PRIMARY KEY, pipelineType varchar(20), status varchar(10), startedAt {time},
        finishedAt {time}, durationMs integer, errorDetails text, metadata text""",
    "app_JobLastRun": """jobName varchar(100) PRIMARY KEY, lastSuccessAt {time}, lastErrorAt {time},
        lastErrorMessage text""",
}
TASK_RUNS = """run_id integer PRIMARY KEY, kind text, task text, state text, began_at text, ended_at text,
    took_ms integer, message text"""


def install_release(commit, folder):
    """Returns the path of its `unjam`."""
    source, environment, program = folder / "source", folder / "venv", folder / "unjam"
    source.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x"], cwd=source, input=archive, check=True)
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    pip = [environment / "bin" / "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "--constraint", "constraints.txt", ".[postgres]"], cwd=source, check=True)
    write = ("unjam.cap.system.Outbox", "make") if commit == FIRST else ("unjam.stores.sql.edits.Edits", "apply")
    program.write_text(LAUNCHER.format(python=environment / "bin" / "python", write=write))
    program.chmod(0o755)
    return program


def in_hours(hours):
    return (datetime.now(UTC) + timedelta(hours=hours)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def insert(store, table, **row):
    values = ", ".join(f"'{value}'" for value in row.values())
    store.sql(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({values})")


def schedule(store, task, every, due_in_hours, prefix="", **columns):
    queue = {"task": task, "every": every}
    message = json.dumps({"service": "CronService", "event": f"cron.{task}", "data": {}, "queue": queue})
    row = {"ID": f"row-of-{task}", "timestamp": in_hours(due_in_hours), "target": "queue", "msg": message, "task": task}
    insert(store, f"{prefix}cds_outbox_Messages", **row, **columns)


def open_run(store, job, prefix=""):
    row = {"ID": f"run-of-{job}", "pipelineType": "SCHEDULED_JOB", "status": "RUNNING", "startedAt": in_hours(-3)}
    insert(store, f"{prefix}app_PipelineLog", **row, metadata=json.dumps({"jobName": job}))


def stage_sqlite(store):
    for table, columns in CAP_TABLES.items():
        store.sql(f"CREATE TABLE {table} ({columns.format(time='TIMESTAMP_TEXT')})")
    schedule(store, "import-orders", 600_000, -3, status="processing")
    schedule(store, "import-returns", 600_000, -3, status="processing")
    schedule(store, "send-invoices", 600_000, -3, attempts=20, lastAttemptTimestamp=in_hours(-2), lastError="no route")
    schedule(store, "update-prices", "0 0-24 * * *", 1)  # Only CAP's dialect has an hour 24.
    schedule(store, "fetch-rates", 7_200_000, 1)
    last_error = {"lastErrorAt": in_hours(-5), "lastErrorMessage": "the bank timed out"}
    insert(store, "app_JobLastRun", jobName="fetch-rates", lastSuccessAt=in_hours(-1), **last_error)
    for job in ("old-export", "sync-vendors"):
        insert(store, "app_JobLastRun", jobName=job, lastSuccessAt=in_hours(-30))
    store.sql(f"CREATE TABLE task_runs ({TASK_RUNS})")
    for number, (kind, job) in enumerate([("cron", "rebuild-index"), ("manual", "one-off")], 1):
        task = json.dumps({"name": job})
        insert(store, "task_runs", run_id=number, kind=kind, task=task, state="started", began_at=in_hours(-3))


def stage_postgres(store):
    """Two tenants with the same ids, so that a write to the wrong schema shows."""
    for schema in "ab":
        store.sql(f"CREATE SCHEMA {schema}")
        for table, columns in CAP_TABLES.items():
            store.sql(f"CREATE TABLE {schema}.{table} ({columns.format(time='timestamp')})")
        schedule(store, "post-ledger", 600_000, -3, f"{schema}.", status="processing")
        for task in (f"report-of-{schema}", "rotate-keys"):
            schedule(store, task, "0 8 * * *", 30 * 24, f"{schema}.")
        open_run(store, "count-stock", f"{schema}.")


def schema_on_postgres(url):
    dump = [postgres_folder() / "pg_dump", "--schema-only", "--no-owner", url]
    text = subprocess.run(dump, check=True, capture_output=True, text=True).stdout
    statements = re.findall(r"^(?:CREATE|ALTER) [^;]*", text, re.MULTILINE)
    return [" ".join(statement.split()) for statement in statements]


def finding_among(findings, kind, queue, job):
    matches = (f for f in findings if f["kind"] == kind and queue in (None, f["queue"]) and job in (None, f["job"]))
    return next(matches, None)


class Recorder:
    def __init__(self, commit, unjam, redis, postgres_url, receiver):
        self.commit, self.unjam, self.receiver = commit, unjam, receiver
        self.redis_url, self.postgres_url = redis.url, postgres_url
        self.state = SqliteStore(unjam.state)
        self.redis, self.sqlite = RedisStore(redis.client), SqliteStore(unjam.folder / "erp.db")
        self.postgres = PostgresStore(postgres_url)
        self.stores = {"redis": self.redis, "sqlite": self.sqlite, "postgres": self.postgres}
        self.addresses = Addresses(
            redis.url.removeprefix("redis://"), str(self.sqlite.path), postgres_url.partition("@")[2], receiver.url
        )
        self.entries = {}

    def run(self, *arguments, statuses=(0,), **options):
        done = self.unjam(*arguments, **options)
        assert done.returncode in statuses, f"{arguments}: {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def stage(self):
        self.addresses.write_application(self.commit, self.unjam.folder)
        stage_sqlite(self.sqlite)
        stage_postgres(self.postgres)
        four_fields = "0 3 * *" if self.commit == FIRST else "* 0 3 * *"  # Only the first release takes four.
        for url, schema in ((f"sqlite:///{self.sqlite.path}", None), (self.postgres_url, "b")):
            self.run("python", GUARDED_JOBS.format(url=url, schema=schema, four_fields=four_fields))
        node((RECORDINGS / "stage.mjs").read_text(encoding="utf-8"), self.redis_url)
        client = self.redis.client
        client.delete(*(key for key in client.scan_iter() if client.ttl(key) >= 0), "nothing")
        self.redis.connect_workers()

    def watch(self):
        """Fills the memory: two schedules vanish under the watcher's eyes, and two missing jobs are retired."""
        served = Served(self.unjam, "--allow-repairs")
        self.redis.remove_schedule("bull:cron:", "trial-cleanup")
        self.redis.remove_schedule("bull:medusa-workflows-jobs:", "schedule_job-export-feed")
        for job in ("trial-cleanup", "export-feed"):
            wait_until(lambda job=job: finding_among(served.findings(), "missing-schedule", None, job))
        for name, job in (("retire-expected", "old-newsletter"), ("retire-logged", "old-export")):
            finding = finding_among(served.findings(), "missing-schedule", None, job)
            served.press(f"findings/{finding['id']}/retire").raise_for_status()
            self.note(name)
        if self.commit != FIRST:
            self.snooze(served, "snooze-queue", "shop", "queue-paused")
            self.snooze(served, "snooze-in-schema-of-url", "tenant-a", "orphaned-run")
        assert served.stop() == 0

    def incidents(self):
        return [json.loads(row["record"]) for row in self.state.sql("SELECT record FROM unjam_incidents")]

    def snooze(self, served, name, source, kind):
        def snoozable():
            own = (each for each in self.incidents() if each["source"] == source and each.get("is_confirmed"))
            return [each["id"] for each in own if any(fault["kind"] == kind for fault in each["faults"].values())]

        path = f"incidents/{wait_until(snoozable)[0]}/snooze"
        answer = form_at(served.http, path) | {"length": "7d", "reason": f"{kind} can wait"}
        assert served.http.post(path, data=answer).status_code < 400
        self.note(name)

    def faults(self):
        """For each source, what the identities of its incidents' faults are digests of."""
        if self.commit == FIRST:
            return FIRST_FAULTS
        seen = [json.loads(row["record"]) for row in self.state.sql("SELECT record FROM unjam_last_seen")]
        scopes = {finding["scope"] for each in seen for finding in each["findings"]}
        stores, faults = self.addresses.stores(self.commit), {}
        for incident in self.incidents():
            for identity, fault in incident["faults"].items():
                kind, queue, job, key = map(fault.get, ("kind", "queue", "job", "job_key"))
                guesses = [(kind, key), *((kind, queue, job, scope) for scope in scopes)]
                [parts] = [each for each in guesses if handle_of(stores[incident["source"]], *each) == identity]
                faults.setdefault(incident["source"], []).append(parts)
        return faults

    def alert(self):
        """Four faults are alerted. A fifth begins while the destination is down."""
        served = Served(self.unjam, "billing", "tenant-a", "--alert", self.receiver.url)
        wait_until(lambda: len(self.receiver.alerts) == 4 and not self.state.sql("SELECT * FROM unjam_notices"))
        self.receiver.status = 500
        node(REFUNDS_STOP, self.redis_url)
        wait_until(lambda: self.receiver.refusals)
        assert served.stop() == 0

    def note(self, name, **about):
        [newest] = self.state.sql("SELECT max(id) AS id FROM unjam_entries")
        assert all(entry["id"] != newest["id"] for entry in self.entries.values()), f"{name} made no entry"
        self.entries[name] = newest | about

    def change(self, name, source, *arguments, **options):
        """Runs a command, and notes its entry and the keys or rows that it changed."""
        store = self.stores[STORE_OF[source]]
        before = store.contents()
        self.run(*arguments, **options)
        self.note(name, store=STORE_OF[source], changed=sorted(changes_between(before, store.contents())))

    def repair(self, name, source, *about, kill_at=""):
        finding = finding_among(self.findings[source], *about)
        assert finding, f"nothing to repair for {name}"
        only_that = ("--only", "out-of-memory", "--also", finding["id"])
        statuses = (-signal.SIGKILL,) if kill_at else (0, 1)
        self.change(name, source, "fix", source, "--apply", *only_that, env={"KILL_AT": kill_at}, statuses=statuses)

    def repair_everything(self):
        self.findings = {name: self.unjam("scan", name, "--json").json()["findings"] for name in STORE_OF}
        self.repair("pruned", "shop", "exhausted-retries", "push", None)
        self.run("log", "--prune", "0s")
        self.repair("undone", "shop", "exhausted-retries", "sms", None)
        self.change("undo", "shop", "undo", self.entries["undone"]["id"])
        for name, about in REPAIRS.items():
            self.repair(name, *about)
        self.change("run-now", "shop", "run-now", "shop", "nightly-report", "--yes")
        self.change("extra-run", "erp", "run-now", "erp", "fetch-rates", "--yes")
        if self.commit != FIRST:
            self.change("retry", "shop", "retry", "shop", "--queue", "letters", "--yes")
        self.log = self.run("log", "--json").json()["entries"]
        # Last, since any later command would settle them.
        self.repair("killed-after-write", "shop", "exhausted-retries", "webhooks", None, kill_at="after the write")
        self.repair("killed-before-write", "erp", "outbox-wedge", None, "import-returns", kill_at="before the write")

    def record(self, empty_postgres_url):
        """Returns the files to save, by name."""
        self.stage()
        self.watch()
        self.alert()
        faults = self.faults()
        jammed = {name: store.contents() for name, store in self.stores.items()}
        report = self.unjam("scan", "--json").json()
        self.repair_everything()
        self.run(
            "python",
            "from unjam.state.database import open_state; open_state()",
            env={"UNJAM_STATE": empty_postgres_url},
        )

        schemas = {
            "redis": [],
            "sqlite": self.sqlite.schema(),
            "postgres": schema_on_postgres(self.postgres_url),
        }
        files = {
            "index": {
                "recorded_ms": time.time_ns() // 10**6,
                "entries": self.entries,
                "log": self.log,
                "faults": faults,
            },
            "report": report,
            "state": {
                "schema": self.state.schema(),
                "schema_on_postgres": schema_on_postgres(empty_postgres_url),
                "rows": self.state.contents(),
            },
        }
        for name, store in self.stores.items():
            changes = changes_between(jammed[name], store.contents())
            files[name] = {"schema": schemas[name], "before_repairs": jammed[name], "changes": changes}
        return moved(files, *(each.spellings(self.commit, faults) for each in (self.addresses, Addresses())))


def check(commit, files):
    """Fails if an address was left in, or if opening an archive to shift its times would alter it."""
    known, rows = Addresses().spellings(commit, files["index"]["faults"]), files["state"]["rows"]
    for name, row in rows.items():
        incidents = json.loads(row["record"]) if commit == FIRST and name.startswith("unjam_incidents") else ()
        columns = () if name.startswith("unjam_deliveries") else ("store", "destination")  # Those name it in words.
        handles = [row[column] for column in columns if column in row]
        assert set(known) >= {*handles, *incidents}, f"a handle of unknown origin in {row}"
    text = json.dumps(files)
    text += str([unpacked({"base64": each}) for each in re.findall(r'"base64": "(.*?)"', text)])
    for local in ("127.0.0.1", f"{tempfile.gettempdir()}/", str(CHECKOUT), f"@{socket.gethostname()}"):
        assert local not in text, f"the recording names {local}"
    assert shifted(files["state"], files["index"]["recorded_ms"], 0) == files["state"]


def as_text(value, depth=0):
    """JSON with a line for each key, row or statement."""
    if depth == 2 or not value or not isinstance(value, dict | list):
        return json.dumps(value, separators=(",", ":"))
    if isinstance(value, dict):
        brackets, lines = "{}", [f"{json.dumps(key)}: {as_text(part, depth + 1)}" for key, part in value.items()]
    else:
        brackets, lines = "[]", [as_text(part, depth + 1) for part in value]
    indent = "  " * depth
    return f"{brackets[0]}\n" + ",\n".join(f"{indent}  {line}" for line in lines) + f"\n{indent}{brackets[1]}"


def main(commit):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        unjam = Unjam(folder, install_release(commit, folder))
        redis, postgres, receiver = (stack.enter_context(make()) for make in (RedisServer, PostgresServer, Receiver))
        tenants, empty = (stack.enter_context(postgres.database()) for _ in range(2))
        stack.callback(unjam.kill_started)
        files = Recorder(commit, unjam, redis, tenants, receiver).record(empty)
        if commit != FIRST:
            files |= record_scenes(unjam.program, folder)
    check(commit, files)
    for name, content in files.items():
        file = RECORDINGS / commit / f"{name}.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(as_text(content) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
