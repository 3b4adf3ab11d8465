"""Celery's advice and repairs for the general faults."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import cached_property

from msgspec import structs

from unjam.base.clock import format_duration, is_later, latest
from unjam.base.text import counted, listed, non_empty
from unjam.health.memory import Past
from unjam.health.rules import NO_PAST, Halt, Missed, Overdue, Rules, StuckRuns
from unjam.health.status import NEXT_RUN
from unjam.model.facts import Expected, Facts, FailureGroup, Schedule
from unjam.model.recording import SAME_MOMENT
from unjam.model.repair import Repair
from unjam.model.report import Finding
from unjam.schedulers.celery.beat import is_surely_dead
from unjam.schedulers.celery.facts import Application
from unjam.schedulers.celery.miscounts import doubt_about, miscounted
from unjam.schedulers.celery.result_owners import UNNAMED
from unjam.schedulers.celery.snapshot import EXPIRED, IN_FILE, UNREGISTERED, Beat, BeatEntry, Flaw, Snapshot
from unjam.schedulers.celery.stale_locks import expiry_of, stale_locks
from unjam.settings.source import Source

FURTHEST_ZONE = timedelta(hours=13)
RUN_NOW = "Run it once with `unjam run-now`."
LOCAL_TIMES = "The times are read as UTC. If Django has USE_TZ = False, set use_tz and timezone in unjam.toml."
NO_RESULTS = 'If its task now has ignore_result, it leaves no results: set proof = "start" for the job in unjam.toml.'
RESTARTS = "If it is in beat_schedule, each restart of beat begins its interval again."
SILENT = "A worker takes no work and sends no heartbeat: it is frozen, a busy solo pool, or has --without-heartbeat."
# What beat does about it, and what to do.
FLAWS: dict[Flaw, tuple[str, str]] = {
    "arguments": ("Beat switches such a row off.", "Store JSON there, as json.dumps gives it, then enable the row."),
    "skipped": ("Beat skips the row without a log line.", "Correct that field. The job runs again once it is saved."),
    "fatal": ("Beat exits when it reads this, so every schedule stops.", "Correct or delete it, and start beat."),
    "unsendable": ("Beat counts each run, and fails to send it.", "Correct that field."),
    "future": ("Beat waits for that time.", "Correct the clock or the code that wrote it."),
    "unindexed": ("Beat reads only that index, so it never sees the entry.", ""),
}
LASTING_FIXES = {"future": "Keep beat's clock in sync.", "unindexed": "Keep Redis from evicting or losing keys."}


class CeleryRules(Rules[Snapshot]):
    def __init__(self, facts: Facts[Snapshot], source: Source, past: Past = NO_PAST) -> None:
        super().__init__(facts, source, past)
        self.application = Application(facts.extra)
        self.entries, self.broker = self.application.entries, self.application.broker
        schedules = [self._with_first_due(self._without_successes(each)) for each in self.facts.schedules]
        failures = [group for group in self.facts.failures if not self._was_heard(group)]
        self.facts = structs.replace(self.facts, schedules=schedules, failures=failures)

    def _was_heard(self, group: FailureGroup) -> bool:
        """Whether the latest of these unnamed results is of a run that was heard to fail as a schedule's."""
        entries = self.entries.values() if group.key.startswith(UNNAMED) else ()
        own = (self.past.record.jobs.get(entry.key) for entry in entries if group.job in (None, entry.task))
        return any(each and each.last_error_at and abs(each.last_error_at - group.last) <= SAME_MOMENT for each in own)

    def _with_first_due(self, schedule: Schedule) -> Schedule:
        """Keeps the remembered due time of an interval that has never run, since each boot of beat puts that off."""
        entry, known, cadence = self.entries[schedule.key], self.known(schedule), schedule.cadence
        if not entry.waits_from_boot or entry.last_sent or not cadence or known.cadence != cadence:
            return schedule
        first = known.awaited and latest(known.awaited, known.last_success and cadence.next_after(known.last_success))
        is_put_off = first and is_later(schedule.next_due, first)
        return structs.replace(schedule, next_due=first, upcoming=entry.due) if is_put_off else schedule

    def _without_successes(self, schedule: Schedule) -> Schedule:
        """Expects no more successes in the store from a job with its own `proof = "start"`, as for `ignore_result`."""
        if (own := self.source.jobs.get(schedule.name)) is None or own.proof != "start":
            return schedule
        retention = structs.replace(schedule.history.retention, successes_since=None)
        return structs.replace(schedule, history=structs.replace(schedule.history, retention=retention))

    def own_findings(self) -> Iterator[Finding]:
        yield from stale_locks(self, self.application)
        yield from miscounted(self, self.application)

    def advice(self, finding: Finding) -> Finding:
        has_message = finding.kind == "missed-run" and finding.job_key in self.application.messages
        is_waiting = has_message or finding.kind in ("pending-too-long", "stuck-active")
        if not (is_waiting and self.broker.has_a_silent_worker):
            return finding
        return replace(
            finding,
            details=(SILENT, *finding.details),
            next_step="Run `celery inspect ping`. Restart a worker that is silent, unless it is a busy solo pool.",
            lasting_fix="Give the workers a liveness check, and their tasks a time_limit.",
        )

    def proof_step(self, schedule: Schedule) -> str:
        entry = self.entries[schedule.key]
        if entry.last_sent or not entry.waits_from_boot:
            return self._step_to_see_runs(entry)
        if self._shows_successes or self.source.accepts_start(schedule.name, self.queue_name(schedule.queue)):
            return f"Wait for its first run. {RESTARTS}"
        return f"{self._step_to_see_runs(entry)} Then wait for its first run. {RESTARTS}"

    @cached_property
    def _shows_successes(self) -> bool:
        return any(self.summary(schedule).shows_success for schedule in self.facts.schedules)

    def _step_to_see_runs(self, entry: BeatEntry) -> str:
        snapshot = self.facts.extra
        if snapshot.broker and (names := snapshot.workers_without_events):
            verb = "sends" if len(names) == 1 else "send"
            asking = "" if snapshot.may_ask else ", or set ask_workers = true"
            return f"{listed(names)} {verb} no task events. Start every worker with -E{asking}."
        if snapshot.broker and snapshot.workers_without_events is not None:
            return NEXT_RUN if snapshot.may_ask else f"{NEXT_RUN} That needs -E on every worker, or ask_workers = true."
        if entry.is_in_file:
            return f"Run `unjam serve`{'' if snapshot.may_ask else ', with -E on every worker or ask_workers = true'}."
        if snapshot.broker:
            return "Run `unjam serve` with -E on every worker, or keep results with result_extended = True."
        if snapshot.has_result_table or entry.prefix:
            return "Keep its results, with result_extended = True and without ignore_result."
        return "Keep its results in this database, with django-celery-results and result_extended = True."

    def stopped(self, finding: Finding, schedule: Schedule) -> Finding:
        entry = self.entries[schedule.key]
        finding = replace(finding, scope=entry.prefix or "")
        if entry.flaw:
            effect, next_step = FLAWS[entry.flaw]
            what = "is switched off" if entry.flaw == "arguments" else "will not run"
            return replace(
                finding,
                summary=f"{entry.name} {what}: {entry.problem}",
                details=(effect,),
                next_step=next_step,
                lasting_fix=LASTING_FIXES.get(entry.flaw, ""),
                repair=repair_of_flaw(entry),
            )
        if entry.is_on and entry.route:
            return replace(
                finding,
                queue=entry.route[1],
                summary=f"{entry.name} is sent to no queue",
                details=("Each run is lost: no queue is bound to the exchange {} by the key {}.".format(*entry.route),),
                next_step="Name a queue in the row, or start a worker that declares that binding.",
            )
        return finding

    def halted(self, finding: Finding, halt: Halt) -> Finding:
        if beat := self.application.beats.get(halt.queue.key):
            return self._beat_down(finding, beat, [self.entries[work.id] for work in halt.work])
        if finding.kind == "stuck-active":
            return self._with_busy_workers(finding)
        others = len(self.broker.workers or ())
        why = f"{counted(others, 'worker waits', 'workers wait')} for work, on other queues." if others else None
        details = non_empty(*finding.details, why)
        return replace(finding, details=details, next_step=f"Start a worker with -Q {halt.queue.name}.")

    def _beat_down(self, finding: Finding, beat: Beat, late: list[BeatEntry]) -> Finding:
        since = finding.since or self.now
        fatal = [entry.name for entry in self.entries.values() if entry.flaw == "fatal" and entry.prefix == beat.prefix]
        doubt, step = None, "Start one `celery beat`, or find out why it exited."
        if beat.lock and not fatal and not is_surely_dead(beat, late, self.now):
            doubt = f"RedBeat's lock is held by a beat that was killed, or that sleeps. {expiry_of(beat.lock_ends)}"
            step = "Check whether beat is running. If it is, it renews the lock within five minutes."
        if beat.has_never_come:
            doubt = "No beat has ever used these tables. Without --scheduler, beat uses a file and ignores them."
            step = "Start beat with --scheduler django_celery_beat.schedulers:DatabaseScheduler."
        if beat.prefix == IN_FILE:
            doubt = "No worker has received these runs, and none of them waits in the broker."
        may_be_local = beat.may_be_local_time and self.now - (beat.last_sent or since) < FURTHEST_ZONE
        return replace(
            finding,
            scope=beat.prefix or "",
            summary=f"Celery beat has sent nothing that was due in the last {self.age(since)}",
            details=non_empty(
                *finding.details,
                f"It exits when it reads {listed(fatal)}." if fatal else None,
                doubt,
                None if finding.needs_attention else "It has just started or reloaded, and records its runs late.",
                LOCAL_TIMES if may_be_local else None,
            ),
            evidence={**finding.evidence, "last_sent": beat.last_sent},
            next_step=step,
        )

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        run, limit = stuck.runs[0], format_duration(stuck.limit.duration)
        if run.is_start_exact:
            return replace(finding, next_step="If it hangs, restart its worker.")
        why = f"It runs, or waits behind a task that does, and is past the limit of {limit}."
        summary = f"{run.job} has been with a worker for {self.age(run.started)}"
        return self._with_busy_workers(replace(finding, summary=summary, details=(why,)))

    def _with_busy_workers(self, finding: Finding) -> Finding:
        busy = [name for name, active in sorted((self.broker.heartbeats or {}).items()) if active]
        details = non_empty(*finding.details, f"Busy workers: {listed(busy, 6)}." if busy else None)
        step = "Find the task with `celery inspect active`. If it hangs, restart that worker."
        return replace(finding, details=details, next_step=step)

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        if not overdue.is_passed_over:
            step = "" if overdue.culprit else f"Check that a worker with -Q {overdue.queue.name} is running."
            return replace(finding, next_step=step)
        entry = self.entries[overdue.work[0].id]
        why, step = "Beat has run since it was due.", "Read beat's log, and restart it."
        if entry.is_in_file:
            why = "Workers receive other scheduled tasks. None has received this one, and no message of it waits."
            step = "Check that beat has this task, at these times and in this time zone, and read beat's log."
        elif entry.is_left_out:
            why = "Beat loads a crontab with one fixed hour only within two hours of it, and did not send it then."
            why, step = f"{why} It will run about two hours before its next time.", RUN_NOW
        elif entry.prefix is None:
            why = "Beat is alive. East of UTC, with USE_TZ = False, it stops sending at a reload."
        elif entry.cadence and entry.cadence.pattern:
            why, step = "Beat has run since. With beat_cron_starting_deadline, it skips a run that is late.", RUN_NOW
        return replace(
            finding,
            queue=entry.queue or None,
            scope=entry.prefix or "",
            summary=f"{entry.name} has been due for {self.age(finding.since or self.now)}, and beat does not send it",
            details=(why,),
            evidence={**finding.evidence, "last_sent": entry.last_sent},
            next_step=step,
            lasting_fix="" if entry.prefix in (None, IN_FILE) else "Keep beat running when jobs are due.",
        )

    def abandoned(self, finding: Finding, stuck: StuckRuns) -> Finding:
        ids = {run.id for run in stuck.runs}
        messages = [message for message in self.broker.messages if message.tag and message.id in ids]
        queue = next((queue for queue in self.broker.queues if queue.key == stuck.queue.key), None)
        requeue = Repair(
            action="requeue",
            safety="confirm",
            change=f"Move {counted(len(messages), 'message')} of {finding.job} back to the front of the queue",
            stakes="It may have half run, and starts from the beginning. If its worker is still alive, it runs twice.",
            target=(queue, messages),
            store="redis",
        )
        taken = f"A worker took it {self.ago(stuck.runs[0].started)}, and no worker that is connected now holds it."
        wait = "Celery delivers it again only after the visibility timeout, which is an hour by default."
        return replace(finding, details=(taken, wait), repair=requeue if queue else None)

    def failed(self, finding: Finding, group: FailureGroup) -> Finding:
        if group.key.startswith(UNNAMED):
            what = f"{counted(group.count, 'run')} of {group.job or 'some task'}"
            verb = "expired in the queue" if group.reason == EXPIRED else "failed"
            unknown = "their schedule" if group.job else "their task, so they may be runs of any schedule"
            return replace(
                finding,
                summary=f"{what} {verb}, last {self.age(group.last)} ago",
                details=(*finding.details, f"The results do not name {unknown}."),
                next_step=f"Read the traceback of the result {group.ids[0]}.",
                lasting_fix="Set result_extended = True, so that each result names its task.",
            )
        if group.reason == EXPIRED:
            return replace(
                finding,
                summary=f"{group.job} does not run: {counted(group.count, 'run')} expired in the queue",
                details=(f"No worker started it before its message expired, the last time {self.ago(group.last)}.",),
                next_step="Check whether the workers are behind, and whether their clocks agree with beat's.",
                lasting_fix="Add workers for its queue, or raise the schedule's expire_seconds.",
            )
        if (group.reason or "").startswith(UNREGISTERED):
            return replace(
                finding,
                kind="task-not-registered",
                summary=f"{group.job} does not run: the worker does not know the task {self.entries[group.key].task}",
                details=(f"It discards each run, the last {self.age(group.last)} ago.",),
                next_step="Deploy the task and restart the workers, or correct the task's name in the schedule.",
            )
        return finding

    def missed(self, finding: Finding, missed: Missed) -> Finding:
        application, entry, summary = self.application, self.entries[missed.schedule.key], self.summary(missed.schedule)
        if entry.waits_from_boot and is_later(entry.due, missed.owed_since):
            details = (f"Beat has never sent it. {RESTARTS}", *finding.details)
            fix = "Give it a crontab in place of the interval."
            return replace(finding, details=details, next_step=RUN_NOW, lasting_fix=fix)
        if not application.awaits_result(entry):
            has_no_results = summary.kept_success and not (application.last_success(entry) or summary.has_failed)
            return replace(finding, details=(*finding.details, NO_RESULTS)) if has_no_results else finding
        why = "Beat has sent it, and no success followed: it waits, still runs, or was lost with its worker."
        doubt = None if entry.key in application.messages or self.heard(missed.schedule).since else NO_RESULTS
        if entry.key in application.locked:
            why, doubt = "Its task lock is held, so beat does not send it. The run that holds it may be alive.", None
        if application.workers_without_results:
            doubt = doubt_about(application.workers_without_results)
        return replace(finding, details=non_empty(why, doubt, *finding.details))

    def missing(self, finding: Finding, expected: Expected) -> Finding:
        why = f"It was in beat_schedule when beat last started ({expected.known_from}), and its entry is gone."
        return replace(finding, details=(why,), next_step="Restart beat, which writes it again.")

    def extra_run(self, schedule: Schedule) -> Repair:
        if not schedule.can_run_now:
            return super().extra_run(schedule)
        entry = self.entries[schedule.key]
        return Repair(
            action="run-now",
            safety="confirm",
            change=f"Add a copy of {entry.name} that beat sends once",
            stakes="It may overlap a run in progress, unless its task has a lock. Its schedule does not change.",
            outcome="queued",
            afterwards=f"A running beat sends it within five {'seconds' if entry.prefix is None else 'minutes'}.",
            target=(entry, self.application.copies.spent_beside(entry)),
            store="sql" if entry.prefix is None else "redis",
        )


def repair_of_flaw(entry: BeatEntry) -> Repair | None:
    if entry.flaw == "unindexed":
        safe = "Beat decides by the entry's last run, so nothing runs early or twice."
        is_safe = entry.due is not None or entry.last_sent is not None
        return Repair(
            action="rearm",
            safety="safe" if is_safe else "confirm",
            change=f"Put {entry.name} back in RedBeat's index",
            stakes=safe if is_safe else "Its last run is not known, so beat may send it at once.",
            afterwards="Beat sees it when it next wakes, within five minutes.",
            target=entry,
            store="redis",
        )
    if entry.flaw == "future" and entry.prefix is None:
        return Repair(
            action="reset-last-run",
            safety="confirm",
            change=f"Set last_run_at of {entry.name} to now, and have beat reload",
            stakes="A beat whose clock was ahead may have sent the next runs already, and they would run again.",
            afterwards="It runs at its next time.",
            target=entry,
            store="sql",
        )
    return None
