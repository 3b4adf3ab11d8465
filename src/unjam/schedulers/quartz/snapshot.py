"""What was read in Quartz's tables, at one moment."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from msgspec import field

from unjam.base.clock import EPOCH
from unjam.cron import DIALECTS, Cadence
from unjam.model.facts import Fact

DIALECT = DIALECTS["quartz"]
ALL_GROUPS = "_$_ALL_GROUPS_PAUSED_$_"  # Counts as a paused group after pauseAll().
EXTRA_RUN = "unjam_"  # How the names of the triggers that unjam adds begin.
RECOVERING = "RECOVERING_JOBS"  # The group of the triggers that start a failed node's runs again.
FAILOVER = timedelta(seconds=7.5)  # What Quartz adds to a node's check-in interval.
# Any other type has a persistence delegate of the application's own, and may keep its schedule anywhere.
KNOWN_TYPES = ("CRON", "SIMPLE", "CAL_INT", "DAILY_I", "BLOB")

Name = tuple[str, str]  # A group, and a name in it.


class Location(Fact, frozen=True):
    """One scheduler's rows. A stored format: the journal holds it."""

    schema: str | None
    table: str  # Its FIRED_TRIGGERS as the database spells it, which gives the prefix and the letter case.
    scheduler: str

    def key(self, *names: str) -> str:
        tables = ".".join(filter(None, (self.schema, self.table)))[: -len("fired_triggers")].rstrip("_.")
        return "/".join(part.replace("/", "%2F") for part in (tables, self.scheduler, *names))


class Trigger(Fact, frozen=True, kw_only=True):
    name: Name
    job: Name
    job_class: str = ""
    state: str = ""
    stored_next: int | None = None  # NEXT_FIRE_TIME as it is stored, which guards a repair.
    next_due: datetime | None = None
    last_due: datetime | None = None  # When its last run was due, not when it began.
    start: datetime = EPOCH
    cadence: Cadence | None = None
    end: datetime | None = None
    runs_left: int | None = None
    is_regular: bool = False  # Its cadence gives every tick, and nothing else leaves one out.
    is_one_shot: bool = False
    is_serial: bool = False  # Its job has @DisallowConcurrentExecution.
    replays: bool = False  # It ignores misfires, so it runs every missed tick.
    skips: bool = False  # Its misfire policy drops a late tick.
    is_dotnet: bool = False
    lacks: str | None = None  # The row that it refers to and that is gone: `schedule` or `calendar`.
    flaw: str | None = None  # Why it cannot be read. Only its names are known then.
    # The store does not keep these, so only a watcher's earlier scans show them.
    first_seen: datetime | None = None  # If it has never fired: since when it has had this next fire time.
    ran_until: datetime | None = None  # If it is serial: by when its own last run had ended.


class Fired(Fact, frozen=True, kw_only=True):
    """A node's claim on a trigger or, with a job, a run."""

    id: str
    trigger: Name
    job: Name | None
    node: str
    due: datetime
    at: datetime


class Node(Fact, frozen=True):
    checked_in: datetime
    alive_until: datetime  # After that its peers consider it dead.
    lead: timedelta | None = None  # Of its clock over the database's, if a check-in was seen to arrive.

    @property
    def interval(self) -> timedelta:
        return self.alive_until - self.checked_in - FAILOVER


class Cluster(Fact, frozen=True, kw_only=True, dict=True):
    """A scheduler, whether it has one node or many. Only clustered nodes check in."""

    place: Location
    triggers: list[Trigger]
    fired: list[Fired]
    nodes: dict[str, Node]
    paused_groups: list[str]
    moving: frozenset[Name] = frozenset()  # The triggers that fired between two looks.
    unread_nodes: dict[str, str] = field(default_factory=dict)  # Why each one's check-in cannot be read.

    @cached_property
    def is_dotnet(self) -> bool:
        return any(trigger.is_dotnet for trigger in self.triggers)

    @property
    def leads(self) -> dict[str, timedelta]:
        return {name: node.lead for name, node in sorted(self.nodes.items()) if node.lead is not None}

    @property
    def skew(self) -> timedelta:
        """The largest difference between two nodes' clocks."""
        return max(self.leads.values()) - min(self.leads.values()) if self.leads else timedelta(0)


class Target(NamedTuple):
    """What a repair acts on."""

    cluster: Cluster
    triggers: Sequence[Trigger] = ()
    groups: Sequence[str] = ()  # Those to resume.
    lost: Fired | None = None  # A row of the node to recover.
