"""One store, and what its owner says about it."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Literal, TypeVar, cast
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from unjam.base import urls
from unjam.base.address import address_of
from unjam.base.errors import UnjamError
from unjam.cron import CRONTAB, Cadence
from unjam.model.record import CHECK_INS
from unjam.model.report import Finding
from unjam.settings.ignore import Ignore
from unjam.settings.table import Duration, Option, Table

T = TypeVar("T")

DEFAULT_GRACE = timedelta(seconds=60)
DEFAULT_DEADLINE = timedelta(minutes=15)
DEFAULT_MAX_RUNTIME = timedelta(minutes=60)


def check_zone(zone: str | None) -> None:
    try:
        if zone is not None:
            ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise UnjamError(f"{zone!r} is not a time zone such as UTC or Europe/Berlin") from None


class Thresholds(Table, frozen=True, kw_only=True):
    """The settings that the whole file, a source, a queue and a job can each have."""

    grace: Duration | None = None
    max_runtime: Duration | None = None
    deadline: Duration | None = None
    timezone: str | None = None
    proof: Literal["success", "start"] | None = None  # What makes a schedule `ok`.

    def __post_init__(self) -> None:
        check_zone(self.timezone)


class QueueSettings(Thresholds, frozen=True, kw_only=True):
    on_demand: bool = False  # It has no steady worker, by design.


class JobSettings(Thresholds, frozen=True, kw_only=True):
    # The schedule of a job whose store keeps none.
    cron: str | None = None
    every: Duration | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cron is not None and self.every is not None:
            raise UnjamError("give either cron or every")
        if (cadence := self.cadence(None)) and cadence.problem:
            raise UnjamError(cadence.problem)

    def cadence(self, zone: str | None) -> Cadence | None:
        if self.cron is not None:
            return Cadence(pattern=self.cron, zone=zone, dialect=CRONTAB)
        return None if self.every is None else Cadence(every=timedelta(seconds=self.every.total_seconds()))


class SourceTable(Thresholds, frozen=True, kw_only=True):
    """`[sources.NAME]`, without the options of schedulers."""

    url: str = ""
    url_env: str | None = None
    urls: tuple[str, ...] = ()  # A database and a Redis that one application uses. In a `Source`, `url` is the first.
    url_envs: tuple[str, ...] = ()
    lag: Duration | None = None  # In place of each scheduler's own allowance for recording runs late.
    expect: tuple[str, ...] = ()  # Jobs that must have a schedule.
    schedules: bool = True  # False if it is meant to have plain jobs alone.
    jobs: dict[str, JobSettings] = {}  # noqa: RUF012
    queue: dict[str, QueueSettings] = {}  # noqa: RUF012
    queues: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()
    schema: str | None = None
    mappings: tuple[Path, ...] = ()
    skip_mappings: tuple[str, ...] = ()  # Built-in ones, by name.
    service_key: Path | None = None
    binding: str | None = None  # The name of a service in VCAP_SERVICES; "" for the only database there.


class Source(SourceTable, frozen=True, kw_only=True):
    """A source with its URL resolved and the defaults of the file and the command line applied."""

    name: str
    ignore: tuple[Ignore, ...] = ()
    options: dict[str, Any] = {}  # noqa: RUF012
    takes_check_ins: bool = False  # It is the source of the checks, which are its `jobs`. It has no store.
    check_ins: dict[str, str] = {}  # noqa: RUF012  # By job: the slug of the check that tells its outcomes.
    joined: "Source | None" = None  # The other of a lone database and a lone Redis that were given together.
    has_amqp_broker: bool = False  # Its URL was given beside this store, and is ignored.

    def __repr__(self) -> str:
        return f"Source({self.name!r}, {self.shown_url!r})"

    @property
    def shown_url(self) -> str:
        if self.takes_check_ins:
            return CHECK_INS
        return " and ".join(map(urls.mask, self.urls or [self.url]))

    @property
    def stores(self) -> "list[Source]":
        """One source for each of its URLs."""
        if not self.urls:
            return [self]
        return [replace(self, url=url, urls=(), schema=self.schema if url == self.url else None) for url in self.urls]

    @property
    def addresses(self) -> tuple[str, ...]:
        return tuple(store.address for store in self.stores)

    @property
    def reach(self) -> tuple[str, ...]:
        """The addresses at which its repairs can be made."""
        return (*self.addresses, *(self.joined.addresses if self.joined else ()))

    @property
    def address(self) -> str:
        """Tells this store from others in the journal."""
        return CHECK_INS if self.takes_check_ins else str(address_of(self.url, self.schema))

    def ignores(self, finding: Finding, now: datetime) -> bool:
        return any(rule.matches(finding) and not rule.has_run_out(now) for rule in self.ignore)

    def option(self, option: Option[T]) -> T | None:
        return self.options.get(option.name)

    def grace_for(self, job: str | None = None, queue: str | None = None) -> timedelta:
        return self._nearest("grace", job, queue, DEFAULT_GRACE)

    def deadline_for(self, job: str | None = None, queue: str | None = None) -> timedelta:
        return self._nearest("deadline", job, queue, DEFAULT_DEADLINE)

    def max_runtime_for(self, job: str | None = None, queue: str | None = None) -> timedelta | None:
        """Gives the configured limit, or None if the core should work one out."""
        return self._nearest("max_runtime", job, queue, None)

    def lag_or(self, schedulers_own: timedelta) -> timedelta:
        return schedulers_own if self.lag is None else self.lag

    def zone_for(self, job: str | None = None, queue: str | None = None) -> str | None:
        return self._nearest("timezone", job, queue, None)

    def cadence_for(self, job: str) -> Cadence | None:
        """The schedule that the job's settings give."""
        return self.jobs[job].cadence(self.zone_for(job)) if job in self.jobs else None

    def accepts_start(self, job: str, queue: str | None) -> bool:
        return self._nearest("proof", job, queue, "success") == "start"

    def is_on_demand(self, queue: str | None) -> bool:
        return queue in self.queue and self.queue[queue].on_demand

    @property
    def shortest_grace(self) -> timedelta:
        own = (settings.grace for settings in (*self.jobs.values(), *self.queue.values()))
        return min([self.grace_for(), *(grace for grace in own if grace is not None)])

    def _nearest(self, key: str, job: str | None, queue: str | None, default: T) -> T:
        """Gives the job's own value, else its queue's, else the source's."""
        for settings in (self.jobs.get(job or ""), self.queue.get(queue or ""), self):
            if (value := getattr(settings, key, None)) is not None:
                return cast("T", value)
        return default
