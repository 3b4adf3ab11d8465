"""Job schedulers and legacy repeatables."""

import re
from collections import Counter
from collections.abc import Sequence
from hashlib import blake2b

from unjam.schedulers.bullmq.keys import BULL_INTERVAL, MD5, TICK_PREFIX, is_bulls_interval
from unjam.schedulers.bullmq.record import parse_int, repeat_from
from unjam.schedulers.bullmq.redis.reader.queue_reader import PAGE_BYTES, QueueReader
from unjam.schedulers.bullmq.snapshot import QueueSnapshot, Schedule
from unjam.stores.redis.connection import raw, text
from unjam.stores.redis.pipeline import Command

MAX_SCHEDULES = 50_000
DEFINITION = ("name", "pattern", "every", "tz", "endDate", "limit", "ic")
V4_MEMBER = re.compile(r"(?P<name>.*):[^:]*:(?P<endDate>\d*):(?P<tz>[^:]*):(?:(?P<every>\d+)|(?P<pattern>[^:]+))")


async def read_schedules(reader: QueueReader) -> dict[str, Schedule]:
    """ZSCAN misses no member, although every run reorders the set."""
    scores: dict[str, int] = {}
    cursor, page_size = None, reader.connection.pipeline.page
    while cursor != b"0":
        (reply,) = await reader.read([("ZSCAN", reader.key("repeat"), cursor or 0, "COUNT", page_size)])
        cursor, flat = reply or (b"0", [])
        scores |= {text(member): parse_int(score) or 0 for member, score in zip(flat[::2], flat[1::2], strict=True)}
    members = list(scores) if len(scores) <= MAX_SCHEDULES else await most_in_doubt(reader, scores)
    schedules: dict[str, Schedule] = {}
    for start in range(0, len(members), page_size):
        schedules |= await read_definitions(reader, {m: scores[m] for m in members[start : start + page_size]})
    return schedules


async def most_in_doubt(reader: QueueReader, scores: dict[str, int]) -> list[str]:
    """Of too many schedules, first those whose tick is not plainly delayed, then those that are due soonest."""
    ticks = [
        ("ZSCORE", reader.key("delayed"), raw(f"{TICK_PREFIX}{member}:{score}")) for member, score in scores.items()
    ]
    is_armed = dict(zip(scores, map(bool, await reader.read(ticks)), strict=True))
    reader.has_all_schedules = False
    reader.note(
        f"Schedules in {{}}: only {MAX_SCHEDULES:,} were judged, first those without a delayed tick.",
        hides_schedules=True,
    )
    return sorted(scores, key=lambda member: (is_armed[member], scores[member], member))[:MAX_SCHEDULES]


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
    twins = [record for record in ticks.values() if names[record.name] > 1]
    lengths = await reader.read([("HSTRLEN", reader.key(record.id), "data") for record in twins])
    alike = Counter(zip((record.name for record in twins), lengths, strict=True))
    pending = [
        (record, size) for record, size in zip(twins, lengths, strict=True) if size and alike[record.name, size] > 1
    ]
    while pending:
        page, weight = [], 0
        while pending and weight < PAGE_BYTES // reader.connection.pipeline.readers:
            record, size = pending.pop()
            page.append(record)
            weight += size
        payloads = await reader.read([("HGET", reader.key(record.id), "data") for record in page])
        for record, payload in zip(page, payloads, strict=True):
            if payload is not None and record.member:
                queue.payloads[record.member] = blake2b(payload, digest_size=16).digest()
