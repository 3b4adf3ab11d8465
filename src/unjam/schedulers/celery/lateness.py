"""Why entries are late: beat is down, waits for a dead one's lock, or runs and does not send them."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from unjam.base.clock import format_duration, is_later, latest
from unjam.base.text import listed, non_empty
from unjam.health.rules import Rules
from unjam.model.report import Finding
from unjam.schedulers.celery import offers
from unjam.schedulers.celery.facts import ROUTED
from unjam.schedulers.celery.snapshot import LONGEST_SLEEP, SYNC_LAG, Beat, Entry, Snapshot

DEFAULT_LOCK_TIME = 5 * LONGEST_SLEEP
FURTHEST_ZONE = timedelta(hours=13)
MAKE_UP = "`unjam run-now` makes up the run."


def about(entry: Entry) -> dict[str, Any]:
    return {"queue": entry.queue or ROUTED, "job": entry.name, "job_key": entry.key, "scope": entry.prefix or ""}


def lateness(rules: Rules[Snapshot], beat: Beat, entries: list[Entry]) -> Iterator[Finding]:
    """A late entry was passed over if beat has shown life since it was due. Otherwise beat is down."""
    now = rules.now
    late = sorted((entry for entry in entries if entry.is_late(rules.source, now)), key=lambda entry: entry.due or now)
    # By RedBeat's default settings, a lock's remaining time tells when it was renewed.
    by_default = None
    if beat.lock_ends and beat.lock_ends <= DEFAULT_LOCK_TIME:
        by_default = now - (DEFAULT_LOCK_TIME - beat.lock_ends)
    is_asleep = is_later(by_default, now - LONGEST_SLEEP)
    silent = []
    for entry in late:
        last_sign = latest(beat.last_sent, beat.lock_renewed, by_default if may_be_skipped(entry, now) else None)
        if beat.is_polling or is_later(last_sign, (entry.due or now) + rules.source.lag_or(entry.lag)):
            yield passed_over(rules, entry)
        else:
            silent.append(entry)
    if is_asleep and len(silent) == 1:  # It may have yet to see an entry that was just switched on.
        return
    if is_later(beat.lock_renewed, now - LONGEST_SLEEP):
        yield from (passed_over(rules, entry) for entry in silent)
    elif silent:
        is_surely_down = not is_asleep and not (beat.may_be_connected and all(may_be_skipped(e, now) for e in silent))
        fatal = [entry.name for entry in entries if entry.flaw == "fatal"]
        yield from beat_down(rules, beat, silent, fatal, is_sure=is_surely_down)


def may_be_skipped(entry: Entry, now: datetime) -> bool:
    """Whether a live beat may leave it late: with a starting deadline, a crontab waits for its next time."""
    cadence = entry.cadence
    return bool(cadence and cadence.pattern and is_later(cadence.next_after(now - LONGEST_SLEEP), now))


def passed_over(rules: Rules[Snapshot], entry: Entry) -> Finding:
    due, step = entry.due or rules.now, "Read beat's log, and restart it."
    if entry.is_left_out:
        why, step = (
            "Beat loads a crontab with one fixed hour only within two hours of it, and did not send it then. "
            "It will run about two hours before its next time.",
            MAKE_UP,
        )
    elif entry.prefix is None:
        why = "Beat is alive. East of UTC, with USE_TZ = False, it stops sending at a reload."
    elif entry.cadence and entry.cadence.pattern:
        why, step = "Beat has run since. With beat_cron_starting_deadline, it skips a tick that it finds late.", MAKE_UP
    else:
        why = "Beat has run since it was due."
    return rules.finding(
        "overdue-task",
        "critical",
        **about(entry),
        since=due,
        summary=f"{entry.name} has been due for {rules.age(due)}, and beat passes it over",
        details=(why,),
        evidence={"due": due, "last_sent": entry.last_sent},
        next_step=step,
        lasting_fix="" if entry.prefix is None else "Keep beat running across each job's time.",
    )


def beat_down(
    rules: Rules[Snapshot], beat: Beat, late: list[Entry], fatal: list[str], *, is_sure: bool
) -> Iterator[Finding]:
    """Unless it `is_sure` that the holder of RedBeat's lock is dead, the lock is not offered for deletion."""
    now = rules.now
    since, names = late[0].due or now, listed([entry.name for entry in late], 6)
    just_changed = beat.changed if beat.changed and abs(now - beat.changed) < SYNC_LAG else None
    common: dict[str, Any] = {"since": since, "count": len(late), "scope": beat.prefix or ""}
    cause, doubt, step = None, None, "Start one `celery beat`, or find out why it exited."
    ends = f"It lapses in {format_duration(beat.lock_ends)}." if beat.lock_ends else "It never lapses."
    if beat.lock and not fatal and is_sure:
        cause = rules.finding(
            "stale-lock",
            "critical",
            **common,
            summary=f"RedBeat's lock is held by a beat that has sent nothing for {rules.age(since)}",
            details=(f"A beat that is killed keeps the lock, and its successor waits for it. {ends}",),
            evidence={"lock_ends_in": beat.lock_ends},
            next_step="Make sure that the old beat is gone and a new one is running.",
            lasting_fix="Stop beat with SIGTERM, and lower beat_max_loop_interval and redbeat_lock_timeout.",
            repair=offers.release_beat_lock(beat),
        )
        yield cause
    elif beat.lock and not fatal:
        doubt = f"RedBeat's lock is held, by a beat that was killed or by one that sleeps and skips late ticks. {ends}"
        step = "See whether a beat is running. If the lock is renewed within five minutes, one is."
    may_be_local = beat.may_be_local_time and now - (beat.last_sent or since) < FURTHEST_ZONE
    yield rules.finding(
        "scheduler-down",
        "info" if just_changed and not fatal else "critical",
        **common,
        ids=(entry.name for entry in late),
        summary=f"Celery beat has sent nothing that was due in the last {rules.age(since)}",
        details=non_empty(
            f"Late: {names}.",
            f"Its last recorded tick was {rules.ago(beat.last_sent)}." if beat.last_sent else None,
            f"It exits when it reads {listed(fatal)}." if fatal else None,
            doubt,
            f"A row was saved or beat was started {rules.ago(just_changed)}, and ticks are recorded 3m late."
            if just_changed
            else None,
            "The times are read as UTC. If Django has USE_TZ = False, set use_tz and timezone in unjam.toml."
            if may_be_local
            else None,
        ),
        evidence={"due": since, "last_sent": beat.last_sent},
        caused_by=cause.id if cause else None,
        next_step="" if cause else step,
    )
