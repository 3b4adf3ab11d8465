"""CAP's own rules, and its advice on wedged, overdue and missing rows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from math import inf
from typing import Any

from unjam.base.clock import format_duration
from unjam.base.errors import Refused
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed, non_empty
from unjam.health.limits import is_usual
from unjam.health.rules import Missed, Overdue, Rules, StuckRuns
from unjam.health.runs import about, by_job, is_stuck
from unjam.model.facts import ActiveRun, Expected, Schedule
from unjam.model.repair import Repair
from unjam.model.report import Finding
from unjam.schedulers.cap.outbox import Outbox
from unjam.schedulers.cap.snapshot import FLUSH_INTERVAL, OutboxSnapshot, Row

FIRST_TICK = "cds 10 sets no timer for a cron schedule's first tick after a boot, so a restart starts the wait over."
DROPPED = "A boot that schedules the task again drops this overdue run. `unjam run-now` makes up for it afterwards."
UNSEEN = "That tick was overdue, and was not seen to run. The application's log shows whether a short run did."
RELEASE = "The run starts again from its beginning, and in parallel if its handler is alive on another instance."
MOVED = (
    "Its next tick is then run, and the interrupted run is not repeated. If that run's handler is still alive on "
    "another instance at that tick, the two overlap."
)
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
        return self.not_before_repair(row.id, row.due)

    def is_late(self, row: Row) -> bool:
        grace = self.source.grace_for(self.outbox.name(row)) + self.source.lag_or(self.outbox.lag(row))
        return self.now - self.since(row) > grace

    def subject(self, rows: list[Row]) -> str:
        """`import-orders`, or `3 sendInvoice messages`."""
        count, name = sum(row.count for row in rows), self.outbox.name(rows[0])
        return name if name and self.outbox.key(rows[0]) else counted(count, f"{name or 'unreadable'} message")

    def repair(self, action: str, outcome: str, change: str, stakes: str, rows: list[Row]) -> Repair:
        """No write wakes the application, so each says when it will be noticed."""
        start = "No write wakes the application: it notices when it next reads the table"
        sweep = "may take over an hour for a tenant" if self.facts.extra.tenant else "is hourly by default"
        sweep = "" if self.outbox.is_before_cds_10 else f" Its sweep {sweep}."
        first = next((r for r in self.waiting.get(rows[0].lane, ()) if r != rows[0] or action == "run-now"), None)
        when = f"{start}: {self.outbox.release.reads_table}.{sweep}"
        if self.outbox.is_moved_wedge(rows[0]):
            when = f"Its next tick is {self.ago(rows[0].timestamp)}; `unjam run-now` makes up for the lost run."
        elif first and first.is_schedule and self.is_late(first):
            when = f"{start}. It is not reading it now, since {self.outbox.name(first)} is overdue, so restart it."
        elif first and self.now <= self.since(first) + self.source.grace_for() < self.now + FLUSH_INTERVAL:
            tick = f"{self.outbox.name(first)} ({self.ago(max(self.since(first), self.now))})"
            when = f"{start}, which should be at the next tick of {tick}.{sweep}"
        return Repair(
            action=action, outcome=outcome, safety="confirm", change=change, stakes=stakes, afterwards=when, target=rows
        )

    def release(self, rows: list[Row], stakes: str = RELEASE) -> Repair | None:
        """None for rows that a transaction holds, or on which the application would exit again."""
        free = [row for row in rows if row.is_readable and row.is_claimed and not row.is_locked]
        change = f"Release the outbox {'rows' if free[1:] else 'row'} of {self.subject(free or rows)}"
        return self.repair("force-unwedge", "unwedged", change, stakes, free) if free else None

    def proof_step(self, schedule: Schedule) -> str:
        return "The outbox keeps no finished runs. Have the job write a run log, or check in."

    def optional_repairs(self) -> Iterator[Finding]:
        """A young claim can be released by name, unless that name is also a wedge's: the order is then meant for it."""
        wedged = {run.job for run in self.facts.runs if is_stuck(run, self)}
        wedged |= {self.outbox.name(row) for row in self.rows.values() if self.outbox.is_moved_wedge(row)}
        for runs in by_job([run for run in self.facts.runs if run.job not in wedged]):
            rows = [self.rows[run.id] for run in runs]
            if repair := self.release(rows, f"It is within its limit, and may well be running. {RELEASE}"):
                summary = f"{self.subject(rows)}: at processing for {self.age(runs[0].started)}"
                subject = about(runs) | {"scope": f"young {runs[0].schedule}"}
                yield self.finding("outbox-wedge", "info", **subject, summary=summary, repair=repair)

    def own_findings(self) -> Iterator[Finding]:
        yield from self.moved_wedges()
        yield from self.duplicates()
        yield from self.dead_letters()

    def about_rows(self, rows: list[Row]) -> dict[str, Any]:
        key, size = self.outbox.key(rows[0]), {"count": sum(row.count for row in rows), "ids": [row.id for row in rows]}
        return {"queue": rows[0].lane, "job": self.outbox.name(rows[0]), "job_key": key, "scope": key or "", **size}

    def alike(self, rows: Iterable[Row]) -> Iterable[list[Row]]:
        """The rows of each job, oldest first."""
        return grouped(sorted(rows, key=self.since), lambda row: (row.lane, self.outbox.key(row), row.name)).values()

    def moved_wedges(self) -> Iterator[Finding]:
        """CAP claims only what is due, so no run of this tick has the claim."""
        for rows in self.alike(filter(self.outbox.is_moved_wedge, self.rows.values())):
            due, logged = rows[0].timestamp, self.outbox.history(rows[0]).open_since
            yield self.finding(
                "outbox-wedge",
                "critical",
                **self.about_rows(rows),
                summary=f"{self.subject(rows)}: stuck at processing, so its tick {self.ago(due)} will not run",
                details=non_empty(
                    "A run was cut short, and a boot has since moved the row to its next tick and left the claim. "
                    "cds 10.0 and 10.1.0 do that at every deployment.",
                    f"The run log has a run open that started {self.ago(logged)}." if logged else None,
                    "If an instance from before that boot is still running it, the row is freed when that run ends.",
                ),
                evidence={"due": due, "attempts": rows[0].attempts},
                next_step="Release the row. Never delete it.",
                lasting_fix="Upgrade to cds 10.1.1 or later, where a boot that schedules the task frees its row.",
                repair=self.release(rows, MOVED),
            )

    def duplicates(self) -> Iterator[Finding]:
        """Rows with the same event, data and schedule. Different task names show that it is meant."""
        for rows in grouped((row for row in self.rows.values() if row.content), lambda row: row.content).values():
            if len(rows) > max(1, len({row.task for row in rows if row.task})):
                rows = sorted(rows, key=lambda row: (row.task is None, row.task or "", row.id))
                cause = "cds 9 and 10 give a task different IDs, so the row from before an upgrade stays."
                if rows[-1].task is None:
                    cause = "On cds 9, schedule() without asTask() adds another row at every boot."
                yield self.finding(
                    "duplicate-scheduler",
                    "warning",
                    **self.about_rows(rows),
                    summary=f"{self.subject(rows)} is scheduled {len(rows):,} times, and each row runs it",
                    details=(
                        f"The rows have the same event, data and schedule: {self.outbox.cadence(rows[0])}.",
                        cause,
                    ),
                    next_step="Name the task in the code, stop the application, delete these rows and start it again.",
                )

    def dead_letters(self) -> Iterator[Finding]:
        """A row that has used up its attempts is never picked up again, and a restart does not reset it."""
        outbox = self.outbox
        for rows in self.alike(filter(outbox.is_dead, self.rows.values())):
            first, error, readable = rows[0], rows[-1].last_error, [row for row in rows if row.is_readable]
            died = first.last_attempt or first.timestamp
            fate = "its schedule has ended" if first.is_schedule else "not delivered"
            change = f"Reset the attempts of {self.subject(readable or rows)}"
            yield self.finding(
                "dead-letter",
                "critical" if first.is_schedule else "warning",
                **self.about_rows(rows),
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
        row, batch = rows[0], self.outbox.batches.get(rows[0].lane, []) if rows[0].is_locked else []
        others = sorted({self.outbox.name(each) or each.id for each in batch} - {run.job})
        starving = [r for r in self.waiting.get(row.lane, ()) if self.is_late(r)]
        alive, dead = self.signs(run, row, list(dict.fromkeys(self.outbox.name(r) or r.id for r in starving)))
        start = "unjam released it" if run.started > row.due else "Its retry was due" if row.attempts else "It was due"
        why = f"a run may take {format_duration(stuck.limit.duration)}"
        step = "Make sure that no instance is still running it, then release the row. Never delete it."
        if not row.is_readable:
            step = "Correct the row's msg or remove the row. Released as it is, it would end the application again."
        elif row.is_locked:
            step = "If it hangs, restart its instance, which frees the row. If it is just long, raise its max_runtime."
        elif starving:
            step = (
                "Restart the application: no change to the table frees a hung instance. If the row stays, release it."
            )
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
                f"It is locked in one batch with {listed(others)}, and the table cannot show which handler is running."
                if others
                else None,
                None if row.is_locked else "The table cannot show whether the handler is dead or alive.",
            ),
            evidence={
                "due": row.timestamp,
                "attempts": row.attempts,
                "released_by_unjam": self.past.records.get(row.id),
                "max_runtime": stuck.limit.duration,
                "next_fire": self.tick_after(run.schedule, run.started),
                "usual_duration": run.durations.longest if run.durations else None,
                "for_a_live_handler": alive,
                "for_a_dead_handler": dead,
            },
            next_step=step,
            lasting_fix="Give the handler's calls timeouts." if row.is_locked else "",
            repair=self.release(rows),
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
        release, blocker = self.outbox.release, self.outbox.blockers.get(row.lane)
        why, step, lasting_fix = release.why_idle, release.how_to_wake, release.lasting_fix
        if self.outbox.is_before_cds_10 and not self.facts.extra.shows_locks:
            why += " A handler that is still running looks the same."
        if blocker:
            why = (
                f"cds 8 sends nothing else until its oldest message has succeeded. That is {blocker.name}, after "
                f"{counted(blocker.attempts, 'failed attempt')}: {blocker.last_error or 'no error is stored'}"
            )
            step = f"Fix the cause of this error. Otherwise the rest follow after attempt {self.outbox.max_attempts}."
            lasting_fix = "Mark errors that no retry can cure as `unrecoverable`, so that they hold up nothing."
        elif overdue.culprit:
            why = f"It starves behind {overdue.culprit.job or 'a wedged row'}"
            why += "." if row.lane in self.outbox.runners else ", or the application is down."
            step = "Deal with that row first."
        elif overdue.is_passed_over and tick and row.attempts:
            why = f"{neighbour} ticked {self.ago(tick)}, so this row may have reached a lower maxAttempts."
            step = f"If its maxAttempts is {row.attempts}, use --max-attempts {row.attempts} to revive it."
        elif overdue.is_passed_over and tick:
            why = f"{neighbour} ticked {self.ago(tick)}, and nothing has taken this row since it was due."
            step = "See whether the application still runs."
        retry = f"It is the retry after {counted(row.attempts, 'failed attempt')}: {row.last_error or 'no error'}"
        may_lack_a_timer = isinstance(row.every, str) and not (overdue.culprit or self.outbox.is_before_cds_10)
        return replace(
            finding,
            kind="overdue-task",
            scope=finding.job_key or "",
            summary=f"{self.subject(rows)}: due for {self.age(since)} and not started",
            details=non_empty(
                why,
                DROPPED if isinstance(row.every, str) else None,
                FIRST_TICK if may_lack_a_timer else None,
                retry if row.attempts else None,
            ),
            evidence={"due": since, "attempts": row.attempts, "last_tick_of_the_queue": tick},
            next_step=step,
            lasting_fix=finding.lasting_fix if overdue.culprit else lasting_fix,
        )

    def missed(self, finding: Finding, missed: Missed) -> Finding:
        schedule, runs = missed.schedule, self.runs_of.get(missed.schedule.key)
        if runs:
            why = (
                f"Its row has been in flight for {self.age(runs[0].started)}, and no tick follows until that run ends."
            )
            step = "If such a run is usual, set its max_runtime."
        elif not (self.summary(schedule).has_failed or schedule.next_due is None or schedule.next_due <= self.now):
            seen = "The run log has no success for that tick." if schedule.uses_log else UNSEEN
            why = f"{seen} A boot that schedules a task again drops a tick that is due."
            step = ""
        else:
            return finding
        return replace(finding, details=(why, *finding.details), next_step=finding.next_step or step)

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
        if self.outbox.is_running(row):
            stakes += " Its row is in flight: if that handler is alive, the two may overlap."
        elif row.due <= self.now and not self.outbox.is_dead(row):
            stakes += " Its own tick is due too: the application will start both, and may run them side by side."
        return self.repair("run-now", "queued", f"Queue one extra run of {schedule.name}", stakes, [row])
