"""One run log: its columns as expressions, and how its values are read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property
from typing import Any, Self
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, and_, case, func, null, or_, select, true

from unjam.schedulers.runlog.run_table import STAGES, RunTable, Stage
from unjam.stores.sql.backends import Backend
from unjam.stores.sql.expressions import NEVER, Expression, constant, raw
from unjam.stores.sql.tables import Table
from unjam.stores.sql.times import BEYOND_PYTHON, YEARS, lacks_zone, read_moment

SAMPLES = 50


@dataclass(frozen=True)
class Log:
    table: Table
    layout: RunTable
    backend: Backend
    leases: Table | None = None  # The guard's jobs, if this is its log.
    names: Mapping[str, str] | None = None  # By the job column's value, where another table has them.
    is_mapped: bool = False  # By its owner, so that nothing is known of its types and its zone.
    has_odd_times: bool = False  # They are then read as NULL. That costs the use of an index, so only then.
    # A value of each column as it is stored, which shows the column's form.
    an_id: object = None
    a_start: object = None
    a_finish: object = None

    def with_samples(self, connection: Connection) -> Self:
        def values(name: str) -> list[Any]:
            column = self.table[name]
            return list(connection.scalars(select(column).where(column.is_not(None)).limit(SAMPLES)))

        def a_time(name: str | None) -> object:
            found = [value for value in values(name) if not BEYOND_PYTHON.fullmatch(str(value))] if name else []
            return next(filter(read_moment, found), next(iter(found), None))

        an_id = next(iter(values(self.layout.id)), None)
        return replace(self, an_id=an_id, a_start=a_time(self.layout.started), a_finish=a_time(self.layout.finished))

    @cached_property
    def zone(self) -> tzinfo:
        return ZoneInfo(self.layout.timezone) if self.layout.timezone else UTC

    @property
    def is_zone_guessed(self) -> bool:
        return self.is_mapped and self.layout.timezone is None and lacks_zone(self.a_start)

    def moment(self, value: object, now: datetime | None = None) -> datetime | None:
        """Reads a stored time. In an hour that a clock change repeats it takes the later one, unless that is ahead."""
        later = read_moment(value, self.zone, fold=1)
        return read_moment(value, self.zone) if later and now and later > now else later

    @property
    def id(self) -> Expression:
        return self.table[self.layout.id]

    @property
    def job(self) -> Expression:
        column, key = self.table[self.layout.job], self.layout.job_json_key
        return self.backend.exactly(self.backend.json_member(column, key) if key else column)

    @property
    def status(self) -> Expression:
        return self.backend.exactly(self.table[self.layout.status])

    @property
    def started(self) -> Expression:
        return self._time(self.layout.started, self.a_start)

    @property
    def finished(self) -> Expression:
        return self._time(self.layout.finished, self.a_finish) if self.layout.finished else self.started

    @property
    def error(self) -> tuple[Expression, Expression]:
        """Both ends of the error, as `error` and `error_end`, since Python prints the exception last."""
        text = self.table[self.layout.error] if self.layout.error else None
        ends = (null(), null()) if text is None else (self.backend.beginning(text), self.backend.ending(text))
        return ends[0].label("error"), ends[1].label("error_end")

    def duration_ms(self, now: datetime) -> Expression:
        """Returns a run's duration, which is negative where it is not known."""
        if self.layout.duration_ms:
            return self.table[self.layout.duration_ms]
        if self.a_start is None or self.a_finish is None:
            return constant(-1)
        return self.unix_ms(self.finished, self.a_finish, now) - self.unix_ms(self.started, self.a_start, now)

    def unix_ms(self, time: Expression, sample: object, now: datetime) -> Expression:
        offset = now.astimezone(self.zone).utcoffset() if lacks_zone(sample) else None
        milliseconds = self.backend.unix_ms(time, sample)
        return milliseconds - constant(offset // timedelta(milliseconds=1)) if offset else milliseconds

    @property
    def is_a_job(self) -> Expression:
        return matching(self.table, self.layout.where)

    def is_at(self, stage: Stage) -> Expression:
        statuses = self.layout.statuses(stage)
        return self.status.in_([constant(status) for status in statuses]) if statuses else NEVER

    @cached_property
    def stages(self) -> dict[str, Stage]:
        """The stage that each status means."""
        return {word(status): stage for stage in STAGES for status in self.layout.statuses(stage)}

    def stage_of(self, status: object) -> Stage | None:
        return self.stages.get(word(status))

    def name_from(self, found: object) -> str | None:
        name = self.backend.member_text(found) if self.layout.job_json_key else word(found) or None
        return self.names.get(name) if name and self.names is not None else name

    def is_retired(self, found: object) -> bool:
        """Whether the table of jobs no longer lists it."""
        return self.names is not None and found is not None and self.name_from(found) is None

    def _time(self, name: str, sample: object) -> Expression:
        if self.has_odd_times and is_timestamp(sample):
            return case((self._is_in_range(name), self.table[name]))
        return func.nullif(self.table[name], constant("")) if isinstance(sample, str) else self.table[name]

    @property
    def is_odd(self) -> Expression:
        """Whether one of a row's timestamps is out of range, as `infinity` is."""
        samples = {self.layout.started: self.a_start, self.layout.finished: self.a_finish}
        return or_(NEVER, *(~self._is_in_range(name) for name, one in samples.items() if name and is_timestamp(one)))

    def _is_in_range(self, name: str) -> Expression:
        first, last = datetime(YEARS[0], 1, 1, tzinfo=UTC), datetime(YEARS[-1], 12, 31, tzinfo=UTC)
        return self.table[name].between(raw(self.backend.stored(first)), raw(self.backend.stored(last)))


def is_timestamp(sample: object) -> bool:
    """Whether its column holds neither texts nor numbers."""
    return sample is None or isinstance(sample, datetime)


def matching(table: Table, values: Mapping[str, object]) -> Expression:
    return and_(true(), *(table[name] == raw(value) for name, value in values.items()))


def word(value: object) -> str:
    """Returns a status or a name, without the padding of a CHAR column."""
    return "" if value is None else str(value).rstrip()
