"""Runs a mapping's queries in one schema, and limits how much they return."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, tzinfo
from functools import partial
from typing import Any

from sqlalchemy import Connection, Subquery, case, func, or_, select

from unjam.base.errors import ConnectionLost, NothingFound, UnjamError
from unjam.base.grouping import grouped
from unjam.base.text import excerpt, listed
from unjam.health.memory import CLOCK_SKEW
from unjam.model.detail import MAX_RUNS
from unjam.model.facts import Gap
from unjam.schedulers.mapped.queries import Queries
from unjam.schedulers.mapped.snapshot import DispatcherRow, Installation, RunRow, ScheduleRow, WaitingRow
from unjam.schedulers.mapped.values import BadValue, Row, read_row
from unjam.stores.sql.backends import backend_of
from unjam.stores.sql.backends.backend import Denied
from unjam.stores.sql.database import Database, now_of
from unjam.stores.sql.expressions import Expression, Query, both_ends, constant, raw

MAX_ROWS = 50_000
MAX_RUN_ROWS = 300_000
# To learn their durations, the schedules share this many recent runs, within these limits for each.
RECENT_RUNS, FEWEST_EACH, MOST_EACH = 20_000, 3, 30
PAST = ("last_tick", "started", "ended")
LOCAL_TIMES = "for local times, set use_tz = false and timezone in the source"
LONG_TEXTS = ("error", "problem")

Values = dict[str, Any]


class Reader:
    """Reads one schema for one scan. Its `past_runs` may be called later, from any thread."""

    def __init__(self, queries: Queries, database: Database, file: str, zone: tzinfo, *, is_built_in: bool) -> None:
        self.queries, self.database, self.file, self.zone = queries, database, file, zone
        self._is_built_in = is_built_in
        self._gaps: list[Gap] = []
        self._stored_keys: dict[str, object] = {}  # Each schedule's key, in the type that the database has.
        self._unreadable: set[str] = set()
        self._runs: Subquery | None = None

    def read(self, connection: Connection) -> Installation:
        queries = self.queries
        backend_of(connection).hold_snapshot(connection)
        if missing := listed(list(queries.missing_columns(queries.mapping.signs))):
            if self._is_built_in:
                raise NothingFound(f"Some tables resemble those of {self.file}, but lack {missing}")
            raise UnjamError(f"its signs name columns that are not there: {missing}")
        queries.choose_variants(connection)
        self._now = now_of(connection)
        schedules = self._schedules(connection)
        runs, streaks = self._recent_runs(connection) if queries.has("runs") else ({}, {})
        dispatchers = None
        if queries.has("dispatchers"):  # An unreadable row still counts, since no row means that it is down.
            found = self._capped("dispatchers", connection)
            dispatchers = [self._row("dispatchers", DispatcherRow, values) or DispatcherRow() for values in found]
        waiting = self._capped("waiting", connection) if queries.has("waiting") else []
        return Installation(
            prefix="" if queries.catalog.is_at_hand(queries.schema) else f"{queries.schema}/",
            now=self._now,
            schedules=schedules,
            runs=runs,
            streaks=streaks,
            waiting=[row for values in waiting if (row := self._row("waiting", WaitingRow, values))],
            dispatchers=dispatchers,
            unreadable=self._unreadable,
            cut_off=self._stored_keys.keys() - runs.keys() if queries.has("runs") else set(),
            gaps=self._gaps,
        )

    def past_runs(self, key: str) -> list[RunRow]:
        if (runs := self._runs) is None:
            return []
        with self.database.reading() as connection, self._naming("runs"):
            own = runs.c.schedule == raw(self._stored_keys[key])
            query = select(*bounded(runs, connection)).where(own).order_by(*newest_first(runs)).limit(2 * MAX_RUNS)
            return [read_row(RunRow, values, self.zone) for values in fetched(query, connection)]

    def _schedules(self, connection: Connection) -> list[ScheduleRow]:
        found = self._capped("schedules", connection)
        self._stored_keys = {str(values["key"]): values["key"] for values in found}
        with self._naming("schedules"):
            for key, count in Counter(str(values["key"]) for values in found).most_common(1):
                if count > 1:
                    raise UnjamError(f"its column key has {excerpt(key)!r} {count} times, and must be unique")
            rows = (self._row("schedules", ScheduleRow, values, "key") for values in found)
            return [
                row or read_row(ScheduleRow, {name: values.get(name) for name in ("key", "name")}, self.zone)
                for row, values in zip(rows, found, strict=True)
            ]

    def _recent_runs(self, connection: Connection) -> tuple[dict[str, list[RunRow]], dict[str, int]]:
        """Returns each schedule's runs and its failures in a row. Schedules beyond the limit of rows are left out."""
        each = min(max(RECENT_RUNS // (len(self._stored_keys) or 1), FEWEST_EACH), MOST_EACH)
        with self._naming("runs"):
            self._runs = self.queries.subquery("runs", connection)
            found = fetched(relevant_runs(self._runs, each, connection).limit(MAX_RUN_ROWS + 1), connection)
        by_schedule, keys = grouped(found, lambda values: str(values["schedule"])), set(self._stored_keys)
        if found and keys.isdisjoint(by_schedule) and not self._is_built_in:
            self._gaps.append(Gap(f"{self.file}: the query runs: its column schedule never has a schedule's key."))
        if len(found) > MAX_RUN_ROWS:
            keys &= by_schedule.keys() - {str(found[-1]["schedule"])}
            left_out = len(self._stored_keys) - len(keys)
            self._gaps.append(Gap(f"The runs of {left_out:,} schedules: over {MAX_RUN_ROWS:,} rows were needed."))
        runs: dict[str, list[RunRow]] = {}
        streaks: dict[str, int] = {}
        for key in keys:
            own = by_schedule.get(key, ())
            runs[key] = [run for values in own if (run := self._row("runs", RunRow, values))]
            streaks[key] = max((int(values["failures"]) for values in own if not values["successes"]), default=0)
        return runs, streaks

    def _capped(self, query: str, connection: Connection) -> list[Values]:
        with self._naming(query):
            rows = self.queries.subquery(query, connection)
            order = [rows.c[name] for name in ("key", "due") if name in rows.c]
            found = fetched(select(*bounded(rows, connection)).order_by(*order).limit(MAX_ROWS + 1), connection)
        if len(found) > MAX_ROWS:
            sentence = f"{self.file}: the query {query} gives more than the limit of {MAX_ROWS:,} rows."
            self._gaps.append(Gap(sentence, hides_schedules=query == "schedules", is_error=True))
        return found[:MAX_ROWS]

    def _row(self, query: str, row: type[Row], values: Values, key: str = "schedule") -> Row | None:
        """Reads a row. If a value cannot be read, it returns None and marks the row's schedule as unreadable."""
        try:
            read = read_row(row, values, self.zone)
            if ahead := [name for name in PAST if is_ahead(getattr(read, name, None), self._now)]:
                raise BadValue(f"its column {ahead[0]} has a time in the future; {LOCAL_TIMES}")
            return read
        except BadValue as error:
            if (gap := Gap(f"{self.file}: the query {query}: {error}.", is_error=True)) not in self._gaps:
                self._gaps.append(gap)
            self._unreadable.add(str(values.get(key)))
            return None

    @contextmanager
    def _naming(self, query: str) -> Iterator[None]:
        """Adds the query's name to an error."""
        try:
            with self.database.explaining_errors():
                yield
        except ConnectionLost:
            raise
        except Denied as error:
            raise Denied(f"the query {query}: {error.reason}") from None
        except (UnjamError, BadValue) as error:
            raise UnjamError(f"the query {query}: {error}") from None


def is_ahead(value: object, now: datetime) -> bool:
    return isinstance(value, datetime) and value > now + CLOCK_SKEW


def newest_first(runs: Subquery) -> list[Expression]:
    """Returns the order of runs: by tick, and then by time, since several attempts may share a tick."""
    return [runs.c[name].desc() for name in ("due", "started", "ended") if name in runs.c]


def bounded(rows: Subquery, connection: Connection) -> Iterator[Expression]:
    """Yields the columns to select. Of a text that may be long, only the beginning and the end are selected."""
    backend = backend_of(connection)
    for each in rows.c:
        if each.name in LONG_TEXTS:
            yield backend.beginning(each).label(each.name)
            yield backend.ending(each).label(f"{each.name}_end")
        else:
            yield each


def fetched(query: Query, connection: Connection) -> list[Values]:
    result = connection.execute(query)
    names = list(result.keys())
    rows = [dict(zip(names, row, strict=True)) for row in result]
    for name in set(LONG_TEXTS) & set(names):
        for values in rows:
            if isinstance(values[name], str):
                values[name] = both_ends(values[name], values[f"{name}_end"])
    return rows


def has_outcome(outcome: Expression, name: str, connection: Connection) -> Expression:
    """Compares as text, since an enum may lack that name."""
    return backend_of(connection).beginning(outcome) == constant(name)


def without_old_successes(runs: Subquery, newest: int, connection: Connection) -> Subquery:
    """Keeps only the `newest` successes of each schedule, and all other runs. This cheap pass drops most rows."""
    place = func.row_number().over(partition_by=[runs.c.schedule, runs.c.outcome], order_by=newest_first(runs))
    numbered = select(runs, place.label("place")).subquery("numbered")
    row = numbered.c
    is_old = (row.place > constant(newest)) & has_outcome(row.outcome, "succeeded", connection)
    return select(*(row[each.name] for each in runs.c)).where(~is_old).subquery("recent")


def relevant_runs(all_runs: Subquery, newest: int, connection: Connection) -> Query:
    """Selects each schedule's newest runs, its open ones, its last success and failure, and the first failure since.

    The rows are sorted newest first, and each counts the successes and failures so far.
    """
    runs, is_ = without_old_successes(all_runs, newest, connection), partial(has_outcome, connection=connection)
    window: Values = {"partition_by": runs.c.schedule, "order_by": newest_first(runs)}
    one, none = constant(1), constant(0)

    def so_far(name: str) -> Expression:
        return func.sum(case((is_(runs.c.outcome, name), one), else_=none)).over(**window, rows=(None, 0))

    ranked = select(
        runs,
        func.row_number().over(**window).label("place"),
        so_far("succeeded").label("successes"),
        so_far("failed").label("failures"),
        func.lead(runs.c.outcome).over(**window).label("earlier"),
    ).subquery("ranked")
    row = ranked.c
    is_relevant = or_(
        row.place <= constant(newest),
        is_(row.outcome, "running"),
        is_(row.outcome, "succeeded") & (row.successes == one),
        is_(row.outcome, "failed") & (row.failures == one),
        (row.successes == none) & (row.earlier.is_(None) | is_(row.earlier, "succeeded")),
    )
    return select(*bounded(ranked, connection)).where(is_relevant).order_by(row.schedule, row.place)
