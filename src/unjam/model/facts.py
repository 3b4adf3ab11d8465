"""What a scheduler reads in its store, before anything is judged. All of it can be serialised."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Generic, Literal, NamedTuple, TypeVar

from msgspec import Struct, field

from unjam.base.clock import EPOCH, latest
from unjam.cron import Cadence

Extra = TypeVar("Extra")
Liveness = Literal["alive", "dead", "unknown"]
Outcome = Literal[
    "sent",  # It was started or handed to a worker. The store does not say what became of it.
    "running",  # It was started, and has no end where one would show.
    "retrying",  # An attempt failed, and another is to come.
    "succeeded",
    "failed",
    "dropped",  # It was due, and will never start.
]

NO_LAG = timedelta(0)
ALWAYS = EPOCH  # For a `Retention`.


class Fact(Struct, frozen=True, omit_defaults=True):
    pass


class Run(Fact, frozen=True, kw_only=True):
    """One run of a job, or several that are alike. It never holds a payload or a result."""

    id: str = ""
    outcome: Outcome
    due: datetime | None = None  # Only a run that was due owes a success, so it is None for one that was ordered.
    started: datetime | None = None
    ended: datetime | None = None
    error: str | None = None  # Through `excerpt` or `message_of`.
    stack: tuple[str, ...] = ()  # Through `stack_of`.
    attempts: int | None = None
    is_extra: bool = False  # It was queued by hand.
    count: int = 1  # Of several, `due` and `started` are those of the first, and the rest those of the last.

    @property
    def at(self) -> datetime | None:
        return self.ended or self.started

    @property
    def duration(self) -> timedelta | None:
        return self.ended - self.started if self.started and self.ended and self.ended >= self.started else None


class Retention(Fact, frozen=True, kw_only=True):
    """Since when every start, success and failure would show in the store. None for what it does not keep."""

    starts_since: datetime | None = None
    successes_since: datetime | None = None
    failures_since: datetime | None = None
    is_optional: bool = False  # A job can be set to keep no successes, and the store does not say which are.


class Tally(NamedTuple):
    succeeded: int = 0
    failed: int = 0


class Durations(NamedTuple):
    """How long a job's successful runs take."""

    runs: int
    longest: timedelta


class RunHistory(Fact, frozen=True, kw_only=True):
    """What a store shows of a schedule's runs: at least the last success, the last error and all since the success."""

    runs: tuple[Run, ...] = ()
    retention: Retention = Retention()
    durations: Durations | None = None
    usual_gap: timedelta | None = None  # Between two starts.
    activity: dict[datetime, Tally] = field(default_factory=dict)  # The last day's runs, by hour.
    listed_in: str | None = None  # The table that says that this job should exist.
    read_at: datetime | None = None  # Set if its outcomes were read earlier than the rest. Later ones may not show.

    @property
    def last_success(self) -> datetime | None:
        return latest(*(run.ended for run in self.runs if run.outcome == "succeeded"))

    @property
    def last_start(self) -> datetime | None:
        return latest(*(run.started for run in self.runs))

    @property
    def last_sign(self) -> datetime | None:
        return latest(*(run.at for run in self.runs))

    @property
    def open_since(self) -> datetime | None:
        """The start of its newest run that has no end."""
        return latest(*(run.started for run in self.runs if run.outcome == "running"))

    @property
    def failures(self) -> list[Run]:
        """Its failed runs, newest first. One without a time may be the newest."""
        failed = [run for run in self.runs if run.outcome in ("failed", "retrying")]
        return sorted(failed, key=lambda run: (run.ended is None, run.ended), reverse=True)


class Stop(Fact, frozen=True, kw_only=True):
    """Why a schedule will not fire, or why a queue starts nothing."""

    # Someone or a limit has switched it off; a fault has; it has had its last run.
    state: Literal["paused", "broken", "ended"]
    kind: str = ""  # Of the finding that the core makes of it. A paused schedule needs none.
    since: datetime | None = None  # For a schedule, the first run that it costs. That may lie ahead.
    until: datetime | None = None  # If it ends by itself.
    is_sure: bool = True


class Schedule(Fact, frozen=True, kw_only=True):
    """A line of the job list."""

    key: str  # Unique in the scheduler's store and the same in every scan; names are not unique.
    name: str
    queue: str | None = None  # The key of its `Queue` or its `Dispatcher`.
    cadence: Cadence | None = None  # An empty one says that it recurs, at times that are not known.
    timetable: Cadence | None = None  # The cadence to count by, where more is known than the store says.
    next_due: datetime | None = None  # Of the oldest run that has not started.
    upcoming: datetime | None = None  # Its next run, if `next_due` is none or has probably started unrecorded.
    runs_left: int | None = None  # With the next, if it has a limit.
    ends: datetime | None = None  # No run is due after that.
    missed_from: datetime | None = None  # When a run is owed from, if that is not `next_due`.
    stop: Stop | None = None
    history: RunHistory = RunHistory()
    # It has had this cadence since then, so a tick that the history does not show was missed. None if unknown.
    unchanged_since: datetime | None = None
    retry_at: datetime | None = None  # When a run that has not succeeded is tried again.
    extra_runs: int = 0  # Those that were queued by hand and still wait.
    lag: timedelta = NO_LAG  # How long after `next_due` the store may show the start, by design.
    file: str | None = None  # Where the application defines it.
    is_read: bool = True  # False if part of it could not be read.
    is_new: bool = False  # It has not been due since it was made.
    is_log: bool = False  # It is known only from a log of its runs, and something else starts them.
    uses_log: bool = False  # Its history is that of the log of its name, whose place it takes.
    is_declared: bool = False  # No store has it, so it goes only when the settings change.
    doubt: str = ""  # Set if the runs that are known may not be its own: the step that would tell.
    is_permanent: bool = True  # False where removing a schedule is a routine call.
    is_serial: bool = False  # Its next run waits for the one before, and the store forgets that once it has ended.
    may_be_running: bool = False  # A run that was sent may be under way, which the store would not show.
    can_run_now: bool = False

    @property
    def is_meant_to_run(self) -> bool:
        return self.stop is None or self.stop.state == "broken"

    @property
    def times(self) -> Cadence | None:
        """The cadence by which its runs are counted."""
        return self.timetable or self.cadence

    def is_due(self, now: datetime) -> bool:
        return self.next_due is not None and self.next_due <= now


class ActiveRun(Fact, frozen=True, kw_only=True):
    """A run that is under way, and what it holds."""

    id: str
    job: str | None
    schedule: str | None = None  # A `Schedule.key`.
    queue: str | None = None  # The key of its `Queue` or its `Dispatcher`.
    started: datetime
    due: datetime | None = None  # Of its tick, where the store says.
    is_retry: bool = False
    is_start_exact: bool = True  # False if that is only the earliest that it can have started.
    owner: Liveness
    owner_seen: datetime | None = None  # The last sign of an owner that is dead only by its silence.
    # What stays taken while it lasts: a worker's slot, one of the slots of a queue that has no more,
    # its schedule's only row, or just a line in a log.
    holds: Literal["slot", "queue", "schedule", "record"] = "slot"
    recovery_in: timedelta | None = None  # When the scheduler would take it back from a dead owner.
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
    schedule: str | None = None  # A `Schedule.key`.
    since: datetime
    count: int = 1
    lag: timedelta = NO_LAG
    is_dated: bool = True  # False if `since` is just when this scan saw it.
    may_be_overtaken: bool = False  # By its priority, or because the newest go first.


class Flow(NamedTuple):
    """How much work came and went lately."""

    arrived: int
    left: int
    span: timedelta


class Place(Fact, frozen=True, kw_only=True):
    """Where work waits to be started."""

    key: str
    name: str | None = None
    due: list[DueWork] = field(default_factory=list)  # Every schedule's, and at least what is next in line.
    unread: int = 0  # How much more is due.
    front: datetime | None = None  # When the youngest work was due that it has started.
    seen_at: datetime | None = None  # When it was read, if a long scan reads one after the other.


class Queue(Place, frozen=True, kw_only=True):
    """Work that waits for the same workers."""

    stop: Stop | None = None
    has_no_worker: bool = False  # For certain.
    last_moved: datetime | None = None  # When work last started or finished.
    full_since: datetime | None = None  # Since when its workers have been full, of runs that the store does not show.
    flow: Flow | None = None


class Dispatcher(Place, frozen=True, kw_only=True):
    """What starts runs when they are due, the oldest first: Celery's beat, a Quartz cluster, CAP's runner."""

    liveness: Liveness = "unknown"
    last_seen: datetime | None = None  # When it last started or ended anything.
    silent_since: datetime | None = None  # When a heartbeat was due that has not come, if it has work to do.
    is_absent: bool = False  # It has work to do, and none of its processes is listed. Since when is not known.
    is_moving: bool = False  # It was seen to, during the scan.
    restarted: datetime | None = None  # When it last booted. From then it gets the lag and the grace again.
    may_be_full: bool = True  # False if the store shows that runs which take all its slots are not the reason.
    is_held_by_oldest: bool = False  # The oldest work that it passes over holds up the rest of that.
    may_idle: bool = False  # It can be up and start nothing, so late work does not show that it is down.


class FailureGroup(Fact, frozen=True, kw_only=True):
    """Jobs that failed permanently in the same way."""

    key: str  # The same in every scan.
    kind: str = "exhausted-retries"
    verb: str = "failed"
    job: str | None  # None for those whose reasons were too many to tell apart.
    schedule: str | None = None  # Only if its latest run is among these.
    earlier_of: str | None = None  # Otherwise, the schedule whose earlier runs they are.
    comes_and_goes: bool = False  # By its nature, so one success is no recovery.
    queue: str | None = None
    count: int = 1
    ids: tuple[str, ...] = ()
    since: datetime | None = None
    last: datetime
    reason: str | None = None
    in_a_row: int = 0  # If these are among its queue's latest jobs: how many of those failed, with no success since.


class Expected(Fact, frozen=True, kw_only=True):
    """A job that should have a schedule, and has none."""

    schedule: Schedule  # What is known of it.
    known_from: str
    certainty: Literal["sure", "likely"] = "sure"  # That it was not meant to go.
    since: datetime | None = None
    may_run_otherwise: bool = False  # Something else may start it, so it is not missed while it keeps its pace.


class MemoryUse(Fact, frozen=True, kw_only=True):
    """How full a store is that keeps everything in memory."""

    node: str = ""  # Empty unless there are several.
    used: int
    cap: int
    policy: str


class StoreHealth(Fact, frozen=True, kw_only=True):
    memory: list[MemoryUse] = field(default_factory=list)
    write_refusal: str | None = None  # Why it answers reads and refuses the application's writes.


class Gap(Fact, frozen=True):
    """Something that could not be checked."""

    sentence: str
    hides_schedules: bool = False  # A schedule that is not among the facts may still exist.
    hides_kinds: tuple[str, ...] = ()  # Faults of these kinds may be there unseen.
    is_error: bool = False  # A read failed or was cut off, so the scan must not pass.


class Facts(Fact, Generic[Extra], frozen=True, kw_only=True):
    now: datetime  # By the store's clock, taken before the reads, so that a slow scan makes nothing look older.
    checked: list[str]  # What was found: "4 queues".
    schedules: list[Schedule] = field(default_factory=list)
    dispatchers: list[Dispatcher] = field(default_factory=list)
    queues: list[Queue] = field(default_factory=list)
    runs: list[ActiveRun] = field(default_factory=list)
    failures: list[FailureGroup] = field(default_factory=list)
    expected: list[Expected] = field(default_factory=list)
    not_checked: list[Gap] = field(default_factory=list)
    # What to do if no schedule is to be seen, which is then an error. Empty if it may well have plain jobs alone.
    if_empty: str = ""
    # A repaired row looks as old as before, so its age counts from the repairs that the journal has for `schema`.
    hides_repairs: bool = False
    schema: str | None = None
    extra: Extra  # For the scheduler's own rules.

    @property
    def places(self) -> list[Queue | Dispatcher]:
        return [*self.queues, *self.dispatchers]


def due_ticks(schedules: Iterable[Schedule], now: datetime) -> list[DueWork]:
    """Lists the due runs of these schedules, as work that waits for their dispatcher."""
    return [
        DueWork(id=each.key, job=each.name, schedule=each.key, since=each.next_due, lag=each.lag)
        for each in schedules
        if each.next_due and each.next_due <= now and each.is_read and not each.stop
    ]
