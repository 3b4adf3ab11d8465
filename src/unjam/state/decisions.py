"""Retirements and snoozes: what people have decided about a store, which changes nothing in it.

Each is an entry of the journal whose `system` is empty. It takes effect in the transaction that completes its entry.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from msgspec import structs
from sqlalchemy import Connection, select

from unjam.base.clock import format_moment, utcnow
from unjam.base.stored import decoded, encoded
from unjam.model.incident import Snooze
from unjam.state.database import fetch, transaction
from unjam.state.entry import JournalEntry
from unjam.state.journal import Journal, update_entry
from unjam.state.tables import entries, leases, retirements, snoozes, upsert

DECISIONS = "retire", "snooze"  # Their entries' actions.


class Retiree(NamedTuple):
    job: str  # The handle of its key.
    name: str
    queue: str | None


class Decisions:
    def __init__(self, journal: Journal) -> None:
        self.journal, self.engine = journal, journal.engine

    def retire(self, entry: JournalEntry, store: str, jobs: Sequence[Retiree]) -> JournalEntry:
        entry = self.journal.begin(entry)
        rows = [{"store": store, "entry_id": entry.id, **job._asdict()} for job in sorted(jobs, key=lambda j: j.job)]
        with transaction(self.engine) as connection:
            upsert(connection, retirements, rows)
            return completed(connection, entry, outcome="retired", count=len(rows), can_undo=True)

    def snooze(self, entry: JournalEntry, store: str, snooze: Snooze) -> JournalEntry:
        """Stores a snooze, unless one in force covers the same work: ending one of the two would then end nothing."""
        entry = self.journal.begin(entry)
        record = encoded(structs.replace(snooze, entry=entry.id))
        with transaction(self.engine) as connection:
            # Its row lock keeps two of these apart.
            lock = {"duty": f"snooze {store}", "holder": "", "host": "", "pid": 0, "until": utcnow()}
            upsert(connection, leases, [lock])
            for other in in_force(connection, store, utcnow()):
                if other.incident == snooze.incident and other.work >= snooze.work:
                    why = f"{other.actor} has already snoozed it until {format_moment(other.until)}: {other.reason}"
                    return completed(connection, entry, outcome="skipped", detail=why)
            row = {"entry_id": entry.id, "store": store, "record": record, "ends": snooze.until}
            connection.execute(snoozes.insert(), row)
            return completed(connection, entry, outcome="snoozed", count=1, can_undo=True)

    def take_back(self, done: JournalEntry, actor: str) -> JournalEntry:
        """Watches retired jobs again, or ends a snooze."""
        now, is_snooze = utcnow(), done.action == "snooze"
        change = f"End the snooze of entry {done.id}" if is_snooze else f"Undo entry {done.id} ({done.action})"
        about = {name: getattr(done, name) for name in ("source", "url", "address", "kind", "queue", "job", "ids")}
        entry = JournalEntry(at=now, actor=actor, system="", action="undo", change=change, undoes=done.id, **about)
        entry = self.journal.begin(entry)
        ending = snoozes.update().where(snoozes.c.entry_id == done.id, snoozes.c.ends > now).values(ends=now)
        removal = retirements.delete().where(retirements.c.entry_id == done.id)
        with transaction(self.engine) as connection:
            if count := connection.execute(ending if is_snooze else removal).rowcount:
                update_entry(connection, done.id, can_undo=False, undone_by=entry.id)
                return completed(connection, entry, outcome="undone", count=count)
            return completed(connection, entry, outcome="refused", detail="It is no longer in force.")

    def close_lapsed(self) -> None:
        """Turns off Undo for snoozes that have expired, and for retirements whose jobs are all back."""
        snoozing = select(snoozes.c.entry_id).where(snoozes.c.ends > utcnow())
        retiring = select(retirements.c.entry_id).where(retirements.c.entry_id.is_not(None))
        is_lapsed = entries.c.action.in_(DECISIONS), entries.c.id.not_in(snoozing), entries.c.id.not_in(retiring)
        with transaction(self.engine) as connection:
            connection.execute(entries.update().where(entries.c.can_undo, *is_lapsed).values(can_undo=False))

    def retirees(self, store: str) -> list[tuple[Retiree, JournalEntry]]:
        """Returns the retired jobs with their entries, newest first."""
        columns = retirements.c.entry_id, *(retirements.c[name] for name in Retiree._fields)
        query = select(*columns).where(retirements.c.store == store, retirements.c.entry_id.is_not(None))
        rows = fetch(self.engine, query.order_by(retirements.c.entry_id.desc(), retirements.c.name))
        made = {number: self.journal.entry(number) for number in {row.entry_id for row in rows}}
        return [(Retiree(*row[1:]), entry) for row in rows if (entry := made[row.entry_id])]

    def snoozes_in_force(self, store: str, now: datetime) -> list[Snooze]:
        with transaction(self.engine) as connection:
            return in_force(connection, store, now)

    def snoozes_since(
        self, moment: datetime, addresses: Collection[str]
    ) -> list[tuple[Snooze, JournalEntry, datetime]]:
        """Returns the snoozes that lasted beyond that moment, each with its entry and its real end."""
        rows = fetch(self.engine, select(snoozes).where(snoozes.c.ends >= moment))
        found = ((decoded(row.record, Snooze), self.journal.entry(row.entry_id), row.ends) for row in rows)
        return [(snooze, entry, ends) for snooze, entry, ends in found if entry and entry.address in addresses]


def in_force(connection: Connection, store: str, now: datetime) -> list[Snooze]:
    query = select(snoozes.c.record).where(snoozes.c.store == store, snoozes.c.ends > now).order_by(snoozes.c.ends)
    return [decoded(record, Snooze) for record in connection.scalars(query)]


def end_snoozes_of(connection: Connection, store: str, incidents: Collection[str]) -> None:
    if over := [snooze.entry for snooze in in_force(connection, store, utcnow()) if snooze.incident in incidents]:
        connection.execute(snoozes.update().where(snoozes.c.entry_id.in_(over)).values(ends=utcnow()))
        connection.execute(entries.update().where(entries.c.id.in_(over)).values(can_undo=False))


def completed(connection: Connection, entry: JournalEntry, **outcome: object) -> JournalEntry:
    update_entry(connection, entry.id, **outcome)
    return replace(entry, **outcome)  # type: ignore[arg-type]
