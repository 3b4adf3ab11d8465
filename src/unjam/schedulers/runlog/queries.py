"""The statements that read a run log. However long it is, only its open runs leave the database one by one."""

from collections.abc import Sequence

from sqlalchemy import case, func, literal, null, select

from unjam.schedulers.runlog.logs import Log
from unjam.stores.sql.expressions import Expression, Query, constant, one_of

MAX_OPEN_RUNS = 20_000
DURATION_CLASSES = [1000 * 2**power for power in range(17)]  # In milliseconds, up to 18 hours.


def a_start_time(log: Log) -> Query:
    """It shows in which form the table keeps its times."""
    return select(log.started).where(log.started.is_not(None)).limit(1)


def totals(log: Log, sample: object, hours: Sequence[object]) -> Query:
    """One pass over the table: by job, status, class of duration and, for the given hours, hour of the start."""
    duration = duration_ms(log, sample)
    parts = [
        log.job.label("job"),
        log.status.label("status"),
        duration_class(duration).label("duration_class"),
    ]
    if hours:
        of_the_day = [(log.started < literal(end), constant(number - 1)) for number, end in enumerate(hours)]
        parts.append(case(*of_the_day, else_=constant(len(hours) - 1)).label("hour"))
    times = log.started.label("started"), log.finished.label("finished"), duration.label("duration")
    runs = select(*parts, *times).where(log.is_a_job).subquery()
    keys = [runs.c[part.name] for part in parts]
    return select(
        *keys,
        func.count().label("runs"),
        func.min(runs.c.started).label("first_start"),
        func.max(runs.c.started).label("last_start"),
        func.max(runs.c.finished).label("last_finish"),
        func.max(runs.c.duration).label("longest"),
    ).group_by(*keys)


def duration_ms(log: Log, sample: object) -> Expression:
    if log.layout.duration_ms:
        return log.table[log.layout.duration_ms]
    if not log.layout.finished:
        return constant(-1)
    return log.backend.milliseconds_between(log.started, log.finished, sample)


def duration_class(duration: Expression) -> Expression:
    return case(*((duration < constant(limit), constant(limit)) for limit in DURATION_CLASSES))


def open_runs(log: Log) -> Query:
    """A lease is read with its run: apart, a run that began or ended in between would seem to have none."""
    key = log.table[log.layout.id]
    lease: Expression = null()
    if log.leases:
        lease = select(log.leases["lease_until"]).where(log.leases["run_id"] == key).scalar_subquery()
    columns = key.label("id"), log.job.label("job"), log.started.label("started"), lease.label("lease_until")
    return select(*columns).where(log.has_status(log.layout.running)).order_by(log.started).limit(MAX_OPEN_RUNS + 1)


def failures(log: Log, starts: Sequence[object]) -> Query:
    error = log.backend.beginning(log.table[log.layout.error]) if log.layout.error else null()
    columns = log.job.label("job"), log.started.label("started"), log.finished.label("finished"), error.label("error")
    return select(*columns).where(log.has_status(log.layout.failed), one_of(log.started, starts)).limit(MAX_OPEN_RUNS)
