"""Reads what each repair archives, and runs its statements from `writes.sql`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from sqlalchemy import Row

from unjam.base.errors import Refused
from unjam.model.repair import Change, Result
from unjam.schedulers.bullmq import targets
from unjam.schedulers.bullmq.failures import Group, group_of
from unjam.schedulers.bullmq.keys import EXTRA_RUN_PREFIX, TICK_PREFIX, QueueName
from unjam.schedulers.bullmq.postgres.tables import NEWEST_CLIENT, Tables, encoded, statements
from unjam.schedulers.bullmq.record import options_from, parse_int
from unjam.schedulers.bullmq.templates import extra_run_fields, tick_fields
from unjam.stores.sql.database import Database

Batch = Mapping[str, dict[str, Any] | str]  # By id: what is archived, or the reason why it is left alone.

ROWS_AT_ONCE = 50
FAILURES_AT_ONCE = 1000
BYTES_AT_ONCE = 2 * 1024 * 1024
# An upsert reads a schedule without locking it, so only a lock on the table keeps one from arming a second tick.
HOLD_UPSERTS = "SET LOCAL lock_timeout = '200ms'; LOCK TABLE scheduler"
MOVED_ON = "it has changed since it was read"
CANNOT_UNDO = "it has run or been used again since then, or its parent now waits for it"


class Queue:
    """One queue's plain reads, each in a transaction of its own, so that none is open during a write."""

    def __init__(self, database: Database, name: QueueName) -> None:
        self.database, self.name, self.now = database, name, 0

    def read(self, statement: str, **values: object) -> list[Row[Any]]:
        with self.database.reading() as connection:
            tables = Tables(connection, self.name.prefix)
            self.now = tables.now
            return tables.read(statement, queue=self.name.name, **values)

    def failures(self, since: int, until: int) -> Iterator[tuple[Row[Any], Group]]:
        """Yields the failed jobs with their groups, oldest first."""
        job_id = ""
        while page := self.read("failed page", at=since, id=job_id, until=until, most=FAILURES_AT_ONCE):
            yield from ((row, group_of(row.id, encoded(row.name), encoded(row.reason))) for row in page)
            since, job_id = page[-1].finished_at_ms, page[-1].id


def changes(database: Database, target: targets.Target) -> Iterator[Change]:
    queue = Queue(database, target.queue)
    queue.read("cap")  # Any read sets `queue.now`.
    write, batches = plan(queue, target)
    about = {"schema": target.queue.prefix, "queue": target.queue.name, "write": write, "reversible": write != "wake"}
    for batch in filter(None, batches):
        yield Change(tuple(batch), about | {"at": queue.now, "items": list(batch.values())})


def plan(queue: Queue, target: targets.Target) -> tuple[str, Iterator[Batch]]:
    match target:
        case targets.FreeIds():
            return "remove", whole_rows(queue, iter(target.finished_on.items()))
        case targets.RemoveFailures():
            meant = (row for row, group in queue.failures(0, target.until) if target.includes(group))
            return "remove", whole_rows(queue, ((row.id, row.finished_at_ms) for row in meant))
        case targets.ReleaseDedupKeys():
            return "release key", ({key: {"owner": owner}} for key, owner in target.owners.items())
        case targets.Requeue():
            return "requeue", places(queue, target.processed_on, "processed_at_ms")
        case targets.RetryJobs():
            return "retry", places(queue, target.failed_at, "finished_at_ms")
        case targets.Rearm():
            return "arm", iter([{target.member: tick_to_arm(queue, target)}])
        case targets.ExtraRun():
            run = job_from(extra_run_fields(definition_of(queue, target.member), queue.now)) | {"member": target.member}
            return "add run", iter([{f"{EXTRA_RUN_PREFIX}{target.member}:{queue.now}": run}])
        case targets.LiftCap():
            caps = [row.value for row in queue.read("cap") if (parse_int(row.value) or 0) <= 0]
            return "lift cap", iter([{queue.name.name: {"cap": caps[0]} if caps else MOVED_ON}])
        case targets.Resume():
            return "resume", iter([{queue.name.name: {}}])
        case targets.WakeWorkers():
            return "wake", iter([{queue.name.name: {}}])
    raise Refused("BullMQ on PostgreSQL has no such repair")


def whole_rows(queue: Queue, finished: Iterator[tuple[str, int]]) -> Iterator[Batch]:
    while wanted := dict(islice(finished, ROWS_AT_ONCE)):
        while wanted and (rows := queue.read("whole rows", ids=list(wanted), bytes=BYTES_AT_ONCE)):
            same = {row.id for row in rows if wanted.pop(row.id) == row.finished_at_ms}
            yield {row.id: archived(row) if row.id in same else "it has run again since" for row in rows}
        yield dict.fromkeys(wanted, "it is no longer a finished job")


def archived(row: Row[Any]) -> dict[str, Any] | str:
    """Returns what to archive of a job. One of a flow stays: its parent would run without its result."""
    if row.is_in_flow:
        return "it has a parent or children"
    return {"row": row.row, "added": row.added, "logs": row.logs, "keys": row._mapping["keys"]}


def places(queue: Queue, seen: Mapping[str, int | None], column: str) -> Iterator[Batch]:
    rest = iter(seen)
    while ids := list(islice(rest, ROWS_AT_ONCE)):
        rows = (row._asdict() for row in queue.read("places", ids=ids))
        yield dict.fromkeys(ids, MOVED_ON) | {row["id"]: row for row in rows if row[column] == seen[row["id"]]}


def definition_of(queue: Queue, member: str) -> dict[bytes, bytes]:
    """Reads a schedule's definition, with the fields that it would have on Redis."""
    for row in queue.read("definition", member=member, with_data=True):
        return {name.encode(): str(value).encode() for name, value in row._asdict().items() if value is not None}
    raise Refused("the schedule has been removed")


def tick_to_arm(queue: Queue, target: targets.Rearm) -> dict[str, Any] | str:
    """Returns the tick to write. It is later than every kept one, since an id that is taken would end the schedule."""
    member, arming, stored = target.member, target.arming, definition_of(queue, target.member)
    score, last = (parse_int(stored.get(name)) for name in (b"next_run_ms", b"last_tick"))
    is_as_seen = all(stored.get(name.encode()) == value.encode() for name, value in target.definition.items())
    if (score or 0) != arming.last.score or not is_as_seen:
        return "the schedule has changed since it was read"
    if (due := next(arming.slots(max(queue.now, last or 0)), None)) is None:
        return "the schedule has ended"
    about = {
        "score": score,
        "due": due,
        "tick": f"{TICK_PREFIX}{member}:{due}",
        "counted": int(not arming.last.is_lost),
    }
    tick = tick_fields(member, stored, arming.tick_options(member, due, queue.now), queue.now)
    return about | {"digest": stored[b"digest"].decode()} | job_from(tick)


def job_from(fields: Mapping[str, bytes]) -> dict[str, Any]:
    attempts = parse_int((options_from(fields["opts"]) or {}).get("attempts")) or 0
    return {"opts": fields["opts"].decode(), "priority": parse_int(fields["priority"]) or 0, "attempts": attempts}


def write(database: Database, change: Change, ids: Sequence[str], *, is_undo: bool) -> Result:
    name, items = change.archive["write"], dict(zip(change.ids, change.archive["items"], strict=True))
    if is_undo and f"undo {name}" not in statements("writes.sql"):
        raise Refused("it changed nothing that can be put back")
    skipped = {about: item for about in ids if isinstance(item := items[about], str)}
    with database.writing() as connection:
        tables = Tables(connection, change.archive["schema"])
        if tables.client > NEWEST_CLIENT:
            raise Refused(f"these tables are for BullMQ {tables.client}, on which unjam's repairs are not tested")
        if name == "arm":
            connection.exec_driver_sql(HOLD_UPSERTS)
        for about in [about for about in ids if about not in skipped]:
            if not is_undo and not run(tables, name, change, about):
                skipped[about] = MOVED_ON
            # What the store no longer shows was put back by an undo that was cut short.
            elif is_undo and run(tables, f"{name}?", change, about) and not run(tables, f"undo {name}", change, about):
                skipped[about] = CANNOT_UNDO
    return Result(tuple(about for about in ids if about not in skipped), skipped)


def was_applied(database: Database, change: Change) -> Result:
    tried = [about for about, item in zip(change.ids, change.archive["items"], strict=True) if isinstance(item, dict)]
    with database.reading() as connection:
        tables = Tables(connection, change.archive["schema"])
        return Result(tuple(about for about in tried if run(tables, f"{change.archive['write']}?", change, about)))


def run(tables: Tables, statement: str, change: Change, about: str) -> bool:
    archive = change.archive
    values = {"queue": archive["queue"], "at": archive["at"], "now": tables.now, "id": about}
    return bool(tables.read(statement, "writes.sql", **(archive["items"][change.ids.index(about)] | values)))
