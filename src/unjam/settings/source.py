"""One store, and what its owner says about it."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import msgspec

from unjam import urls
from unjam.catalogue import kind_named
from unjam.errors import UnjamError
from unjam.report import Finding
from unjam.settings.run_table import RunTable
from unjam.settings.table import Duration, Table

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
        if self.kind:
            msgspec.structs.force_setattr(self, "kind", kind_named(self.kind).name)

    def matches(self, finding: Finding) -> bool:
        keys = ("id", "kind", "source", "queue", "job")
        return all(getattr(self, key) in (None, getattr(finding, key)) for key in keys)


class SourceTable(JobSettings, frozen=True, kw_only=True):
    """`[sources.NAME]`."""

    url: str = ""
    url_env: str | None = None
    expect: tuple[str, ...] = ()  # Jobs that must have a schedule.
    jobs: dict[str, JobSettings] = {}  # noqa: RUF012
    # Redis
    queues: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()
    app_dir: Path | None = None
    # SQL
    schema: str | None = None
    service_key: Path | None = None
    binding: str | None = None  # The name of a service in VCAP_SERVICES; "" for the only database there.
    max_attempts: Annotated[int, msgspec.Meta(ge=1)] | None = None
    run_tables: tuple[RunTable, ...] = ()


class Source(SourceTable, frozen=True, kw_only=True):
    """A source with its URL resolved and the defaults of the file and the command line applied."""

    name: str
    ignore: tuple[Ignore, ...] = ()

    def __repr__(self) -> str:
        return f"Source({self.name!r}, {self.shown_url!r})"

    @property
    def shown_url(self) -> str:
        return urls.mask(self.url)

    @property
    def address(self) -> str:
        """Tells this store from others in the journal."""
        return urls.address(self.url) + (f"/{self.schema}" if self.schema else "")

    def grace_for(self, job: str | None = None) -> timedelta:
        own = self.settings_of(job).grace
        return next(grace for grace in (own, self.grace, DEFAULT_GRACE) if grace is not None)

    def max_runtime_for(self, job: str | None = None) -> timedelta | None:
        """None when nobody has set one, so that the system's own default applies."""
        own = self.settings_of(job).max_runtime
        return self.max_runtime if own is None else own

    def zone_for(self, job: str | None = None) -> str | None:
        return self.settings_of(job).timezone or self.timezone

    def settings_of(self, job: str | None) -> JobSettings:
        return self.jobs.get(job or "", self)
