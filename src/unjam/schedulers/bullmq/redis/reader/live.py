"""Reads a queue's settings and its unfinished jobs."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise

from msgspec.structs import replace

from unjam.base.clock import to_ms
from unjam.base.grouping import grouped
from unjam.schedulers.bullmq.classifier import number
from unjam.schedulers.bullmq.keys import (
    DELAY_SCALE,
    LISTS,
    LIVE_STATES,
    MD5,
    RUN_PREFIXES,
    STATES,
    V4_MARKER,
    State,
    due_time_in,
    due_time_of,
    run_series_of,
    series_of,
)
from unjam.schedulers.bullmq.record import Record, parse_int
from unjam.schedulers.bullmq.redis.reader.queue_reader import QueueReader
from unjam.schedulers.bullmq.snapshot import Queued, QueueSnapshot, Running, take_note_of
from unjam.stores.redis.connection import text
from unjam.stores.redis.pipeline import Command

NEXT_IN_LINE = 50
LINES: tuple[State, ...] = ("wait", "prioritized")
PRIORITY_SCALE = 2**32
MAX_RUNNING = 10_000
MAX_TICKS = 150_000
TRIES_FOR_A_TICK = 3
NEWEST_FAILED = 200


async def read_header(reader: QueueReader, queue: QueueSnapshot) -> dict[str, State]:
    """Reads the counts and settings. Returns the ids that are next in line, and the oldest that are running."""
    key, due = reader.key, (queue.now + 1) * DELAY_SCALE - 1
    commands: dict[str, Command] = {state: ("LLEN" if state in LISTS else "ZCARD", key(state)) for state in STATES}
    commands |= {
        "meta": ("HMGET", key("meta"), "opts.maxLenEvents", "version", "paused", "concurrency", "max"),
        "signs": ("EXISTS", key("meta"), key("id"), key("events")),
        "events": ("XLEN", key("events")),
        "limiter": ("GET", key("limiter")),
        "window": ("PTTL", key("limiter")),
        "stalled-check": ("PTTL", key("stalled-check")),
        "marker": ("ZSCORE", key("marker"), "0"),
        "overdue": ("ZCOUNT", key("delayed"), "-inf", due),
        "next delayed": ("ZRANGEBYSCORE", key("delayed"), "-inf", due, "LIMIT", 0, NEXT_IN_LINE),
        "next prioritized": ("ZRANGE", key("prioritized"), 0, NEXT_IN_LINE - 1),
        "lowest": ("ZRANGE", key("prioritized"), -1, -1, "WITHSCORES"),
        "next paused": ("LRANGE", key("paused"), -NEXT_IN_LINE, -1),
        "next wait": ("LRANGE", key("wait"), -NEXT_IN_LINE, -1),
        "next active": ("LRANGE", key("active"), -NEXT_IN_LINE, -1),
        # With `lifo` the oldest are at this end.
        "last paused": ("LRANGE", key("paused"), 0, NEXT_IN_LINE - 1),
        "last wait": ("LRANGE", key("wait"), 0, NEXT_IN_LINE - 1),
    }
    reply = dict(zip(commands, await reader.read(list(commands.values())), strict=True))

    reader.is_damaged = any(reply[state] is None for state in STATES)
    queue.counts.update({state: reply[state] or 0 for state in STATES})
    max_events, version, paused, concurrency, most_starts = reply["meta"] or [None] * 5
    queue.has_meta, queue.is_used = bool(max_events or version), reply["signs"] > 0
    queue.version, queue.is_paused = version and text(version), paused is not None
    queue.concurrency = parse_int(concurrency)
    # A worker's own limit is not stored, so without the queue's any open window may be a used-up one.
    if reply["window"] > 0 and (number(reply["limiter"]) or 0) >= (parse_int(most_starts) or 0):
        queue.limited_for = reply["window"]
    queue.stalled_check_in = reply["stalled-check"] if reply["stalled-check"] >= 0 else None
    queue.is_wake_pending, queue.overdue_delayed = reply["marker"] is not None, reply["overdue"] or 0

    if queue.counts["prioritized"] > NEXT_IN_LINE and reply["lowest"]:  # The lowest priority waits longest.
        first_score = int(float(reply["lowest"][1])) // PRIORITY_SCALE * PRIORITY_SCALE
        (reply["last prioritized"],) = await reader.read(
            [("ZRANGEBYSCORE", key("prioritized"), first_score, "+inf", "LIMIT", 0, NEXT_IN_LINE)]
        )
    queue.events.is_whole = reply["events"] is not None and reply["events"] < (parse_int(max_events) or 0)
    queue.heads = {state: text(ids[-1 if state in LISTS else 0]) for state in LINES if (ids := reply[f"next {state}"])}

    in_line: dict[str, State] = {}
    for state in ("active", "delayed", "prioritized", "paused", "wait"):
        ids = [text(job_id) for end in ("last", "next") for job_id in reply.get(f"{end} {state}") or ()]
        for job_id in dict.fromkeys(reversed(ids) if state in LISTS else ids):
            if V4_MARKER.fullmatch(job_id):
                queue.counts[state] -= 1
            else:
                in_line[job_id] = state
    return in_line


async def read_fingerprint(reader: QueueReader, queue: QueueSnapshot, in_line: dict[str, State]) -> object:
    """Returns a value that changes whenever a job is added, moved or removed, or None if there is no event log.

    The counts and the ends of the lines are for what leaves no event: drain(), changePriority() and edits by hand.
    """
    key = reader.key("events")
    newest, length = await reader.read([("XREVRANGE", key, "+", "-", "COUNT", 1), ("XLEN", key)])
    return (newest[0][0], length, dict(queue.counts), in_line) if newest else None


def runs_among(ids: list[bytes]) -> list[bytes]:
    return [job_id for job_id in ids if job_id.startswith(RUN_PREFIXES)]


async def ticks_and_active(reader: QueueReader, queue: QueueSnapshot, *, first_look: bool) -> dict[str, State]:
    """Returns the state of each tick and each running job. It also reads states that were empty a moment ago."""
    found: dict[str, State] = {}
    plain_active: deque[bytes] = deque(maxlen=MAX_RUNNING)  # The oldest come last, and they are the ones that hang.
    # The first pages go out together: between round trips, a job that is tried again can be missed in every state.
    replayed = reader.replay.kept if first_look else {}
    first = {state: reader.ask_for_page(state) for state in LIVE_STATES if state not in replayed}
    for state in LIVE_STATES:
        pages = reader.pages(state, queue.counts[state], first=first.get(state))
        if first_look and state != "active":
            pages = reader.replay.pages(state, pages, runs_among)
        async for page in pages:
            if first_look:
                reader.count_in(page)
            if state == "active":
                plain_active += (job_id for job_id in page if not job_id.startswith(RUN_PREFIXES))
            ticks = list(map(text, runs_among(page)))
            if not reader.has_all_schedules:
                ticks = [
                    t for t in ticks if (series := run_series_of(t) or "") in queue.schedules or MD5.fullmatch(series)
                ]
            if len(found) + len(ticks) > MAX_TICKS:
                reader.note(
                    f"Schedules in {{}}: only {MAX_TICKS:,} queued runs were read.", hides=("scheduler-not-armed",)
                )
                reader.is_damaged, ticks = True, []
            found.update(dict.fromkeys(ticks, state))
    if queue.counts["active"] > MAX_RUNNING:
        reader.note(f"Running jobs in {{}}: only the oldest {MAX_RUNNING:,} were read.")
    return found | dict.fromkeys(map(text, plain_active), "active")


async def read_live(reader: QueueReader, queue: QueueSnapshot, in_line: dict[str, State]) -> None:
    """Reads the unfinished jobs and the newest failed ticks, which are all listed in one round trip.

    A retry by hand moves a tick out of `failed`, and a failure moves it back. So each is judged by its record.
    """
    listing = reader.ask([("ZREVRANGE", reader.key("failed"), 0, NEWEST_FAILED - 1)])
    found = await ticks_and_active(reader, queue, first_look=True)
    (failed,) = await listing
    failed_ticks = [] if listing.errors else runs_among(failed)
    states: dict[str, State] = dict.fromkeys(map(text, failed_ticks), "failed")
    # A run that is no longer listed has finished, or gone back to a state that had been read already.
    states |= {job_id: "delayed" if state == "active" else state for job_id, state in in_line.items()}
    await read_jobs(reader, queue, states | found)
    await read_new_ticks(reader, queue)
    queue.crowded = {member: [] for member in crowded_schedules(queue, found)}


def crowded_schedules(queue: QueueSnapshot, ids: Iterable[str]) -> Iterator[str]:
    """Yields the schedules with two ticks less than an interval apart. One of these cannot have armed the other."""
    for member, ticks in grouped(ids, series_of).items():
        if member and len(ticks) > 1 and (schedule := queue.schedules.get(member)):
            every = schedule.repeat.cadence and schedule.repeat.cadence.every
            dues = pairwise(sorted(map(due_time_in, ticks)))
            if every and any(later - earlier < to_ms(every) for earlier, later in dues):
                yield member


async def read_new_ticks(reader: QueueReader, queue: QueueSnapshot) -> None:
    """Follows each schedule whose tick ran while its queue was read to the tick that it armed."""
    moved = await moved_schedules(reader, queue, queue.schedules)
    for _ in range(TRIES_FOR_A_TICK):
        known = {record.id for record in queue.live_records}
        ticks = [tick for member, due in moved.items() for tick in reader.possible_ticks(member, due)]
        await read_jobs(reader, queue, {tick: "delayed" for tick in ticks if tick not in known})
        if not (moved := await moved_schedules(reader, queue, moved)):
            return
    reader.note("Schedules in {} that run faster than their next run can be read.", hides=("missed-run",))


async def moved_schedules(reader: QueueReader, queue: QueueSnapshot, members: Iterable[str]) -> dict[str, int]:
    """Returns the new scores of those that have armed a tick since they were read, and have none among the queued."""
    armed = {job.record.member for job in queue.queued if not (job.record.started or job.record.awaits_retry)}
    scores = await reader.scores("repeat", (member for member in members if member not in armed))
    return {m: due for m, score in scores.items() if (due := parse_int(score)) and due != queue.schedules[m].score}


async def read_jobs(reader: QueueReader, queue: QueueSnapshot, states: dict[str, State]) -> None:
    """Adds jobs to the snapshot, each in the state in which it was listed, or by its record if it has left that."""
    records = await reader.records(states)
    scores = await reader.scores("delayed", (job_id for job_id in records if states[job_id] == "delayed"))
    due = {job_id: due_time_of(score) for job_id, score in scores.items()}
    failed_at = await reader.scores("failed", (job_id for job_id in records if states[job_id] == "failed"))
    for job_id, score in failed_at.items():
        record = records.pop(job_id)  # It may have been read between two failures, and Bull 3 may store no end.
        queue.add_finished(replace(record, finished=record.finished or parse_int(score)), succeeded=False)

    active = []
    for record in records.values():
        take_note_of(record, queue)
        state = states[record.id]
        # A replayed listing may name a tick that was taken out by hand long ago.
        is_live_tick = record.member and not record.finished and not reader.replay.was_replayed
        if state == "active":
            active.append(record)
        elif state not in ("delayed", "failed") or record.id in due:
            queue.queued.append(Queued(record, state, due.get(record.id)))
        # The rest have moved since they were listed. A tick still shows the state of its schedule.
        elif record.goes_round or (is_live_tick and not record.started):
            queue.queued.append(queued_again(record, queue))
        elif is_live_tick:
            active.append(record)
    signs = await reader.read([command for record in active for command in signs_of_life(reader, record.id)])
    for record, ttl, progress in zip(active, signs[::2], signs[1::2], strict=True):
        queue.running.append(Running(record, ttl != -2, bool(progress), ttl if ttl > 0 else None))
    await keep_failed_ticks(reader, queue, records.values())


def queued_again(record: Record, queue: QueueSnapshot) -> Queued:
    """Places an unfinished job that has moved since it was listed. One that left before its time was removed."""
    if record.awaits_retry:
        return Queued(record, "wait")
    return Queued(record, "delayed", queue.now if record.started else max(queue.now, record.planned or 0))


async def keep_failed_ticks(reader: QueueReader, queue: QueueSnapshot, records: Iterable[Record]) -> None:
    """Keeps the ticks that have failed since they were listed. A retry may take them before `failed` is read."""
    ended = [record for record in records if record.member and record.finished and record.reason]
    # A success keeps the reason of an earlier attempt, and adds a return value. It may then be removed.
    keys = (reader.key(record.id) for record in ended)
    signs = await reader.read([ask for key in keys for ask in (("HEXISTS", key, "returnvalue"), ("EXISTS", key))])
    for record, has_succeeded, is_kept in zip(ended, signs[::2], signs[1::2], strict=True):
        if is_kept and not has_succeeded:
            queue.add_finished(record, succeeded=False)


def signs_of_life(reader: QueueReader, job_id: str) -> tuple[Command, Command]:
    return ("PTTL", reader.key(f"{job_id}:lock")), ("HEXISTS", reader.key(job_id), "progress")
