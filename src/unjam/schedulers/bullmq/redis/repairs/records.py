"""Reads jobs as the journal keeps them: everything that a removal deletes."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import TypedDict

from unjam.schedulers.bullmq.keys import State
from unjam.schedulers.bullmq.redis.reader.queue_reader import pages_by_size
from unjam.schedulers.bullmq.redis.repairs.queue import PAGE, Argument, Queue, flat, listing
from unjam.stores.redis.connection import pairs, raw, text

MAX_BYTES_IN_A_BATCH = 2 * 1024 * 1024
BULKY_FIELDS = ("data", "returnvalue", "stacktrace")
# A script that compared more than this would hold the server for too long.
LARGEST_COMPARED = 128 * 1024
LARGEST_IN_BULK = 8 * 1024
MAX_LINES_COMPARED = 100
TIMES = itemgetter(b"timestamp", b"processedOn", b"finishedOn")


class Record(TypedDict):
    id: bytes
    states: dict[State, bytes]  # With the score in each set.
    fields: dict[bytes, bytes]  # Empty for a dangling id.
    logs: list[bytes]
    dedup_key: bytes  # If it owns one.
    dedup_expiry: int | None


def read_records(queue: Queue, places: Mapping[str, dict[State, bytes]]) -> Iterator[list[Record]]:
    """Yields the records of these jobs, in groups that are small in bytes."""
    keys = [queue.key(job_id) for job_id in places]
    lengths = zip(places, *(queue.read_each("HSTRLEN", keys, name) for name in BULKY_FIELDS), strict=True)
    sizes = {job_id: sum(filter(None, each)) for job_id, *each in lengths}
    for group in pages_by_size(sizes, MAX_BYTES_IN_A_BATCH):
        yield read_group(queue, group, places)


def read_group(queue: Queue, ids: Sequence[str], places: Mapping[str, dict[State, bytes]]) -> list[Record]:
    keys = [queue.key(job_id) for job_id in ids]
    hashes, log_lengths = queue.read_each("HGETALL", keys), queue.read_each("LLEN", [key + b":logs" for key in keys])
    records = [
        Record(
            id=raw(job_id),
            states=places[job_id],
            fields=pairs(fields or ()),
            logs=read_logs(queue, job_id, log_length) if log_length else [],
            dedup_key=b"",
            dedup_expiry=None,
        )
        for job_id, fields, log_length in zip(ids, hashes, log_lengths, strict=True)
    ]
    note_dedup_keys(queue, [record for record in records if b"deid" in record["fields"]])
    return records


def read_logs(queue: Queue, job_id: str, length: int) -> list[bytes]:
    pages = (queue.ask("LRANGE", f"{job_id}:logs", start, start + PAGE - 1) for start in range(0, length, PAGE))
    return [line for page in pages for line in page]


def note_dedup_keys(queue: Queue, records: Sequence[Record]) -> None:
    names = [b"de:" + record["fields"][b"deid"] for record in records]
    replies = queue.read((verb, queue.base + name) for name in names for verb in ("GET", "PTTL"))
    now = queue.now() if records else 0
    for record, name, owner, ttl in zip(records, names, replies[::2], replies[1::2], strict=True):
        if owner == record["id"]:
            record["dedup_key"], record["dedup_expiry"] = name, now + ttl if ttl >= 0 else None


def is_plainly_finished(record: Record) -> bool:
    """Whether the job cannot be queued too. Only an add over its record does that, and it rewrites the timestamp."""
    try:
        created, started, finished = map(int, TIMES(record["fields"]))
    except (KeyError, ValueError):
        return False
    return 0 < created <= started <= finished and record["states"].keys() <= {"completed", "failed"}


def plain_content(record: Record) -> bytes | None:
    """Returns the hash as `remove_failures` compares it, or None unless this is a small failed job and nothing more."""
    fields = record["fields"]
    has_more = record["logs"] or record["dedup_key"] or b"parentKey" in fields or b"parent" in fields
    if has_more or record["states"].keys() != {"failed"} or not is_plainly_finished(record):
        return None
    content = b"\0".join(chain.from_iterable(fields.items()))
    return content if len(content) <= LARGEST_IN_BULK and content.count(b"\0") < 2 * len(fields) else None


def compared_lines(logs: list[bytes]) -> list[bytes]:
    last = logs[-MAX_LINES_COMPARED:]
    return last if sum(map(len, last)) <= LARGEST_COMPARED else []


def large_fields(record: Record) -> dict[bytes, int]:
    fields = record["fields"]
    if max(map(len, fields.values()), default=0) <= LARGEST_COMPARED:
        return {}
    return {name: len(value) for name, value in fields.items() if len(value) > LARGEST_COMPARED}


def as_arguments(record: Record, *, in_full: bool = False) -> list[Argument]:
    """Returns the record as `take_record` in the Lua reads it."""
    fields, logs = record["fields"], record["logs"]
    large = {} if in_full else large_fields(record)
    return [
        record["id"],
        int(is_plainly_finished(record)),
        *flat(record["states"]),
        *flat({name: value for name, value in fields.items() if name not in large} if large else fields),
        *flat(large),
        len(logs),
        *listing(logs if in_full or not logs else compared_lines(logs)),
        record["dedup_key"],
        record["dedup_expiry"] or "",
    ]


def bulk_has_changed(queue: Queue, record: Record) -> bool:
    """Whether a large field or a long log has changed. The script compares only their lengths."""
    job_id, logs = text(record["id"]), record["logs"]
    for name in large_fields(record):
        if queue.ask("HGET", job_id, name) != record["fields"][name]:
            return True
    return bool(logs) and len(compared_lines(logs)) < len(logs) and read_logs(queue, job_id, len(logs)) != logs
