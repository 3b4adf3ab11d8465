"""Reads the job store. The column `job_state` is a pickle, which can run any code, so it is never selected."""

from sqlalchemy import select

from unjam.plugin import Cadence, Dispatcher, Facts, RunHistory, ScanContext, Schedule, Scheduler, Stop, due_ticks
from unjam.plugin.sql import SqlStore, now_of, read_moment
from unjam_apscheduler import SIGN, TABLE
from unjam_apscheduler.rules import APSchedulerRules


class APScheduler(Scheduler[SqlStore, None]):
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
