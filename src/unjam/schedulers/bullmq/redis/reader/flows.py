"""Parents whose children will never finish."""

from collections.abc import Collection

from unjam.base.grouping import grouped
from unjam.schedulers.bullmq.record import parse_int
from unjam.schedulers.bullmq.redis.reader.queue_reader import QueueReader
from unjam.schedulers.bullmq.snapshot import Child, Parent, QueueSnapshot
from unjam.stores.redis.connection import raw, text

MAX_PARENTS = 5000
MAX_CHILDREN = 200_000
CHILDREN_PER_PAGE = 500
KINDS = ("parent-never-ready",)
PARENTS_PER_PAGE = 20


async def oldest_parents(reader: QueueReader, count: int, waiting_before: int) -> list[str]:
    if count > MAX_PARENTS:
        reader.note(f"Flows in {{}}: only the {MAX_PARENTS:,} parents that have waited longest were read.", hides=KINDS)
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


async def children_of(reader: QueueReader, sets: dict[str, bytes]) -> dict[str, list[str]]:
    """Every one, since a single failed child among thousands holds its parent for ever."""
    children: dict[str, list[str]] = {job_id: [] for job_id in sets}
    cursors = dict.fromkeys(sets, b"0")
    while cursors:
        replies = await reader.read(
            [("SSCAN", sets[job_id], at, "COUNT", CHILDREN_PER_PAGE) for job_id, at in cursors.items()]
        )
        for job_id, reply in zip(list(cursors), replies, strict=True):
            cursors[job_id], keys = reply or (b"0", [])
            children[job_id] += map(text, keys)
            if cursors[job_id] != b"0" and len(children[job_id]) >= MAX_CHILDREN:
                reader.note(f"Flows in {{}}: at most {MAX_CHILDREN:,} children of each parent were read.", hides=KINDS)
            elif cursors[job_id] != b"0":
                continue
            del cursors[job_id]
    return children


async def stuck_among(reader: QueueReader, ids: list[str], stranded: Collection[str]) -> list[Parent]:
    """A child leaves its parent's set in the step that completes it, so the set is read again after the child."""
    sets = {job_id: reader.key(f"{job_id}:dependencies") for job_id in ids}
    children = await children_of(reader, sets)
    keys = [key for keys in children.values() for key in keys]
    if reader.connection.is_cluster:  # Those on another server cannot have been added by a flow.
        keys = [key for key in keys if reader.connection.node_for(raw(key)) is reader.node]
    lost = {key: Child(key, None) for key in keys}
    parents_of = grouped(((key, job_id) for job_id, keys in children.items() for key in keys), lambda pair: pair[0])
    async for record in reader.each_record(keys, base=b""):
        others = any(reader.name.base + job_id != record.parent_key for _, job_id in parents_of[record.id])
        if record.finished is None and record.id not in stranded and not (others and record.parent_key):
            del lost[record.id]
        else:
            lost[record.id] = Child(record.id, record, record.id in stranded)

    def holds_up(job_id: str, child: Child) -> Child | None:
        """A child names one parent, though two flows may have added its id."""
        owner = child.record.parent_key if child.record else None
        if owner and owner != reader.name.base + job_id:
            return child._replace(other_parent=owner)
        return child if child.record is None or child.record.finished or child.is_stranded else None

    claims = [(job_id, key) for job_id, keys in children.items() for key in keys if key in lost]
    still = await reader.read([("SISMEMBER", sets[job_id], raw(key)) for job_id, key in claims])
    dead: dict[str, list[Child]] = {job_id: [] for job_id, keys in children.items() if not keys}
    for (job_id, key), is_member in zip(claims, still, strict=True):
        if is_member and (child := holds_up(job_id, lost[key])):
            dead.setdefault(job_id, []).append(child)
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
