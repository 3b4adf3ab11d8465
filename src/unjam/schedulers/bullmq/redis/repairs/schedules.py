"""Arming a schedule again, removing one, and running its job once more."""

from collections.abc import Iterator
from itertools import islice

from unjam.base.errors import Refused
from unjam.schedulers.bullmq import targets
from unjam.schedulers.bullmq.keys import EXTRA_RUN_PREFIX, TICK_PREFIX, State, series_of
from unjam.schedulers.bullmq.record import parse_int
from unjam.schedulers.bullmq.redis.repairs.fingerprint import IdsAddedSince
from unjam.schedulers.bullmq.redis.repairs.queue import Argument, Queue, flat
from unjam.schedulers.bullmq.redis.repairs.records import as_arguments, bulk_has_changed, read_records
from unjam.schedulers.bullmq.redis.repairs.write import Batch, Item, Write
from unjam.schedulers.bullmq.templates import extra_run_fields, has_template, tick_fields
from unjam.stores.redis.connection import raw, text

QUEUED: tuple[State, ...] = ("delayed", "prioritized", "paused", "wait")
MAX_TICKS_PASSED_OVER = 100


class Rearm(Write):
    script, undo_script = "rearm", "disarm"

    def arguments(self, item: Item) -> list[Argument]:
        timing = [item["offset"], int(item["is_counted"])]
        return [item["score"] or "", *flat(item["definition"]), item["due"], *flat(item["tick"]), *timing]

    def was_applied(self, about: str, item: Item) -> bool:
        score, tick = parse_int(self.queue.ask("ZSCORE", "repeat", raw(about))) or 0, f"repeat:{about}:{item['due']}"
        is_armed = self.queue.ask("EXISTS", tick) and self.queue.places(tick)
        return bool(score > item["due"] or (score == item["due"] and is_armed))


class RemoveSchedule(Write):
    script, undo_script = "remove_schedule", "restore_schedule"

    def arguments(self, item: Item, *, in_full: bool = False) -> list[Argument]:
        ticks = (word for tick in item["ticks"] for word in as_arguments(tick, in_full=in_full))
        return [item["score"] or "", *flat(item["definition"]), len(item["ticks"]), *ticks]

    def undo_arguments(self, item: Item) -> list[Argument]:
        return self.arguments(item, in_full=True)

    def obstacle(self, about: str, item: Item) -> str | None:
        has_changed = any(bulk_has_changed(self.queue, tick) for tick in item["ticks"])
        return "one of its queued runs has changed; try again" if has_changed else None

    def was_applied(self, about: str, item: Item) -> bool:
        return not self.queue.ask("ZSCORE", "repeat", raw(about)) and not self.queue.ask("EXISTS", f"repeat:{about}")


class AddRun(Write):
    script, undo_script = "add_run", "withdraw_run"

    def arguments(self, item: Item) -> list[Argument]:
        return flat(item)

    def was_applied(self, about: str, item: Item) -> bool:
        return bool(self.queue.ask("EXISTS", about)) or about in IdsAddedSince(self.fingerprint).read(self.queue)


def next_tick(queue: Queue, target: targets.Rearm) -> Iterator[Batch]:
    yield {target.member: tick_to_arm(queue, target)}


def tick_to_arm(queue: Queue, target: targets.Rearm) -> Item:
    definition, now, arming = queue.hash(f"repeat:{target.member}"), queue.now(), target.arming
    stored = {name.decode(errors="replace"): value.decode(errors="replace") for name, value in definition.items()}
    if stored | ({"data": ""} if "data" in stored else {}) != target.definition:
        return "the schedule has changed"
    for due in islice(arming.slots(now), MAX_TICKS_PASSED_OVER):
        tick = f"repeat:{target.member}:{due}"
        created, *ran = queue.ask("HMGET", tick, "timestamp", "processedOn", "finishedOn")
        is_ghost = not created and queue.ask("EXISTS", tick)
        if any(ran) or is_ghost or queue.places(tick, ("completed", "failed")):
            continue  # It was run ahead of its time.
        options = arming.tick_options(target.member, due, now)
        return {
            "score": arming.last.score,
            "definition": definition,
            "due": due,
            "tick": {} if created else tick_fields(target.member, definition, options, now),
            "offset": arming.offset,
            "is_counted": b"ic" in definition and not arming.last.is_lost,
        }
    return "the schedule has no run left to queue"


def whole_schedule(queue: Queue, target: targets.RemoveSchedule) -> Iterator[Batch]:
    member = target.member
    score, definition = queue.ask("ZSCORE", "repeat", raw(member)), queue.hash(f"repeat:{member}")
    ticks = {job_id for state in QUEUED for job_id in queue.members(state) if job_id.startswith(TICK_PREFIX)}
    owners = queue.read(("HGET", queue.key(tick), "rjk") for tick in sorted(ticks))
    own = [
        tick
        for tick, owner in zip(sorted(ticks), owners, strict=True)
        if member in (series_of(tick), text(owner or b""))
    ]
    places = {tick: states for tick in own if (states := queue.places(tick, QUEUED))}
    records = [record for group in read_records(queue, places) for record in group]
    item = {"score": score, "definition": definition, "ticks": records}
    yield {member: item if any(item.values()) else "it is already gone"}


def extra_run(queue: Queue, target: targets.ExtraRun) -> Iterator[Batch]:
    """Yields the job to add. Its id is not from the queue's counter, so that the journal knows it before the write."""
    template = queue.hash(f"repeat:{target.member}")
    if not has_template(template):
        kept = (queue.hash(tick) for tick in target.kept_ticks)
        template = next((fields for fields in kept if b"timestamp" in fields and b"data" in fields), {})
    if not template:
        raise Refused(
            "the schedule stores no template and none of its runs is kept; "
            "run the job from the application, in Medusa with `medusa exec`"
        )
    now = queue.now()
    yield {f"{EXTRA_RUN_PREFIX}{target.member}:{now}": extra_run_fields(template, now)}
