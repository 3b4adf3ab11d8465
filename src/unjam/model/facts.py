"""What a scheduler reads in its store, before anything is judged. All of it can be serialised."""

from datetime import datetime, timedelta
from typing import Generic, Literal, NamedTuple, TypeVar

from msgspec import Struct, field

from unjam.base.clock import latest
from unjam.cron import Cadence

Extra = TypeVar("Extra")
NO_LAG = timedelta(0)


class Fact(Struct, frozen=True, omit_defaults=True):
    pass


class Tally(NamedTuple):
    succeeded: int = 0
    failed: int = 0


class Durations(NamedTuple):
    """How long a job's successful runs take."""

    runs: int
    longest: timedelta


class RunHistory(Fact, frozen=True, kw_only=True):
    keeps: Literal["outcomes", "starts", "nothing"] = "nothing"  # What the store shows of its runs.
    complete_since: datetime | None = None  # Every success (or start) since then would show.
    # When the oldest run was due that has not succeeded, since the last that did: it failed, is retried or was dropped.
    owed_since: datetime | None = None
    last_start: datetime | None = None
    open_since: datetime | None = None  # The start of its newest run that the log shows as still running.
    last_success: datetime | None = None
    last_error: str | None = None
    last_error_at: datetime | None = None
    failure_streak: int = 0  # At least this many of the latest runs failed.
    failing_since: datetime | None = None  # In a log, the start of the first run since the last success.
    durations: Durations | None = None
    usual_gap: timedelta | None = None  # Between two starts.
    activity: dict[datetime, Tally] = field(default_factory=dict)  # The last day's runs, by hour.
    is_logged: bool = False  # The application records every run, so no success means that there has been none.
    listed_in: str | None = None  # The table that says that this job should exist.

    @property
    def last_sign(self) -> datetime | None:
        return latest(self.last_start, self.last_success, self.last_error_at)


class Schedule(Fact, frozen=True, kw_only=True):
    """A line of the job list. One whose queue is not among the facts counts as a queue of its own."""

    key: str  # Unique in the scheduler's store and the same in every scan; names are not unique.
    name: str
    queue: str | None = None  # A `Queue.key`.
    cadence: Cadence | None = None
    timetable: Cadence | None = None  # The cadence to count by, where more is known than the store says.
    # `broken` will not fire again; `unknown` could not be read in full; `logged` is known only from a log of its runs.
    state: Literal["active", "ended", "broken", "unknown", "logged"] = "active"
    next_due: datetime | None = None  # Of the oldest run that has not started. For a broken one, the first it missed.
    missed_from: datetime | None = None  # Where missed runs count from, if a run that holds it up was due earlier.
    # It has had this cadence since then, so a tick that the history does not show was missed. None if unknown.
    unchanged_since: datetime | None = None
    is_new: bool = False  # It has not been due since it was made.
    retry_at: datetime | None = None  # When a run that has not succeeded is tried again.
    extra_runs: int = 0  # Those that were queued by hand and still wait.
    lag: timedelta = NO_LAG  # How late the store may show a start, by design.
    history: RunHistory = field(default_factory=RunHistory)
    is_log: bool = False  # It records the runs of a job that another scheduler of the source may start.
    uses_log: bool = False  # Its history is that of the log of its name, whose place it takes.
    file: str | None = None
    is_permanent: bool = True  # False where removing a schedule is a routine call.
    can_run_now: bool = False


class ActiveRun(Fact, frozen=True, kw_only=True):
    id: str
    job: str | None
    schedule: str | None = None  # A `Schedule.key`.
    queue: str | None = None
    started: datetime
    due: datetime | None = None  # Of its tick, where the store says.
    is_retry: bool = False
    is_start_exact: bool = True  # False if that is only the earliest that it can have started.
    owner: Literal["alive", "dead", "unknown"]
    # What stays taken while it lasts: a worker's slot, its schedule's only row, or just a line in a log.
    holds: Literal["slot", "schedule", "record"] = "slot"
    last_progress: datetime | None = None
    progress_seen_since: datetime | None = None  # If it reports progress: how far back such reports are kept.
    durations: Durations | None = None
    usual_limit: timedelta | None = None  # Of its framework's jobs, where an hour would be far too long.
    lag: timedelta = NO_LAG
    scope: str = ""  # Keeps apart runs that are otherwise alike, such as those of two tables.


class DueWork(Fact, frozen=True, kw_only=True):
    """Work that could start and has not."""

    id: str
    job: str | None
    schedule: str | None = None
    since: datetime
    count: int = 1
    lag: timedelta = NO_LAG
    may_be_overtaken: bool = False  # By its priority, or because the newest go first.


class Flow(NamedTuple):
    """How much work came and went in the last deadline, or in as much of it as the store shows."""

    arrived: int
    left: int
    span: timedelta


class Queue(Fact, frozen=True, kw_only=True):
    """Work that waits for the same workers."""

    key: str
    name: str | None = None
    seen_at: datetime | None = None  # When it was read, if a long scan reads its queues one after the other.
    due: list[DueWork] = field(default_factory=list)  # Every schedule's, and at least what is next in line.
    unread: int = 0  # How much more is due.
    has_no_worker: bool = False  # For certain.
    hold: Literal["paused", "capped", "limited"] | None = None
    held_since: datetime | None = None
    held_until: datetime | None = None
    last_moved: datetime | None = None  # When work last started or finished, if that excuses what still waits.
    is_full: bool = False  # Its runs take every slot that it may use.
    recovery_in: timedelta | None = None  # When the scheduler next takes back the runs of dead workers.
    # It takes the oldest work first, so work that was due long before what it takes now has been passed over.
    is_in_order: bool = False
    front: datetime | None = None  # If it was seen to move: the due time of the newest work that left it.
    newest_taken: datetime | None = None  # The due time of the youngest work that was started within the grace.
    flow: Flow | None = None
    was_never_worked: bool = False  # And it seems to be there to put work aside, as a dead-letter queue is.
    failure_streak: int = 0  # The jobs without a schedule that have failed for good since anything last succeeded.
    failing_since: datetime | None = None
    last_tick: datetime | None = None  # When one of its schedules last ended a run.


class FailureGroup(Fact, frozen=True, kw_only=True):
    """Jobs that failed for good in the same way."""

    key: str  # The same in every scan.
    kind: str = "exhausted-retries"
    verb: str = "failed"
    job: str | None  # None for those whose reasons were too many to tell apart.
    schedule: str | None = None  # Only if its latest run is among these.
    queue: str | None = None
    count: int = 1
    ids: tuple[str, ...] = ()
    since: datetime | None = None
    last: datetime
    reason: str | None = None


class Expected(Fact, frozen=True, kw_only=True):
    """A job that should have a schedule, and has none."""

    schedule: Schedule  # What is known of it.
    known_from: str
    certainty: Literal["sure", "likely", "doubtful"] = "sure"  # That it was not meant to go.
    since: datetime | None = None


class Memory(Fact, frozen=True, kw_only=True):
    """Of a store that keeps everything in memory."""

    node: str = ""  # Empty unless there are several.
    used: int
    cap: int
    policy: str


class Gap(Fact, frozen=True):
    """Something that could not be checked."""

    sentence: str
    hides_schedules: bool = False  # A schedule that is not among the facts may still exist.
    hides_kinds: tuple[str, ...] = ()  # Faults of these kinds may be there unseen.


class Facts(Fact, Generic[Extra], frozen=True, kw_only=True):
    now: datetime  # By the store's clock, taken before the reads, so that a slow scan makes nothing look older.
    checked: list[str]  # What was found: "4 queues".
    schedules: list[Schedule] = field(default_factory=list)
    runs: list[ActiveRun] = field(default_factory=list)
    queues: list[Queue] = field(default_factory=list)
    failures: list[FailureGroup] = field(default_factory=list)
    expected: list[Expected] = field(default_factory=list)
    memory: list[Memory] = field(default_factory=list)
    write_refusal: str | None = None  # Why the store answers reads and refuses the application's writes.
    not_checked: list[Gap] = field(default_factory=list)
    # A repaired row looks as old as before, so its age counts from the repair. `repaired` is filled in from the
    # journal, by record id, with the repairs that were made in `schema`.
    hides_repairs: bool = False
    schema: str | None = None
    clock_lead: timedelta = NO_LAG  # Of the store's clock over this machine's, by which the journal is kept.
    repaired: dict[str, datetime] = field(default_factory=dict)
    repaired_schedules: dict[str, datetime] = field(default_factory=dict)  # By key, from the journal too.
    extra_run_orders: dict[str, datetime] = field(default_factory=dict)  # When each schedule's latest was ordered.
    extra: Extra  # For the scheduler's own rules.
