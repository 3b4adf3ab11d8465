"""The outbox's lines in the job list, and the extra run that each can be given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from unjam.cap.rules.case import SYSTEM, Case
from unjam.cap.snapshot import Row
from unjam.catalogue import JobStatus
from unjam.report import Finding, Job, Repair
from unjam.runlog import rules as run_log


@dataclass(frozen=True)
class ExtraRun:
    row: Row


def jobs(case: Case, findings: Sequence[Finding]) -> Iterator[Job]:
    verdicts = {finding.job_key: finding.kind for finding in findings if finding.is_loud}
    for row in case.outbox.rows:
        if key := case.key(row):
            yield job_of(row, key, verdicts.get(key), case)
    for job in run_log.jobs(case.log, case.source):
        if verdicts.get(job.key) == "missing-schedule":
            yield replace(job, status="missing")


def job_of(row: Row, key: str, verdict: str | None, case: Case) -> Job:
    history, timetable = replace(case.history(row)), case.timetable(row)
    if row.attempts:
        history.note_error(row.last_attempt, row.last_error)
    missed = timetable.count_due(row.timestamp, case.now) if timetable else 1
    after_this_run = timetable.next_after(case.now) if timetable else None
    has_stopped = verdict in ("outbox-wedge", "dead-letter")
    return Job(
        source=case.source.name,
        queue=row.lane.queue,
        name=case.name(row) or row.id,
        key=key,
        system=SYSTEM,
        cadence=case.cadence(row),
        status=status_of(row, case),
        last_success=history.last_success,
        last_error=history.last_error,
        last_error_at=history.last_error_at,
        next_run=None if has_stopped else after_this_run if row.is_in_flight else row.due,
        overdue_since=row.timestamp if verdict else None,
        missed_runs=None if missed is None or not row.is_readable else missed if verdict else 0,
        activity=history.activity,
        permanent=row.is_schedule,
        can_run_now=row.is_schedule,
    )


def status_of(row: Row, case: Case) -> JobStatus:
    if row.is_in_flight:
        return "running"
    if row.attempts or case.history(row).is_failing:
        return "failing"
    has_never_run = case.name(row) in case.log.histories and not case.history(row).last_success
    return "waiting" if case.is_late(row) or has_never_run or not row.is_schedule else "ok"


def extra_run(row: Row, case: Case) -> Repair:
    overlap = ""
    if row.is_in_flight:
        overlap = " Its row is in flight: if that handler is alive, the two may overlap."
    elif row.due <= case.now and not case.is_dead(row):
        overlap = " Its own tick is due too: the application will start both, and may run them side by side."
    return Repair(
        action="run-now",
        outcome="queued",
        safety="confirm",
        change=f"Queue one extra run of {case.name(row)}",
        stakes=f"The job runs once more, and its schedule stays as it is.{overlap}",
        afterwards=case.when_noticed(replace(row, id="")),
        system=SYSTEM,
        target=ExtraRun(row),
    )
