"""Reads the run logs of a database into a snapshot."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, Row, select

from unjam.base.clock import LONGEST_DURATION, MILLISECOND, earliest, is_later, latest, to_ms
from unjam.base.grouping import grouped
from unjam.base.stacks import message_of, stack_of
from unjam.base.text import counted, excerpt, listed
from unjam.cron import CRONTAB, Cadence
from unjam.guard.tables import INTERRUPTED
from unjam.health.pace import Pace, pace_of
from unjam.model.facts import Gap, Run, Tally
from unjam.schedulers.runlog import queries
from unjam.schedulers.runlog.finding_logs import LAST_RUN_COLUMNS, Found
from unjam.schedulers.runlog.log import Log, word
from unjam.schedulers.runlog.snapshot import NO_ERROR, GuardedJob, History, OpenRun, RunLogSnapshot, shown
from unjam.stores.sql.database import now_of
from unjam.stores.sql.edits import encode_value
from unjam.stores.sql.expressions import Query, both_ends
from unjam.stores.sql.tables import Table
from unjam.stores.sql.times import read_moment, written_like

MAX_GROUPS = 200_000
MAX_ERRORS = 5_000
BUSY_RUNS = 5_000  # A job with more has its runs sorted only once it is quiet for longer than its mean gap.
HOUR = timedelta(hours=1)
CLOCK_SKEW = timedelta(minutes=10)

Groups = dict[str | None, list[Row[Any]]]  # By job.


class Reader:
    def __init__(self, connection: Connection, grace: timedelta, *, with_activity: bool) -> None:
        self.connection, self.grace = connection, grace
        self.now = now_of(connection)  # Before the rows, so that a slow query makes nothing look older.
        this_hour = self.now.replace(minute=0, second=0, microsecond=0)
        self.hours = [this_hour - ago * HOUR for ago in range(24, -1, -1)] if with_activity else []
        self.histories: defaultdict[str, History] = defaultdict(History)
        self.snapshot = RunLogSnapshot(now=self.now)

    def read(self, found: Found) -> RunLogSnapshot:
        for log in found.logs:
            self.read_log(log)
            if log.leases:
                self.read_guarded_jobs(log.leases)
        for table in found.last_runs:
            for name, *outcomes in self.connection.execute(select(*(table[each] for each in LAST_RUN_COLUMNS))):
                if name:
                    self.add_last_run(str(name), *outcomes).listed_in = table.name
        return replace(
            self.snapshot,
            tables=[table.name for table in (*(log.table for log in found.logs), *found.last_runs)],
            histories=dict(self.histories),
            read_only=[log.table.name for log in found.logs if log.layout.repair is False],
            may_be_acted_on=[log.table.name for log in found.logs if log.layout.repair is None],
            gaps=[*(Gap(f"{sentence}.") for sentence in found.unknown), *self.snapshot.gaps],
        )

    def note(self, log: Log, sentence: str, **hidden: Any) -> None:
        self.snapshot.gaps.append(Gap(f"{log.table.name}: {sentence}", **hidden))

    def read_log(self, log: Log) -> None:
        hours = [written_like(log.a_start, hour, log.zone) for hour in self.hours]
        jobs, is_whole = self.by_job(log, queries.totals(log, self.now, hours))
        if self.note_odd_runs(log, jobs):  # One `infinity` would always be its job's last run.
            log = replace(log, has_odd_times=True)
            jobs, is_whole = self.by_job(log, queries.totals(log, self.now, hours))
        if not is_whole:
            self.note(log, f"it has too many jobs, so only {len(jobs):,} were checked.", hides_schedules=True)
        groups = [group for own in jobs.values() for group in own]
        named = {name: own for name, own in jobs.items() if name}
        for name, own in named.items():
            for group in own:
                self.add_totals(self.histories[name], log, group)
        self.read_failures(log, named)
        if in_question := {name: own for name, own in named.items() if self.needs_order(name, log, own)}:
            self.read_sequences(log, in_question)
        if not is_whole or any(log.stage_of(group.status) == "running" for group in groups):
            self.read_open_runs(log)
        self.note_unknown_rows(log, groups)
        self.note_odd_times(log, groups)

    def by_job(self, log: Log, query: Query) -> tuple[Groups, bool]:
        """Returns the groups, and whether they are all. Past the cap, it keeps the first jobs by name, each in full."""
        rows = log.backend.groups(self.connection, query.limit(MAX_GROUPS + 1))
        if not (is_whole := len(rows) <= MAX_GROUPS):
            rows = self.connection.execute(query.order_by(query.selected_columns.job).limit(MAX_GROUPS + 1)).all()
            rows = [row for row in rows if row.job != rows[-1].job]
        return grouped((row for row in rows if not log.is_retired(row.job)), lambda r: log.name_from(r.job)), is_whole

    def add_totals(self, history: History, log: Log, group: Row[Any]) -> None:
        stage = log.stage_of(group.status)
        first, last, end = (log.moment(t, self.now) for t in (group.first_start, group.last_start, group.last_finish))
        is_ahead = last is not None and last - self.now > CLOCK_SKEW
        history.is_in_doubt |= (group.dated > 0 and last is None) or (is_ahead and stage == "succeeded")
        history.table, history.runs = log.table.name, history.runs + group.runs
        history.first_start = earliest(history.first_start, first)
        history.last_start = latest(history.last_start, None if is_ahead else last)
        if stage == "succeeded":
            history.last_good_start = latest(history.last_good_start, last)
            history.last_success = latest(history.last_success, last, end)
            if (longest := as_duration(group.longest)) is not None:
                history.durations.append((longest, group.runs))
        if self.hours and group.hour >= 0 and last and stage in ("succeeded", "failed"):
            tally = history.activity.get(self.hours[group.hour], Tally())
            history.activity[self.hours[group.hour]] = tally._replace(**{stage: getattr(tally, stage) + group.runs})

    def read_failures(self, log: Log, jobs: dict[str, list[Row[Any]]]) -> None:
        """Reads each job's last error. The failure counts even where its row is not found again."""
        starts: list[object] = []
        finishes: list[object] = []
        for name, own in sorted(jobs.items()):
            failed = [group for group in own if log.stage_of(group.status) == "failed"]
            finishes += [group.last_finish for group in failed if group.dated < group.runs and group.last_finish]
            if known := {at: group.last_start for group in failed if (at := log.moment(group.last_start, self.now))}:
                self.histories[name].note_error(max(known), None)
                starts.append(known[max(known)])
        query = queries.failures(log, starts[:MAX_ERRORS], finishes[:MAX_ERRORS])
        for row in self.connection.execute(query) if starts or finishes else ():
            if (job := log.name_from(row.job)) in jobs:
                history, started = self.histories[job], log.moment(row.started, self.now)
                # An orphan failed when its process died, not when its row was closed.
                is_old = row.error == INTERRUPTED or (started and is_later(history.last_good_start, started))
                ended = None if is_old else log.moment(row.finished, self.now)
                history.note_error(latest(started, ended), message_of(both_ends(row.error, row.error_end)))

    def needs_order(self, name: str, log: Log, groups: Sequence[Row[Any]]) -> bool:
        """Whether its runs must be read in order. If the totals are enough, this sets its pace from them."""
        history = self.histories[name]
        unmet = (group for group in groups if log.stage_of(group.status) in ("failed", None))
        if any(g.dated < g.runs or is_later(log.moment(g.last_start), history.last_good_start) for g in unmet):
            return True
        if (mean := history.mean_gap) is None or history.last_start is None:
            return False
        if history.runs <= BUSY_RUNS or self.now - history.last_start > mean + self.grace:
            return True
        history.pace = Pace(mean, mean, is_regular=True)
        return False

    def read_sequences(self, log: Log, jobs: dict[str, list[Row[Any]]]) -> None:
        stored_names = list({group.job: None for own in jobs.values() for group in own})
        found, is_whole = self.by_job(log, queries.sequences(log, stored_names))
        if not is_whole:
            self.note(log, "it has too many irregular runs, so not every job was checked.")
        for name in jobs:
            history, gaps = self.histories[name], Counter[int]()
            history.is_in_doubt |= not is_whole and name not in found  # Otherwise its runs were just pruned.
            for group in found.get(name, ()):
                if group.gap is not None and 0 <= group.gap <= LONGEST_DURATION.total_seconds():
                    gaps[int(group.gap)] += group.runs
                if group.unmet is not None:
                    self.add_unmet(history, log, group)
            history.pace = pace_of(gaps)

    def add_unmet(self, history: History, log: Log, group: Row[Any]) -> None:
        """Adds a group of runs that came after the last success."""
        stage = log.stage_of(group.unmet)
        at = log.moment(group.first_start, self.now) or log.moment(group.first_finish, self.now)
        if stage == "failed" and group.is_since is None and history.last_success:
            history.has_undated_failure = True
        elif stage == "failed":
            history.failures += group.runs
            history.failing_since = earliest(history.failing_since, at)
            history.note_error(at, None)
        elif stage is None and at and at <= self.now:
            history.unmapped[word(group.unmet)] = history.unmapped.get(word(group.unmet), 0) + group.runs
            history.failing_since = earliest(history.failing_since, at)

    def read_open_runs(self, log: Log) -> None:
        rows, undated = self.connection.execute(queries.open_runs(log)).all(), []
        if len(rows) > queries.MAX_OPEN_RUNS:
            sentence = f"only the oldest {queries.MAX_OPEN_RUNS:,} open runs were counted."
            self.note(log, sentence, hides_kinds=("orphaned-run",))
        for row in (row for row in rows[: queries.MAX_OPEN_RUNS] if not log.is_retired(row.job)):
            if (started := log.moment(row.started, self.now)) is None:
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
            self.snapshot.open_runs.append(run)
        if undated:
            self.note(log, f"open runs whose start time cannot be read: {listed(undated)}.")

    def note_unknown_rows(self, log: Log, groups: Sequence[Row[Any]]) -> None:
        if nameless := sum(group.runs for group in groups if log.name_from(group.job) is None):
            problem = f"unreadable JSON or no {log.layout.job_json_key}" if log.layout.job_json_key else "no name"
            self.note(log, f"{counted(nameless, 'row')} with {problem} in {log.layout.job}, so the job is not known.")
        if others := [group for group in groups if log.stage_of(group.status) is None]:
            rows, known = counted(sum(group.runs for group in others), "row"), listed(list(log.stages), 10)
            statuses = excerpt(listed(sorted({word(group.status) or "NULL" for group in others})))
            self.note(log, f"{rows} with the status {statuses}. unjam knows only {known}.")

    def note_odd_runs(self, log: Log, jobs: Groups) -> bool:
        """Names the runs with a timestamp that is out of range, and says whether there are any."""
        ends = (t for own in jobs.values() for g in own for t in (g.first_start, g.last_start, g.last_finish))
        if all(end is None or log.moment(end) for end in ends):
            return False
        rows = self.connection.execute(queries.odd_runs(log))
        if runs := [f"{shown(row.id)} of {log.name_from(row.job) or 'no known job'}" for row in rows]:
            self.note(log, f"runs with times that cannot be read: {listed(runs)}.")
        return bool(runs)

    def note_odd_times(self, log: Log, groups: Sequence[Row[Any]]) -> None:
        moments = {start: log.moment(start, self.now) for g in groups for start in (g.first_start, g.last_start)}
        column, last = log.layout.started, latest(*moments.values())
        if unreadable := [str(start) for start, moment in moments.items() if start is not None and moment is None]:
            self.note(log, f"{column} has times that cannot be read, such as '{excerpt(min(unreadable))}'.")
        if last and last - self.now > CLOCK_SKEW:
            advice = " If they are local times, give the run table their `timezone`." * log.is_zone_guessed
            self.note(log, f"{column} has times in the future, so ages are wrong.{advice}")
        if last and log.is_zone_guessed:
            self.snapshot.zoneless[log.table.name] = min(last, self.now)

    def add_last_run(self, name: str, success: object, error_at: object, error: object) -> History:
        history = self.histories[name]
        history.last_success = latest(history.last_success, read_moment(success))
        history.note_error(read_moment(error_at), message_of(str(error)) if error else None)
        return history

    def read_guarded_jobs(self, table: Table) -> None:
        for row in self.connection.execute(select(*(table[name].label(name.lower()) for name in table.columns))):
            self.add_last_run(row.job, row.last_success_at, row.last_error_at, row.last_error)
            cadence = Cadence(row.cron, as_duration(row.every_ms), row.timezone, CRONTAB)
            self.snapshot.guarded[row.job] = GuardedJob(
                name=row.job,
                cadence=cadence if row.cron or row.every_ms else None,
                run_id=row.run_id,
                holder=row.holder,
                lease_until=read_moment(row.lease_until),
                last_start=read_moment(row.last_started_at),
            )


def past_run(log: Log, row: Row[Any], *, has_failed: bool) -> Run:
    started, duration = log.moment(row.started), as_duration(row.duration)
    error = (both_ends(row.error, row.error_end) or NO_ERROR) if has_failed else ""
    return Run(
        id=shown(row.id),
        outcome="failed" if has_failed else "succeeded",
        started=started,
        ended=started + duration if started and duration is not None else log.moment(row.finished),
        error=message_of(error) or None,
        stack=stack_of(error),
    )


def as_duration(milliseconds: Any) -> timedelta | None:
    try:
        return float(milliseconds) * MILLISECOND if 0 <= float(milliseconds) <= to_ms(LONGEST_DURATION) else None
    except (TypeError, ValueError):
        return None
