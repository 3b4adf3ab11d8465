"""What the reader saw. Times are in ms. A broken invariant is in here only if a second look showed it again."""

from base64 import b64encode
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from unjam.model.facts import Gap, Tally
from unjam.schedulers.bullmq.failures import Group
from unjam.schedulers.bullmq.keys import STATES, QueueName, State, due_time_in, run_series_of, series_of
from unjam.schedulers.bullmq.record import Record, Repeat

HOUR = 3_600_000
ONE_STEP = 1000  # The most that lies between two events of one call.
Activity = dict[str, dict[int, Tally]]  # By series and by hour since the epoch.


class Worker(NamedTuple):
    database: int
    idle_seconds: int
    command: str  # Its last, or the one that it is blocked in.


class Server(Struct, frozen=True):
    database: int = 0
    is_cluster: bool = False
    clients: dict[str, list[Worker]] | None = None  # By name, without a worker's own; None if they cannot be seen.

    def clients_named_for(self, queue: QueueName) -> list[Worker]:
        """Returns its workers on any database. Node workers encode the queue's name; Python's do not."""
        encoded = b64encode(queue.name.encode(errors="surrogateescape")).decode()
        names = (f"{queue.prefix}:{encoded}", f"{queue.prefix}:{queue.name}")
        return [worker for name in names for worker in (self.clients or {}).get(name, ())]

    def workers_of(self, queue: QueueName) -> list[Worker] | None:
        if self.clients is None:
            return None
        return [worker for worker in self.clients_named_for(queue) if worker.database == self.database]


class Queued(NamedTuple):
    record: Record
    state: State
    due: int | None = None  # Its score, in `delayed`.


class Running(NamedTuple):
    record: Record
    is_locked: bool
    has_progress: bool = False
    lock_ttl: int | None = None


class Run(NamedTuple):
    """A finished tick."""

    id: str
    finished: int
    succeeded: bool
    reason: str | None = None
    repeat: Repeat | None = None  # Only from a kept record, not from an event.
    is_kept: bool = True
    created: int | None = None  # These too come only from a kept record.
    due: int | None = None
    dedup_id: str | None = None
    started: int | None = None  # Only from an event.

    @classmethod
    def of(cls, record: Record, *, succeeded: bool) -> "Run":
        finished, reason = record.finished or 0, None if succeeded else record.reason
        due = min(record.planned or finished, record.started or finished)
        return cls(record.id, finished, succeeded, reason, record.repeat, True, record.created, due, record.dedup_id)


class Schedule(Struct, frozen=True):
    member: str
    score: int | None  # None if only its definition is left.
    name: str  # The job scheduler's id, or a legacy repeatable's job name.
    job_name: str = ""
    repeat: Repeat = Repeat()
    is_legacy: bool = False  # A repeatable job, whose data and limit are only in its ticks.


class Failures(Struct):
    """Failed jobs that belong together."""

    kind: str
    group: Group | None  # None for those that came when no more groups could be told apart.
    count: int = 0
    ids: list[bytes] = []  # The newest.
    oldest_id: bytes = b""
    newest: Record | None = None
    since: int | None = None


class Drops(Struct):
    """Adds that were dropped since the job that owns the id last finished."""

    count: int
    first: int
    last: int
    earlier_runs: int = 0  # How often the id had been free again, with nobody removing its record.
    is_inferred: bool = False  # The queue's counter shows drops, and nothing says of which id.


class Planned(NamedTuple):
    """A tick that the event log shows being added, and never started."""

    id: str
    due: int
    replaced: int | None  # When it was removed, or another took its place.


class Events(Struct):
    oldest: int | None = None
    last_start: int | None = None
    last_finish: int | None = None
    paused_at: int | None = None
    progress: dict[str, int] = {}
    enqueued: dict[str, int] = {}
    duplicates: dict[str, Drops] = {}
    deduplicated: dict[str, Drops] = {}
    runs: dict[str, list[Run]] = {}  # By series.
    removed: dict[str, int] = {}  # Ticks only.
    redone: dict[str, int] = {}  # When a tick was retried by hand after a success.
    unstarted: dict[str, list[Planned]] = {}  # By series, newest first.
    unscheduled: dict[str, list[int]] = {}  # By series: a tick went, and none replaced it.
    tried_since: dict[str, int] = {}  # By series: the first start after its last success.
    self_deduplicated: set[str] = set()  # Series whose tick dropped an add as its duplicate.
    is_whole: bool = False  # The log has never been trimmed.
    counted_since: int = 0  # A deadline ago. Since then, so many jobs became ready and so many were started.
    arrived: int = 0
    left: int = 0
    newest_taken: int | None = None  # When the youngest of the jobs that were last started became ready.
    failure_streak: int = 0  # The plain jobs that have failed since anything last succeeded.
    failing_since: int | None = None
    has_removals: bool = False  # Someone has removed or cleaned jobs since the last of those failures.
    last_failure: Run | None = None
    activity: Activity = {}
    progress_watched: dict[str, int] = {}  # On Bull, which logs none: for how long each run's progress was watched.

    def reach_back_to(self, moment: int) -> bool:
        return self.oldest is not None and self.oldest <= moment


class Sighting(NamedTuple):
    record: Record | None
    states: tuple[State, ...]


class StaleKey(NamedTuple):
    owner: str
    record: Record | None
    is_stranded: bool


class Chain(NamedTuple):
    """What is left of a job scheduler that has no tick to come."""

    definition: dict[str, str]  # Its `data`, if it has any, is empty here.
    tick_options: str  # The JSON of its newest kept tick's, or empty.


class Child(NamedTuple):
    key: str
    record: Record | None
    is_stranded: bool = False
    other_parent: str | None = None  # The key of the parent that it will release instead.


class Parent(NamedTuple):
    record: Record
    since: int
    children: tuple[Child, ...]  # Those that will never finish; empty if it waits for none at all.


@dataclass
class QueueSnapshot:
    name: QueueName
    now: int  # Taken before the reads, so that a slow scan makes nothing look older than it was.
    counts: dict[State, int] = field(default_factory=lambda: dict.fromkeys(STATES, 0))
    has_meta: bool = True
    is_used: bool = True  # False if only a worker knows of it.
    version: str | None = None
    is_paused: bool = False
    concurrency: int | None = None
    limited_for: int = 0  # What is left of a rate limit's window.
    stalled_check_in: int | None = None
    is_wake_pending: bool = False
    overdue_delayed: int = 0
    heads: dict[State, str] = field(default_factory=dict)  # The id that is next in each line.
    is_incomplete: bool = False  # Some ticks or failures were not read, so a schedule without any proves nothing.
    workers: list[Worker] | None = None
    running: list[Running] = field(default_factory=list)
    queued: list[Queued] = field(default_factory=list)  # Every tick, and the plain jobs that are next in line.
    # By member, for those with two ticks less than an interval apart: its delayed ticks at the second look.
    crowded: dict[str, list[Queued]] = field(default_factory=dict)
    schedules: dict[str, Schedule] = field(default_factory=dict)
    members: dict[str, str] = field(default_factory=dict)  # By series, where that differs.
    runs: dict[str, list[Run]] = field(default_factory=dict)  # By series.
    payloads: dict[str, bytes] = field(default_factory=dict)  # A digest by member, where ticks share a name.
    durations: dict[str, tuple[int, int]] = field(default_factory=dict)  # Count and longest, by member or name.
    last_finish: int | None = None
    activity: Activity = field(default_factory=dict)
    failures: list[Failures] = field(default_factory=list)
    failure_activity: Activity = field(default_factory=dict)
    events: Events = field(default_factory=Events)
    repeat_ignored: list[Record] = field(default_factory=list)
    ghosts: set[str] = field(default_factory=set)  # Ticks that completed without having been the job.
    # Where adds are dropped: by job name, the chosen ids of the newest completed jobs, with when they finished.
    completed_ids: dict[str, dict[str, int]] = field(default_factory=dict)
    grouped: dict[str, str | None] = field(default_factory=dict)  # Jobs in BullMQ Pro's groups, with a tick's member.
    unreadable: set[str] = field(default_factory=set)  # Members whose own row, or a tick's, makes no sense.
    has_v4_records: bool = False
    has_bull_worker: bool = False

    unarmed: set[str] = field(default_factory=set)
    dangling: dict[str, tuple[State, ...]] = field(default_factory=dict)
    stranded: dict[str, Sighting] = field(default_factory=dict)
    blocking: dict[str, Sighting] = field(default_factory=dict)
    stale_keys: dict[str, StaleKey] = field(default_factory=dict)
    chains: dict[str, Chain] = field(default_factory=dict)  # By unarmed member.
    in_flows: set[str] = field(default_factory=set)  # Of the blocking ids, and those that `failures` lists.
    locked_dangling: set[str] = field(default_factory=set)
    parked: set[str] = field(default_factory=set)  # The stale keys that have a payload held back beside them.
    parents: list[Parent] = field(default_factory=list)
    unlisted_ticks: dict[str, str] = field(default_factory=dict)  # By member: those that Bull's empty() left behind.
    hashes_under: str | None = None  # The base that its dangling ids' hashes have, under a split prefix.

    def member_of(self, series: str) -> str:
        return self.members.get(series, series)

    def add_finished(self, record: Record, *, succeeded: bool) -> None:
        take_note_of(record, self)
        self.last_finish = max(self.last_finish or 0, record.finished or 0)
        if record.finished and (series := run_series_of(record.id)):
            self.runs.setdefault(series, []).append(Run.of(record, succeeded=succeeded))

    @property
    def is_pro(self) -> bool:
        """Whether BullMQ Pro uses it. A dashboard may have overwritten the version, so grouped jobs count too."""
        return bool(self.grouped) or (self.version or "").startswith("bullmq-pro:")

    @property
    def may_ignore_repeat(self) -> bool:
        return self.version is not None and not self.version.startswith(("bullmq:4.", "bullmq:5.", "bullmq-pro:"))

    @property
    def live_records(self) -> list[Record]:
        return [*(run.record for run in self.running), *(job.record for job in self.queued)]

    @property
    def is_full(self) -> bool:
        """Whether as many jobs are active as its global concurrency allows."""
        return self.concurrency is not None and len(self.running) >= self.concurrency

    @property
    def has_been_worked(self) -> bool:
        return bool(self.last_moved or self.stalled_check_in or self.counts["completed"] or self.counts["failed"])

    @property
    def last_moved(self) -> int:
        """When a job last started or finished, or the queue was resumed; 0 if there is no sign of any."""
        starts = (run.record.started for run in self.running)
        return max(at or 0 for at in (self.events.last_start, self.events.last_finish, self.last_finish, *starts))


@dataclass(frozen=True)
class StoreSnapshot:
    now: int
    server: Server
    queues: list[QueueSnapshot]
    names: frozenset[QueueName]  # Of all queues, including those that were not asked for.
    gaps: list[Gap] = field(default_factory=list)

    @property
    def is_partial(self) -> bool:
        """Whether a queue was denied, or had more schedules than are read."""
        return any(gap.hides_schedules for gap in self.gaps)


def count_run(activity: Activity, series: str, tick_id: str, succeeded: bool, now: int) -> None:
    hour = min(due_time_in(tick_id), now) // HOUR
    if hour >= now // HOUR - 24:
        add_tally(activity, series, hour, Tally(int(succeeded), int(not succeeded)))


def add_tally(activity: Activity, series: str, hour: int, more: Tally) -> None:
    hours = activity.setdefault(series, {})
    so_far = hours.get(hour)
    hours[hour] = Tally(so_far.succeeded + more.succeeded, so_far.failed + more.failed) if so_far else more


def take_note_of(record: Record, queue: QueueSnapshot) -> None:
    """Notes what a job in any state tells about its queue."""
    queue.has_v4_records |= record.is_v4
    series = series_of(record.id)
    if series and record.member and record.member != series:
        queue.members[series] = record.member
    if record.repeat and not record.member and len(queue.repeat_ignored) < 1000:
        queue.repeat_ignored.append(record)
