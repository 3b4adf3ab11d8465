"""Reads the job store. The column `job_state` is a pickle, which can run any code, so no scan selects it."""

from collections.abc import Iterator

from sqlalchemy import select

from unjam.plugin import Cadence, Change, Dispatcher, Facts, Repair, RunHistory, ScanContext, Schedule, Stop, due_ticks
from unjam.plugin.sql import Edit, Edits, SqlScheduler, Table, encode_values, now_of, read_moment
from unjam_apscheduler import SIGN, TABLE
from unjam_apscheduler.rules import APSchedulerRules
from unjam_apscheduler.state import with_next_run


class APScheduler(SqlScheduler[None]):
    rules = APSchedulerRules

    def read(self, context: ScanContext) -> Facts[None] | None:
        with self.store.reading() as connection:
            now, name = now_of(connection), self.source.option(TABLE)
            tables = [self.store.catalog.required(name)] if name else self.store.catalog.ending_in(SIGN)
            rows = {t.name: connection.execute(select(t["id"], t["next_run_time"])).all() for t in tables}
        if not tables:
            return None
        jobs = {table: [self.schedule(table, id, time, context) for id, time in rows[table]] for table in rows}
        return Facts(
            now=now,
            checked=list(jobs),
            schedules=[schedule for schedules in jobs.values() for schedule in schedules],
            # One loop starts all the jobs of a table.
            dispatchers=[Dispatcher(key=table, name=table, due=due_ticks(jobs[table], now)) for table in jobs],
            extra=None,
        )

    def schedule(self, table: str, id: str, next_run_time: object, context: ScanContext) -> Schedule:
        due = read_moment(next_run_time)
        return Schedule(
            key=f"{table}/{id}",
            name=id,
            queue=table,
            # The trigger is in the pickle. An empty cadence says that it recurs, at times that are not known.
            cadence=self.source.cadence_for(id) or Cadence(),
            next_due=due,
            stop=Stop(state="paused") if next_run_time is None else None,
            is_read=due is not None or next_run_time is None,
            # A run log of the same name knows the outcomes, which the job store does not.
            history=context.logs.get(id, RunHistory()),
            uses_log=id in context.logs,
            is_permanent=False,  # A job is deleted after its last run.
        )

    def changes(self, repair: Repair) -> Iterator[Change]:
        name, id = repair.target
        table = Table(self.store.catalog.schema, name, ("id", "job_state"))
        with self.store.database.reading() as connection:
            now, state = now_of(connection), connection.scalar(select(table["job_state"]).where(table["id"] == id))
        if state is not None:
            # APScheduler finds a job by the column, and runs it by the time in its state. So both must change.
            before = {"next_run_time": None, "job_state": state}
            after = {"next_run_time": now.timestamp(), "job_state": with_next_run(state, now)}
            edit = Edit(id, {"id": id}, encode_values(before), encode_values(after))
            yield Edits(table.schema, table.name, [edit]).as_change()
