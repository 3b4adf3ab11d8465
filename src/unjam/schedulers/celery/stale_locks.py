"""Finds the locks whose holder is gone: RedBeat's own, and those of celery-once and celery-singleton."""

from collections.abc import Iterator
from datetime import timedelta

from unjam.base.clock import format_duration, is_later
from unjam.health.dispatchers import lateness_of
from unjam.health.owed import CRITICAL_AFTER_DEADLINES
from unjam.health.places import work_of
from unjam.health.rules import Rules
from unjam.model.facts import DueWork
from unjam.model.repair import Repair
from unjam.model.report import Finding
from unjam.schedulers.celery.beat import is_surely_dead
from unjam.schedulers.celery.facts import Application
from unjam.schedulers.celery.locks import may_be_of, may_be_of_another_task
from unjam.schedulers.celery.snapshot import Beat, BeatEntry, Lock, Snapshot


def stale_locks(rules: Rules[Snapshot], application: Application) -> Iterator[Finding]:
    for dispatcher in rules.facts.dispatchers:
        if (beat := application.beats[dispatcher.key]).lock and dispatcher.liveness != "dead":
            late = lateness_of(dispatcher, work_of(dispatcher, [], rules), rules).stalled
            if late and is_surely_dead(beat, [application.entries[work.id] for work in late], rules.now):
                yield stale_beat_lock(beat, late, rules)
    broker = application.broker
    ids, tasks = {m.id for m in broker.messages}, {m.task for m in broker.messages if m.task}
    for lock in application.snapshot.locks:
        entry = application.entries[lock.entry]
        # A live run and a dead one leave the same lock. Only a result or idle workers tell them apart.
        is_over = lock.run_error or (broker.is_idle and broker.is_whole and entry.task not in tasks)
        is_for_a_message = lock.value in ids or any(may_be_of(lock, task) for task in tasks)
        expires_in_time = lock.ends and is_later(entry.due, rules.now + lock.ends)
        success = application.last_success(entry)
        runs_anyway = success and not is_later(entry.last_sent, success) and may_be_of_another_task(lock, entry)
        if is_over and not (is_for_a_message or expires_in_time or runs_anyway):
            yield stale_task_lock(lock, entry, rules)


def stale_beat_lock(beat: Beat, late: list[DueWork], rules: Rules[Snapshot]) -> Finding:
    return rules.finding(
        "stale-lock",
        "critical",
        queue=beat.key,
        scope=beat.prefix or "",
        count=len(late),
        since=late[0].since,
        summary=f"RedBeat's lock is held by a beat that has sent nothing for {rules.age(late[0].since)}",
        details=(f"A beat that is killed keeps the lock, and the next beat waits for it. {expiry_of(beat.lock_ends)}",),
        evidence={"lock_ends_in": beat.lock_ends},
        next_step="Make sure that the old beat is gone and a new one is running.",
        lasting_fix="Stop beat with SIGTERM, and lower beat_max_loop_interval and redbeat_lock_timeout.",
        repair=Repair(
            action="release-lock",
            safety="confirm",
            change="Delete RedBeat's lock",
            stakes="If the beat that holds it is alive, that beat exits.",
            afterwards="A beat that waits for the lock takes it within five minutes.",
            target=(f"{beat.prefix}:lock", f"{beat.prefix}:lock", beat.lock),
            store="redis",
        ),
    )


def stale_task_lock(lock: Lock, entry: BeatEntry, rules: Rules[Snapshot]) -> Finding:
    broker = rules.facts.extra.broker
    lasts_long = not lock.ends or lock.ends > CRITICAL_AFTER_DEADLINES * rules.deadline(entry.name, entry.queue)
    is_safe = lock.run_error and broker and broker.is_whole
    idle = "No task is running, and no message of this one waits."
    failed = "The run that it names has failed, and no message would start it again."
    return rules.finding(
        "stale-lock",
        "critical" if lock.run_error or (lasts_long and broker and broker.workers) else "warning",
        queue=entry.queue,
        job=entry.name,
        job_key=entry.key,
        scope=entry.prefix or "",
        summary=f"{entry.name} cannot run: it is locked by a run that is over",
        details=(f"That run has ended: {lock.run_error}" if lock.run_error else idle, expiry_of(lock.ends)),
        evidence={"lock_ends_in": lock.ends},
        repair=Repair(
            action="release-lock",
            safety="safe" if is_safe else "confirm",
            change=f"Delete the lock of {entry.name}",
            stakes=failed if is_safe else "If the run that holds it is alive, the next run overlaps it.",
            afterwards="It runs at its next time.",
            target=(entry.name, lock.key, lock.value),
            store="redis",
        ),
    )


def expiry_of(remaining: timedelta | None) -> str:
    return f"The lock expires in {format_duration(remaining)}." if remaining else "The lock never expires."
