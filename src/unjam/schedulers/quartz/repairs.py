"""Writes to Quartz's tables, under its own lock. A node that is not clustered ignores that lock, so each statement
also carries its whole guard. Every struct here is a stored format: the journal holds it."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property
from uuid import uuid4

import msgspec
from sqlalchemy import Connection, TableClause, and_, case, delete, exists, false, insert, or_, select, text, update

from unjam.base.clock import MILLISECOND
from unjam.base.grouping import pages
from unjam.model.repair import Change
from unjam.schedulers.quartz.reader import stored
from unjam.schedulers.quartz.snapshot import EXTRA_RUN, KNOWN_TYPES, Location, Name, Target
from unjam.schedulers.quartz.tables import JOB, PLACEMENT, TRIGGER, Tables
from unjam.stores.sql.database import has_row
from unjam.stores.sql.expressions import Expression, constant, raw

ROWS_AT_ONCE = 20  # Nothing fires while the lock is held.


class Write(msgspec.Struct, tag=True, dict=True):
    """One record's change. `apply` and `undo` say whether they made it."""

    id: str
    place: Location

    @cached_property
    def tables(self) -> Tables:
        return Tables(self.place.schema, self.place.table)

    def where(self, table: TableClause, **values: object) -> Expression:
        wanted = {"sched_name": self.place.scheduler, **values}
        return and_(*(table.c[name].is_(None) if v is None else table.c[name] == raw(v) for name, v in wanted.items()))

    def trigger(self, name: Name, table: TableClause | None = None, **values: object) -> Expression:
        table = self.tables.triggers if table is None else table
        return self.where(table, trigger_group=name[0], trigger_name=name[1], **values)

    def add(self, connection: Connection, table: TableClause, **values: object) -> None:
        connection.execute(insert(table).values({"sched_name": self.place.scheduler, **values}))

    def take_lock(self, connection: Connection) -> None:
        locks = self.tables.locks
        connection.execute(select(locks).where(self.where(locks, lock_name="TRIGGER_ACCESS")).with_for_update())

    def free_state(self, is_serial: bool) -> Expression:
        """Returns WAITING, or BLOCKED while a serial job runs, since it would otherwise start a second run."""
        is_running = exists().where(self.tables.same(self.tables.fired, JOB)).correlate(self.tables.triggers)
        return case((is_running, constant("BLOCKED")), else_=constant("WAITING")) if is_serial else constant("WAITING")


class NewState(Write):
    """Releases, resets, resumes or sets aside one trigger."""

    action: str
    name: Name
    state: str
    next_fire_time: int | None
    is_serial: bool

    def apply(self, connection: Connection) -> bool:
        t, guard, state = self.tables, [], self.free_state(self.is_serial)
        if self.action == "release-trigger":
            guard = [~exists().where(or_(t.same(t.fired, TRIGGER), t.same(t.fired, JOB)))]
        if self.action == "set-aside":
            has_schedule = or_(*(exists().where(t.same(detail, TRIGGER)) for detail in t.details))
            has_calendar = exists().where(t.same(t.calendars, "calendar_name"))
            lacks_schedule = t.triggers.c.trigger_type.in_(KNOWN_TYPES) & ~has_schedule
            guard = [lacks_schedule | ((t.triggers.c.calendar_name != constant("")) & ~has_calendar)]
            state = constant("ERROR")
        elif self.action != "resume":
            state = case((exists().where(t.same(t.paused_groups, "trigger_group")), constant("PAUSED")), else_=state)
        return self.set_state(connection, state, self.as_seen(), *guard)

    def was_applied(self, connection: Connection) -> bool:
        return has_row(connection, self.trigger(self.name)) and not has_row(connection, self.as_seen())

    def undo(self, connection: Connection) -> bool:
        state = self.tables.triggers.c.trigger_state
        if self.action == "resume":  # As Quartz pauses a trigger, however often it has fired since.
            paused = case((state == "BLOCKED", constant("PAUSED_BLOCKED")), else_=constant("PAUSED"))
            is_free = state.in_(("WAITING", "ACQUIRED", "BLOCKED"))
            return self.set_state(connection, paused, self.trigger(self.name), is_free)
        is_as_left = state.in_(("ERROR",) if self.action == "set-aside" else ("WAITING", "PAUSED"))
        has_not_fired = self.trigger(self.name, next_fire_time=self.next_fire_time)
        return self.set_state(connection, raw(self.state), has_not_fired, is_as_left)

    def as_seen(self) -> Expression:
        """Matches the row as the scan saw it. The state of a trigger that nodes cannot load changes all the time."""
        if self.action == "set-aside":
            return self.trigger(self.name) & (self.tables.triggers.c.trigger_state != "ERROR")
        return self.trigger(self.name, trigger_state=self.state, next_fire_time=self.next_fire_time)

    def set_state(self, connection: Connection, state: Expression, *guard: Expression) -> bool:
        return connection.execute(update(self.tables.triggers).where(*guard).values(trigger_state=state)).rowcount > 0


class ResumeGroup(Write):
    """Deletes a group's pause row. Otherwise the next misfire would pause its triggers again."""

    group: str

    def row(self) -> Expression:
        return self.where(self.tables.paused_groups, trigger_group=self.group)

    def apply(self, connection: Connection) -> bool:
        return connection.execute(delete(self.tables.paused_groups).where(self.row())).rowcount > 0

    def was_applied(self, connection: Connection) -> bool:
        return not has_row(connection, self.row())

    def undo(self, connection: Connection) -> bool:
        if is_gone := self.was_applied(connection):
            self.add(connection, self.tables.paused_groups, trigger_group=self.group)
        return is_gone


class StaleCheckIn(Write):
    """Makes a node that never checked in look failed, so that a live one recovers it as Quartz does."""

    node: str
    entry: str
    silent_since: int  # A row that the node has fired since then shows that it is alive.

    def apply(self, connection: Connection) -> bool:
        nodes, fired = self.tables.nodes, self.tables.fired
        has_fired = self.where(fired, instance_name=self.node) & (fired.c.fired_time >= raw(self.silent_since))
        signs_of_life = has_fired, self.where(nodes, instance_name=self.node)
        if not self.is_still_fired(connection) or any(has_row(connection, sign) for sign in signs_of_life):
            return False
        self.add(connection, nodes, instance_name=self.node, last_checkin_time=0, checkin_interval=0)
        return True

    def was_applied(self, connection: Connection) -> bool:
        return has_row(connection, self.row()) or not self.is_still_fired(connection)

    def undo(self, connection: Connection) -> bool:
        is_in_time = self.is_still_fired(connection)
        return is_in_time and connection.execute(delete(self.tables.nodes).where(self.row())).rowcount > 0

    def row(self) -> Expression:
        return self.where(self.tables.nodes, instance_name=self.node, last_checkin_time=0)

    def is_still_fired(self, connection: Connection) -> bool:
        return has_row(connection, self.where(self.tables.fired, entry_id=self.entry))


class ExtraRun(Write):
    """Adds a one-shot trigger, as `triggerJob` does. Its data is copied inside the database, and never read."""

    name: Name
    copy_of: Name
    at: int
    is_serial: bool
    is_dotnet: bool

    def apply(self, connection: Connection) -> bool:
        triggers = self.tables.triggers
        own = {"trigger_group": self.name[0], "trigger_name": self.name[1]}
        times = {"start_time": self.at, "next_fire_time": self.at}
        times |= {} if self.is_dotnet else {"prev_fire_time": -1, "end_time": 0}
        fixed: dict[str, str | int] = {**own, **times, "trigger_type": "SIMPLE", "misfire_instr": -1}
        values = {name: triggers.c[name] for name in ("sched_name", "job_name", "job_group", "priority", "job_data")}
        row = {**values, **{name: constant(value) for name, value in fixed.items()}}
        row["trigger_state"] = self.free_state(self.is_serial)
        if self.is_dotnet:
            with connection.execute(select(text("*")).select_from(triggers).where(false())) as present:
                row |= {name: triggers.c[name] for name in map(str.lower, present.keys()) if name in PLACEMENT}
        original = select(*row.values()).where(self.trigger(self.copy_of))
        connection.execute(insert(triggers).from_select(list(row), original))
        if is_added := self.was_applied(connection):
            self.add(connection, self.tables.simple, **own, repeat_count=0, repeat_interval=0, times_triggered=0)
        return is_added

    def was_applied(self, connection: Connection) -> bool:
        return has_row(connection, self.trigger(self.name))

    def undo(self, connection: Connection) -> bool:
        triggers, simple = self.tables.triggers, self.tables.simple
        waits = self.trigger(self.name, next_fire_time=self.at) & triggers.c.trigger_state.in_(("WAITING", "BLOCKED"))
        if not connection.scalar(select(triggers.c.trigger_name).where(waits).with_for_update()):
            return False
        connection.execute(delete(simple).where(self.trigger(self.name, simple)))
        return connection.execute(delete(triggers).where(waits)).rowcount > 0


AnyWrite = NewState | ResumeGroup | StaleCheckIn | ExtraRun


def writes_in(change: Change) -> list[AnyWrite]:
    return msgspec.convert(change.archive["writes"], list[AnyWrite])


def as_changes(writes: Sequence[AnyWrite]) -> Iterator[Change]:
    for batch in pages(writes, ROWS_AT_ONCE):
        yield Change(tuple(write.id for write in batch), {"writes": msgspec.to_builtins(batch)})


def writes_for(action: str, target: Target, now: datetime) -> Iterator[AnyWrite]:
    cluster, triggers, groups, lost = target
    place, is_dotnet = cluster.place, cluster.is_dotnet
    if lost:
        silent_since = max(fired.at for fired in cluster.fired if fired.node == lost.node) + MILLISECOND
        yield StaleCheckIn(place.key(lost.id), place, lost.node, lost.id, stored(silent_since, is_dotnet=is_dotnet))
    yield from (ResumeGroup(place.key(group), place, group) for group in groups)
    for t in triggers:
        if action == "run-now":
            name, at = ("DEFAULT", EXTRA_RUN + uuid4().hex), stored(now, is_dotnet=is_dotnet)
            yield ExtraRun(place.key(*name), place, name, t.name, at, t.is_serial, is_dotnet)
        else:
            yield NewState(place.key(*t.name), place, action, t.name, t.state, t.stored_next, t.is_serial)
