"""Work that runs more often than it is due, or less often than it is sent."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import TYPE_CHECKING

from unjam.base.clock import format_duration, is_later
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed
from unjam.cron import Cadence
from unjam.model.report import Finding
from unjam.schedulers.celery import VISIBILITY_TIMEOUT
from unjam.schedulers.celery.facts import ROUTED, Application, job_of
from unjam.schedulers.celery.snapshot import CLEANUP, MAX_RECENT, Entry

if TYPE_CHECKING:
    from unjam.schedulers.celery.rules import CeleryRules

MOST_BEATS, TICKS_COMPARED, TOLERANCE = 4, 3, 0.25
FEWEST_LOST, LEAST_SHARE_LOST, LONGEST_RUN_OF_LOSSES, MOST_COMPARED = 3, 0.15, 6, 50
USUAL_VISIBILITY = timedelta(hours=1)
SWEEP = timedelta(minutes=5)  # Workers look for such messages every 100 s.


def miscounted(rules: "CeleryRules") -> Iterator[Finding]:
    application = rules.application
    for entry in application.entries.values():
        results = (result for result in application.owners.named.get(entry.name, ()) if not result.is_extra)
        ends = [result.at for result in results if is_later(result.at, entry.changed)][:MOST_COMPARED]
        if not (ends and entry.is_on and entry.cadence) or entry.key in application.waiting:
            continue
        grace = rules.source.grace_for(entry.name, entry.queue)
        if rules.now > ticks_on(entry.cadence, ends[0], LONGEST_RUN_OF_LOSSES) + grace:
            continue  # It is old news, or another finding's.
        if (beats := runs_of_each_tick(entry.cadence, ends)) > 1:
            yield doubled(entry, beats, rules)
        elif rules.strangers and entry.key not in application.locked:
            if lost := lost_ticks(entry.cadence, ends):
                yield taken_by_another(entry, lost, lost + len(ends), ends[-1], rules)
            elif lost := never_answered(entry, application):
                yield taken_by_another(entry, lost, entry.times_sent, ends[-1], rules)
    yield from redelivered(rules)


def ticks_on(cadence: Cadence, moment: datetime, count: int) -> datetime:
    for _ in range(count):
        moment = cadence.next_after(moment) or moment
    return moment


def runs_of_each_tick(cadence: Cadence, ends: Sequence[datetime]) -> int:
    """With n beats, each run ends a tick after the n-th before it. A backlog that drains does not. Newest first."""

    def is_a_tick_after(later: datetime, earlier: datetime) -> bool:
        tick = cadence.next_after(earlier)
        return tick is not None and abs(later - tick) <= TOLERANCE * (tick - earlier)

    for beats in range(2, MOST_BEATS + 1):
        pairs = list(zip(ends, ends[beats:], strict=False))[: beats * TICKS_COMPARED]
        if len(pairs) == beats * TICKS_COMPARED and all(is_a_tick_after(*pair) for pair in pairs):
            return beats
    return 1


def lost_ticks(cadence: Cadence, ends: Sequence[datetime]) -> int:
    """0 unless they are lost again and again. A long gap is a beat that was down, and late runs are not lost."""

    def due_between(earlier: datetime, later: datetime) -> int:
        if cadence.every:
            return round((later - earlier) / cadence.every)
        first = cadence.next_after(earlier)
        return (cadence.count_due(first, later) or 0) if first and first <= later else 0

    counts = [due_between(earlier, later) for later, earlier in pairwise(ends)]
    short = [count for count in counts if count <= LONGEST_RUN_OF_LOSSES]
    lost = sum(short) - len(short)
    gaps = sum(count > 1 for count in short)
    return lost if gaps >= FEWEST_LOST and is_many(lost, sum(short)) else 0


def is_many(lost: int, sent: int) -> bool:
    return lost >= max(LEAST_SHARE_LOST * sent, FEWEST_LOST)


def never_answered(entry: Entry, application: Application) -> int:
    """How many ticks beat has counted beyond their results. That shows only until old results are first deleted."""
    cleanup = application.entries.get(CLEANUP)
    if cleanup is None or cleanup.times_sent or len(application.snapshot.results) >= MAX_RECENT:
        return 0
    on_their_way = 1 + len(application.messages.get(entry.key, ()))
    lost = entry.times_sent - len(application.owners.named[entry.name]) - on_their_way
    return lost if is_many(lost, entry.times_sent) else 0


def doubled(entry: Entry, beats: int, rules: "CeleryRules") -> Finding:
    return rules.finding(
        "runs-twice",
        "warning",
        queue=entry.queue or ROUTED,
        job=entry.name,
        job_key=entry.key,
        summary=f"{entry.name} runs {'twice' if beats == 2 else f'{beats} times'} for each tick",
        details=(
            f"Each of its last {TICKS_COMPARED} ticks has {beats} results under its name.",
            "Beat takes no lock on these tables, so each beat that runs sends every tick.",
        ),
        evidence={"runs_of_each_tick": beats},
        next_step="Stop all beats but one. A worker that was started with -B is one too.",
        lasting_fix="Run beat as its own service with one replica, and stop the old one before the new one starts.",
    )


def taken_by_another(entry: Entry, lost: int, sent: int, since: datetime, rules: "CeleryRules") -> Finding:
    return rules.finding(
        "ticks-lost",
        "warning",
        queue=entry.queue or ROUTED,
        job=entry.name,
        job_key=entry.key,
        count=lost,
        since=since,
        summary=f"{entry.name} loses ticks: {lost:,} of its last {sent:,} have no result",
        details=(doubt_about(rules.strangers), "A task lock or a beat that keeps stopping would also lose them."),
        evidence={"workers_without_results": rules.strangers[:20]},
        next_step=f'Look for "Received unregistered task" in the log of {listed(rules.strangers, 3, "or")}.',
    )


def doubt_about(strangers: Sequence[str]) -> str:
    return f"No result is from {listed(strangers)}. If that is another project's worker, it takes ticks and drops them."


def redelivered(rules: "CeleryRules") -> Iterator[Finding]:
    """Messages that the broker has handed out again, and that are still too far from their time to stay put."""
    stated = rules.source.option(VISIBILITY_TIMEOUT)
    timeout, broker = timedelta(seconds=stated) if stated else USUAL_VISIBILITY, rules.application.broker
    held = [message for message in broker.messages if message.tag and message.eta]
    if not stated and any(rules.now - message.since > timeout + SWEEP for message in held):
        return  # One has stayed for longer, so the timeout has been raised.
    again = (m for m in held if m.is_redelivered and m.eta and m.eta - m.since > timeout)
    for (queue, job), messages in grouped(again, lambda message: (message.queue, job_of(message))).items():
        furthest = max(message.eta or rules.now for message in messages)
        yield rules.finding(
            "runs-twice",
            "warning",
            queue=queue,
            job=job,
            scope="eta",
            count=len(messages),
            ids=(message.id for message in messages),
            summary=f"{job} may run more than once: its eta lies beyond the visibility timeout",
            details=(
                f"{counted(len(messages), 'message has', 'messages have')} been delivered again, and the last is due "
                f"{rules.ago(furthest)}. Redis hands out a message again every {format_duration(timeout)}, while its "
                "first worker still holds it, and each copy runs. A worker's restart also hands one out again.",
            ),
            evidence={"visibility_timeout": timeout, "eta": furthest},
            next_step="Raise visibility_timeout in broker_transport_options above the longest countdown, and restart "
            "the workers. If you have, set visibility_timeout for this source in unjam.toml.",
            lasting_fix="Keep far-off work in the database, as a clocked schedule, and not in a countdown.",
        )
