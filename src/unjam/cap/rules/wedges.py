"""A claim has no owner, no time and no heartbeat, so a wedge is told by age and is never certain."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from unjam.cap.rules.case import SYSTEM, Case
from unjam.cap.snapshot import Row
from unjam.clock import format_duration, format_relative
from unjam.report import Finding, Repair, Severity
from unjam.text import listed, those_said

USUAL_MARGIN = 1.5


@dataclass(frozen=True)
class Release:
    rows: list[Row]


def severity_of(row: Row, case: Case) -> Severity | None:
    """None unless the row is wedged."""
    if not row.is_in_flight:
        return None
    since, front = case.since(row), case.outbox.fronts.get(row.lane)
    if front and abs(front - since) <= case.limit(row):
        return None  # It is at the front of a backlog that moves, so it was claimed just now, not when it was due.
    if case.now - since > case.limit(row):
        return "critical"
    fire, usual = next_fire(row, case), case.history(row).usual_duration
    is_usual = usual is not None and case.now - since <= usual * USUAL_MARGIN
    is_past_its_tick = fire is not None and case.now - fire > case.grace(row)
    return "warning" if is_past_its_tick and not is_usual else None


def next_fire(row: Row, case: Case) -> datetime | None:
    cadence = case.timetable(row)
    return cadence.next_after(case.since(row)) if cadence else None


def wedges(case: Case) -> Iterator[Finding]:
    for rows in case.grouped(row for row in case.outbox.rows if severity_of(row, case)):
        row, since = rows[0], case.since(rows[0])
        severity = severity_of(row, case) or "warning"
        alive, dead = signs_of_life(row, case), signs_of_death(row, case)
        state = "held by a running handler" if row.is_locked else "stuck at processing"
        yield Finding(
            kind="outbox-wedge",
            severity=severity,
            **case.about(rows),
            since=since,
            summary=f"{case.subject(rows)}: {state} for {format_duration(case.now - since)}",
            details=those_said(
                why_flagged(row, severity, case),
                f"For a dead handler: {'; '.join(dead)}." if dead else None,
                f"For a live handler: {'; '.join(alive)}." if alive else None,
                None if row.is_locked else "The table cannot show whether the handler is dead or alive.",
            ),
            evidence={
                "due": row.timestamp,
                "attempts": row.attempts,
                "released_by_unjam": case.outbox.released.get(row.id),
                "max_runtime": case.limit(row),
                "next_fire": next_fire(row, case),
                "usual_duration": case.history(row).usual_duration,
                "for_a_live_handler": alive,
                "for_a_dead_handler": dead,
            },
            next_step=next_step(row, case),
            repair=release([row for row in rows if row.is_readable and not row.is_locked], case),
        )


def why_flagged(row: Row, severity: Severity, case: Case) -> str:
    since, fire = case.since(row), next_fire(row, case)
    start = "unjam released it" if since > row.due else "Its retry was due" if row.attempts else "It was due"
    if severity == "critical" or fire is None:
        reason = f"a run may take {format_duration(case.limit(row))}"
    else:
        reason = f"its next tick {format_relative(fire, case.now)}"
    effect = " No tick follows until this one ends." if row.is_schedule else ""
    return f"{start} {format_relative(since, case.now)}, and {reason}.{effect}"


def signs_of_life(row: Row, case: Case) -> list[str]:
    signs, history, since = [], case.history(row), case.since(row)
    if row.is_locked:
        signs.append("an open transaction holds the row's lock")
    open_runs = [run.started for run in case.log.open_runs if run.job == case.name(row) and run.started >= since]
    if open_runs:
        started = format_relative(max(open_runs), case.now)
        signs.append(f"the run log has a run open that started {started}, though a crash leaves that too")
    if history.usual_duration and case.now - since <= history.usual_duration * USUAL_MARGIN:
        signs.append(f"its runs take up to {format_duration(history.usual_duration)}")
    if starved := case.starving.get(row.lane):
        signs.append(f"{listed(starved)} cannot start either, as behind a hung handler or with the application down")
    return signs


def signs_of_death(row: Row, case: Case) -> list[str]:
    signs, history, since = [], case.history(row), case.since(row)
    if not row.is_readable:
        signs.append("its msg is not JSON, on which the application exits")
    if history.usual_duration is not None and case.now - since > history.usual_duration * USUAL_MARGIN:
        signs.append(f"its runs usually take no more than {format_duration(history.usual_duration)}")
    tick, neighbour = case.last_ticks.get(row.lane, (since, None))
    if tick - since > case.grace(row) and not case.starving.get(row.lane):
        ticked = f"{neighbour} ticked {format_relative(tick, case.now)}"
        signs.append(f"{ticked}, which a running handler would prevent on a single instance")
    return signs


def next_step(row: Row, case: Case) -> str:
    if not row.is_readable:
        return "Correct the row's msg or remove the row. Released as it is, it would end the application again."
    if row.is_locked:
        return "Restart the instance that runs it. Its transaction then rolls back, and the row is free."
    if case.starving.get(row.lane):
        return "Restart the application: no change to the table frees a hung instance. If the row stays, release it."
    return "Make sure that no instance is still running it, then release the row. Never delete it."


def release(rows: list[Row], case: Case) -> Repair | None:
    if not rows:
        return None
    return Repair(
        action="force-unwedge",
        outcome="unwedged",
        safety="confirm",
        change=f"Release the outbox {'rows' if len(rows) > 1 else 'row'} of {case.subject(rows)}",
        stakes="The run starts again from its beginning, and in parallel if its handler is alive on another instance.",
        afterwards=case.when_noticed(rows[0]),
        system=SYSTEM,
        target=Release(rows),
    )
