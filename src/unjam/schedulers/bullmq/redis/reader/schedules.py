"""Reads job schedulers and legacy repeatables."""

import re
from collections import Counter
from collections.abc import Sequence
from hashlib import blake2b

from unjam.base.grouping import pages
from unjam.schedulers.bullmq.keys import BULL_INTERVAL, MD5, TICK_PREFIX, is_bulls_interval
from unjam.schedulers.bullmq.record import parse_int, repeat_from
from unjam.schedulers.bullmq.redis.reader.queue_reader import PAGE_BYTES, QueueReader, pages_by_size
from unjam.schedulers.bullmq.snapshot import QueueSnapshot, Schedule
from unjam.stores.redis.connection import pairs, text
from unjam.stores.redis.pipeline import Command

MAX_SCHEDULES = 50_000
DEFINITION = ("name", "pattern", "every", "tz", "endDate", "limit", "ic")
V4_MEMBER = re.compile(r"(?P<name>.*):[^:]*:(?P<endDate>\d*):(?P<tz>[^:]*):(?:(?P<every>\d+)|(?P<pattern>[^:]+))")


async def read_schedules(reader: QueueReader) -> dict[str, Schedule]:
    """Returns the schedules by member. It uses ZSCAN, which misses none although every run reorders the set."""
    scores: dict[str, int] = {}
    cursor, page_size = None, reader.pipeline.page
    while cursor != b"0":
        (reply,) = await reader.read([("ZSCAN", reader.key("repeat"), cursor or 0, "COUNT", page_size)])
        cursor, flat = reply or (b"0", [])
        scores |= {text(member): parse_int(score) or 0 for member, score in pairs(flat).items()}
    members = list(scores) if len(scores) <= MAX_SCHEDULES else await most_in_doubt(reader, scores)
    schedules: dict[str, Schedule] = {}
    for page in pages(members, page_size):
        schedules |= await read_definitions(reader, {member: scores[member] for member in page})
    # One that was removed since it was listed has no definition, and must not pass for one that never had any.
    undefined = {member for member, schedule in schedules.items() if not schedule.repeat.cadence}
    removed = undefined.difference(await reader.scores("repeat", undefined))
    return {member: schedule for member, schedule in schedules.items() if member not in removed}


async def most_in_doubt(reader: QueueReader, scores: dict[str, int]) -> list[str]:
    """Chooses among too many schedules: first those without a delayed tick, then those that are due soonest."""
    ticks = {member: f"{TICK_PREFIX}{member}:{score}" for member, score in scores.items()}
    delayed = await reader.scores("delayed", ticks.values())
    reader.has_all_schedules = False
    reader.note(
        f"Schedules in {{}}: only {MAX_SCHEDULES:,} were checked, first those with no next run.",
        hides_schedules=True,
    )
    return sorted(scores, key=lambda member: (ticks[member] in delayed, scores[member], member))[:MAX_SCHEDULES]


async def read_definitions(reader: QueueReader, scores: dict[str, int] | dict[str, None]) -> dict[str, Schedule]:
    commands: list[Command] = []
    for member in scores:
        key = reader.key(TICK_PREFIX + member)
        commands += ("HMGET", key, *DEFINITION), ("HEXISTS", key, "data"), ("HEXISTS", key, "opts")
    replies = await reader.read(commands)
    return {
        member: schedule_from(member, score, row or (), has_template=bool(has_data or has_options))
        for (member, score), row, has_data, has_options in zip(
            scores.items(), replies[::3], replies[1::3], replies[2::3], strict=True
        )
    }


def schedule_from(member: str, score: int | None, row: Sequence[bytes | None], *, has_template: bool) -> Schedule:
    fields = {name: value.decode(errors="replace") for name, value in zip(DEFINITION, row, strict=False) if value}
    # From BullMQ 5.36 a worker counts a legacy repeatable's ticks too, so its member tells as well.
    in_member = None if has_template else V4_MEMBER.fullmatch(member)
    if not fields and not has_template:
        in_member = BULL_INTERVAL.fullmatch(member) if is_bulls_interval(member) else in_member
    is_legacy = not has_template and bool("ic" not in fields or MD5.fullmatch(member) or (in_member and "::" in member))
    in_member = in_member if is_legacy else None
    if in_member:
        fields = in_member.groupdict() | fields
    job_name = fields.get("name", "")
    is_nameless = in_member or MD5.fullmatch(member)  # A worker stores a template for a legacy one that has data.
    repeat = repeat_from(fields | {"count": fields.get("ic")})
    return Schedule(member, score, job_name if is_nameless and job_name else member, job_name, repeat, is_legacy)


async def read_payloads(reader: QueueReader, queue: QueueSnapshot) -> None:
    """Digests the data of the ticks that share a name, which is the only time that a scan reads a payload."""
    ticks = {job.record.member: job.record for job in queue.queued if job.record.member in queue.schedules}
    names = Counter(record.name for record in ticks.values())
    keys = {member: reader.key(tick.id) for member, tick in ticks.items() if member and names[tick.name] > 1}
    sizes = await reader.look_up({member: ("HSTRLEN", key, "data") for member, key in keys.items()})
    alike = Counter((ticks[member].name, size) for member, size in sizes.items())
    sizes = {member: size for member, size in sizes.items() if alike[ticks[member].name, size] > 1}
    for page in pages_by_size(sizes, PAGE_BYTES // reader.pipeline.readers):
        payloads = await reader.look_up({member: ("HGET", keys[member], "data") for member in page})
        queue.payloads |= {member: blake2b(payload, digest_size=16).digest() for member, payload in payloads.items()}
