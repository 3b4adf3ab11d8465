"""A row that has used up its attempts is never picked up again, and a restart does not reset it."""

from collections.abc import Iterator
from dataclasses import dataclass

from unjam.cap.rules.case import SYSTEM, Case
from unjam.cap.snapshot import Row
from unjam.clock import format_relative
from unjam.report import Finding, Repair
from unjam.text import counted


@dataclass(frozen=True)
class Revival:
    rows: list[Row]
    judged_apart: frozenset[str]  # Rows that are in no pile, however like it they are.


def dead_letters(case: Case) -> Iterator[Finding]:
    apart = frozenset(row.id for row in case.outbox.rows if not row.is_pile)
    for rows in case.grouped(filter(case.is_dead, case.outbox.rows)):
        first, last = rows[0], rows[-1]
        died = first.last_attempt or first.timestamp
        fate = "its schedule has ended" if first.is_schedule else "not delivered"
        error = f"The last error: {last.last_error}" if last.last_error else "No error is stored."
        yield Finding(
            kind="dead-letter",
            severity="critical" if first.is_schedule else "warning",
            **case.about(rows),
            since=died,
            summary=f"{case.subject(rows)}: {fate}, given up {format_relative(died, case.now)}",
            details=(
                f"The row counts {counted(first.attempts, 'attempt')}, so CAP does not pick it up again, even after a "
                "restart. One unrecoverable error or programming error sets that count at once.",
                error,
            ),
            evidence={
                "attempts": first.attempts,
                "max_attempts": case.source.max_attempts or case.assumed_attempts,
                "last_error": last.last_error,
            },
            next_step="Mend what the error names, then revive the row.",
            own_lasting_fix="" if first.is_schedule else "Mend what the error names; raise maxAttempts if it passes.",
            repair=revival([row for row in rows if row.is_readable], apart, case),
        )


def revival(rows: list[Row], apart: frozenset[str], case: Case) -> Repair | None:
    if not rows:
        return None
    return Repair(
        action="revive",
        outcome="revived",
        safety="confirm",
        change=f"Reset the attempts of {case.subject(rows)}",
        stakes="The handler runs again, and repeats whatever its failed attempts did outside the database. "
        "If the error was a programming error that is still there, the application exits again.",
        afterwards=case.when_noticed(rows[0]),
        system=SYSTEM,
        target=Revival(rows, apart),
    )
