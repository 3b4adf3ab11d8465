"""The scheduler that runs any mapping."""

from collections.abc import Iterable
from datetime import UTC, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

from unjam.base.errors import ConnectionLost, NothingFound, UnjamError
from unjam.base.text import listed
from unjam.model.detail import JobQuery
from unjam.model.facts import Facts, Gap, Run
from unjam.schedulers.interface import ScanContext, Scheduler
from unjam.schedulers.mapped import FOLDER
from unjam.schedulers.mapped.facts import Notes, facts_of
from unjam.schedulers.mapped.history import in_tick_order
from unjam.schedulers.mapped.mapping import Mapping, read_mapping
from unjam.schedulers.mapped.queries import Queries
from unjam.schedulers.mapped.reader import Reader
from unjam.schedulers.mapped.rules import MappedRules
from unjam.schedulers.mapped.snapshot import Installation
from unjam.settings.source import Source
from unjam.stores.sql.backends.backend import Denied
from unjam.stores.sql.store import SqlStore


class Mapped(Scheduler[SqlStore, Notes]):
    rules = MappedRules

    def __init__(self, source: Source, store: SqlStore, path: Path) -> None:
        super().__init__(source, store)
        self.path, self.is_built_in = path, path.parent == FOLDER
        self._readers: dict[str, Reader] = {}  # Of the last scan, by the prefix of their keys.

    def read(self, context: ScanContext) -> Facts[Notes] | None:
        mapping, catalog = read_mapping(self.path), self.store.catalog
        file = mapping.title if self.is_built_in else str(self.path)
        everywhere = (Queries(mapping, catalog, schema) for schema in catalog.schemas)
        if not (candidates := [queries for queries in everywhere if queries.has_tables(mapping.signs)]):
            if self.is_built_in:
                return None
            raise UnjamError(f"{file}: no schema has all the tables of its signs: {listed(list(mapping.signs), 10)}")
        context.progress(f"reading {mapping.title}")
        readers, found, gaps, lookalike = {}, [], [], None
        for queries in candidates:
            reader = Reader(queries, self.store.database, file, self._zone_of_times(mapping))
            try:
                found.append(self._installation(reader))
                readers[found[-1].prefix] = reader
                gaps += reader.gaps
            except NothingFound as error:
                lookalike = error
            except ConnectionLost:
                raise
            except UnjamError as error:
                gaps.append(Gap(self._explained(error, file, mapping), hides_schedules=True, is_error=True))
        self._readers = readers
        if not found:
            raise UnjamError("; ".join(gap.sentence for gap in gaps)) if gaps or not lookalike else lookalike
        logged = {table.table.lower() for table in self.source.options.get("run_tables", ())}
        return facts_of(found, mapping, self.source, context.logs, gaps, logged)

    def past_runs(self, facts: Facts[Notes], job: JobQuery) -> Iterable[Run]:
        key, readers = job.schedule or "", self._readers
        prefix = max(filter(key.startswith, readers), key=len, default=None)
        if prefix is None or any(schedule.uses_log and schedule.key == key for schedule in facts.schedules):
            return ()
        return list(in_tick_order(readers[prefix].past_runs(key.removeprefix(prefix)), with_stacks=True))

    def _installation(self, reader: Reader) -> Installation:
        queries = reader.queries
        prefix = "" if self.store.catalog.is_at_hand(queries.schema) else f"{queries.schema}/"
        with self.store.reading() as connection:
            self.store.database.backend.hold_snapshot(connection)
            if missing := list(queries.missing_columns(queries.mapping.signs)):
                if self.is_built_in:
                    raise NothingFound(f"Some tables resemble those of {reader.file}, but lack {listed(missing)}")
                raise UnjamError(f"its signs name columns that are not there: {listed(missing)}")
            queries.choose_variants(connection)
            read = reader.read(connection, prefix)
        if reader.has_only_stray_runs and not self.is_built_in:
            reader.gaps.append(Gap(f"{reader.file}: the query runs: its column schedule never has a schedule's key."))
        return read

    def _explained(self, error: UnjamError, file: str, mapping: Mapping) -> str:
        """Says which rights are needed to read, since a mapping makes no repairs."""
        if not isinstance(error, Denied):
            return f"{file}: {error}"
        way_out = f', or set skip_mappings = ["{self.path.stem}"] for this source' if self.is_built_in else ""
        return f"{file}: {error.reason}; the user needs {mapping.grant or 'SELECT on its tables'}{way_out}"

    def _zone_of_times(self, mapping: Mapping) -> tzinfo:
        """Django stores local times where USE_TZ is off."""
        zone = self.source.timezone or mapping.timezone
        return ZoneInfo(zone) if zone and self.source.options.get("use_tz") is False else UTC
