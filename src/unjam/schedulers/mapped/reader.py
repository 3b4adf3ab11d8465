"""Runs a mapping's queries in one schema, and bounds what they return."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, tzinfo
from typing import Any

from sqlalchemy import Connection, Subquery, case, func, or_, select

from unjam.base.errors import ConnectionLost, UnjamError
from unjam.base.text import excerpt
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
# So many runs are shared out among the schedules, for their durations, within these bounds for each.
RECENT_RUNS, FEWEST_EACH, MOST_EACH = 20_000, 3, 30
PAST = ("last_tick", "started", "ended")
LOCAL_TIMES = "for local times, set use_tz = false and timezone in the source"
LONG_TEXTS = ("error", "problem")

Values = dict[str, Any]


class Reader:
    """For one scan. Its `past_runs` may be asked later, from any thread."""

    def __init__(self, queries: Queries, database: Database, file: str, zone: tzinfo) -> None:
        self.queries, self.database, self.file, self.zone = queries, database, file, zone
        self.gaps: list[Gap] = []
        self.has_only_stray_runs = False
        self._stored_keys: dict[str, object] = {}  # As the database has them, for asking about one.
        self._unreadable: set[str] = set()
        self._runs: Subquery | None = None

    def read(self, connection: Connection, prefix: str) -> Installation:
        self._now = now = now_of(connection)
        schedules = self._schedules(connection)
        runs, streaks, cut_off = self._recent_runs(connection) if self.queries.has("runs") else (None, {}, set())
        dispatchers = None
        if self.queries.has("dispatchers"):  # No row means that it is down, which one that cannot be read does not.
            found = self._capped("dispatchers", connection)
            dispatchers = [self._row("dispatchers", DispatcherRow, values) or DispatcherRow() for values in found]
        waiting = self._capped("waiting", connection) if self.queries.has("waiting") else []
        return Installation(
            prefix=prefix,
            now=now,
            schedules=schedules,
            runs=runs,
            streaks=streaks,
            waiting=[row for values in waiting if (row := self._row("waiting", WaitingRow, values))],
            dispatchers=dispatchers,
            unreadable=self._unreadable,
            cut_off=cut_off,
        )

    def past_runs(self, key: str) -> list[RunRow]:
        if (runs := self._runs) is None or key not in self._stored_keys:
            return []
        with self.database.reading() as connection, self._blamed_on("runs"):
            own = runs.c.schedule == raw(self._stored_keys[key])
            query = select(*bounded(runs, connection)).where(own).order_by(*newest_first(runs)).limit(2 * MAX_RUNS)
            return [read_row(RunRow, values, self.zone) for values in fetched(query, connection)]

    def _schedules(self, connection: Connection) -> list[ScheduleRow]:
        found = self._capped("schedules", connection)
        self._stored_keys = {str(values["key"]): values["key"] for values in found}
        with self._blamed_on("schedules"):
            for key, count in Counter(str(values["key"]) for values in found).most_common(1):
                if count > 1:
                    raise UnjamError(f"its column key has {excerpt(key)!r} {count} times, and must tell the rows apart")
            rows = (self._row("schedules", ScheduleRow, values, "key") for values in found)
            return [
                row or read_row(ScheduleRow, {name: values.get(name) for name in ("key", "name")}, self.zone)
                for row, values in zip(rows, found, strict=True)
            ]

    def _recent_runs(self, connection: Connection) -> tuple[list[RunRow], dict[str, int], set[str]]:
        """Gives the runs, each schedule's failures in a row, and the schedules that the cap has cut off."""
        each = min(max(RECENT_RUNS // (len(self._stored_keys) or 1), FEWEST_EACH), MOST_EACH)
        with self._blamed_on("runs"):
            self._runs = self.queries.subquery("runs", connection)
            found = fetched(telling_runs(self._runs, each, connection).limit(MAX_RUN_ROWS + 1), connection)
        cut_off: set[str] = set()
        if len(found) > MAX_RUN_ROWS:
            whole = {str(values["schedule"]) for values in found} - {str(found[-1]["schedule"])}
            cut_off = set(self._stored_keys) - whole
            self.gaps.append(Gap(f"The runs of {len(cut_off):,} schedules: over {MAX_RUN_ROWS:,} rows were needed."))
        runs: list[RunRow] = []
        streaks: dict[str, int] = {}
        for values in found:
            key = str(values["schedule"])
            if key in self._stored_keys and key not in cut_off and (run := self._row("runs", RunRow, values)):
                runs.append(run)
                streaks[key] = streaks.get(key, 0) if values["successes"] else int(values["failures"])
        self.has_only_stray_runs = bool(found) and not any(str(each["schedule"]) in self._stored_keys for each in found)
        return runs, streaks, cut_off

    def _capped(self, query: str, connection: Connection) -> list[Values]:
        with self._blamed_on(query):
            rows = self.queries.subquery(query, connection)
            order = [rows.c[name] for name in ("key", "due") if name in rows.c]
            found = fetched(select(*bounded(rows, connection)).order_by(*order).limit(MAX_ROWS + 1), connection)
        if len(found) > MAX_ROWS:
            sentence = f"{self.file}: the query {query} gives more than the limit of {MAX_ROWS:,} rows."
            self.gaps.append(Gap(sentence, hides_schedules=query == "schedules", is_error=True))
        return found[:MAX_ROWS]

    def _row(self, query: str, row: type[Row], values: Values, key: str = "schedule") -> Row | None:
        """A value that cannot be read costs the schedule that it is about."""
        try:
            read = read_row(row, values, self.zone)
            if ahead := [name for name in PAST if is_ahead(getattr(read, name, None), self._now)]:
                raise BadValue(f"its column {ahead[0]} has a time that lies ahead; {LOCAL_TIMES}")
            return read
        except BadValue as error:
            if (gap := Gap(f"{self.file}: the query {query}: {error}.", is_error=True)) not in self.gaps:
                self.gaps.append(gap)
            self._unreadable.add(str(values.get(key)))
            return None

    @contextmanager
    def _blamed_on(self, query: str) -> Iterator[None]:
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
    """Several attempts may share a tick."""
    return [runs.c[name].desc() for name in ("due", "started", "ended") if name in runs.c]


def bounded(rows: Subquery, connection: Connection) -> Iterator[Expression]:
    """Gives its columns, with only both ends of a text that may be long."""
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


def telling_runs(runs: Subquery, newest: int, connection: Connection) -> Query:
    """Selects each schedule's newest runs, its open ones, its last success and failure, and the first failure since.

    All of them come from one sort, newest first, in which each row counts the successes and failures so far.
    """
    window: Values = {"partition_by": runs.c.schedule, "order_by": newest_first(runs)}
    one, none = constant(1), constant(0)

    def is_(outcome: Expression, name: str) -> Expression:
        return backend_of(connection).beginning(outcome) == constant(name)  # As text: an enum may lack that name.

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
    is_telling = or_(
        row.place <= constant(newest),
        is_(row.outcome, "running"),
        is_(row.outcome, "succeeded") & (row.successes == one),
        is_(row.outcome, "failed") & (row.failures == one),
        (row.successes == none) & (row.earlier.is_(None) | is_(row.earlier, "succeeded")),
    )
    return select(*bounded(ranked, connection)).where(is_telling).order_by(row.schedule, row.place)
