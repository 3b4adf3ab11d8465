"""One store, and what its owner says about it."""

from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from unjam.base import urls
from unjam.base.errors import UnjamError
from unjam.model.report import Finding
from unjam.settings.table import Duration, Option, Table

T = TypeVar("T")

DEFAULT_GRACE = timedelta(seconds=60)
DEFAULT_MAX_RUNTIME = timedelta(minutes=60)


def check_zone(zone: str | None) -> None:
    try:
        if zone is not None:
            ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise UnjamError(f"{zone!r} is not a time zone such as UTC or Europe/Berlin") from None


class JobSettings(Table, frozen=True, kw_only=True):
    grace: Duration | None = None
    max_runtime: Duration | None = None
    timezone: str | None = None

    def __post_init__(self) -> None:
        check_zone(self.timezone)


class Ignore(Table, frozen=True, kw_only=True):
    """Hides the findings that match every key given."""

    id: str | None = None
    kind: str | None = None
    source: str | None = None
    queue: str | None = None
    job: str | None = None
    reason: str = ""

    def __post_init__(self) -> None:
        if not any((self.id, self.kind, self.source, self.queue, self.job)):
            raise UnjamError("an [[ignore]] without id, kind, source, queue or job would hide every finding")

    def matches(self, finding: Finding) -> bool:
        keys = ("id", "kind", "source", "queue", "job")
        return all(getattr(self, key) in (None, getattr(finding, key)) for key in keys)


class SourceTable(JobSettings, frozen=True, kw_only=True):
    """`[sources.NAME]`, without the options of schedulers."""

    url: str = ""
    url_env: str | None = None
    expect: tuple[str, ...] = ()  # Jobs that must have a schedule.
    jobs: dict[str, JobSettings] = {}  # noqa: RUF012
    queues: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()
    schema: str | None = None
    service_key: Path | None = None
    binding: str | None = None  # The name of a service in VCAP_SERVICES; "" for the only database there.


class Source(SourceTable, frozen=True, kw_only=True):
    """A source with its URL resolved and the defaults of the file and the command line applied."""

    name: str
    ignore: tuple[Ignore, ...] = ()
    options: dict[str, Any] = {}  # noqa: RUF012

    def __repr__(self) -> str:
        return f"Source({self.name!r}, {self.shown_url!r})"

    @property
    def shown_url(self) -> str:
        return urls.mask(self.url)

    @property
    def address(self) -> str:
        """Tells this store from others in the journal."""
        schema = self.schema or urls.schema_in(self.url)
        return urls.address(self.url) + (f"/{schema}" if schema else "")

    def ignores(self, finding: Finding) -> bool:
        return any(rule.matches(finding) for rule in self.ignore)

    def option(self, option: Option[T]) -> T | None:
        value: T | None = self.options.get(option.name)
        return value

    def grace_for(self, job: str | None = None) -> timedelta:
        own = self.settings_of(job).grace
        return next(grace for grace in (own, self.grace, DEFAULT_GRACE) if grace is not None)

    @property
    def shortest_grace(self) -> timedelta:
        return min(self.grace_for(job) for job in (None, *self.jobs))

    def max_runtime_for(self, job: str | None = None) -> timedelta | None:
        """None when nobody has set one, so that the core works one out."""
        own = self.settings_of(job).max_runtime
        return self.max_runtime if own is None else own

    def zone_for(self, job: str | None = None) -> str | None:
        return self.settings_of(job).timezone or self.timezone

    def settings_of(self, job: str | None) -> JobSettings:
        return self.jobs.get(job or "", self)
