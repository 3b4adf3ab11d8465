"""CAP's own rules, and its advice on wedged, overdue and missing rows."""

from collections import defaultdict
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
from unjam.model.report import FIX_THE_ERROR, Finding
from unjam.schedulers.cap.outbox import Outbox
from unjam.schedulers.cap.snapshot import FLUSH_INTERVAL, OutboxSnapshot, Row

NO_TIMER = "cds 10 sets no timer for a cron job's first run after a start, so a restart makes it wait again."
DROPPED = "A restart of the application drops this overdue run. Use `unjam run-now` afterwards."
RELEASE = "The run starts again from the beginning. If its handler is alive on another instance, both run at once."
MOVED = (
    "The next run then starts on time, and the interrupted run is not repeated. "
    "If its handler is still alive on another instance at that time, both run at once."
)
REVIVE = (
    "The handler runs again, and repeats whatever its failed attempts did outside the database. "
    "If a programming error is still there, the application exits again."
)
FLUSH = "Start the application if it is down. If it is up, call cds.flush() or make it queue any message."
# By release, for an overdue row: the reason, the next step, and the lasting fix if that of kinds.toml does not apply.
IDLE = {
    8: (
        "The application is down or was restarted: cds 8 does not pick up messages that were already waiting.",
        "Start the application if it is down, then make it queue any message for that service.",
        "Have the application queue a message for each service when it starts, or upgrade cds.",
    ),
    9: (
        "The application is down, or the instance that had this row's timer is gone.",
        FLUSH,
        "Keep an instance running, and call cds.flush() at startup and on a timer.",
    ),
    10: ("The application is down, or it has no timer for this row and reads the table only once an hour.", FLUSH, ""),
}


class CapRules(Rules[OutboxSnapshot]):
    max_job_names = inf

    @cached_property
    def outbox(self) -> Outbox:
        return Outbox(self.facts.extra, self.source)

    @cached_property
    def rows(self) -> dict[str, Row]:
        return {row.id: row for row in self.facts.extra.rows}

    @cached_property
    def late(self) -> dict[tuple[str, str | None, str | None], set[str]]:
        """The IDs of the rows that have been due for longer than their grace, by lane, job and schedule."""
        late = defaultdict(set)
        for lane in self.facts.dispatchers:
            for work in (work for work in lane.due if self.now - work.since > self.grace(work, lane.key)):
                late[lane.key, work.job, work.schedule].add(work.id)
        return late

    def is_late(self, row: Row) -> bool:
        return row.id in self.late[row.lane, self.outbox.name(row), self.outbox.key(row)]

    @cached_property
    def waiting(self) -> dict[str, list[Row]]:
        """The waiting rows of each lane, the next first."""
        return grouped(sorted(self.outbox.waiting, key=self.since), lambda row: row.lane)

    def since(self, row: Row) -> datetime:
        return self.not_before_repair(row.id, row.due)

    def subject(self, rows: list[Row]) -> str:
        """Names the rows: `import-orders`, or `3 sendInvoice messages`."""
        count, name = sum(row.count for row in rows), self.outbox.name(rows[0])
        return name if name and self.outbox.key(rows[0]) else counted(count, f"{name or 'unreadable'} message")

    def repair(self, action: str, outcome: str, change: str, stakes: str, rows: list[Row]) -> Repair:
        when = self.when_noticed(rows[0], is_copied=action == "run-now")
        return Repair(
            action=action, outcome=outcome, safety="confirm", change=change, stakes=stakes, afterwards=when, target=rows
        )

    def when_noticed(self, row: Row, *, is_copied: bool) -> str:
        """Says when the application will see a repair of this row. It does not poll the table."""
        first = next((other for other in self.waiting.get(row.lane, ()) if other != row or is_copied), None)
        if self.outbox.is_moved_wedge(row):
            return f"Its next run is {self.ago(row.timestamp)}. `unjam run-now` replaces the lost run."
        if first and first.is_schedule and self.is_late(first):
            return f"Restart the application. It is not reading the table, since {self.outbox.name(first)} is overdue."
        if first and self.now <= self.since(first) + self.source.grace_for() < self.now + FLUSH_INTERVAL:
            when = self.ago(max(self.since(first), self.now))
            return f"The application should notice at the next run of {self.outbox.name(first)} ({when})."
        if self.outbox.is_before_cds_10:
            return "The application notices only when it next queues a message for that service."
        return f"The application may take {'over an' if self.facts.extra.tenant else 'an'} hour to notice."

    def release(self, rows: list[Row], stakes: str = RELEASE) -> Repair | None:
        """Offers to release the rows, unless a transaction holds them or they would end the application again."""
        free = [row for row in rows if row.is_readable and row.is_claimed and not row.is_locked]
        change = f"Release the outbox {'rows' if free[1:] else 'row'} of {self.subject(free or rows)}"
        return self.repair("force-unwedge", "unwedged", change, stakes, free) if free else None

    def proof_step(self, schedule: Schedule) -> str:
        return "The outbox keeps no finished runs. Have the job write a run log, or check in."

    def optional_repairs(self) -> Iterator[Finding]:
        """Offers to release each young claim by its job's name, unless that name would also mean a wedge."""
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
        """Groups the rows by job, oldest first."""
        return grouped(sorted(rows, key=self.since), lambda row: (row.lane, self.outbox.key(row), row.name)).values()

    def moved_wedges(self) -> Iterator[Finding]:
        """Reports the claimed rows that are not due. CAP claims only due rows, so such a claim is left over."""
        for rows in self.alike(filter(self.outbox.is_moved_wedge, self.rows.values())):
            due, logged = rows[0].timestamp, self.outbox.history(rows[0]).open_since
            yield self.finding(
                "outbox-wedge",
                "critical",
                **self.about_rows(rows),
                summary=f"{self.subject(rows)}: stuck at processing, so it will not run when due ({self.ago(due)})",
                details=non_empty(
                    "A run was interrupted. A restart then moved the row to its next due time, but left it at "
                    "processing. cds 10.0 and 10.1.0 do that at every deployment.",
                    f"The run log has an open run that started {self.ago(logged)}." if logged else None,
                    "If an instance from before that restart is still running it, the row is freed when that run ends.",
                ),
                evidence={"due": due, "attempts": rows[0].attempts},
                next_step="Release the row. Never delete it.",
                lasting_fix="Upgrade to cds 10.1.1 or later, where a restart frees the row.",
                repair=self.release(rows, MOVED),
            )

    def duplicates(self) -> Iterator[Finding]:
        """Reports rows with the same event, data and schedule, unless different task names show the intent."""
        for rows in grouped((row for row in self.rows.values() if row.content), lambda row: row.content).values():
            if len(rows) > max(1, len({row.task for row in rows if row.task})):
                rows = sorted(rows, key=lambda row: (row.task is None, row.task or "", row.id))
                cadence = self.outbox.cadence(rows[0])
                cause = "cds 9 and 10 give a task different IDs, so the row from before an upgrade stays."
                if rows[-1].task is None:
                    cause = "On cds 9, schedule() without asTask() adds another row at every restart."
                yield self.finding(
                    "duplicate-scheduler",
                    "warning",
                    **self.about_rows(rows),
                    summary=f"{self.subject(rows)} is scheduled {len(rows):,} times, and each row runs it",
                    details=(f"The rows have the same event, data and schedule: {cadence}.", cause),
                    next_step="Stop the application, delete these rows and start it again.",
                )

    def dead_letters(self) -> Iterator[Finding]:
        """Reports the rows that have used up their attempts."""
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
                summary=f"{self.subject(rows)}: {fate}, CAP gave up {self.ago(died)}",
                details=(
                    f"The row counts {counted(first.attempts, 'attempt')}, so CAP does not pick it up again, even "
                    "after a restart. One unrecoverable error or programming error sets that count at once.",
                    f"The last error: {error}" if error else "No error is stored.",
                ),
                evidence={"attempts": first.attempts, "max_attempts": outbox.max_attempts, "last_error": error},
                next_step=f"{FIX_THE_ERROR} Then revive the row.",
                lasting_fix="" if first.is_schedule else "If such errors are temporary, raise maxAttempts.",
                repair=self.repair("revive", "revived", change, REVIVE, readable) if readable else None,
            )

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        run, rows = stuck.runs[0], [self.rows[run.id] for run in stuck.runs]
        row, batch = rows[0], self.outbox.batches.get(rows[0].lane, []) if rows[0].is_locked else []
        others = sorted({self.outbox.name(each) or each.id for each in batch} - {run.job})
        starving = [other for other in self.waiting.get(row.lane, ()) if self.is_late(other)]
        alive, dead = self.signs(run, row, list(dict.fromkeys(self.outbox.name(r) or r.id for r in starving)))
        start = "Its retry was due" if row.attempts else "It was due"
        if run.started > row.due:
            start = "It was last seen waiting" if run.started == row.held_after else "unjam released it"
        limit = f"a run may take {format_duration(stuck.limit.duration)}"
        if stuck.held_up_tick:
            limit = f"its next run was due {self.ago(stuck.held_up_tick)}"
        step = "Make sure that no instance is still running it, then release the row. Never delete it."
        if not row.is_readable:
            step = "Correct the row's msg, or remove the row. If you only release it, the application exits again."
        elif row.is_locked:
            step = "If it hangs, restart its instance, which frees the row. If it is just long, raise its max_runtime."
        elif starving:
            step = "Restart the application, in case the handler hangs. If the row stays at processing, release it."
        state = "held by a running handler" if row.is_locked else "stuck at processing"
        return replace(
            finding,
            kind="outbox-wedge",
            scope=run.schedule or "",
            summary=f"{self.subject(rows)}: {state} for {self.age(run.started)}",
            details=non_empty(
                f"{start} {self.ago(run.started)}, and {limit}."
                + (" No other run starts until this one ends." if row.is_schedule else ""),
                f"Signs of a dead handler: {'; '.join(dead)}." if dead else None,
                f"Signs of a live handler: {'; '.join(alive)}." if alive else None,
                f"The running handler may also be that of {listed(others)}, in the same batch." if others else None,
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
        """Lists the signs of a live handler, and those of a dead one."""
        logged, usual = self.outbox.history(row).open_since, run.durations and format_duration(run.durations.longest)
        tick, neighbour = self.outbox.last_ticks.get(row.lane, (run.started, None))
        is_logged = logged and logged >= run.started
        others_run = tick - run.started > self.source.grace_for(run.job) and not starving
        alive = non_empty(
            "an open transaction holds the row's lock" if row.is_locked else None,
            "the run log has an open run, though a crash also leaves one" if is_logged else None,
            f"its runs take up to {usual}" if is_usual(run, self.now) else None,
            f"{listed(starving)} cannot start either, as happens when a handler hangs" if starving else None,
        )
        dead = non_empty(
            None if row.is_readable else "its msg is not JSON, which makes the application exit",
            f"its runs usually take no more than {usual}" if usual and not is_usual(run, self.now) else None,
            f"{neighbour} ran {self.ago(tick)}, and a live handler would block it on one instance"
            if others_run
            else None,
        )
        return alive, dead

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        rows, since = [self.rows[work.id] for work in overdue.work], overdue.work[0].since
        row, (tick, neighbour) = rows[0], self.outbox.last_ticks.get(rows[0].lane, (None, None))
        why, step, lasting_fix = IDLE[self.facts.extra.release or 10]
        if self.outbox.hides_runs:
            why += " A handler that is still running looks the same."
        if blocker := self.outbox.blockers.get(row.lane):
            why = (
                f"cds 8 sends nothing else until its oldest message has succeeded. That is {blocker.name}, after "
                f"{counted(blocker.attempts, 'failed attempt')}: {blocker.last_error or 'no error is stored'}"
            )
            step = f"{FIX_THE_ERROR} Otherwise the others wait until attempt {self.outbox.max_attempts}."
            lasting_fix = "Mark permanent errors as `unrecoverable`, so that they block no other message."
        elif overdue.culprit:
            why = f"It waits behind {overdue.culprit.job or 'a stuck row'}"
            why += "." if row.lane in self.outbox.runners else ", or the application is down."
            step = "Free that row first."
        elif overdue.is_passed_over and tick and row.attempts:
            why = f"{neighbour} ran {self.ago(tick)}, so this row may have reached a lower maxAttempts."
            step = f"If its maxAttempts is {row.attempts}, use --max-attempts {row.attempts} to revive it."
        elif overdue.is_passed_over and tick:
            why = f"{neighbour} ran {self.ago(tick)}, and nothing has taken this row since it was due."
            step = "Check that the application is still running."
        retry = f"It is the retry after {counted(row.attempts, 'failed attempt')}: {row.last_error or 'no error'}"
        may_lack_a_timer = isinstance(row.every, str) and not (overdue.culprit or self.outbox.is_before_cds_10)
        # Of one event's messages, some may be passed over while the others wait. Each part needs its own id.
        is_a_part = overdue.is_passed_over and len(self.late[row.lane, finding.job, finding.job_key]) > len(rows)
        return replace(
            finding,
            kind="overdue-task",
            scope=(finding.job_key or "") + (" passed over" if is_a_part else ""),
            summary=f"{self.subject(rows)}: due for {self.age(since)} and not started",
            details=non_empty(
                why,
                DROPPED if isinstance(row.every, str) else None,
                NO_TIMER if may_lack_a_timer else None,
                retry if row.attempts else None,
            ),
            evidence={"due": since, "attempts": row.attempts, "last_tick_of_the_queue": tick},
            next_step=step,
            lasting_fix=finding.lasting_fix if overdue.culprit else lasting_fix,
        )

    def missed(self, finding: Finding, missed: Missed) -> Finding:
        schedule, runs = missed.schedule, self.runs_of.get(missed.schedule.key)
        if runs:
            why = f"It has been running for {self.age(runs[0].started)}, and no other run starts until that one ends."
            step = "If such a long run is normal, set its max_runtime."
        elif not (self.summary(schedule).has_failed or schedule.next_due is None or schedule.next_due <= self.now):
            seen = "The run log has no success for it." if schedule.uses_log else "The outbox does not show if it ran."
            why = f"{seen} When the application restarts, it drops a tick (a run) that is overdue."
            step = "" if schedule.uses_log else "Look for the run in the application's log, before you queue another."
        else:
            return finding
        return replace(finding, details=(why, *finding.details), next_step=finding.next_step or step)

    def missing(self, finding: Finding, expected: Expected) -> Finding:
        ran = f"it last ran {self.ago(expected.since)}" if expected.since else "it has never run"
        return replace(
            finding,
            summary=f"{finding.job} has no row in the outbox, so it will not run",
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
