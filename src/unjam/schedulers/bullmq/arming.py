"""Works out the tick that restarts a stopped job scheduler. The offer and the write both use it, so it has no I/O.

Neither the definition nor a kept tick has all options. Only ticks hold `utc`, and on some releases the limit and the
time of day. Only the definition shows a registration since the last tick, but until 5.53.1 it also keeps the fields of
earlier ones.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from msgspec import Struct

from unjam.base.clock import from_ms, to_ms
from unjam.base.errors import Refused
from unjam.base.text import excerpt, listed
from unjam.cron import Cadence
from unjam.schedulers.bullmq.keys import TICK_PREFIX
from unjam.schedulers.bullmq.record import moment, options_from, parse_int, repeat_from
from unjam.schedulers.bullmq.release import Release
from unjam.schedulers.bullmq.snapshot import Chain

Options = dict[str, Any]

WHOLE_DEFINITIONS = (5, 54, 1)
END_OF_SLOTS = (5, 58, 8)  # From 5.34 until then, an interval's tick is named after its slot and runs at an offset.
JITTER = 1000
NO_ZONE = "No time zone is stored, so unjam uses UTC and this run may be at the wrong hour. Give --timezone."
# What the differential test covers. Anything else needs confirming.
TESTED_FIELDS = {"name", "data", "opts", "ic", "pattern", "every", "tz", "limit", "startDate", "endDate", "offset"}
TESTED_REPEAT = {"pattern", "every", "tz", "utc", "limit", "count", "startDate", "endDate", "offset", "immediately"}
TESTED_OPTIONS = {
    "attempts",
    "backoff",
    "priority",
    "lifo",
    "kl",
    "stackTraceLimit",
    "removeOnComplete",
    "removeOnFail",
}
OF_ONE_TICK = ("jobId", "delay", "timestamp", "prevMillis", "repeat", "repeatJobKey")


class Break(NamedTuple):
    """What is known of the tick that the schedule points at."""

    score: int | None
    has_run: bool = False
    is_lost: bool = False  # It was surely never started.
    due: int | None = None  # By the event log.


class Arming(Struct, frozen=True, kw_only=True):
    repeat: Options  # A worker arms the tick after this one from these, so they must say all that the schedule does.
    options: Options
    cadence: Cadence
    last: Break
    anchor: int | None  # The time in the id of some tick, which gives an interval its phase.
    offset: int  # How long after the time in its id a tick runs.
    worker_needs_slot: bool  # Recent releases take the time of an interval's tick from `repeat`.
    doubts: tuple[str, ...] = ()

    def slots(self, now: int) -> Iterator[int]:
        """Yields the times in the ids of future ticks. The first is the one in `repeat`, if that is in the future."""
        stated, score = repeat_from(self.repeat), self.last.score
        if score and score + self.offset > now and not self.last.has_run:
            yield score
        after = max(now - self.offset, score or 0, (moment(self.repeat.get("startDate")) or 0) - 1)
        while following := self.cadence.next_after(from_ms(after)):
            every = to_ms(self.cadence.every) if self.cadence.every else None
            after = to_ms(following) - ((after - (self.anchor or 0)) % every if every else 0)
            if stated.end and after + self.offset > stated.end:
                return
            yield after

    def tick_options(self, member: str, slot: int, now: int) -> Options:
        times = {"delay": slot + self.offset - now, "timestamp": now}
        times |= {"prevMillis": slot} if self.worker_needs_slot else {}
        own = {"jobId": f"{TICK_PREFIX}{member}:{slot}", "repeatJobKey": member, "repeat": self.repeat}
        return self.options | times | own


def arming_of(chain: Chain, last: Break, release: Release, zone: str | None, now: int) -> Arming:
    """Works out the next tick, or raises `Refused`. `zone` is the configured one."""
    template, tick = (options_from(text.encode()) for text in (chain.definition.get("opts", ""), chain.tick_options))
    if template is None or tick is None:
        raise Refused("its stored options are not a JSON object")
    repeat, options, doubts = schedule_in(chain.definition, template, tick, last, release, zone)
    cadence = cadence_in(repeat, zone)
    if cadence is None or cadence.problem:
        raise Refused((cadence and cadence.problem) or "it stores neither a pattern nor an interval")

    stored_offset = parse_int(chain.definition.get("offset"))
    anchor = last.score or slot_of(tick)
    offset: int | None = 0
    if cadence.every and anchor is None:
        anchor, offset = (stored_offset, 0) if release >= END_OF_SLOTS else (0, stored_offset)
    elif cadence.every and anchor and anchor % to_ms(cadence.every) == 0:
        stated = parse_int(repeat.get("offset"))
        offset = offset_in_slot(stored_offset if stated is None else stated, tick, last, release)
    if offset is None or (cadence.every and anchor is None):
        doubts.append("The start of its interval is not stored, so its runs may move to another time of day.")
    if offset:
        repeat["offset"] = offset

    repeat["count"], is_exact = count_of_next(chain.definition, tick, last, cadence)
    if limit := parse_int(repeat.get("limit")):
        if repeat["count"] > limit:
            raise Refused("it has reached its limit")
        if not is_exact and release < WHOLE_DEFINITIONS:
            doubts.append("How often it has run is not certain, so it may run more often than its limit.")
    doubts += doubts_about_time(cadence, last)
    if untested := untested_in(chain.definition, repeat, options):
        doubts.append(f"This repair is not tested with {excerpt(listed(untested))}.")

    is_recent = release >= END_OF_SLOTS and "prevMillis" not in tick and bool(tick or stored_offset is not None)
    arming = Arming(
        repeat=repeat,
        options=options,
        cadence=cadence,
        last=last,
        anchor=anchor,
        offset=offset or 0,
        worker_needs_slot=not (cadence.every and is_recent),
        doubts=tuple(doubts),
    )
    if next(arming.slots(now), None) is None:
        raise Refused("it has no run left before its end")
    return arming


def schedule_in(
    definition: Mapping[str, str], template: Options, tick: Options, last: Break, release: Release, zone: str | None
) -> tuple[Options, Options, list[str]]:
    """Returns the repeat options, the job's options, and the doubts about them."""
    stored: Options = {name: definition[name] for name in ("pattern", "tz") if definition.get(name)}
    stored |= in_use({name: parse_int(definition.get(name)) for name in ("every", "limit", "startDate", "endDate")})
    ticked: Options = dict(tick["repeat"]) if isinstance(tick.get("repeat"), dict) else {}
    options = {name: value for name, value in tick.items() if name not in OF_ONE_TICK}
    is_whole, doubts = release >= WHOLE_DEFINITIONS, []
    if not ticked:
        if not is_whole or last.has_run:
            doubts.append("No record of a run is kept, so its limit and options are not certain.")
    elif (
        "key" in ticked
        or (not is_whole and is_of_last_registration(definition, tick, last))
        or (agree(stored, ticked, is_whole=is_whole) and in_use(template) == in_use(options))
    ):
        return ticked, options, []
    elif not is_whole or ticked.get("utc"):
        doubts.append("It has been registered again since its last kept run, so its options are not certain.")
    if "every" in stored and "pattern" in stored:  # A tick with both would hang.
        pattern = cadence_in(stored, zone)
        by_pattern = pattern is not None and fits(pattern, last.score)
        by_interval = (last.score or 1) % stored["every"] == 0 or (not by_pattern and "every" in ticked)
        if by_pattern == by_interval:
            raise Refused("it stores both an interval and a pattern, and nothing shows which is the newer")
        del stored["every" if by_pattern else "pattern"]
    return stored, template, doubts


def is_of_last_registration(definition: Mapping[str, str], tick: Options, last: Break) -> bool:
    """Whether a tick was made after the last registration. Before 5.54.1 that sets `ic` to 1, and each tick adds 1."""
    count, counted = parse_int(tick["repeat"].get("count")) or 0, parse_int(definition.get("ic")) or 0
    return counted > 1 and counted == count + (slot_of(tick) != last.score)


def agree(stored: Options, ticked: Options, *, is_whole: bool) -> bool:
    one, other = repeat_from(stored), repeat_from(ticked | {"utc": False})
    has_same_limit = one.limit == other.limit or (not is_whole and one.limit is None)
    return (one.cadence, one.end) == (other.cadence, other.end) and has_same_limit and not one.is_ambiguous


def offset_in_slot(stated: int | None, tick: Options, last: Break, release: Release) -> int | None:
    """Returns how long after its slot a tick runs. A real due time counts first: a dashboard may change the release."""
    candidates = (0, stated or 0)
    if last.due and last.score:
        seen = max(last.due - last.score, 0)
        nearest = min(candidates, key=lambda offset: abs(offset - seen))
        return nearest if abs(nearest - seen) < JITTER and stated is not None else seen
    added, delay = (parse_int(tick.get(name)) for name in ("timestamp", "delay"))
    if added and delay is not None and (slot := parse_int(tick.get("prevMillis"))):
        return min(candidates, key=lambda offset: abs(slot + offset - added - delay))
    return stated if stated is None or release < END_OF_SLOTS else 0


def count_of_next(definition: Mapping[str, str], tick: Options, last: Break, cadence: Cadence) -> tuple[int, bool]:
    """Returns the next tick's number, and whether a kept tick proves it. A tick that never ran passes its number on."""
    count = parse_int(tick["repeat"].get("count")) if isinstance(tick.get("repeat"), dict) else None
    slot, step = slot_of(tick), 0 if last.is_lost else 1
    if count and slot and last.score in (slot, None):
        return count + step, True
    following = cadence.next_after(from_ms(slot)) if slot else None
    if count and following and to_ms(following) == last.score:
        return count + 1 + step, True
    return max(parse_int(definition.get("ic")) or 0, (count or 0) + 1) + step, False


def doubts_about_time(cadence: Cadence, last: Break) -> Iterator[str]:
    if not (cadence.zone or cadence.zone_free):
        yield NO_ZONE
    elif cadence.pattern and last.score and not fits(cadence, last.score):
        yield f"Its last run was not at a time of {cadence}, so the application may time it in another way."


def untested_in(definition: Mapping[str, str], repeat: Options, options: Options) -> list[str]:
    tested_repeat = TESTED_REPEAT - ({"offset"} if repeat.get("pattern") else set())
    untested = (definition.keys() - TESTED_FIELDS) | (in_use(repeat).keys() - tested_repeat)
    return sorted(untested | (in_use(options).keys() - TESTED_OPTIONS))


def slot_of(tick: Options) -> int | None:
    return parse_int(str(tick.get("jobId")).rpartition(":")[2])


def cadence_in(repeat: Options, zone: str | None) -> Cadence | None:
    cadence = repeat_from(repeat).cadence
    return replace(cadence, zone=zone) if cadence and cadence.pattern and not cadence.zone else cadence


def fits(cadence: Cadence, time: int | None) -> bool:
    return time is not None and cadence.next_after(from_ms(time - 1)) == from_ms(time)


def in_use(options: Options) -> Options:
    return {name: value for name, value in options.items() if value}
