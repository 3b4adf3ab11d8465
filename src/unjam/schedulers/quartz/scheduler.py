"""Quartz's job store as a scheduler."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec.structs import replace

from unjam.base.errors import ConnectionLost, NothingFound, UnjamError
from unjam.base.text import counted
from unjam.model.facts import Facts, Gap
from unjam.model.repair import Change, Repair, Result
from unjam.schedulers.interface import ScanContext, Scheduler
from unjam.schedulers.quartz import SIGN
from unjam.schedulers.quartz.clocks import time_to_watch, watch
from unjam.schedulers.quartz.cluster_state import NORMAL_LAG, ClusterState, is_late_for_its_first_run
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
        # What a watcher's earlier rounds saw, and one look may not show.
        self._skewed: set[Location] = set()
        self._first_seen: dict[Location, dict[Trigger, datetime]] = {}

    def read(self, context: ScanContext) -> Facts[list[Cluster]] | None:
        context.progress("reading Quartz's triggers")
        with self.store.reading() as connection:
            now = now_of(connection)
        clusters, checked, gaps = [], [], []
        for entry in self._job_stores():
            name = f"{entry.schema}.{entry.name}" if not entry.is_at_hand else entry.name
            try:
                found = [self._with_clocks(self._with_unmoved(c, now), now, context) for c in self._read(entry, now)]
            except UnjamError as error:
                # Another schema may be another team's, which nobody asked to have checked.
                if isinstance(error, ConnectionLost) or entry.is_at_hand or self.store.catalog.schema:
                    raise
                gaps.append(Gap(f"Quartz's tables beside {name} cannot be read: {error}.", hides_schedules=True))
                continue
            clusters += found
            checked.append(name[: -len(SIGN)] + name[-len("triggers") :])
            if sum(len(cluster.triggers) for cluster in found) == MAX_TRIGGERS:
                gaps.append(Gap(f"Only {counted(MAX_TRIGGERS, 'trigger')} of {checked[-1]} were read.", True))
        if not checked:
            if gaps:
                raise NothingFound(gaps[0].sentence.rstrip("."))
            return None
        facts = facts_of(clusters, now)
        return replace(facts, checked=checked, not_checked=[*gaps, *facts.not_checked])

    def _job_stores(self) -> list[Entry]:
        """The FIRED_TRIGGERS of each. Another application may have a table of that name, but not its neighbour."""
        catalog, neighbour = self.store.catalog, "simple_triggers"
        prefixes = {(entry.schema, entry.name[: -len(neighbour)]) for entry in catalog.in_any_schema(neighbour)}
        return [entry for entry in catalog.in_any_schema(SIGN) if (entry.schema, entry.name[: -len(SIGN)]) in prefixes]

    def _read(self, entry: Entry, now: datetime) -> list[Cluster]:
        """Looks twice where anything seems stuck, since a trigger that works off its lag is late too."""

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

    def _with_unmoved(self, cluster: Cluster, now: datetime) -> Cluster:
        """The store does not say when a trigger was made, so only time shows that a late one is not new."""
        known = self._first_seen.get(cluster.place, {})
        late = (t for t in cluster.triggers if t.state == "WAITING" and is_late_for_its_first_run(t, now))
        seen = self._first_seen[cluster.place] = {trigger: known.get(trigger, now) for trigger in late}
        return replace(cluster, unmoved=frozenset(t.name for t, since in seen.items() if now - since > NORMAL_LAG))

    def _with_clocks(self, cluster: Cluster, now: datetime, context: ScanContext) -> Cluster:
        def look() -> tuple[datetime, dict[str, Node]]:
            with self.store.reading() as connection:
                return now_of(connection), read_nodes(connection, cluster.place)

        if not (span := time_to_watch(cluster, now, was_skewed=cluster.place in self._skewed)):
            return cluster
        context.progress(f"watching the nodes of {cluster.place.scheduler} check in")
        cluster = replace(cluster, nodes=cluster.nodes | watch(look, span))
        self._skewed.discard(cluster.place)
        if ClusterState(cluster, now).skew > FAILOVER:
            self._skewed.add(cluster.place)
        return cluster

    def changes(self, repair: Repair) -> Iterator[Change]:
        with self.store.database.reading() as connection:
            return as_changes(list(writes_for(repair, now_of(connection))))

    def apply(self, change: Change) -> Result:
        writes = writes_in(change)
        with self.store.database.writing() as connection:
            writes[0].take_lock(connection)
            applied = [write.id for write in writes if write.apply(connection)]
        return result(change.ids, applied, MOVED_ON)

    def was_applied(self, change: Change) -> Result:
        with self.store.database.reading() as connection:
            applied = [write.id for write in writes_in(change) if write.was_applied(connection)]
        return result(change.ids, applied, "the rows do not show the repair, or Quartz has moved on since")

    def undo(self, change: Change, ids: Sequence[str]) -> Result:
        writes = writes_in(change)
        with self.store.database.writing() as connection:
            writes[0].take_lock(connection)
            undone = [write.id for write in writes if write.id in ids and write.undo(connection)]
        return result(ids, undone, "Quartz has acted on it since the repair")


def seems_stuck(cluster: Cluster, late: datetime) -> bool:
    """Whether a late trigger is behind no run, or a node that does not check in beside its peers has an old claim."""
    running = {fired.job for fired in cluster.fired}
    free = (
        trigger
        for trigger in cluster.triggers
        if trigger.state in ("WAITING", "ACQUIRED") or (trigger.state == "BLOCKED" and trigger.job not in running)
    )
    strays = (fired for fired in cluster.fired if cluster.nodes and fired.node not in cluster.nodes)
    return any(t.next_due and t.next_due < late for t in free) or any(fired.at < late for fired in strays)
