"""Judges an outbox, with what its run log adds. No rule does I/O."""

from collections.abc import Iterator

from unjam.cap.rules.case import Case
from unjam.cap.rules.dead_letters import dead_letters
from unjam.cap.rules.jobs import jobs
from unjam.cap.rules.missing import missing_schedules
from unjam.cap.rules.overdue import overdue_tasks
from unjam.cap.rules.wedges import wedges
from unjam.report import Finding, Job
from unjam.runlog.rules import unscheduled
from unjam.text import counted, listed

__all__ = ["Case", "blind_spots", "judge"]


def judge(case: Case) -> tuple[list[Job], list[Finding]]:
    wedged = list(wedges(case))
    missing = list(missing_schedules(case))
    findings = [*wedged, *dead_letters(case), *overdue_tasks(case, wedged), *missing]
    return list(jobs(case, findings)), findings


def blind_spots(case: Case) -> Iterator[str]:
    outbox = case.outbox
    yield from outbox.not_checked
    if unreadable := [row for row in outbox.rows if not row.is_readable]:
        rows, names = counted(sum(row.count for row in unreadable), "outbox row"), [r.task or r.id for r in unreadable]
        yield f"{rows} with unreadable JSON in msg, on which the application exits: {listed(names)}."
    cadences = {case.name(row): cadence for row in outbox.rows if (cadence := case.cadence(row))}
    yield from (f"The schedule of {name}: {cadence.problem}." for name, cadence in cadences.items() if cadence.problem)
    if zoneless := [str(name) for name, c in cadences.items() if not (c.zone or c.zone_free or c.problem)]:
        yield (
            f"The time zone of {listed(zoneless)} is not stored: missed runs are counted by the offset that fits the "
            "due time. --timezone sets it."
        )
    if case.source.max_attempts is None and any(row.attempts for row in outbox.rows):
        yield f"maxAttempts is not stored and is taken as {case.assumed_attempts}; --max-attempts sets it."
    if outbox.is_complete:  # A job that is listed or expected is reported when it has no row.
        watched = {name for name, history in case.log.histories.items() if history.listed_in}
        yield from unscheduled(case.log, {*watched, *case.source.expect, *map(case.name, outbox.rows)})
    if outbox.holds_markers:
        yield "This is the provider's outbox (t0), which holds only markers: scan each tenant's database too."
    elif outbox.tenant:
        yield f"This is the outbox of the tenant {outbox.tenant}; each other tenant has its own."
