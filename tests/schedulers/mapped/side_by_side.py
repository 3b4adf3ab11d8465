"""Runs a scheduler's real programs side by side, each in its own schema of one database, and sums up a report."""

import os
import signal
import subprocess
from contextlib import ExitStack

import psycopg

from tests.support.programs import CHECKOUT, node_binary
from tests.support.waiting import wait_until

SCENES = CHECKOUT / "tests" / "scenes"
PAYLOAD = "private-4111"
MINUTES = 300  # Seconds in which a few ticks must have come.


class Programs(ExitStack):
    """`command` gets the schema as its last argument. A job prints "started", "finished" or "threw", and its name."""

    def __init__(self, folder, *command):
        super().__init__()
        self.folder, self.command, self.processes = folder, command, {}

    def start(self, schema, **env):
        with (self.folder / f"{schema}.log").open("a") as log:
            process = subprocess.Popen([*self.command, schema], stdout=log, stderr=log, env=os.environ | env)
        self.processes[schema] = self.enter_context(process)
        self.callback(process.kill)

    def end(self, schema, how=signal.SIGKILL):
        self.processes[schema].send_signal(how)
        self.processes[schema].wait(60)

    def count(self, schema, line):
        return (self.folder / f"{schema}.log").read_text().splitlines().count(line)

    def wait_for(self, schema, *lines):
        wait_until(lambda: all(self.count(schema, line) for line in lines), MINUTES, 0.5)


def node_programs(folder, script, release, url):
    return Programs(folder, node_binary(), SCENES / "node-sql" / script, release, url)


def execute(url, *statements):
    """Gives the rows of the last statement."""
    with psycopg.connect(url, autocommit=True) as database:
        for statement in statements:
            cursor = database.execute(statement)
        return cursor.fetchall() if cursor.description else None


def reader_of(url, *grants):
    """Gives the URL of a new role that has only these rights. Each has `{}` for the role."""
    role = f"reader_{os.urandom(4).hex()}"
    execute(url, f"CREATE ROLE {role} LOGIN", *(grant.format(role) for grant in grants))
    return url.replace("postgres@", f"{role}@")


def reader_without(url, hidden, tables, *grants):
    """Gives the URL of a new role that may select every column of the tables but the `hidden` one."""
    columns = execute(
        url,
        "SELECT attrelid::regclass::text, string_agg(quote_ident(attname), ', ') FROM pg_attribute"
        f" WHERE attrelid = ANY('{{{','.join(tables)}}}'::regclass[]) AND attnum > 0 AND NOT attisdropped"
        f" AND attname <> '{hidden}' GROUP BY 1",
    )
    usage = f"GRANT USAGE ON SCHEMA {', '.join({table.partition('.')[0] for table in tables})} TO {{}}"
    return reader_of(url, usage, *(f"GRANT SELECT ({names}) ON {table} TO {{}}" for table, names in columns), *grants)


def scan(unjam, url, *options, minutely=()):
    """`minutely` are the jobs whose times unjam is told."""
    jobs = "".join(f'[sources.app.jobs."{name}"]\ncron = "* * * * *"\n' for name in minutely)
    (unjam.folder / "unjam.toml").write_text(f'[sources.app]\nurl = "{url}"\n{jobs}')
    return unjam.in_process("scan", "--json", *options).json()


def label(queue, *words):
    """Where there are several schemas, a queue's name starts with its own."""
    return " ".join(filter(None, ((queue or "").partition("/")[0], *words)))


def statuses(report):
    return {label(job["queue"], job["name"]): job["status"] for job in report["jobs"]}


def alarms(report):
    """Gives each warning and critical finding as its schema, its job and its kind."""
    return {label(f["queue"], f["job"], f["kind"]) for f in report["findings"] if f["severity"] != "info"}


def watch(read, expected, healthy):
    """Scans until the report has the expected statuses and alarms. No healthy job may look faulty meanwhile."""
    seen = []

    def is_as_expected():
        report = read()
        assert not report["sources"][0]["error"]
        seen[:] = statuses(report), alarms(report)
        assert {seen[0].get(job) for job in healthy} <= {None, "ok", "running", "waiting", "unproved"}, seen
        return tuple(seen) == expected

    try:
        wait_until(is_as_expected, MINUTES, 5)
    except AssertionError as error:
        raise AssertionError(f"expected {expected}, and last saw {seen}") from error
