"""The repairs that the rules offer. Each target is what `repairs` needs to make it."""

from collections.abc import Sequence

from unjam.base.text import counted
from unjam.model.repair import Repair
from unjam.schedulers.celery.snapshot import Beat, Entry, Line, Lock, Message


def for_flaw(entry: Entry) -> Repair | None:
    if entry.flaw == "unindexed":
        # Without a last run there is no due time, and beat sends it at once.
        is_safe = entry.due is not None or entry.last_sent is not None
        return Repair(
            action="rearm",
            safety="safe" if is_safe else "confirm",
            change=f"Put {entry.name} back in RedBeat's index",
            stakes="Beat decides by the entry's last run, so nothing runs early or twice."
            if is_safe
            else "Its last run is not known, so beat may send it at once.",
            afterwards="Beat sees it when it next wakes, within five minutes.",
            target=entry,
            store="redis",
        )
    if entry.flaw == "future" and entry.prefix is None:
        return Repair(
            action="reset-last-run",
            safety="confirm",
            change=f"Set last_run_at of {entry.name} to now, and have beat reload",
            stakes="A clock that was ahead may have sent the next ticks already, and they would run again.",
            afterwards="It runs at its next time.",
            target=entry,
            store="sql",
        )
    return None


def release_beat_lock(beat: Beat) -> Repair:
    return Repair(
        action="release-lock",
        safety="confirm",
        change="Delete RedBeat's lock",
        stakes="If the beat that holds it is alive, that beat exits.",
        afterwards="A beat that waits for the lock takes it within five minutes.",
        target=(f"{beat.prefix}:lock", f"{beat.prefix}:lock", beat.lock),
        store="redis",
    )


def release_task_lock(lock: Lock, entry: Entry, *, is_proved: bool) -> Repair:
    return Repair(
        action="release-lock",
        safety="safe" if is_proved else "confirm",
        change=f"Delete the lock of {entry.name}",
        stakes="The run that it names has failed, and no message would start it again."
        if is_proved
        else "If the run that holds it is alive, the next tick runs beside it.",
        afterwards="It runs at its next tick.",
        target=(entry.name, lock.key, lock.value),
        store="redis",
    )


def requeue(line: Line, messages: Sequence[Message], job: str | None) -> Repair:
    return Repair(
        action="requeue",
        safety="confirm",
        change=f"Move {counted(len(messages), 'message')} of {job} back to the front of the queue",
        stakes="It may have half run, and starts from the beginning. If its worker is alive after all, it runs twice.",
        target=(line, messages),
        store="redis",
    )


def extra_run(entry: Entry, spent: tuple[str, ...]) -> Repair:
    """`spent` names the copies of earlier extra runs, which go when this one is added."""
    return Repair(
        action="run-now",
        safety="confirm",
        change=f"Add a copy of {entry.name} that beat sends once",
        stakes="It runs beside any run that is under way, unless its task has a lock. Its schedule is left alone.",
        outcome="queued",
        afterwards=f"Beat sends it within five {'seconds' if entry.prefix is None else 'minutes'}, if it is running.",
        target=(entry, spent),
        store="sql" if entry.prefix is None else "redis",
    )
