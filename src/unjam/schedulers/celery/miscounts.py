"""Finds work that runs more often than it is due, or less often than it is sent."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from unjam.base.clock import format_duration, is_later
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed
from unjam.cron import Cadence
from unjam.health.rules import Rules
from unjam.model.report import Finding
from unjam.schedulers.celery import VISIBILITY_TIMEOUT
from unjam.schedulers.celery.facts import Application
from unjam.schedulers.celery.snapshot import CLEANUP, MAX_RESULTS, BeatEntry, Broker, Snapshot

MOST_BEATS, TOLERANCE = 4, 0.25
NAMED_TICKS, UNNAMED_TICKS = 3, 8  # How many are compared. The application's own calls may fit a few by chance.
FEWEST_LOST, LEAST_SHARE_LOST, LONGEST_RUN_OF_LOSSES, MOST_COMPARED = 3, 0.15, 6, 50
USUAL_VISIBILITY = timedelta(hours=1)
SWEEP = timedelta(minutes=5)  # Workers look for such messages every 100 s.


def miscounted(rules: Rules[Snapshot], application: Application) -> Iterator[Finding]:
    for entry in application.entries.values():
        if not (entry.is_on and (cadence := entry.cadence)) or entry.key in application.waiting:
            continue
        results = application.owners.counted_for(entry)
        ends = [result.at for result in results if not result.is_extra and is_later(result.at, entry.changed)]
        grace, is_named = rules.source.grace_for(entry.name, entry.queue), entry.name in application.owners.named
        ends = ends[:MOST_COMPARED] if ends and is_recent(cadence, ends[0], rules.now - grace) else []
        beats = max(entry.runs_per_tick, runs_per_tick(cadence, ends, NAMED_TICKS if is_named else UNNAMED_TICKS))
        if beats > 1:
            yield doubled(entry, beats, rules, is_named=is_named)
        elif ends and is_named and application.workers_without_results and entry.key not in application.locked:
            gaps = lost_between(cadence, ends)
            lost, sent = (gaps, gaps + len(ends)) if gaps else (lost_by_count(entry, application), entry.times_sent)
            if lost:
                yield taken_by_another(entry, lost, sent, ends[-1], application.workers_without_results, rules)
    yield from redelivered(rules, application.broker)


def is_recent(cadence: Cadence, end: datetime, now: datetime) -> bool:
    """Whether only a few ticks have passed since then. A longer silence is another finding's."""
    for _ in range(LONGEST_RUN_OF_LOSSES):
        end = cadence.next_after(end) or end
    return now <= end


def runs_per_tick(cadence: Cadence, times: Sequence[datetime], ticks: int) -> int:
    """How many runs each of the last `ticks` has had, where that is regular. `times` are newest first.

    With n beats, each run comes one tick after the n-th before it. In a backlog that drains, it does not.
    """

    def is_a_tick_after(later: datetime, earlier: datetime) -> bool:
        tick = cadence.next_after(earlier)
        return tick is not None and abs(later - tick) <= TOLERANCE * (tick - earlier)

    for beats in range(2, MOST_BEATS + 1):
        pairs = list(zip(times, times[beats:], strict=False))[: beats * ticks]
        if len(pairs) == beats * ticks and all(is_a_tick_after(*pair) for pair in pairs):
            return beats
    return 1


def lost_between(cadence: Cadence, ends: Sequence[datetime]) -> int:
    """How many ticks are missing between these runs, if that happens often. A long gap is a beat that was down."""

    def due_between(earlier: datetime, later: datetime) -> int:
        if cadence.every:
            return round((later - earlier) / cadence.every)
        return (cadence.count_due(earlier, later) or 1) - 1  # The count includes its starting point.

    counts = [due_between(earlier, later) for later, earlier in pairwise(ends)]
    short = [count for count in counts if count <= LONGEST_RUN_OF_LOSSES]
    lost, gaps = sum(short) - len(short), sum(count > 1 for count in short)
    return lost if gaps >= FEWEST_LOST and is_many(lost, sum(short)) else 0


def lost_by_count(entry: BeatEntry, application: Application) -> int:
    """How many ticks beat has counted beyond their results. That shows only until old results are first deleted."""
    cleanup = application.entries.get(CLEANUP)
    if cleanup is None or cleanup.times_sent or len(application.snapshot.results) >= MAX_RESULTS:
        return 0
    on_their_way = 1 + len(application.messages.get(entry.key, ()))
    lost = entry.times_sent - len(application.owners.named[entry.name]) - on_their_way
    return lost if is_many(lost, entry.times_sent) else 0


def is_many(lost: int, sent: int) -> bool:
    return lost >= max(LEAST_SHARE_LOST * sent, FEWEST_LOST)


def doubled(entry: BeatEntry, beats: int, rules: Rules[Snapshot], *, is_named: bool) -> Finding:
    named = f"Its results show {beats} runs for each of its last {NAMED_TICKS} due times."
    unnamed = f"Its task ran {beats} times, with the same arguments, for each of its last {UNNAMED_TICKS} due times."
    return rules.finding(
        "runs-twice",
        "warning",
        queue=entry.queue,
        job=entry.name,
        job_key=entry.key,
        summary=f"{entry.name} runs {'twice' if beats == 2 else f'{beats} times'} each time that it is due",
        details=(named if is_named else unnamed, "Each beat that runs without a lock sends every run."),
        evidence={"runs_of_each_tick": beats},
        next_step="Stop all beats but one. A worker that was started with -B is a beat too.",
        lasting_fix="Run beat as its own service with one replica, and stop the old one before the new one starts.",
    )


def taken_by_another(
    entry: BeatEntry, lost: int, sent: int, since: datetime, workers: list[str], rules: Rules[Snapshot]
) -> Finding:
    return rules.finding(
        "ticks-lost",
        "warning",
        queue=entry.queue,
        job=entry.name,
        job_key=entry.key,
        count=lost,
        since=since,
        summary=f"{entry.name} loses runs: {lost:,} of its last {sent:,} have no result",
        details=(doubt_about(workers), "A task lock or a beat that keeps stopping would also lose them."),
        evidence={"workers_without_results": workers[:20]},
        next_step=f'Look for "Received unregistered task" in the log of {listed(workers, 3, "or")}.',
    )


def doubt_about(workers: Sequence[str]) -> str:
    return f"No result is from {listed(workers)}. If that is another project's worker, it takes runs and drops them."


def redelivered(rules: Rules[Snapshot], broker: Broker) -> Iterator[Finding]:
    """Reports messages that were delivered again, and whose eta is still beyond the visibility timeout."""
    stated = rules.source.option(VISIBILITY_TIMEOUT)
    timeout = timedelta(seconds=stated) if stated else USUAL_VISIBILITY
    held = [message for message in broker.messages if message.tag and message.eta]
    if not stated and any(rules.now - message.since > timeout + SWEEP for message in held):
        return  # One has stayed for longer, so the timeout has been raised.
    again = (message for message in held if message.is_redelivered and message.ready_since - message.since > timeout)
    for (queue, job), messages in grouped(again, lambda message: (message.queue, message.job)).items():
        furthest = max(message.ready_since for message in messages)
        yield rules.finding(
            "runs-twice",
            "warning",
            queue=queue,
            job=job,
            scope="eta",
            count=len(messages),
            ids=(message.id for message in messages),
            summary=f"{job} may run more than once: its eta is beyond the visibility timeout",
            details=(
                f"{counted(len(messages), 'message has', 'messages have')} been delivered again, and the last is due "
                f"{rules.ago(furthest)}. Redis delivers a message again every {format_duration(timeout)}, while its "
                "first worker still holds it, and each copy runs. A worker's restart also delivers one again.",
            ),
            evidence={"visibility_timeout": timeout, "eta": furthest},
            next_step="Raise visibility_timeout in broker_transport_options above the longest countdown, and restart "
            "the workers. If you already have, set visibility_timeout for this source in unjam.toml.",
            lasting_fix="Keep work for much later in the database, as a clocked schedule, and not in a countdown.",
        )
