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
from unjam.settings.source import Source
from unjam.stores.sql.backends.backend import Denied
from unjam.stores.sql.store import SqlStore


class Mapped(Scheduler[SqlStore, Notes]):
    rules = MappedRules

    def __init__(self, source: Source, store: SqlStore, path: Path) -> None:
        super().__init__(source, store)
        self.path, self.is_built_in = path, path.parent == FOLDER
        self._readers: dict[str, tuple[Reader, str]] = {}  # By schedule: its reader, and its key there.

    def read(self, context: ScanContext) -> Facts[Notes] | None:
        mapping, catalog = read_mapping(self.path), self.store.catalog
        file = mapping.title if self.is_built_in else str(self.path)
        everywhere = (Queries(mapping, catalog, schema) for schema in catalog.schemas)
        if not (candidates := [queries for queries in everywhere if queries.has_tables(mapping.signs)]):
            if self.is_built_in:
                return None
            raise UnjamError(f"{file}: no schema has all the tables of its signs: {listed(list(mapping.signs), 10)}")
        context.progress(f"reading {mapping.title}")
        readers: dict[str, tuple[Reader, str]] = {}
        found, gaps, lookalike, zone = [], [], None, self._zone_of_times(mapping)
        for queries in candidates:
            reader = Reader(queries, self.store.database, file, zone, is_built_in=self.is_built_in)
            try:
                with self.store.reading() as connection:
                    found.append(read := reader.read(connection))
                readers |= {read.prefix + row.key: (reader, row.key) for row in read.schedules}
                gaps += read.gaps
            except NothingFound as error:
                lookalike = error
            except ConnectionLost:
                raise
            except UnjamError as error:
                gaps.append(Gap(self._explained(error, file, mapping), hides_schedules=True, is_error=True))
        if not found:
            raise UnjamError("; ".join(gap.sentence for gap in gaps)) if gaps or not lookalike else lookalike
        logged = {table.table.lower() for table in self.source.options.get("run_tables", ())}
        facts = facts_of(found, mapping, self.source, context.logs, gaps, logged)
        self._readers = {each.key: readers[each.key] for each in facts.schedules if not each.uses_log}
        return facts

    def past_runs(self, facts: Facts[Notes], job: JobQuery) -> Iterable[Run]:
        if not (known := self._readers.get(job.schedule or "")):
            return ()
        reader, key = known
        return list(in_tick_order(reader.past_runs(key), with_stacks=True))

    def _explained(self, error: UnjamError, file: str, mapping: Mapping) -> str:
        """Returns the error with the file's name. A refusal asks only for the rights to read."""
        if not isinstance(error, Denied):
            return f"{file}: {error}"
        way_out = f', or set skip_mappings = ["{self.path.stem}"] for this source' if self.is_built_in else ""
        return f"{file}: {error.reason}; the user needs {mapping.grant or 'SELECT on its tables'}{way_out}"

    def _zone_of_times(self, mapping: Mapping) -> tzinfo:
        """Returns the zone of stored times that have none. Django stores local times if USE_TZ is off."""
        zone = self.source.timezone or mapping.timezone
        return ZoneInfo(zone) if zone and self.source.options.get("use_tz") is False else UTC
