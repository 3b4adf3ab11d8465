"""The statements that read a run log. However long it is, only its open runs leave the database one by one."""

import json
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import case, func, literal, literal_column, null, or_, select

from unjam.model.detail import MAX_RUNS
from unjam.schedulers.runlog.log import Log
from unjam.schedulers.runlog.run_table import Stage
from unjam.stores.sql.expressions import NEVER, Expression, Query, constant, one_of

MAX_OPEN_RUNS = 20_000
MAX_NAMES = 1_000
DURATION_CLASSES = [1000 * 2**power for power in range(17)]  # In milliseconds, up to 18 hours.


def totals(log: Log, now: datetime, hours: Sequence[object]) -> Query:
    """Sums up the table in one pass: by job, status, class of duration and, for the given hours, hour of the start."""
    duration = log.duration_ms(now)
    parts = [log.job.label("job"), log.status.label("status"), duration_class(duration).label("duration_class")]
    if hours:
        of_the_day = [(log.started < literal(end), constant(number - 1)) for number, end in enumerate(hours)]
        parts.append(case(*of_the_day, else_=constant(len(hours) - 1)).label("hour"))
    times = log.started.label("started"), log.finished.label("finished"), duration.label("duration")
    runs = select(*parts, *times).where(log.is_a_job).subquery()
    keys = [runs.c[part.name] for part in parts]
    return select(
        *keys,
        func.count().label("runs"),
        func.count(runs.c.started).label("dated"),
        func.min(runs.c.started).label("first_start"),
        func.max(runs.c.started).label("last_start"),
        func.max(runs.c.finished).label("last_finish"),
        func.max(runs.c.duration).label("longest"),
    ).group_by(*keys)


def duration_class(duration: Expression) -> Expression:
    return case(*((duration < constant(limit), constant(limit)) for limit in DURATION_CLASSES))


def sequences(log: Log, jobs: Sequence[object]) -> Query:
    """Counts these jobs' runs by the gap before each and, for those since the last success, by status.

    A run without a start is placed by its finish, and else by its id, if ids are numbers.
    """
    times = {"started": log.started, "finished": log.finished}
    marks = times | ({"id": log.id} if isinstance(log.an_id, int) else {})
    has_succeeded = case((log.is_at("succeeded"), constant(1)), else_=constant(0)).label("succeeded")
    own = log.job.label("job"), log.status.label("status"), has_succeeded, *(marks[n].label(n) for n in marks)
    runs = select(*own).where(log.is_a_job, one_of(log.job, jobs) if len(jobs) <= MAX_NAMES else ~NEVER).subquery()

    def is_since_success(mark: Expression) -> Expression:
        last = func.max(case((runs.c.succeeded == constant(1), mark))).over(partition_by=runs.c.job)
        return case((or_(last.is_(None), mark > last), constant(1)), else_=constant(0))

    start = log.backend.unix_ms(runs.c.started, log.a_start)
    gap = start - func.lag(start).over(partition_by=runs.c.job, order_by=runs.c.started)
    place = case(*((runs.c[name].is_not(None), is_since_success(runs.c[name])) for name in marks))
    placed = select(runs, func.round(gap * literal_column("0.001")).label("gap"), place.label("is_since")).subquery()
    is_unmet = (placed.c.succeeded == constant(0)) & (func.coalesce(placed.c.is_since, constant(1)) == constant(1))
    shown = placed.c.job, placed.c.gap, placed.c.is_since, placed.c.started, placed.c.finished
    rows = select(*shown, case((is_unmet, placed.c.status)).label("unmet")).subquery()
    keys = rows.c.job, rows.c.gap, rows.c.is_since, rows.c.unmet
    firsts = func.min(rows.c.started).label("first_start"), func.min(rows.c.finished).label("first_finish")
    return select(*keys, *firsts, func.count().label("runs")).group_by(*keys)


def open_runs(log: Log) -> Query:
    """Selects the open runs with their leases. Read apart, a run that began or ended in between would have none."""
    lease: Expression = null()
    if log.leases:
        lease = select(log.leases["lease_until"]).where(log.leases["run_id"] == log.id).scalar_subquery()
    columns = log.id.label("id"), log.job.label("job"), log.started.label("started"), lease.label("lease_until")
    query = select(*columns).where(log.is_a_job, log.is_at("running"))
    return query.order_by(log.started, log.id).limit(MAX_OPEN_RUNS + 1)


def odd_runs(log: Log) -> Query:
    query = select(log.id.label("id"), log.job.label("job")).where(log.is_a_job, log.is_odd)
    return query.order_by(log.id).limit(MAX_OPEN_RUNS)


def failures(log: Log, starts: Sequence[object], finishes: Sequence[object]) -> Query:
    """Selects the failures that started at one of `starts`, or have no start and finished at one of `finishes`."""
    is_wanted = or_(
        one_of(log.started, starts) if starts else NEVER,
        log.started.is_(None) & one_of(log.finished, finishes) if finishes else NEVER,
    )
    times = log.started.label("started"), log.finished.label("finished")
    query = select(log.job.label("job"), *times, *log.error)
    return query.where(log.is_a_job, log.is_at("failed"), is_wanted).order_by(log.id).limit(MAX_OPEN_RUNS)


def latest_runs(log: Log, name: str, stage: Stage) -> Query:
    """Selects a job's latest successes or failures."""
    layout, keys = log.layout, {name}
    if log.names is not None:
        keys = {key for key, known in log.names.items() if known == name}
    elif layout.job_json_key:  # Some databases give a JSON string as it is written.
        keys |= {json.dumps(name, ensure_ascii=is_ascii)[1:-1] for is_ascii in (False, True)}
    finished = (log.table[layout.finished] if layout.finished else null()).label("finished")
    duration = (log.table[layout.duration_ms] if layout.duration_ms else null()).label("duration")
    query = select(log.id.label("id"), log.started.label("started"), finished, duration, *log.error)
    is_wanted = one_of(log.job, sorted(keys)) if keys else NEVER, log.is_at(stage), log.started.is_not(None)
    return query.where(log.is_a_job, *is_wanted).order_by(log.started.desc()).limit(MAX_RUNS)
