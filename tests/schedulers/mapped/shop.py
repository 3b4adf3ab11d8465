"""An application with tables of its own, and the mapping that the manual writes for it."""

import re
from datetime import UTC, datetime, timedelta

from sqlalchemy import Boolean, Column, DateTime, Integer, MetaData, String, Table, Text, text

import unjam
from tests.support.programs import CHECKOUT
from unjam.base.clock import parse_duration
from unjam.stores.sql.database import Database

STEPS = re.findall(r"```toml shop-cron.toml\n(.*?)```", (CHECKOUT / "docs/mappings.md").read_text(), re.DOTALL)
MAPPING = "".join(STEPS)


def with_query(name, sql, mapping=MAPPING):
    """The mapping with that query added or replaced."""
    without = re.sub(rf'(?ms)^{name} = """.*?"""\n', "", mapping)
    return without.replace("[sql]\n", f"[sql]\n{name} = '''{sql} '''\n")


class Shop:
    def __init__(self, url, folder, schema=None):
        self.url, self.folder, self.database = url, folder, Database(url, may_create=True)
        self.now, tables = datetime.now(UTC).replace(tzinfo=None, microsecond=0), MetaData(schema=schema)
        self.jobs = Table(
            "cron_jobs",
            tables,
            Column("id", Integer),
            Column("name", String(200)),
            Column("pattern", String(50)),
            Column("next_run_at", DateTime),
            Column("enabled", Boolean),
            Column("payload", Text),
        )
        self.runs = Table(
            "cron_runs",
            tables,
            Column("id", Integer),
            Column("job_id", Integer),
            Column("started_at", DateTime),
            Column("ended_at", DateTime),
            Column("state", String(20)),
            Column("message", Text),
        )
        self._run_ids = iter(range(1, 10**9))
        with self.database.writing() as connection:
            tables.create_all(connection)

    def ago(self, age):
        return self.now - (parse_duration(age) if isinstance(age, str) else age)

    def job(self, id, name, due=timedelta(hours=-1), enabled=True, pattern=None):
        """Due that long ago: by default, in an hour. Its pattern is the daily one that fits."""
        at = due if due is None else self.ago(due).replace(second=0)
        pattern = pattern or (at and f"{at.minute} {at.hour} * * *")
        row = {"id": id, "name": name, "pattern": pattern, "next_run_at": at, "enabled": enabled, "payload": "s3cret"}
        with self.database.writing() as connection:
            connection.execute(self.jobs.insert(), row)
        return self

    def ran(self, job, state, *ages, message=None, took=timedelta(seconds=2)):
        rows = [
            {"id": next(self._run_ids), "job_id": job, "started_at": self.ago(age), "state": state, "message": message}
            | {"ended_at": None if state == "busy" else self.ago(age) + took}
            for age in ages
        ]
        with self.database.writing() as connection:
            connection.execute(self.runs.insert(), rows)
        return self

    def sql(self, *statements):
        with self.database.writing() as connection:
            for statement in statements:
                connection.execute(text(statement))

    def configure(self, mapping=MAPPING, settings="", files=("shop-cron.toml",)):
        (self.folder / "shop-cron.toml").write_text(mapping, encoding="utf-8")
        config = f"[sources.shop]\nurl = {self.url!r}\nmappings = {list(files)!r}\n{settings}"
        (self.folder / "unjam.toml").write_text(config, encoding="utf-8")
        return self.folder / "unjam.toml"

    def scan(self, *arguments, **options):
        return unjam.scan(config=self.configure(*arguments, **options))

    def error(self, *arguments, **options):
        return (self.scan(*arguments, **options).sources[0].error or "").replace(f"{self.folder}/", "")


def statuses(report):
    return {job.name: job.status for job in report.jobs}


def alarms(report):
    return sorted((each.kind, each.job or "", each.severity) for each in report.findings if each.severity != "info")
