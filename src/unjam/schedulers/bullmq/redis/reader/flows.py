"""Finds the parents whose children will never finish."""

from collections.abc import Collection, Sequence

from unjam.base.grouping import pages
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
    """Returns those of these parents that are stuck. `stranded` holds the full keys of jobs that are in no state."""
    size = max(PARENTS_PER_PAGE, reader.pipeline.page // 10)
    return [parent for page in pages(ids, size) for parent in await stuck_among(reader, page, stranded)]


async def children_of(reader: QueueReader, sets: dict[str, bytes]) -> dict[str, list[str]]:
    """Returns the keys of all unfinished children, since one failed child among thousands blocks its parent."""
    children: dict[str, list[str]] = {job_id: [] for job_id in sets}
    cursors = dict.fromkeys(sets, b"0")
    while cursors:
        replies = await reader.read(
            [("SSCAN", sets[job_id], at, "COUNT", CHILDREN_PER_PAGE) for job_id, at in cursors.items()]
        )
        for job_id, reply in zip(list(cursors), replies, strict=True):
            cursors[job_id], keys = reply or (b"0", [])
            children[job_id] += map(text, keys)
            if cursors[job_id] == b"0":
                del cursors[job_id]
            elif len(children[job_id]) >= MAX_CHILDREN:
                reader.note(f"Flows in {{}}: at most {MAX_CHILDREN:,} children of each parent were read.", hides=KINDS)
                del cursors[job_id]
    return children


async def stuck_among(reader: QueueReader, ids: Sequence[str], stranded: Collection[str]) -> list[Parent]:
    sets = {job_id: reader.key(f"{job_id}:dependencies") for job_id in ids}
    children = await children_of(reader, sets)
    lost = await lost_children(reader, children, stranded)
    # A child leaves its parent's set in the step that completes it, so the set is read again after the child.
    still_awaited = await reader.look_up({(job_id, key): ("SISMEMBER", sets[job_id], raw(key)) for job_id, key in lost})
    stuck: dict[str, list[Child]] = {job_id: [] for job_id, keys in children.items() if not keys}
    for job_id, key in sorted(still_awaited):
        stuck.setdefault(job_id, []).append(lost[job_id, key])
    scores = await reader.scores("waiting-children", (job_id for job_id in ids if job_id in stuck))
    return [
        Parent(record, parse_int(scores[record.id]) or 0, tuple(stuck[record.id]))
        async for record in reader.each_record(scores)
    ]


async def lost_children(
    reader: QueueReader, children: dict[str, list[str]], stranded: Collection[str]
) -> dict[tuple[str, str], Child]:
    """Returns the children that will never release their parent, by the parent's id and the child's key."""
    parents: dict[str, list[str]] = {}  # Two flows may have added one id, but a child releases only one parent.
    for job_id, keys in children.items():
        for key in keys:
            if reader.connection.node_for(raw(key)) is reader.node:  # No flow adds a child on another server.
                parents.setdefault(key, []).append(job_id)
    lost = {(job_id, key): Child(key, None) for key, ids in parents.items() for job_id in ids}
    async for record in reader.each_record(parents, base=b""):
        child = Child(record.id, record, record.id in stranded)
        for job_id in parents[child.key]:
            if record.parent_key and record.parent_key != reader.name.base + job_id:
                lost[job_id, child.key] = child._replace(other_parent=record.parent_key)
            elif record.finished or child.is_stranded:
                lost[job_id, child.key] = child
            else:
                lost.pop((job_id, child.key), None)
    return lost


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
