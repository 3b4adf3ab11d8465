"""What the stores show of the process that sends the ticks."""

from datetime import datetime

from unjam.base.clock import is_later, latest
from unjam.model.facts import Dispatcher, DueWork
from unjam.schedulers.celery.snapshot import IN_FILE, LONGEST_SLEEP, Beat, BeatEntry, Snapshot

DEFAULT_LOCK_TIME = 5 * LONGEST_SLEEP


def beats_of(snapshot: Snapshot) -> list[Beat]:
    """The stored beats, and the one that keeps a file. A call that may be the application's own is no sign of that."""
    sent = [None if entry.is_in_doubt else entry.last_sent for entry in snapshot.entries if entry.is_in_file]
    return [*snapshot.beats, Beat(prefix=IN_FILE, last_sent=latest(*sent))] if sent else snapshot.beats


def dispatcher_of(beat: Beat, entries: list[BeatEntry], now: datetime) -> Dispatcher:
    due = [(entry, entry.due) for entry in entries if entry.due and entry.due <= now and not entry.flaw]
    is_seen = beat.is_polling or is_later(beat.lock_renewed, now - LONGEST_SLEEP)
    woke = last_woke(beat, now)
    reloaded = latest(beat.changed, woke if len(due) == 1 else None)
    skipping = woke if all(may_be_skipped(entry, now) for entry, _ in due) else None
    return Dispatcher(
        key=beat.key,
        due=[DueWork(id=e.key, job=e.name, schedule=e.key, since=at, lag=e.lag + e.restart_allowance) for e, at in due],
        liveness="dead" if any(entry.flaw == "fatal" for entry in entries) else "alive" if is_seen else "unknown",
        last_seen=now if is_seen else latest(beat.last_sent, beat.lock_renewed, skipping),
        # It may not yet have seen a single entry that was just switched on.
        restarted=reloaded if not is_seen and is_later(reloaded, beat.last_sent) else None,
    )


def last_woke(beat: Beat, now: datetime) -> datetime | None:
    """When RedBeat renewed its lock, if that has the default timeout."""
    is_default = beat.lock_ends and beat.lock_ends <= DEFAULT_LOCK_TIME
    return now - (DEFAULT_LOCK_TIME - beat.lock_ends) if beat.lock_ends and is_default else None


def may_be_skipped(entry: BeatEntry, now: datetime) -> bool:
    """Whether a live beat may leave it late: with a starting deadline, a crontab waits for its next time."""
    cadence = entry.cadence
    return bool(cadence and cadence.pattern and is_later(cadence.next_after(now - LONGEST_SLEEP), now))


def is_surely_dead(beat: Beat, late: list[BeatEntry], now: datetime) -> bool:
    """Whether the holder of RedBeat's lock is dead, given that it has not sent these entries."""
    may_be_asleep = is_later(last_woke(beat, now), now - LONGEST_SLEEP)
    return not may_be_asleep and not (beat.may_be_connected and all(may_be_skipped(entry, now) for entry in late))
