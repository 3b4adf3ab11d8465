"""The faults of beat's entries and of task locks, and Celery's advice for the general ones."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from unjam.base.clock import format_duration, is_later
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed, non_empty
from unjam.health.rules import Halt, Missed, Overdue, Rules, StuckRuns
from unjam.model.facts import Expected, FailureGroup, Schedule
from unjam.model.repair import Repair
from unjam.model.report import Finding, Severity
from unjam.schedulers.celery import offers
from unjam.schedulers.celery.facts import FULL_WORKER, Application
from unjam.schedulers.celery.lateness import about, lateness
from unjam.schedulers.celery.once_keys import may_be_of, may_be_of_another_task
from unjam.schedulers.celery.snapshot import Entry, Flaw, Lock, Snapshot

# What beat does about it, and what to do.
FLAWS: dict[Flaw, tuple[str, str]] = {
    "arguments": ("Beat switches such a row off.", "Store JSON there, as json.dumps gives it, then enable the row."),
    "skipped": ("Beat skips the row without a log line.", "Correct that field. The row ticks again once it is saved."),
    "fatal": ("Beat exits when it reads this, so every schedule stops.", "Correct or delete it, and start beat."),
    "unsendable": ("Beat counts each tick, and fails to send it.", "Correct that field."),
    "future": ("Beat waits for that time.", "Correct the clock or the code that wrote it."),
    "unindexed": ("Beat reads only that index, so it never sees the entry.", ""),
}


class CeleryRules(Rules[Snapshot]):
    @cached_property
    def application(self) -> Application:
        return Application(self.facts.extra, self.source)

    def own_findings(self) -> Iterator[Finding]:
        application = self.application
        entries = grouped(application.entries.values(), lambda entry: entry.prefix)
        for beat in application.beats.values():
            yield from lateness(self, beat, entries.get(beat.prefix, []))
        for entry in application.entries.values():
            yield from self.flaw(entry)
            yield from self.unbound_route(entry)
        for lock in self.facts.extra.locks:
            yield from self.stale_task_lock(lock, application.entries[lock.entry])

    def flaw(self, entry: Entry) -> Iterator[Finding]:
        if entry.flaw:
            effect, next_step = FLAWS[entry.flaw]
            is_off = entry.flaw == "arguments"
            yield self.finding(
                "schedule-disabled" if is_off else "scheduler-not-armed",
                "critical",
                **about(entry),
                since=min(entry.due, self.now) if entry.due else None,
                summary=f"{entry.name} {'is switched off' if is_off else 'will not fire'}: {entry.problem}",
                details=(effect,),
                next_step=next_step,
                lasting_fix="Keep Redis from evicting or losing keys." if entry.flaw == "unindexed" else "",
                repair=offers.for_flaw(entry),
            )

    def unbound_route(self, entry: Entry) -> Iterator[Finding]:
        routes = self.application.broker.routes
        if entry.route and entry.is_on and routes and not {entry.route[1], "*"} & set(routes.get(entry.route[0], ())):
            yield self.finding(
                "no-worker",
                "critical",
                **about(entry) | {"queue": entry.route[1]},
                summary=f"{entry.name} is sent to no queue",
                details=("Nothing binds the exchange {} with the key {}, so each tick is lost.".format(*entry.route),),
                next_step="Name a queue in the row, or start a worker that declares that binding.",
            )

    def stale_task_lock(self, lock: Lock, entry: Entry) -> Iterator[Finding]:
        """A live run and a dead one leave the same lock. Only a result or idle workers tell them apart."""
        broker = self.application.broker
        lapses_in_time = lock.ends and is_later(entry.due, self.now + lock.ends)
        if lapses_in_time or lock.value in self.queued_ids or not (lock.run_error or broker.is_idle):
            return
        if not lock.run_error and (entry.task in self.queued_tasks or not broker.is_whole):
            return
        if self.shows_life(lock, entry):
            return
        is_proved = bool(lock.run_error and self.facts.extra.broker and broker.is_whole)
        severity: Severity = "critical" if lock.run_error or not lock.ends else "warning"
        yield self.finding(
            "stale-lock",
            severity if lock.run_error or broker.workers else "warning",
            **about(entry),
            summary=f"{entry.name} is locked by a run that is over, so its ticks are dropped",
            details=(
                f"The run that holds the lock has ended: {lock.run_error}"
                if lock.run_error
                else "No worker is running anything, and no message of its task waits.",
                f"The lock lapses in {format_duration(lock.ends)}." if lock.ends else "The lock never lapses.",
            ),
            evidence={"lock_ends_in": lock.ends},
            repair=offers.release_task_lock(lock, entry, is_proved=is_proved),
        )

    def shows_life(self, lock: Lock, entry: Entry) -> bool:
        """Whether it may belong to a waiting call of another task, or the schedule succeeds in spite of it."""
        if any(may_be_of(lock, task) for task in self.queued_tasks):
            return True
        success = self.application.last_success(entry)
        return may_be_of_another_task(lock, entry) and success is not None and not is_later(entry.last_sent, success)

    @cached_property
    def queued_tasks(self) -> set[str]:
        return {message.task for message in self.application.broker.messages if message.task}

    @cached_property
    def queued_ids(self) -> set[str]:
        return {message.id for message in self.application.broker.messages}

    def review(self, findings: list[Finding]) -> list[Finding]:
        locks = {f.job_key: f.id for f in findings if f.kind == "stale-lock" and f.job_key}
        findings = [
            replace(f, caused_by=locks[f.job_key]) if f.kind == "exhausted-retries" and f.job_key in locks else f
            for f in findings
        ]
        halted = {finding.queue_key for finding in findings if finding.kind == "no-worker"}
        return [*findings, *(f for f in self.undated_queues() if f.queue_key not in halted)]

    def undated_queues(self) -> Iterator[Finding]:
        """Only ticks can be dated in one scan, so other messages that no worker asks for get no grace."""
        application = self.application
        dated = {
            message.queue
            for key, messages in application.messages.items()
            for message in messages
            if key and message.is_tick and not message.tag and application.entries[key].cadence
        } - {m.queue for lock in self.facts.extra.locks for m in application.messages.get(lock.entry, ())}
        for queue in self.facts.queues if not self.facts.extra.is_watching else ():
            if (
                queue.has_no_worker
                and queue.due
                and queue.key not in dated
                and not self.source.is_on_demand(queue.name)
            ):
                total = sum(work.count for work in queue.due) + queue.unread
                yield self.finding(
                    "no-worker",
                    "warning",
                    queue=queue.key,
                    count=total,
                    ids=(work.id for work in queue.due),
                    summary=f"{queue.name} has no worker: {counted(total, 'message')} waiting",
                    details=(
                        f"Next in line: {listed([work.job or work.id for work in queue.due], 6)}.",
                        "The broker keeps no times, so the worker may have stopped only a moment ago.",
                    ),
                    evidence={"due": total},
                    next_step=f"Start a worker with -Q {queue.name}.",
                )

    def halted(self, finding: Finding, halt: Halt) -> Finding:
        others = len(self.application.broker.workers or ())
        why = f"{counted(others, 'worker waits', 'workers wait')} for work, on other queues." if others else None
        return replace(
            finding,
            summary=finding.summary.replace("for up to", "for at least"),
            details=non_empty(*finding.details, why),
            next_step=finding.next_step.replace("the worker", f"a worker with -Q {halt.queue.name}", 1),
        )

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        run, limit = stuck.runs[0], format_duration(stuck.limit.duration)
        busy = [name for name, active in sorted((self.application.broker.heartbeats or {}).items()) if active]
        if run.id == FULL_WORKER:
            summary = f"A worker has been full for {self.age(run.started)}, and {finding.queue} stands still"
            finding = replace(finding, job=None, summary=summary)
            why = f"It has asked for no work in that time, which is past the limit of {limit}."
        else:
            finding = replace(finding, summary=f"{run.job} has been with a worker for {self.age(run.started)}")
            why = f"It runs, or waits behind a task that does, and is past the limit of {limit}."
        return replace(
            finding,
            details=non_empty(why, f"Running something: {listed(busy, 6)}." if busy else None),
            next_step="`celery inspect active` names the task. If it does hang, restart that worker.",
        )

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        if not overdue.culprit:
            return replace(finding, next_step=f"See that a worker with -Q {overdue.queue.name} is running.")
        return replace(
            finding,
            details=("It waits for a worker whose slots are all taken.",),
            lasting_fix="It runs again once a slot is free.",
        )

    def abandoned(self, finding: Finding, stuck: StuckRuns) -> Finding:
        ids = {run.id for run in stuck.runs}
        messages = [m for m in self.application.broker.messages if m.tag and m.id in ids]
        line = next((line for line in self.application.broker.lines if line.key == stuck.queue.key), None)
        return replace(
            finding,
            details=(
                f"A worker took it {self.ago(stuck.runs[0].started)}, and no worker that is connected now holds it.",
                "Celery delivers it again only after the visibility timeout, which is an hour by default.",
            ),
            repair=offers.requeue(line, messages, finding.job) if line else None,
        )

    def failed(self, finding: Finding, group: FailureGroup) -> Finding:
        if group.kind != "task-not-registered":
            return finding
        task = self.application.entries[group.key].task
        return replace(
            finding,
            summary=f"{group.job} does not run: the worker does not know the task {task}",
            details=(f"It has discarded {counted(group.count, 'tick')}, the last {self.ago(group.last)}.",),
            next_step="Deploy the task and restart the workers, or correct the task's name in the schedule.",
        )

    def missed(self, finding: Finding, missed: Missed) -> Finding:
        entry = self.application.entries[missed.schedule.key]
        if entry.key in self.application.waiting or not self.application.unanswered_since(entry):
            return finding
        why = (
            "Its task lock is held, so beat drops its ticks. The run that holds it may be alive."
            if any(lock.entry == entry.key for lock in self.facts.extra.locks)
            else "Beat has sent it, and no success followed: it waits, still runs, or was lost with its worker."
        )
        return replace(finding, details=(why, *finding.details))

    def missing(self, finding: Finding, expected: Expected) -> Finding:
        return replace(
            finding,
            details=(f"It was in beat_schedule at the last boot ({expected.known_from}), and its entry is gone.",),
            next_step="Restart beat, which writes it again.",
        )

    def extra_run(self, schedule: Schedule) -> Repair:
        entry = self.application.entries[schedule.key]
        spent = self.application.copies.spent_beside(entry)
        return offers.extra_run(entry, spent) if schedule.can_run_now else super().extra_run(schedule)
