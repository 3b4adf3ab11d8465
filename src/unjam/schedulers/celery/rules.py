"""The faults of beat's entries and of task locks, and Celery's advice for the general ones."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import cached_property

from msgspec import structs

from unjam.base.clock import format_duration, is_later
from unjam.base.text import counted, listed, non_empty
from unjam.health.dispatchers import lateness_of
from unjam.health.memory import Past
from unjam.health.owed import CRITICAL_AFTER_DEADLINES
from unjam.health.places import work_of
from unjam.health.rules import NO_PAST, Halt, Missed, Overdue, Rules, StuckRuns
from unjam.health.status import NEXT_RUN
from unjam.model.facts import Dispatcher, Expected, Facts, FailureGroup, Schedule
from unjam.model.recording import SAME_MOMENT
from unjam.model.repair import Repair
from unjam.model.report import Finding, Severity
from unjam.schedulers.celery import offers
from unjam.schedulers.celery.beat import is_surely_dead, key_of_beat
from unjam.schedulers.celery.facts import ROUTED, Application
from unjam.schedulers.celery.miscounts import doubt_about, miscounted
from unjam.schedulers.celery.once_keys import may_be_of, may_be_of_another_task
from unjam.schedulers.celery.result_owners import UNNAMED
from unjam.schedulers.celery.snapshot import (
    EXPIRED,
    IN_FILE,
    UNREGISTERED,
    Beat,
    Entry,
    Flaw,
    Lock,
    Snapshot,
    has_result_table,
)
from unjam.settings.source import Source

FURTHEST_ZONE = timedelta(hours=13)
MAKE_UP = "`unjam run-now` makes up the run."
LOCAL_TIMES = "The times are read as UTC. If Django has USE_TZ = False, set use_tz and timezone in unjam.toml."
NO_MORE_RESULTS = (
    "Its results have stopped. If its task was given ignore_result, it may run well: "
    'set proof = "start" for the job in unjam.toml.'
)
LEFT_OUT = (
    "Beat loads a crontab with one fixed hour only within two hours of it, and did not send it then. "
    "It will run about two hours before its next time."
)
WAITING_KINDS = ("missed-run", "pending-too-long", "stuck-active")
SILENT = (
    "A worker asks for no work and sends no heartbeat. It is frozen, or it is busy and sends none, as with the solo "
    "pool or --without-heartbeat."
)
NEVER_CAME = (
    "No beat has ever used these tables. One that is started without --scheduler keeps a file, and ignores them."
)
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
    def __init__(self, facts: Facts[Snapshot], source: Source, past: Past = NO_PAST) -> None:
        super().__init__(facts, source, past)
        self.facts = structs.replace(self.facts, failures=[g for g in self.facts.failures if not self.was_heard(g)])

    def was_heard(self, group: FailureGroup) -> bool:
        """Whether the latest of these unnamed results is of a run that was heard to fail as a schedule's."""
        entries = self.application.entries.values() if group.key.startswith(UNNAMED) else ()
        own = (self.past.record.jobs.get(entry.key) for entry in entries if group.job in (None, entry.task))
        return any(each and each.last_error_at and abs(each.last_error_at - group.last) <= SAME_MOMENT for each in own)

    @cached_property
    def application(self) -> Application:
        return Application(self.facts.extra)

    @cached_property
    def beats(self) -> dict[str, Beat]:
        return {key_of_beat(beat): beat for beat in self.facts.extra.beats}

    def own_findings(self) -> Iterator[Finding]:
        for dispatcher in self.facts.dispatchers:
            yield from self.stale_beat_lock(self.beats[dispatcher.key], dispatcher)
        for lock in self.facts.extra.locks:
            yield from self.stale_task_lock(lock, self.application.entries[lock.entry])
        yield from miscounted(self)

    @cached_property
    def strangers(self) -> list[str]:
        """The workers that have stored no result, where others have."""
        broker, storing = self.application.broker, {result.worker for result in self.facts.extra.results} - {None}
        is_shared = storing and len(broker.workers or ()) > 1
        return [name for name in broker.worker_names if name not in storing] if is_shared else []

    def advice(self, finding: Finding) -> Finding:
        if finding.kind not in WAITING_KINDS or not self.application.broker.has_a_silent_worker:
            return finding
        if finding.kind == "missed-run" and finding.job_key not in self.application.messages:
            return finding
        return replace(
            finding,
            details=(SILENT, *finding.details),
            next_step="Run `celery inspect ping`. Restart a worker that is silent, unless it is a busy solo pool.",
            lasting_fix="Give the workers a liveness check that restarts them, and their tasks a time_limit.",
        )

    def proof_step(self, schedule: Schedule) -> str:
        snapshot, entry = self.facts.extra, self.application.entries[schedule.key]
        if snapshot.broker and snapshot.deaf is not None:
            workers = f"{listed(snapshot.deaf)} sends" if len(snapshot.deaf) == 1 else f"{listed(snapshot.deaf)} send"
            if snapshot.deaf:
                asking = "" if snapshot.may_ask else ", or set ask_workers = true"
                return f"{workers} no task events. Start every worker with -E{asking}."
            return NEXT_RUN if snapshot.may_ask else f"{NEXT_RUN} That needs -E on every worker, or ask_workers = true."
        if entry.is_in_file:
            return f"Run `unjam serve`{'' if snapshot.may_ask else ', with -E on every worker or ask_workers = true'}."
        if snapshot.broker:
            return "Run `unjam serve` with -E on every worker, or keep results with result_extended = True."
        if has_result_table(self.facts.checked) or entry.prefix:
            return "Keep its results, with result_extended = True and without ignore_result."
        return "Keep its results in this database, with django-celery-results and result_extended = True."

    def stopped(self, finding: Finding, schedule: Schedule) -> Finding:
        entry = self.application.entries[schedule.key]
        finding = replace(finding, scope=entry.prefix or "")
        if entry.flaw:
            effect, next_step = FLAWS[entry.flaw]
            what = "is switched off" if entry.flaw == "arguments" else "will not fire"
            return replace(
                finding,
                summary=f"{entry.name} {what}: {entry.problem}",
                details=(effect,),
                next_step=next_step,
                lasting_fix="Keep Redis from evicting or losing keys." if entry.flaw == "unindexed" else "",
                repair=offers.for_flaw(entry),
            )
        if entry.is_on and entry.route:
            return replace(
                finding,
                queue=entry.route[1],
                summary=f"{entry.name} is sent to no queue",
                details=("Nothing binds the exchange {} with the key {}, so each tick is lost.".format(*entry.route),),
                next_step="Name a queue in the row, or start a worker that declares that binding.",
            )
        return finding

    def stale_beat_lock(self, beat: Beat, dispatcher: Dispatcher) -> Iterator[Finding]:
        stalled = lateness_of(dispatcher, work_of(dispatcher, [], self), self).stalled if beat.lock else []
        late = [self.application.entries[work.id] for work in stalled]
        if late and dispatcher.liveness != "dead" and is_surely_dead(beat, late, self.now):
            yield self.finding(
                "stale-lock",
                "critical",
                queue=dispatcher.key,
                scope=beat.prefix or "",
                count=len(late),
                since=stalled[0].since,
                summary=f"RedBeat's lock is held by a beat that has sent nothing for {self.age(stalled[0].since)}",
                details=(f"A beat that is killed keeps the lock, and its successor waits for it. {lapse_of(beat)}",),
                evidence={"lock_ends_in": beat.lock_ends},
                next_step="Make sure that the old beat is gone and a new one is running.",
                lasting_fix="Stop beat with SIGTERM, and lower beat_max_loop_interval and redbeat_lock_timeout.",
                repair=offers.release_beat_lock(beat),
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
        lasts_long = not lock.ends or lock.ends > CRITICAL_AFTER_DEADLINES * self.deadline(entry.name, entry.queue)
        severity: Severity = "critical" if lock.run_error or lasts_long else "warning"
        yield self.finding(
            "stale-lock",
            severity if lock.run_error or broker.workers else "warning",
            queue=entry.queue or ROUTED,
            job=entry.name,
            job_key=entry.key,
            scope=entry.prefix or "",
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

    def halted(self, finding: Finding, halt: Halt) -> Finding:
        if beat := self.beats.get(halt.queue.key):
            return self.beat_down(finding, beat, [self.application.entries[work.id] for work in halt.work])
        if finding.kind == "stuck-active":
            return self.with_busy_workers(finding)
        others = len(self.application.broker.workers or ())
        why = f"{counted(others, 'worker waits', 'workers wait')} for work, on other queues." if others else None
        return replace(
            finding, details=non_empty(*finding.details, why, f"It needs a worker with -Q {halt.queue.name}.")
        )

    def beat_down(self, finding: Finding, beat: Beat, late: list[Entry]) -> Finding:
        since = finding.since or self.now
        fatal = [e.name for e in self.application.entries.values() if e.flaw == "fatal" and e.prefix == beat.prefix]
        doubt, step = None, "Start one `celery beat`, or find out why it exited."
        if beat.lock and not fatal and not is_surely_dead(beat, late, self.now):
            doubt = f"RedBeat's lock is held, by a beat that was killed or by one that sleeps. {lapse_of(beat)}"
            step = "See whether a beat is running. If the lock is renewed within five minutes, one is."
        if beat.has_never_come:
            doubt, step = NEVER_CAME, "Start beat with --scheduler django_celery_beat.schedulers:DatabaseScheduler."
        if beat.prefix == IN_FILE:
            doubt = "No worker has received these ticks, and none of them waits in the broker."
        may_be_local = beat.may_be_local_time and self.now - (beat.last_sent or since) < FURTHEST_ZONE
        return replace(
            finding,
            scope=beat.prefix or "",
            summary=f"Celery beat has sent nothing that was due in the last {self.age(since)}",
            details=non_empty(
                *finding.details,
                f"It exits when it reads {listed(fatal)}." if fatal else None,
                doubt,
                None if finding.needs_attention else "It was just started or given a change, and shows its ticks late.",
                LOCAL_TIMES if may_be_local else None,
            ),
            evidence={**finding.evidence, "last_sent": beat.last_sent},
            next_step=step,
        )

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        run, limit = stuck.runs[0], format_duration(stuck.limit.duration)
        if run.is_start_exact:
            return replace(finding, next_step="If it does hang, restart its worker, and give the task a time_limit.")
        why = f"It runs, or waits behind a task that does, and is past the limit of {limit}."
        summary = f"{run.job} has been with a worker for {self.age(run.started)}"
        return self.with_busy_workers(replace(finding, summary=summary, details=(why,)))

    def with_busy_workers(self, finding: Finding) -> Finding:
        busy = [name for name, active in sorted((self.application.broker.heartbeats or {}).items()) if active]
        return replace(
            finding,
            details=non_empty(*finding.details, f"Running something: {listed(busy, 6)}." if busy else None),
            next_step="`celery inspect active` names the task. If it does hang, restart that worker.",
        )

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        if overdue.is_passed_over:
            return self.passed_over(finding, self.application.entries[overdue.work[0].id])
        step = "" if overdue.culprit else f"See that a worker with -Q {overdue.queue.name} is running."
        return replace(finding, next_step=step)

    def passed_over(self, finding: Finding, entry: Entry) -> Finding:
        why, step = "Beat has run since it was due.", "Read beat's log, and restart it."
        if entry.is_in_file:
            why = "Workers receive other ticks. None has received this task, and no message of it waits."
            step = "See that beat has this task, at these times and in this time zone, and read beat's log."
        elif entry.is_left_out:
            why, step = LEFT_OUT, MAKE_UP
        elif entry.prefix is None:
            why = "Beat is alive. East of UTC, with USE_TZ = False, it stops sending at a reload."
        elif entry.cadence and entry.cadence.pattern:
            why = "Beat has run since. With beat_cron_starting_deadline, it skips a tick that it finds late."
            step = MAKE_UP
        return replace(
            finding,
            queue=entry.queue,
            scope=entry.prefix or "",
            summary=f"{entry.name} has been due for {self.age(finding.since or self.now)}, and beat does not send it",
            details=(why,),
            evidence={**finding.evidence, "last_sent": entry.last_sent},
            next_step=step,
            lasting_fix="" if entry.prefix in (None, IN_FILE) else "Keep beat running across each job's time.",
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
        if group.key.startswith(UNNAMED):
            return self.unnamed(finding, group)
        if group.reason == EXPIRED:
            ticks = counted(group.count, "tick was", "ticks were")
            return replace(
                finding,
                summary=f"{group.job} does not run: {ticks} discarded as expired",
                details=(f"No worker started it before its message expired, the last time {self.ago(group.last)}.",),
                next_step="See whether the workers are behind, and whether their clocks agree with beat's.",
                lasting_fix="Add workers for its queue, or raise the schedule's expire_seconds.",
            )
        if not (group.reason or "").startswith(UNREGISTERED):
            return finding
        task = self.application.entries[group.key].task
        return replace(
            finding,
            kind="task-not-registered",
            summary=f"{group.job} does not run: the worker does not know the task {task}",
            details=(f"It discards each tick, the last {self.age(group.last)} ago.",),
            next_step="Deploy the task and restart the workers, or correct the task's name in the schedule.",
        )

    def unnamed(self, finding: Finding, group: FailureGroup) -> Finding:
        verb = "expired in the queue" if group.reason == EXPIRED else "failed"
        what = f"{counted(group.count, 'run')} of {group.job or 'some task'} {verb}"
        unknown = "which schedule's they are" if group.job else "their task, so they may be ticks of any schedule"
        return replace(
            finding,
            summary=f"{what}, last {self.age(group.last)} ago",
            details=(*finding.details, f"The results do not name {unknown}."),
            next_step=f"Read the traceback of the result {group.ids[0]}.",
            lasting_fix="Set result_extended = True, so that each result names its task.",
        )

    def missed(self, finding: Finding, missed: Missed) -> Finding:
        entry = self.application.entries[missed.schedule.key]
        if not self.application.awaits_result(entry):
            summary = self.summary(missed.schedule)
            is_silent = summary.kept_success and not (self.application.last_success(entry) or summary.has_failed)
            return replace(finding, details=(*finding.details, NO_MORE_RESULTS)) if is_silent else finding
        why = (
            "Its task lock is held, so beat drops its ticks. The run that holds it may be alive."
            if any(lock.entry == entry.key for lock in self.facts.extra.locks)
            else "Beat has sent it, and no success followed: it waits, still runs, or was lost with its worker."
        )
        doubt = doubt_about(self.strangers) if self.strangers else None
        return replace(finding, details=non_empty(why, doubt, *finding.details))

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


def lapse_of(beat: Beat) -> str:
    return f"It lapses in {format_duration(beat.lock_ends)}." if beat.lock_ends else "It never lapses."
