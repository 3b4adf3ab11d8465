"""What is read of a Celery application. A task's arguments are kept only as a digest."""

import hashlib
import json
import re
from datetime import datetime, timedelta
from typing import Any, Literal

from msgspec import Struct, field

from unjam.cron import Cadence
from unjam.model.facts import ActiveRun, Fact, Gap
from unjam.schedulers.celery import RESULTS

DEFAULT_QUEUE = "celery"
ROUTED = ""  # In place of a queue, where the application's routes decide.
IN_FILE = "file"  # In place of a prefix, for an entry of beat's default scheduler.
LOOP = timedelta(seconds=5)  # django-celery-beat looks at its tables this often.
SYNC_LAG = timedelta(seconds=190)  # It writes last_run_at every 180 s and a loop.
LONGEST_SLEEP = timedelta(seconds=300)  # Of RedBeat, and between two unprompted reloads of django-celery-beat.
LONGEST_WATCH = timedelta(seconds=5)  # Of the broker. A message that was taken before it would show in a heartbeat.
MAX_RESULTS = 5000  # How many failures are read, and how many successes that name their schedule.
CLEANUP = "celery.backend_cleanup"  # The row that deletes old results. Beat saves it at each boot.
UNREGISTERED, EXPIRED = "NotRegistered: ", "TaskRevokedError: expired"
EXTRA_RUN = re.compile(r" \(run-now [0-9a-f]{8}\)$")  # Ends the name of the copy that `run-now` adds.

Arguments = tuple[list[Any], dict[str, Any]]
Flaw = Literal["arguments", "skipped", "fatal", "unsendable", "future", "unindexed"]


class BeatEntry(Fact, frozen=True, kw_only=True):
    """A row of django-celery-beat, a hash of RedBeat, or what is known of an entry in beat's own file."""

    name: str
    task: str
    call: str = ""  # See `digest`.
    prefix: str | None = None  # RedBeat's; None for a row.
    queue: str = ROUTED
    route: tuple[str, str] | None = None  # An exchange and a routing key, where no queue is named.
    cadence: Cadence | None = None
    is_on: bool = True
    is_paused: bool = False  # It is off, and has not ended.
    due: datetime | None = None  # When beat sends it next.
    last_sent: datetime | None = None  # Beat's last recorded attempt.
    times_sent: int = 0  # By a row's own count.
    lag: timedelta = SYNC_LAG
    is_left_out: bool = False  # It has one fixed hour, and beat loads it only near that hour.
    waits_from_boot: bool = False  # An interval that has never run, and that each boot of beat may begin again.
    flaw: Flaw | None = None
    problem: str = ""  # The flaw in words.
    ends: datetime | None = None
    is_one_off: bool = False
    changed: datetime | None = None  # The last boot, or edit that may have been of this row.
    unanswered_since: datetime | None = None  # The first tick since its last success that a watcher has seen sent.
    runs_per_tick: int = 1  # By the calls that were heard.
    is_read: bool = True  # False if one of its times is not a valid date.
    # Only for one in the file, whose `last_sent` is when a worker last received its task:
    variant: str = ""  # Tells it from others of its task.
    is_declared: bool = False  # In the settings. Otherwise the workers have reported it.
    is_in_doubt: bool = False  # Its task also runs at other times.
    heard_since: datetime | None = None  # Every call of its task since then was noticed.
    result_due: datetime | None = None  # Where only results are heard: the first tick that has none.

    @property
    def key(self) -> str:
        return self.name + self.variant if self.is_in_file else (self.prefix or "") + self.name

    @property
    def is_in_file(self) -> bool:
        return self.prefix == IN_FILE

    @property
    def restart_allowance(self) -> timedelta:
        """How much later it may be sent: a beat that starts without its file begins each interval again."""
        return (self.cadence and self.is_in_file and self.cadence.every) or timedelta(0)


class Beat(Fact, frozen=True, kw_only=True):
    """The signs of the process that sends the entries with this prefix."""

    prefix: str | None = None
    last_sent: datetime | None = None
    is_polling: bool = False
    changed: datetime | None = None  # When it last booted, or a row was saved.
    may_be_local_time: bool = False
    has_never_come: bool = False  # No row shows that a beat has ever used these tables.
    lock: str | None = None  # RedBeat's token.
    lock_ends: timedelta | None = None
    lock_renewed: datetime | None = None  # When two looks last showed that its holder is alive.
    may_be_connected: bool = True  # Unless the server's connections show that no beat has ticked within one sleep.
    lost: tuple[str, ...] = ()  # Names in `beat_schedule` at its last boot that have no entry.

    @property
    def key(self) -> str:
        return f"beat {self.prefix or ''}"


class TaskResult(Fact, frozen=True, kw_only=True):
    """A failed run, or one of the newest successes with these names."""

    id: str = ""
    name: str | None = None  # Its schedule's.
    task: str | None = None
    call: str | None = None
    at: datetime
    error: str | None = None
    is_unregistered: bool = False
    is_extra: bool = False  # Of a copy that `run-now` has added.
    origin: str = ""  # Where no task is named: the function that failed, with its path.
    worker: str | None = None


class Message(Fact, frozen=True, kw_only=True):
    id: str
    queue: str  # With the broker's `global_keyprefix`.
    task: str | None = None
    name: str | None = None  # Its schedule's.
    call: str | None = None
    is_tick: bool = False  # For certain.
    eta: datetime | None = None
    since: datetime  # When a worker took it or, in a list, when unjam first saw it.
    tag: str | None = None  # Its field in `unacked`, once a worker has taken it.
    is_redelivered: bool = False
    is_moving: bool = False  # Its list was seen to move.

    @property
    def ready_since(self) -> datetime:
        return max(self.since, self.eta or self.since)

    @property
    def job(self) -> str:
        return original_name(self.name) if self.name else self.task or "a task"


class BrokerQueue(Fact, frozen=True, kw_only=True):
    """A queue's lists of all priorities together."""

    key: str
    prefix: str = ""
    length: int = 0
    has_moved: bool = False

    @property
    def name(self) -> str:
        return self.key.removeprefix(self.prefix)


class Worker(Fact, frozen=True, kw_only=True):
    """A connection that asks for messages."""

    connected: datetime  # The earliest that its process can have.
    full_since: datetime | None = None  # None if it was seen to wait for work.

    def is_newer_than(self, message: Message) -> bool:
        return self.connected - timedelta(seconds=1) > message.since


class Lock(Fact, frozen=True, kw_only=True):
    """A lock of celery-once or celery-singleton that was the same on two looks."""

    key: str
    value: str
    entry: str  # A `BeatEntry.key`.
    ends: timedelta | None = None
    run_error: str | None = None  # How the run that it names has ended, if its result proves that.


class Broker(Fact, frozen=True, kw_only=True):
    queues: list[BrokerQueue] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)  # Each list's oldest first.
    routes: dict[str, list[str]] = field(default_factory=dict)  # The routing keys that are bound, by exchange.
    workers: list[Worker] | None = None  # None if connections cannot be listed.
    heartbeats: dict[str, int] | None = None  # Each worker's runs in flight. None unless they were listened for.
    worker_names: tuple[str, ...] = ()  # Those of killed workers too.
    hides_a_worker: bool = False  # One is subscribed, and is not among the `workers`.
    is_whole: bool = True  # Every message was read.
    prefixes: tuple[str, ...] = ("",)  # Each `global_keyprefix`.
    separator: str = "\x06\x16"  # In its bindings.

    @property
    def worker_count(self) -> int:
        return len(self.workers or ()) + self.hides_a_worker

    @property
    def full_since(self) -> datetime | None:
        """When the last of the workers that ask for no more work became full."""
        return max((worker.full_since for worker in self.workers or () if worker.full_since), default=None)

    @property
    def is_any_task_running(self) -> bool:
        return any((self.heartbeats or {}).values())

    @property
    def sees_every_worker(self) -> bool:
        """Whether `workers` is complete. A server's `timeout` closes the connection of one that is full for long."""
        return self.workers is not None and not self.hides_a_worker and len(self.heartbeats or ()) <= len(self.workers)

    @property
    def has_lost_a_worker(self) -> bool:
        """Whether one was ever killed, which leaves its name in the broker."""
        return not set(self.worker_names) <= set(self.heartbeats or ())

    @property
    def has_a_silent_worker(self) -> bool:
        """Whether one asks for no work, and may be one that was listened for and sent no heartbeat."""
        if self.workers is None or self.heartbeats is None or self.is_any_task_running:
            return False
        return bool(self.hides_a_worker or self.full_since) and len(self.heartbeats) < self.worker_count

    @property
    def is_idle(self) -> bool:
        """Whether it is proved that no task runs."""
        if self.workers is None or self.heartbeats is None or self.is_any_task_running:
            return False
        return not self.full_since and len(self.heartbeats) >= self.worker_count


class Snapshot(Struct, kw_only=True, omit_defaults=True):
    """All of it. The reader fills it in, and nothing changes it afterwards."""

    now: datetime
    entries: list[BeatEntry] = field(default_factory=list)
    beats: list[Beat] = field(default_factory=list)
    results: list[TaskResult] = field(default_factory=list)  # Newest first.
    results_at: datetime | None = None  # When they were read. None if no backend was.
    was_busy: bool = False  # The results are from an earlier round, in which a task may have been running.
    broker: Broker | None = None
    locks: list[Lock] = field(default_factory=list)
    running: list[ActiveRun] = field(default_factory=list)  # Heard to start, on a worker that still sends heartbeats.
    workers_without_events: tuple[str, ...] | None = None  # None if nobody listens.
    may_ask: bool = False  # The source has `ask_workers`.
    has_schedules: bool = True  # Of its own, as far as the source and its tables say.
    is_watching: bool = False
    checked: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    @property
    def has_result_table(self) -> bool:
        return any(name.lower() == RESULTS for name in self.checked)


def digest(task: str, args: Any, kwargs: Any) -> str:
    """Tells one call of a task from another. It is also how celery-singleton names its lock."""
    call = task + json.dumps(args or [], sort_keys=True) + json.dumps(kwargs or {}, sort_keys=True)
    return hashlib.md5(call.encode(errors="replace"), usedforsecurity=False).hexdigest()


def original_name(name: str) -> str:
    return EXTRA_RUN.sub("", name)
