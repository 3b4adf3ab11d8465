"""A row that is due and unclaimed, unless it only waits for its turn."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from unjam.cap.rules.case import Case
from unjam.cap.rules.wedges import severity_of
from unjam.cap.snapshot import Lane, Row
from unjam.clock import format_duration, format_relative
from unjam.report import Finding
from unjam.runlog.rules import limit_for
from unjam.text import counted, those_said


def overdue_tasks(case: Case, wedges: Sequence[Finding]) -> Iterator[Finding]:
    busy = busy_since(case)
    causes = {wedge.queue: wedge for wedge in reversed(wedges)}
    late = [row for rows in case.waiting.values() for row in rows if case.is_late(row)]
    passed_over = {row.id for row in late if row.lane not in busy or case.since(row) < busy[row.lane]}
    for rows in case.grouped(row for row in late if row.id in passed_over):
        yield overdue(rows, causes.get(rows[0].lane.queue), case)
    stuck = {(row.lane, row.name) for row in late if row.id in passed_over}
    backlog = (row for row in late if row.lane in case.outbox.fronts and (row.lane, row.name) not in stuck)
    for rows in case.grouped(backlog):
        yield draining(rows, case)


def busy_since(case: Case) -> dict[Lane, datetime]:
    """For each lane that is at work, the earliest due time of a row that can still be waiting for its turn.

    CAP takes the oldest rows first, so one that was due long before those now running has been passed over.
    """
    at_work = [row for row in case.outbox.rows if row.is_in_flight and not severity_of(row, case)]
    starts = [(case.since(row) - case.limit(row), row.lane) for row in at_work]
    starts += [(front - limit_for(case.source, None), lane) for lane, front in case.outbox.fronts.items()]
    return {lane: start for start, lane in sorted(starts, key=lambda pair: pair[0], reverse=True)}


def overdue(rows: list[Row], wedge: Finding | None, case: Case) -> Finding:
    row, since = rows[0], case.since(rows[0])
    tick, neighbour = case.last_ticks.get(row.lane, (since, None))
    others_tick = tick - since > case.grace(row)
    cause = None if others_tick else wedge
    if cause:
        why = f"It starves behind {cause.job or 'a wedged row'}, or the application is down."
        step = "Deal with the wedged row first."
    elif others_tick and row.attempts:
        why = f"{neighbour} ticked {format_relative(tick, case.now)}, so this row may have reached a lower maxAttempts."
        step = f"If the application sets maxAttempts to {row.attempts}, use --max-attempts {row.attempts} to revive it."
    elif others_tick:
        why = f"{neighbour} ticked {format_relative(tick, case.now)}, and nothing has taken this row since it was due."
        step = "See whether the application still runs. On cds 9, a long run also looks like this."
    else:
        why = "The application is down, or it has no timer for this row and reads the table only at its hourly sweep."
        step = "Start the application if it is down. If it is up, make it read the table: cds.flush(), or any message."
    may_lack_a_timer = isinstance(row.every, str) and not cause
    first_tick = (
        "cds 10 sets no timer for a cron schedule's first tick after a boot, so a restart starts the wait over."
    )
    retry = (
        f"This is the retry after {counted(row.attempts, 'failed attempt')}: {row.last_error or 'no error is stored'}"
    )
    return Finding(
        kind="overdue-task",
        severity="critical",
        **case.about(rows),
        since=since,
        summary=f"{case.subject(rows)}: due for {format_duration(case.now - since)} and not started",
        details=those_said(why, first_tick if may_lack_a_timer else None, retry if row.attempts else None),
        evidence={"due": since, "attempts": row.attempts, "last_tick_of_the_queue": tick if neighbour else None},
        caused_by=cause.id if cause else None,
        next_step=step,
    )


def draining(rows: list[Row], case: Case) -> Finding:
    since = case.since(rows[0])
    return Finding(
        kind="overdue-task",
        severity="info",
        **case.about(rows),
        since=since,
        summary=f"{case.subject(rows)}: {format_duration(case.now - since)} behind, in a backlog that is draining",
        details=("Messages left the queue during the scan.",),
        evidence={"due": since, "front": case.outbox.fronts[rows[0].lane]},
        own_lasting_fix="If the backlog keeps growing, raise the queue's chunkSize or add instances.",
    )
