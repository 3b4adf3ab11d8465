"""CAP's own rule, the dead letter, and its advice on wedged, overdue and missing rows."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from math import inf

from unjam.base.clock import format_duration
from unjam.base.errors import Refused
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed, non_empty
from unjam.health.limits import is_usual
from unjam.health.rules import Overdue, Rules, StuckRuns, not_before_repair
from unjam.model.facts import ActiveRun, Expected, Schedule
from unjam.model.repair import Repair
from unjam.model.report import Finding
from unjam.schedulers.cap.outbox import Outbox
from unjam.schedulers.cap.snapshot import FLUSH_INTERVAL, OutboxSnapshot, Row

FIRST_TICK = "cds 10 sets no timer for a cron schedule's first tick after a boot, so a restart starts the wait over."
RELEASE = "The run starts again from its beginning, and in parallel if its handler is alive on another instance."
REVIVE = (
    "The handler runs again, and repeats whatever its failed attempts did outside the database. "
    "If the error was a programming error that is still there, the application exits again."
)


class CapRules(Rules[OutboxSnapshot]):
    max_job_names = inf

    @cached_property
    def outbox(self) -> Outbox:
        return Outbox(self.facts.extra, self.source)

    @cached_property
    def rows(self) -> dict[str, Row]:
        return {row.id: row for row in self.facts.extra.rows}

    @cached_property
    def waiting(self) -> dict[str, list[Row]]:
        """By lane, the next first."""
        return grouped(sorted(self.outbox.waiting, key=self.since), lambda row: row.lane)

    def since(self, row: Row) -> datetime:
        return not_before_repair(self.facts, row.id, row.due)

    def subject(self, rows: list[Row]) -> str:
        """`import-orders`, or `3 sendInvoice messages`."""
        count, name = sum(row.count for row in rows), self.outbox.name(rows[0])
        return name if name and self.outbox.key(rows[0]) else counted(count, f"{name or 'unreadable'} message")

    def repair(self, action: str, outcome: str, change: str, stakes: str, rows: list[Row]) -> Repair:
        """No write wakes the application, so each says when it will be noticed."""
        start = "No write wakes the application: it notices when it next reads the table"
        sweep = "may take over an hour for a tenant" if self.facts.extra.tenant else "is hourly by default"
        first = next((r for r in self.waiting.get(rows[0].lane, ()) if r != rows[0] or action == "run-now"), None)
        when = f"{start}: when it queues a message, at a restart, or at its sweep, which {sweep}."
        if first and self.outbox.is_late(first, self.since(first)):
            when = f"{start}. It is not reading it now, since {self.outbox.name(first)} is overdue, so restart it."
        elif first and self.since(first) - self.now < FLUSH_INTERVAL:
            tick = f"{self.outbox.name(first)} ({self.ago(max(self.since(first), self.now))})"
            when = f"{start}, which should be at the next tick of {tick}. Its sweep {sweep}."
        return Repair(
            action=action, outcome=outcome, safety="confirm", change=change, stakes=stakes, afterwards=when, target=rows
        )

    def own_findings(self) -> Iterator[Finding]:
        """A row that has used up its attempts is never picked up again, and a restart does not reset it."""
        outbox = self.outbox
        dead = sorted(filter(outbox.is_dead, self.rows.values()), key=self.since)
        for (lane, key, _), rows in grouped(dead, lambda row: (row.lane, outbox.key(row), row.name)).items():
            first, error, readable = rows[0], rows[-1].last_error, [row for row in rows if row.is_readable]
            died, fate = (
                first.last_attempt or first.timestamp,
                "its schedule has ended" if first.is_schedule else "not delivered",
            )
            change = f"Reset the attempts of {self.subject(readable or rows)}"
            yield self.finding(
                "dead-letter",
                "critical" if first.is_schedule else "warning",
                queue=lane,
                job=outbox.name(first),
                job_key=key,
                scope=key or "",
                count=sum(row.count for row in rows),
                ids=(row.id for row in rows),
                since=died,
                summary=f"{self.subject(rows)}: {fate}, given up {self.ago(died)}",
                details=(
                    f"The row counts {counted(first.attempts, 'attempt')}, so CAP does not pick it up again, even "
                    "after a restart. One unrecoverable error or programming error sets that count at once.",
                    f"The last error: {error}" if error else "No error is stored.",
                ),
                evidence={"attempts": first.attempts, "max_attempts": outbox.max_attempts, "last_error": error},
                next_step="Fix the cause of this error, then revive the row.",
                lasting_fix="" if first.is_schedule else "Fix the cause of this error; raise maxAttempts if it passes.",
                repair=self.repair("revive", "revived", change, REVIVE, readable) if readable else None,
            )

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        run, rows = stuck.runs[0], [self.rows[run.id] for run in stuck.runs]
        row, free = rows[0], [row for row in rows if row.is_readable and not row.is_locked]
        starving = [r for r in self.waiting.get(row.lane, ()) if self.outbox.is_late(r, self.since(r))]
        alive, dead = self.signs(run, row, list(dict.fromkeys(self.outbox.name(r) or r.id for r in starving)))
        start = "unjam released it" if run.started > row.due else "Its retry was due" if row.attempts else "It was due"
        why = f"a run may take {format_duration(stuck.limit.duration)}"
        step = "Make sure that no instance is still running it, then release the row. Never delete it."
        if not row.is_readable:
            step = "Correct the row's msg or remove the row. Released as it is, it would end the application again."
        elif row.is_locked:
            step = "Restart the instance that runs it. Its transaction then rolls back, and the row is free."
        elif starving:
            step = (
                "Restart the application: no change to the table frees a hung instance. If the row stays, release it."
            )
        change = f"Release the outbox {'rows' if free[1:] else 'row'} of {self.subject(free or rows)}"
        return replace(
            finding,
            kind="outbox-wedge",
            scope=run.schedule or "",
            summary=f"{self.subject(rows)}: {'held by a running handler' if row.is_locked else 'stuck at processing'} "
            f"for {self.age(run.started)}",
            details=non_empty(
                f"{start} {self.ago(run.started)}, and "
                + (f"its next tick {self.ago(stuck.held_up_tick)}." if stuck.held_up_tick else f"{why}.")
                + (" No tick follows until this one ends." if row.is_schedule else ""),
                f"For a dead handler: {'; '.join(dead)}." if dead else None,
                f"For a live handler: {'; '.join(alive)}." if alive else None,
                None if row.is_locked else "The table cannot show whether the handler is dead or alive.",
            ),
            evidence={
                "due": row.timestamp,
                "attempts": row.attempts,
                "released_by_unjam": self.facts.repaired.get(row.id),
                "max_runtime": stuck.limit.duration,
                "next_fire": self.tick_after(run.schedule, run.started),
                "usual_duration": run.durations.longest if run.durations else None,
                "for_a_live_handler": alive,
                "for_a_dead_handler": dead,
            },
            next_step=step,
            repair=self.repair("force-unwedge", "unwedged", change, RELEASE, free) if free else None,
        )

    def signs(self, run: ActiveRun, row: Row, starving: list[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """What speaks for a live handler, and what for a dead one."""
        logged, usual = self.outbox.history(row).open_since, run.durations and format_duration(run.durations.longest)
        tick, neighbour = self.outbox.last_ticks.get(row.lane, (run.started, None))
        others_run = tick - run.started > self.source.grace_for(run.job) and not starving
        return non_empty(
            "an open transaction holds the row's lock" if row.is_locked else None,
            f"the run log has a run open that started {self.ago(logged)}, as a crash also leaves"
            if logged and logged >= run.started
            else None,
            f"its runs take up to {usual}" if is_usual(run, self.now) else None,
            f"{listed(starving)} cannot start either, as behind a hung handler" if starving else None,
        ), non_empty(
            None if row.is_readable else "its msg is not JSON, on which the application exits",
            f"its runs usually take no more than {usual}" if usual and not is_usual(run, self.now) else None,
            f"{neighbour} ticked {self.ago(tick)}, which a running handler would prevent on one instance"
            if others_run
            else None,
        )

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        rows, since = [self.rows[work.id] for work in overdue.work], overdue.work[0].since
        row, (tick, neighbour) = rows[0], self.outbox.last_ticks.get(rows[0].lane, (None, None))
        why = "The application is down, or it has no timer for this row and reads the table only at its hourly sweep."
        step = "Start the application if it is down. If it is up, make it read the table: cds.flush(), or any message."
        if overdue.culprit:
            why = f"It starves behind {overdue.culprit.job or 'a wedged row'}, or the application is down."
            step = "Deal with the wedged row first."
        elif overdue.is_passed_over and tick and row.attempts:
            why = f"{neighbour} ticked {self.ago(tick)}, so this row may have reached a lower maxAttempts."
            step = f"If its maxAttempts is {row.attempts}, use --max-attempts {row.attempts} to revive it."
        elif overdue.is_passed_over and tick:
            why = f"{neighbour} ticked {self.ago(tick)}, and nothing has taken this row since it was due."
            step = "See whether the application still runs. On cds 9, a long run also looks like this."
        retry = f"It is the retry after {counted(row.attempts, 'failed attempt')}: {row.last_error or 'no error'}"
        may_lack_a_timer = isinstance(row.every, str) and not overdue.culprit
        return replace(
            finding,
            kind="overdue-task",
            scope=finding.job_key or "",
            summary=f"{self.subject(rows)}: due for {self.age(since)} and not started",
            details=non_empty(why, FIRST_TICK if may_lack_a_timer else None, retry if row.attempts else None),
            evidence={"due": since, "attempts": row.attempts, "last_tick_of_the_queue": tick},
            next_step=step,
        )

    def missing(self, finding: Finding, expected: Expected) -> Finding:
        ran = f"it last ran {self.ago(expected.since)}" if expected.since else "it has never run"
        return replace(
            finding,
            summary=f"{finding.job} has no row in the outbox, so no tick is coming",
            details=(
                f"{expected.schedule.history.listed_in or 'The configuration'} lists it, and {ran}.",
                "A job that is retired, or that is started in another way, looks the same.",
            ),
            evidence={**finding.evidence, "last_run": expected.since},
            next_step="Restart the application, so that it schedules the job again.",
            lasting_fix="Remove any code or runbook step that deletes a row at processing: the row is the schedule.",
        )

    def extra_run(self, schedule: Schedule) -> Repair:
        row = next(
            (row for row in self.rows.values() if row.is_schedule and self.outbox.key(row) == schedule.key), None
        )
        if row is None:
            raise Refused(f"{schedule.name} has no readable schedule in the outbox to copy a run from")
        stakes = "The job runs once more, and its schedule stays as it is."
        if row.is_in_flight:
            stakes += " Its row is in flight: if that handler is alive, the two may overlap."
        elif row.due <= self.now and not self.outbox.is_dead(row):
            stakes += " Its own tick is due too: the application will start both, and may run them side by side."
        return self.repair("run-now", "queued", f"Queue one extra run of {schedule.name}", stakes, [row])
