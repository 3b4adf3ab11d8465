"""The row is the schedule, so a job that a last-run table or the configuration lists must have one."""

from collections.abc import Iterator

from unjam.cap.rules.case import Case
from unjam.clock import format_relative
from unjam.report import Finding, Severity
from unjam.runlog.rules import is_orphan
from unjam.runlog.snapshot import History

MISSED_GAPS = 2


def missing_schedules(case: Case) -> Iterator[Finding]:
    """An expected job that no log knows either is reported by the scan itself."""
    if not case.outbox.is_complete:
        return
    present = {case.name(row) for row in case.outbox.rows} | case.log.guarded.keys()
    running = {run.job for run in case.log.open_runs if not is_orphan(run, case.source, case.now)}
    has_schedules = any(row.is_schedule for row in case.outbox.rows)
    for name, history in case.log.histories.items():
        is_expected = name in case.source.expect
        if name in present or name in running or not (history.listed_in or is_expected):
            continue
        if history.last_sign and case.now - history.last_sign <= case.source.grace_for(name):
            continue
        belongs_in_the_outbox = has_schedules and history.listed_in
        if belongs_in_the_outbox or not keeps_its_pace(name, history, case):
            has_stopped = is_expected or (belongs_in_the_outbox and history.last_sign)
            yield missing(name, history, "critical" if has_stopped else "warning", case)


def keeps_its_pace(name: str, history: History, case: Case) -> bool:
    """An application may start a job in another way than through the outbox."""
    if history.usual_gap is None or history.last_sign is None:
        return False
    return case.now - history.last_sign <= history.usual_gap * MISSED_GAPS + case.source.grace_for(name)


def missing(name: str, history: History, severity: Severity, case: Case) -> Finding:
    witness, last = history.listed_in or "The configuration", history.last_sign
    ran = f"it last ran {format_relative(last, case.now)}" if last else "it has never run"
    return Finding(
        kind="missing-schedule",
        severity=severity,
        source=case.source.name,
        job=name,
        job_key=name,
        since=last,
        summary=f"{name} has no row in the outbox, so no tick is coming",
        details=(
            f"{witness} lists it, and {ran}.",
            "A job that is retired, or that is started in another way, looks the same.",
        ),
        evidence={"known_from": history.listed_in or "configuration", "last_run": last},
        next_step="Restart the application, so that it schedules the job again.",
        own_lasting_fix="Remove any code or runbook step that deletes a row at processing: the row is the schedule.",
    )
