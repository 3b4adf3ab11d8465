"""The writes to a queue of Bull: BullMQ's, but for the scripts in `lua` and for arming a repeatable."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from unjam.base.clock import from_ms, to_ms
from unjam.schedulers.bullmq import targets
from unjam.schedulers.bullmq.record import moment, parse_int, repeat_from
from unjam.schedulers.bullmq.redis.repairs import REPAIRS, Repairs, flow
from unjam.schedulers.bullmq.redis.repairs.queue import Argument, Queue, flat
from unjam.schedulers.bullmq.redis.repairs.schedules import MAX_TICKS_PASSED_OVER
from unjam.schedulers.bullmq.redis.repairs.scripts import COMMANDS
from unjam.schedulers.bullmq.redis.repairs.write import Batch, Item, Write
from unjam.schedulers.bullmq.templates import job_fields, options_in
from unjam.stores.redis.connection import raw


class Resume(flow.Resume):
    def was_applied(self, about: str, item: Item) -> bool:
        return not self.queue.ask("EXISTS", "meta-paused")


class Rearm(Write):
    script, undo_script = "rearm", "disarm"

    def arguments(self, item: Item) -> list[Argument]:
        return [item["score"], item["series"], item["due"], *flat(item["tick"])]

    def was_applied(self, about: str, item: Item) -> bool:
        score = parse_int(self.queue.ask("ZSCORE", "repeat", raw(about))) or 0
        return bool(score > item["due"] or (score == item["due"] and self.queue.places(f"{item['series']}{score}")))


def next_tick(queue: Queue, target: targets.RearmFromTick) -> Iterator[Batch]:
    yield {target.member: tick_to_arm(queue, target)}


def tick_to_arm(queue: Queue, target: targets.RearmFromTick) -> Item:
    kept = ((tick, queue.hash(tick)) for tick in target.kept_ticks)
    copied, template = next(((tick, fields) for tick, fields in kept if b"timestamp" in fields), ("", {}))
    options, now = options_in(template), queue.now()
    if not isinstance(repeat := options.get("repeat"), dict) or target.score is None:
        return "none of its runs is kept any more, so the application must add it again"
    series, stated = copied.rpartition(":")[0] + ":", repeat_from(repeat)
    count = (stated.count or 0) + (b"processedOn" in template)  # A tick that never ran leaves its number to the next.
    for due in islice(due_times(repeat, target.zone, target.score, now), MAX_TICKS_PASSED_OVER):
        tick = f"{series}{due}"
        created, *ran = queue.ask("HMGET", tick, "timestamp", "processedOn", "finishedOn")
        if any(ran) or queue.places(tick, ("completed", "failed")):
            continue  # It was run ahead of its time.
        if (stated.end and due > stated.end) or (stated.limit and count > stated.limit):
            return "the schedule has ended"
        own = {"jobId": tick, "delay": due - now, "timestamp": now, "prevMillis": due}
        fields = {} if created else job_fields(template, options | own | {"repeat": repeat | {"count": count}}, now)
        return {"score": target.score, "series": series, "due": due, "tick": fields}
    return "all future runs of the schedule have been run early"


def due_times(repeat: dict[str, Any], zone: str | None, score: int, now: int) -> Iterator[int]:
    """Yields the future due times, starting with the one in `repeat`. Intervals count from 1970."""
    if score > now:
        yield score
    due, every = max(now, score), parse_int(repeat.get("every"))
    while every:
        yield (due := due + every - due % every)
    cadence = repeat_from({"tz": zone} | repeat).cadence
    due = max(due, moment(repeat.get("startDate")) or 0)
    while following := cadence and cadence.next_after(from_ms(due)):
        yield (due := to_ms(following))


class BullRepairs(Repairs):
    scripts = Path(__file__).with_name("lua")
    commands = (*COMMANDS, "ZCOUNT @ 0 0", "LINDEX @ 0", "LINSERT @ AFTER v v")
    repairs = REPAIRS | {targets.Resume: (flow.paused_queue, Resume), targets.RearmFromTick: (next_tick, Rearm)}
