"""Parents whose children will never finish."""

from collections.abc import Collection

from unjam.schedulers.bullmq.record import parse_int
from unjam.schedulers.bullmq.redis.reader.queue_reader import QueueReader
from unjam.schedulers.bullmq.snapshot import Child, Parent, QueueSnapshot
from unjam.stores.redis.connection import raw, text

MAX_PARENTS = 5000
MAX_CHILDREN = 500
PARENTS_PER_PAGE = 20


async def oldest_parents(reader: QueueReader, count: int, waiting_before: int) -> list[str]:
    if count > MAX_PARENTS:
        reader.note(f"Flows in {{}}: only the {MAX_PARENTS:,} parents that have waited longest were read.")
    command = ("ZRANGEBYSCORE", reader.key("waiting-children"), "-inf", waiting_before, "LIMIT", 0, MAX_PARENTS)
    (ids,) = await reader.read([command]) if count else [()]
    return [text(job_id) for job_id in ids or ()]


async def stuck_parents(reader: QueueReader, ids: list[str], stranded: Collection[str] = ()) -> list[Parent]:
    """`stranded` holds the full keys of jobs that are in no state."""
    parents: list[Parent] = []
    start = 0
    while page := ids[start : start + max(PARENTS_PER_PAGE, reader.connection.pipeline.page // 10)]:
        start += len(page)
        parents += await stuck_among(reader, page, stranded)
    return parents


async def stuck_among(reader: QueueReader, ids: list[str], stranded: Collection[str]) -> list[Parent]:
    """A child leaves its parent's set in the step that completes it, so the set is read again after the child."""
    sets = {job_id: reader.key(f"{job_id}:dependencies") for job_id in ids}
    members = await reader.read([("SRANDMEMBER", key, MAX_CHILDREN) for key in sets.values()])
    children = {job_id: [text(key) for key in keys or ()] for job_id, keys in zip(ids, members, strict=True)}
    if any(len(keys) == MAX_CHILDREN for keys in children.values()):
        reader.note(f"Flows in {{}}: at most {MAX_CHILDREN} children of each parent were read.")
    keys = [key for keys in children.values() for key in keys]
    if reader.connection.is_cluster:  # Those on another server cannot have been added by a flow.
        keys = [key for key in keys if reader.connection.node_for(raw(key)) is reader.node]
    lost = {key: Child(key, None) for key in keys}
    async for record in reader.each_record(keys, base=b""):
        if record.finished is None and record.id not in stranded:
            del lost[record.id]
        else:
            lost[record.id] = Child(record.id, record, record.id in stranded)

    claims = [(job_id, key) for job_id, keys in children.items() for key in keys if key in lost]
    still = await reader.read([("SISMEMBER", sets[job_id], raw(key)) for job_id, key in claims])
    dead: dict[str, list[Child]] = {job_id: [] for job_id, keys in children.items() if not keys}
    for (job_id, key), is_member in zip(claims, still, strict=True):
        if is_member:
            dead.setdefault(job_id, []).append(lost[key])
    scores = await reader.read([("ZSCORE", reader.key("waiting-children"), raw(job_id)) for job_id in dead])
    records = await reader.records(dead)
    return [
        Parent(records[job_id], parse_int(score) or 0, tuple(sorted(dead[job_id], key=lambda child: child.key)))
        for job_id, score in zip(dead, scores, strict=True)
        if score is not None and job_id in records
    ]


async def confirm_parents(
    reader: QueueReader, queue: QueueSnapshot, parent_keys: set[str], stranded: Collection[str]
) -> None:
    """Keeps the parents that are stuck on a second look, and adds those of stranded children."""
    base = queue.name.base
    first = {parent.record.id: parent for parent in queue.parents}
    of_stranded = {key.removeprefix(base) for key in parent_keys if key.startswith(base)}
    second = await stuck_parents(reader, sorted(first.keys() | of_stranded), stranded)
    queue.parents = [
        parent
        for parent in second
        if (parent.record.id in first and first[parent.record.id].since == parent.since)
        or any(child.is_stranded for child in parent.children)
    ]
