"""The audit trail, and the archive from which repairs are undone. Each method is one durable transaction."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any

from msgspec import DecodeError, msgpack
from sqlalchemy import ColumnElement, Connection, Engine, select

from unjam.base.clock import utcnow
from unjam.base.masking import without_secrets
from unjam.base.text import folded
from unjam.model.repair import Change
from unjam.model.report import MAX_IDS
from unjam.state.database import open_state, transaction
from unjam.state.entry import SHORTFALLS, UNDER_WAY, JournalEntry
from unjam.state.process import is_gone
from unjam.state.tables import archives, batches, entries

ENTRY_FIELDS = [field.name for field in fields(JournalEntry)]
Wanted = str | tuple[str, ...]  # A value of a field, or any of several.

SEARCHED = ("actor", "source", "kind", "queue", "job", "action", "change", "outcome")
PAGE = 1000
LARGEST_ID = 2**31 - 1
# A change whose archive has this key, set to False, is one that there is no way to take back.
REVERSIBLE = "reversible"
UNDOES = "undoes_batch"


@dataclass(frozen=True)
class Batch:
    id: int
    entry_id: int
    change: Change
    in_force: tuple[str, ...] = ()


class Journal:
    """The entries and their archives. Threads and processes may share it. Every failure is a `StateError`."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def begin(self, entry: JournalEntry) -> JournalEntry:
        values = {name: getattr(entry, name) for name in ENTRY_FIELDS if name != "id"}
        owner = {"host": socket.gethostname(), "pid": os.getpid(), "seen_at": utcnow()}
        with transaction(self.engine) as connection:
            added = connection.execute(entries.insert().values(values | owner).returning(entries.c.id))
            return replace(entry, id=added.scalar_one())

    def stage(self, entry_id: int, change: Change) -> Batch:
        """Stores a change as pending. Once this returns, the change may be made."""
        row = {"entry_id": entry_id, "is_pending": True, "ids": change.ids, "in_force": ()}
        with transaction(self.engine) as connection:
            batch_id = connection.execute(batches.insert().returning(batches.c.id), row).scalar_one()
            connection.execute(archives.insert(), {"batch_id": batch_id, "archive": msgpack.encode(change.archive)})
            update_entry(connection, entry_id)
        return Batch(batch_id, entry_id, change)

    def record(self, batch: Batch, applied: Sequence[str], *, is_inferred: bool = False) -> None:
        """Stores which ids were changed. What was inferred from the store never replaces what the writer reported."""
        this = batches.c.id == batch.id
        with transaction(self.engine) as connection:
            update_entry(connection, batch.entry_id)  # Its lock keeps a writer and a settler apart.
            is_pending, before = connection.execute(select(batches.c.is_pending, batches.c.in_force).where(this)).one()
            if is_inferred and not is_pending:
                return
            connection.execute(batches.update().where(this).values(is_pending=False, in_force=applied))
            count_in(connection, batch.entry_id, applied, len(applied) - len(before))
            if applied and batch.change.archive.get(REVERSIBLE, True):
                update_entry(connection, batch.entry_id, can_undo=True)
            if not applied and not is_inferred:
                connection.execute(archives.delete().where(archives.c.batch_id == batch.id))

    def stage_undo(self, batch: Batch, undo_id: int) -> int:
        """Notes which batch an undo is at, so that it can be settled if it is interrupted."""
        return self.stage(undo_id, Change((), {UNDOES: batch.id})).id

    def record_undo(self, batch: Batch, undo_id: int, note_id: int, restored: Sequence[str]) -> tuple[str, ...]:
        """Stores which ids were put back, and returns those that no other undo had recorded first."""
        this = batches.c.id == batch.id
        with transaction(self.engine) as connection:
            update_entry(connection, batch.entry_id)  # Its lock keeps two undos apart.
            before, gone = connection.execute(select(batches.c.in_force).where(this)).scalar_one(), set(restored)
            counted = tuple(record_id for record_id in before if record_id in gone)
            connection.execute(batches.update().where(this).values(in_force=[i for i in before if i not in gone]))
            connection.execute(archives.delete().where(archives.c.batch_id == note_id))
            connection.execute(batches.delete().where(batches.c.id == note_id))
            count_in(connection, undo_id, counted, len(counted))
            rest = select(batches.c.id).where(batches.c.entry_id == batch.entry_id, batches.c.in_force != ())
            if counted and connection.scalar(rest.limit(1)) is None:
                update_entry(connection, batch.entry_id, can_undo=False, undone_by=undo_id)
        return counted

    def finish(self, entry_id: int, outcome: str, detail: str = "") -> JournalEntry:
        with transaction(self.engine) as connection:
            update_entry(connection, entry_id, outcome=outcome, detail=detail)
        return self._select(entries.c.id == entry_id)[0]

    def prune(self, before: datetime) -> int:
        """Drops the archives of older entries, whose lines stay. Returns how many entries had one."""
        unsettled = select(batches.c.entry_id).where(batches.c.is_pending)
        archived = select(batches.c.entry_id).join(archives, archives.c.batch_id == batches.c.id)
        old = (entries.c.at < before, entries.c.outcome != UNDER_WAY, entries.c.id.not_in(unsettled))
        pruned = entries.update().where(*old, entries.c.id.in_(archived)).values(is_pruned=True, can_undo=False)
        theirs = select(batches.c.id).where(batches.c.entry_id.in_(select(entries.c.id).where(entries.c.is_pruned)))
        with transaction(self.engine) as connection:
            count = connection.execute(pruned).rowcount
            connection.execute(archives.delete().where(archives.c.batch_id.in_(theirs)))
        if count and self.engine.dialect.name == "sqlite":  # Or the payloads would stay in the file's free pages.
            with transaction(self.engine) as connection:
                connection.exec_driver_sql("VACUUM")
        return count

    def entry(self, entry_id: int) -> JournalEntry | None:
        return next(iter(self._select(entries.c.id == entry_id)), None) if 0 < entry_id <= LARGEST_ID else None

    def latest(self, limit: int = 50, **wanted: Wanted) -> list[JournalEntry]:
        """Returns the newest entries first. Any field narrows them: `job_key="x"`."""
        return self._select(*having(wanted), limit=min(limit, LARGEST_ID))

    def search(
        self, words: Sequence[str], is_applied: bool | None, limit: int, before: int | None
    ) -> list[JournalEntry]:
        """Returns the entries with all these words, newest first. `before` is the last id of the previous page."""
        wanted = []
        if is_applied is not None:
            wanted.append(entries.c.outcome.not_in(SHORTFALLS) if is_applied else entries.c.outcome.in_(SHORTFALLS))
        # Here and not in SQL, since SQLite knows the case of ASCII letters alone.
        last, words = min(max(LARGEST_ID if before is None else before, 0), LARGEST_ID), [*map(folded, words)]
        found: list[JournalEntry] = []
        while len(found) < limit and (
            page := self._select(entries.c.id < last, *wanted, limit=PAGE if words else limit)
        ):
            found += [entry for entry in page if has_words(entry, words)]
            last = page[-1].id
        return found[:limit]

    def since(self, moment: datetime, **wanted: Wanted) -> list[JournalEntry]:
        """Returns the entries since then, newest first. Any field narrows them: `actor="auto-fix"`."""
        return self._select(entries.c.at >= moment, *having(wanted))

    def between(self, start: datetime, end: datetime) -> list[JournalEntry]:
        """Returns the entries of that period, newest first."""
        return self._select(entries.c.at >= start, entries.c.at <= end)

    def unsettled(self, **wanted: Wanted) -> list[JournalEntry]:
        """Returns the entries that were interrupted, and that no live process is working on."""
        with transaction(self.engine) as connection:
            owners = select(entries.c.id, entries.c.host, entries.c.pid, entries.c.seen_at)
            under_way = connection.execute(owners.where(entries.c.outcome == UNDER_WAY)).all()
        abandoned = entries.c.id.in_([entry_id for entry_id, *owner in under_way if is_gone(*owner)])
        in_doubt = entries.c.id.in_(select(batches.c.entry_id).where(batches.c.is_pending))
        is_under_way = entries.c.outcome == UNDER_WAY
        return self._select((is_under_way & abandoned) | (~is_under_way & in_doubt), *having(wanted))

    def batches_of(self, entry_id: int, *, pending: bool) -> Iterator[Batch]:
        """Yields an entry's pending batches, or those in force: newest first, and one in memory at a time."""
        wanted = (batches.c.entry_id == entry_id, batches.c.is_pending if pending else batches.c.in_force != ())
        last = LARGEST_ID
        while batch := self._newest_batch(*wanted, batches.c.id < last):
            last = batch.id
            yield batch

    def batch_undone_by(self, note: Batch) -> Batch | None:
        return self._newest_batch(batches.c.id == note.change.archive.get(UNDOES))

    def _newest_batch(self, *conditions: ColumnElement[bool]) -> Batch | None:
        query = select(batches, archives.c.archive).outerjoin(archives, archives.c.batch_id == batches.c.id)
        with transaction(self.engine) as connection:
            row = connection.execute(query.where(*conditions).order_by(batches.c.id.desc()).limit(1)).first()
        return Batch(row.id, row.entry_id, Change(row.ids, decoded(row.archive)), row.in_force) if row else None

    def _select(self, *conditions: ColumnElement[bool], limit: int | None = None) -> list[JournalEntry]:
        query = select(*(entries.c[name] for name in ENTRY_FIELDS)).where(*conditions).order_by(entries.c.id.desc())
        with transaction(self.engine) as connection:
            rows = connection.execute(query.limit(limit)).mappings()
            return [JournalEntry(**{**row, "detail": without_secrets(row["detail"], has_names=True)}) for row in rows]


@contextmanager
def open_journal() -> Iterator[Journal]:
    """Creates the state or brings it up to date, and closes its connections afterwards."""
    journal = Journal(open_state())
    try:
        yield journal
    finally:
        journal.engine.dispose()


def decoded(archive: Any) -> dict[str, Any]:
    """Decodes an archive. A damaged or missing one is empty."""
    try:
        return msgpack.decode(archive, type=dict[str, Any])
    except (DecodeError, TypeError, ValueError, RecursionError):
        return {}


def has_words(entry: JournalEntry, words: Sequence[str]) -> bool:
    text = folded(" ".join(getattr(entry, name) or "" for name in SEARCHED))
    return all(word in text or word.removeprefix("#") in ("entry", str(entry.id)) for word in words)


def having(wanted: dict[str, Wanted]) -> list[ColumnElement[bool]]:
    return [entries.c[name].in_([value] if isinstance(value, str) else value) for name, value in wanted.items()]


def update_entry(connection: Connection, entry_id: int, **values: Any) -> None:
    connection.execute(entries.update().where(entries.c.id == entry_id), {"seen_at": utcnow(), **values})


def count_in(connection: Connection, entry_id: int, changed: Sequence[str], more: int) -> None:
    count, ids = connection.execute(select(entries.c.count, entries.c.ids).where(entries.c.id == entry_id)).one()
    shown = tuple(dict.fromkeys((*ids, *changed[:MAX_IDS]))) if count else tuple(changed) or ids
    update_entry(connection, entry_id, count=count + more, ids=shown[:MAX_IDS])
