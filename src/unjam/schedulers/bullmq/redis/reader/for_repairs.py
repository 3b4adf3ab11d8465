"""Reads what the repairs need to know about the faults, so that none is offered that cannot work."""

from unjam.schedulers.bullmq.keys import CHILDREN_KEYS, TICK_PREFIX
from unjam.schedulers.bullmq.redis.reader.queue_reader import QueueReader
from unjam.schedulers.bullmq.snapshot import Chain, QueueSnapshot
from unjam.schedulers.bullmq.ticks import QueueTicks
from unjam.stores.redis.connection import text
from unjam.stores.redis.pipeline import Command

MAX_FIELDS = 50


async def read_for_repairs(reader: QueueReader, queue: QueueSnapshot) -> None:
    failed = [text(i) for each in queue.failures if not (each.group and each.group.series) for i in each.ids]
    finished = [*failed, *queue.blocking]
    running = [job_id for job_id, states in queue.dangling.items() if "active" in states]
    with_parent = await reader.look_up({job_id: ("HEXISTS", reader.key(job_id), "parentKey") for job_id in finished})
    queue.in_flows = {*with_parent, *await reader.look_up({id_: any_children(reader, id_) for id_ in finished})}
    queue.locked_dangling = await reader.existing(running, "{}:lock")
    queue.parked = await reader.existing(queue.stale_keys, "dn:{}")
    if members := [member for member in queue.unarmed if not queue.schedules[member].is_legacy]:
        await read_chains(reader, queue, members)


def any_children(reader: QueueReader, job_id: str) -> Command:
    return "EXISTS", *[reader.key(job_id + ending) for ending in CHILDREN_KEYS]


async def read_chains(reader: QueueReader, queue: QueueSnapshot, members: list[str]) -> None:
    """Reads what is left of each unarmed schedule, without its payload."""
    ticks, keys = QueueTicks(queue), [reader.key(TICK_PREFIX + member) for member in members]
    names = [(fields or [])[:MAX_FIELDS] for fields in await reader.read([("HKEYS", key) for key in keys])]
    commands: list[Command] = []
    for member, key, fields in zip(members, keys, names, strict=True):
        kept = [run.id for run in ticks[member].runs if run.is_kept and run.repeat]
        kept += [tick.id for tick in ticks[member].replaced]
        pointed_at = f"{TICK_PREFIX}{member}:{queue.schedules[member].score}"
        commands.append(("HMGET", key, "name", *(name if name != b"data" else "name" for name in fields)))
        commands += (("HGET", reader.key(tick), "opts") for tick in (pointed_at, kept[0] if kept else pointed_at))
    replies = await reader.read(commands)
    for member, fields, values, own, earlier in zip(members, names, *(replies[n::3] for n in range(3)), strict=True):
        stored = {decoded(name): decoded(value) for name, value in zip(fields, (values or [])[1:], strict=False)}
        queue.chains[member] = Chain(stored | ({"data": ""} if "data" in stored else {}), decoded(own or earlier))


def decoded(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")
