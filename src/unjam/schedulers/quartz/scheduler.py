"""Quartz's job store as a scheduler."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec.structs import replace

from unjam.base.clock import is_later
from unjam.base.errors import ConnectionLost, NothingFound, UnjamError
from unjam.base.text import counted
from unjam.model.facts import Facts, Gap
from unjam.model.repair import Change, Repair, Result
from unjam.schedulers.interface import ScanContext, Scheduler
from unjam.schedulers.quartz import SIGN
from unjam.schedulers.quartz.clocks import time_to_watch, watch
from unjam.schedulers.quartz.cluster_state import NORMAL_LAG
from unjam.schedulers.quartz.facts import facts_of
from unjam.schedulers.quartz.reader import MAX_TRIGGERS, read_clusters, read_nodes
from unjam.schedulers.quartz.repairs import as_changes, writes_for, writes_in
from unjam.schedulers.quartz.rules import QuartzRules
from unjam.schedulers.quartz.snapshot import FAILOVER, Cluster, Location, Node, Trigger
from unjam.settings.source import Source
from unjam.stores.sql.database import now_of
from unjam.stores.sql.edits import MOVED_ON, result
from unjam.stores.sql.store import SqlStore
from unjam.stores.sql.tables import Entry

SECONDS_BETWEEN_LOOKS = 0.3


class Quartz(Scheduler[SqlStore, list[Cluster]]):
    rules = QuartzRules

    def __init__(self, source: Source, store: SqlStore) -> None:
        super().__init__(source, store)
        self._earlier: dict[Location, Cluster] = {}  # What the previous scan saw, in a watcher.

    def read(self, context: ScanContext) -> Facts[list[Cluster]] | None:
        context.progress("reading Quartz's triggers")
        with self.store.reading() as connection:
            now = now_of(connection)
        clusters, checked, gaps = [], [], []
        for entry in self._job_stores():
            name = f"{entry.schema}.{entry.name}" if not entry.is_at_hand else entry.name
            try:
                found = [self._with_clocks(cluster, now, context) for cluster in self._read(entry, now)]
            except UnjamError as error:
                # Another schema may be another team's, which nobody asked to have checked.
                if isinstance(error, ConnectionLost) or entry.is_at_hand or self.store.catalog.schema:
                    raise
                gaps.append(Gap(f"Quartz's tables with {name} cannot be read: {error}.", hides_schedules=True))
                continue
            clusters += found
            checked.append(name[: -len(SIGN)] + name[-len("triggers") :])
            if sum(len(cluster.triggers) for cluster in found) == MAX_TRIGGERS:
                gaps.append(Gap(f"Only {counted(MAX_TRIGGERS, 'trigger')} of {checked[-1]} were read.", True))
        if not checked:
            if gaps:
                raise NothingFound(gaps[0].sentence.rstrip("."))
            return None
        clusters = [with_history(cluster, self._earlier.get(cluster.place, cluster), now) for cluster in clusters]
        self._earlier = {cluster.place: cluster for cluster in clusters}
        facts = facts_of(clusters, now)
        return replace(facts, checked=checked, not_checked=[*gaps, *facts.not_checked])

    def _job_stores(self) -> list[Entry]:
        """Finds each FIRED_TRIGGERS that has a SIMPLE_TRIGGERS, since another application may use the first name."""
        catalog, neighbour = self.store.catalog, "simple_triggers"
        prefixes = {(entry.schema, entry.name[: -len(neighbour)]) for entry in catalog.in_any_schema(neighbour)}
        return [entry for entry in catalog.in_any_schema(SIGN) if (entry.schema, entry.name[: -len(SIGN)]) in prefixes]

    def _read(self, entry: Entry, now: datetime) -> list[Cluster]:
        """Reads one set of tables, and again if anything seems stuck: a trigger that is catching up is late too."""

        def look() -> list[Cluster]:
            with self.store.reading() as connection:
                self.store.database.backend.hold_snapshot(connection)
                clusters = read_clusters(connection, entry.schema, entry.name, now)
                connection.rollback()
            return clusters

        clusters, late = look(), now - self.source.shortest_grace
        if not any(seems_stuck(cluster, late) for cluster in clusters):
            return clusters
        time.sleep(SECONDS_BETWEEN_LOOKS)
        before = {(cluster.place, t.name): t.last_due for cluster in clusters for t in cluster.triggers}
        return [
            replace(c, moving=frozenset(t.name for t in c.triggers if t.last_due != before.get((c.place, t.name))))
            for c in look()
        ]

    def _with_clocks(self, cluster: Cluster, now: datetime, context: ScanContext) -> Cluster:
        def look() -> tuple[datetime, dict[str, Node]]:
            with self.store.reading() as connection:
                return now_of(connection), read_nodes(connection, cluster.place)

        was_skewed = self._earlier.get(cluster.place, cluster).skew > FAILOVER
        if not (span := time_to_watch(cluster, now, was_skewed=was_skewed)):
            return cluster
        context.progress(f"watching the nodes of {cluster.place.scheduler} check in")
        return replace(cluster, nodes=cluster.nodes | watch(look, span))

    def changes(self, repair: Repair) -> Iterator[Change]:
        with self.store.database.reading() as connection:
            return as_changes(list(writes_for(repair.action, repair.target, now_of(connection))))

    def apply(self, change: Change) -> Result:
        writes = writes_in(change)
        with self.store.database.writing() as connection:
            writes[0].take_lock(connection)
            applied = [write.id for write in writes if write.apply(connection)]
        return result(change.ids, applied, MOVED_ON)

    def was_applied(self, change: Change) -> Result:
        with self.store.database.reading() as connection:
            applied = [write.id for write in writes_in(change) if write.was_applied(connection)]
        return result(change.ids, applied, "the rows do not show the repair, or Quartz has changed them since")

    def undo(self, change: Change, ids: Sequence[str]) -> Result:
        writes = writes_in(change)
        with self.store.database.writing() as connection:
            writes[0].take_lock(connection)
            undone = [write.id for write in writes if write.id in ids and write.undo(connection)]
        return result(ids, undone, "Quartz has acted on it since the repair")


def with_history(cluster: Cluster, earlier: Cluster, now: datetime) -> Cluster:
    """Adds to each trigger what only the previous scan can show."""
    before = {trigger.name: trigger for trigger in earlier.triggers}
    ended = {fired.trigger for fired in earlier.fired} - {fired.trigger for fired in cluster.fired}

    def followed(trigger: Trigger) -> Trigger:
        old = before.get(trigger.name, trigger)
        if trigger.last_due:
            return replace(trigger, ran_until=now if trigger.is_serial and trigger.name in ended else old.ran_until)
        if trigger.state != "WAITING" or not is_later(now - NORMAL_LAG, trigger.next_due):
            return trigger
        return replace(trigger, first_seen=(old.first_seen if old.next_due == trigger.next_due else None) or now)

    return replace(cluster, triggers=list(map(followed, cluster.triggers)))


def seems_stuck(cluster: Cluster, late: datetime) -> bool:
    """Whether a late trigger is behind no run, or a node that does not check in beside its peers has an old claim."""
    running = {fired.job for fired in cluster.fired}
    overdue = (t for t in cluster.triggers if t.next_due and t.next_due < late)
    if any(t.state in ("WAITING", "ACQUIRED") or (t.state == "BLOCKED" and t.job not in running) for t in overdue):
        return True
    return any(cluster.nodes and fired.node not in cluster.nodes and fired.at < late for fired in cluster.fired)
