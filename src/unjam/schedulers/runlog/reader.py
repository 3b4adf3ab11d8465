"""Reads the run logs of a database into a snapshot."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection, Row, select

from unjam.base.clock import LONGEST_DURATION, MILLISECOND, latest, to_ms
from unjam.base.text import counted, excerpt, listed
from unjam.cron import CRONTAB, Cadence
from unjam.guard.tables import INTERRUPTED
from unjam.model.facts import Tally
from unjam.schedulers.runlog import queries
from unjam.schedulers.runlog.logs import LAST_RUN_COLUMNS, Found, Log, word
from unjam.schedulers.runlog.snapshot import GuardedJob, History, OpenRun, RunLogSnapshot, shown
from unjam.stores.sql.database import now_of
from unjam.stores.sql.edits import encode_value
from unjam.stores.sql.tables import Table
from unjam.stores.sql.times import read_moment, written_like

MAX_GROUPS = 200_000
MAX_ERRORS = 5_000
HOUR = timedelta(hours=1)
# Format 1 may hold a pattern of fewer than five fields.
STORED_CRON = replace(CRONTAB, min_fields=1)
CLOCK_SKEW = timedelta(minutes=10)


class Reader:
    def __init__(self, connection: Connection, *, with_activity: bool) -> None:
        self.connection = connection
        self.now = now_of(connection)  # Before the rows, so that a slow query makes nothing look older.
        this_hour = self.now.replace(minute=0, second=0, microsecond=0)
        self.hours = [this_hour - ago * HOUR for ago in range(24, -1, -1)] if with_activity else []
        self.histories: defaultdict[str, History] = defaultdict(History)
        self.open_runs: list[OpenRun] = []
        self.guarded: dict[str, GuardedJob] = {}
        self.notes: list[str] = []

    def read(self, found: Found) -> RunLogSnapshot:
        for log in found.logs:
            self.read_log(log)
            if log.leases:
                self.read_guarded_jobs(log.leases)
        for table in found.last_runs:
            self.read_last_runs(table)
        return RunLogSnapshot(
            now=self.now,
            tables=[table.name for table in (*(log.table for log in found.logs), *found.last_runs)],
            histories=dict(self.histories),
            open_runs=self.open_runs,
            guarded=self.guarded,
            not_checked=[*found.not_checked, *self.notes],
        )

    def read_log(self, log: Log) -> None:
        sample = self.connection.scalar(queries.a_start_time(log))
        hours = [written_like(sample, hour) for hour in self.hours]
        groups = log.backend.groups(self.connection, queries.totals(log, sample, hours).limit(MAX_GROUPS + 1))
        if len(groups) > MAX_GROUPS:
            self.notes.append(f"{log.table.name} names too many jobs: the job list shows only a part of it.")
        statuses: Counter[str] = Counter()
        last_failures: dict[str, Any] = {}
        for group in groups:
            statuses[word(group.status)] += group.runs
            if name := log.name_from(group.job):
                self.add_totals(self.histories[name], log, group)
                if word(group.status) == word(log.layout.failed) and read_moment(group.last_start):
                    starts = last_failures.get(name, group.last_start), group.last_start
                    last_failures[name] = max(starts, key=lambda start: read_moment(start) or self.now)
        if last_failures:
            self.read_failures(log, list(last_failures.values())[:MAX_ERRORS])
        if word(log.layout.running) in statuses or len(groups) > MAX_GROUPS:
            self.read_open_runs(log)
        for name, start in last_failures.items():  # Where its row was not found again, the failure still counts.
            self.histories[name].note_error(read_moment(start), None)
        self.note_unknown_rows(log, groups, statuses)
        self.note_odd_times(log, [time for group in groups for time in (group.first_start, group.last_start)])

    def add_totals(self, history: History, log: Log, group: Row[Any]) -> None:
        history.runs += group.runs
        history.first_start = min(filter(None, (history.first_start, read_moment(group.first_start))), default=None)
        history.last_start = latest(history.last_start, read_moment(group.last_start))
        succeeded, failed = (word(group.status) == word(status) for status in (log.layout.succeeded, log.layout.failed))
        if succeeded:
            history.last_success = latest(
                history.last_success, *map(read_moment, (group.last_start, group.last_finish))
            )
            if (longest := as_duration(group.longest)) is not None:
                history.durations.append((longest, group.runs))
        if self.hours and group.hour >= 0 and (succeeded or failed) and read_moment(group.last_start):
            so_far = history.activity.get(self.hours[group.hour], Tally())
            tally = Tally(so_far.succeeded + succeeded * group.runs, so_far.failed + failed * group.runs)
            history.activity[self.hours[group.hour]] = tally

    def read_failures(self, log: Log, starts: Sequence[object]) -> None:
        """An orphan failed when its process died, not when its row was closed."""
        for row in self.connection.execute(queries.failures(log, starts)):
            if name := log.name_from(row.job):
                at = (row.error != INTERRUPTED and read_moment(row.finished)) or read_moment(row.started)
                self.histories[name].note_error(at, row.error and excerpt(str(row.error)))

    def read_open_runs(self, log: Log) -> None:
        rows = self.connection.execute(queries.open_runs(log)).all()
        if len(rows) > queries.MAX_OPEN_RUNS:
            self.notes.append(f"{log.table.name}: only the oldest {queries.MAX_OPEN_RUNS:,} open runs are counted.")
        undated = []
        for row in rows[: queries.MAX_OPEN_RUNS]:
            if (started := read_moment(row.started)) is None:
                undated.append(shown(row.id))
                continue
            run = OpenRun(
                table=log.table.name,
                id=shown(row.id),
                key=encode_value(row.id if isinstance(row.id, int | bytes) else str(row.id)),
                job=log.name_from(row.job),
                started=started,
                is_guarded=log.leases is not None,
                lease_until=read_moment(row.lease_until),
            )
            self.open_runs.append(run)
        if undated:
            self.notes.append(f"{log.table.name}: open runs whose start time cannot be read: {listed(undated)}.")

    def note_unknown_rows(self, log: Log, groups: Sequence[Row[Any]], statuses: Counter[str]) -> None:
        layout, table = log.layout, log.table.name
        if nameless := sum(group.runs for group in groups if log.name_from(group.job) is None):
            problem = f"unreadable JSON or no {layout.job_json_key}" if layout.job_json_key else "no name"
            self.notes.append(f"{table}: {counted(nameless, 'row')} with {problem} in {layout.job}, of no known job.")
        known = [word(status) for status in (layout.running, layout.succeeded, layout.failed)]
        if others := sorted(statuses.keys() - set(known)):
            rows = counted(sum(statuses[status] for status in others), "row")
            self.notes.append(f"{table}: {rows} with the status {excerpt(listed(others))}, none of {listed(known)}.")

    def note_odd_times(self, log: Log, starts: Sequence[object]) -> None:
        column, moments = f"{log.table.name}: {log.layout.started}", {start: read_moment(start) for start in starts}
        if unreadable := [str(start) for start, moment in moments.items() if start is not None and moment is None]:
            self.notes.append(f"{column} has times that cannot be read, such as '{excerpt(min(unreadable))}'.")
        if (last := latest(*moments.values())) and last - self.now > CLOCK_SKEW:
            self.notes.append(
                f"{column} has times in the future, so ages are wrong. One without a zone is taken as UTC."
            )

    def read_last_runs(self, table: Table) -> None:
        for name, success, error_at, error in self.connection.execute(select(*(table[c] for c in LAST_RUN_COLUMNS))):
            if name:
                self.add_last_run(str(name), success, error_at, error).listed_in = table.name

    def add_last_run(self, name: str, success: object, error_at: object, error: object) -> History:
        history = self.histories[name]
        history.last_success = latest(history.last_success, read_moment(success))
        history.note_error(read_moment(error_at), excerpt(str(error)) if error else None)
        return history

    def read_guarded_jobs(self, table: Table) -> None:
        for row in self.connection.execute(select(*(table[name].label(name.lower()) for name in table.columns))):
            self.add_last_run(row.job, row.last_success_at, row.last_error_at, row.last_error)
            is_scheduled = row.cron or row.every_ms
            cadence = Cadence(row.cron, as_duration(row.every_ms), row.timezone, STORED_CRON)
            self.guarded[row.job] = GuardedJob(
                name=row.job,
                cadence=cadence if is_scheduled else None,
                run_id=row.run_id,
                holder=row.holder,
                lease_until=read_moment(row.lease_until),
                last_start=read_moment(row.last_started_at),
            )


def as_duration(milliseconds: Any) -> timedelta | None:
    try:
        return float(milliseconds) * MILLISECOND if 0 <= float(milliseconds) <= to_ms(LONGEST_DURATION) else None
    except (TypeError, ValueError):
        return None
