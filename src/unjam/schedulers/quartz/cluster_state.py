"""The state of one scheduler: which triggers wait, which nodes are alive, and when it last started anything."""

from datetime import datetime, timedelta
from functools import cached_property

from unjam.base.clock import EPOCH, format_duration, is_later, latest
from unjam.base.grouping import grouped
from unjam.model.facts import Liveness
from unjam.schedulers.quartz.snapshot import FAILOVER, Cluster, Fired, Name, Trigger

NORMAL_LAG = timedelta(minutes=2)  # The misfire threshold, and one pass of the thread that handles misfires.
SECOND = timedelta(seconds=1)
YEAR = timedelta(days=366)


class ClusterState:
    def __init__(self, cluster: Cluster, now: datetime) -> None:
        self.cluster, self.now = cluster, now
        self.key, self.name = cluster.place.key(), cluster.place.scheduler
        self.runs = grouped((fired for fired in cluster.fired if fired.job), lambda fired: fired.job)
        self.claims = {fired.trigger: fired for fired in cluster.fired if not fired.job}
        self.live_nodes = sorted(name for name, node in cluster.nodes.items() if node.alive_until >= now)
        # The newest due time that was taken, and the newest start.
        self.front = latest(*(trigger.last_due for trigger in cluster.triggers)) or EPOCH
        starts = (fired.at for fired in cluster.fired if fired.job)
        self.last_start = now if cluster.moving else max([self.front, *starts])
        self.last_check_in = latest(*(node.checked_in for node in cluster.nodes.values()))
        # What has fired since the check-ins ended was fired by a node that is not clustered.
        self.has_lost_its_nodes = bool(cluster.nodes) and not (self.live_nodes or cluster.unread_nodes)
        self.has_lost_its_nodes &= any(node.alive_until >= self.last_start for node in cluster.nodes.values())
        self.last_seen = {fired.node: fired.at for fired in sorted(cluster.fired, key=lambda fired: fired.at)}
        jobs = {*(trigger.job for trigger in cluster.triggers), *filter(None, self.runs)}
        self._namesakes = grouped(jobs, lambda job: job[1])

    def key_of(self, trigger: Trigger) -> str:
        return self.cluster.place.key(*trigger.name)

    def job_name(self, job: Name) -> str:
        return job[1] if job[0] == "DEFAULT" or len(self._namesakes[job[1]]) == 1 else ".".join(job)

    def is_behind_a_run(self, trigger: Trigger) -> bool:
        return trigger.job in self.runs and (trigger.state == "BLOCKED" or trigger.is_serial)

    def is_due(self, trigger: Trigger) -> bool:
        """Whether it is due. A fraction of a second on a cron trigger shows that a misfire set it to "now"."""
        due, is_cron = trigger.next_due, bool(trigger.cadence and trigger.cadence.pattern)
        return due is not None and (due <= self.now or (is_cron and due.microsecond > 0))

    def may_be_new(self, trigger: Trigger) -> bool:
        """Whether it may just have been made with a start in the past, and look late until the next misfire pass."""
        if not self.is_late(trigger) or self.is_known_to_be_old(trigger):
            return False
        if trigger.name in self.claims:
            return self.now - self.claims[trigger.name].at < NORMAL_LAG
        if self.has_lost_its_nodes or not (self.live_nodes or is_later(self.last_start, trigger.next_due)):
            return False
        return self.is_behind_a_run(trigger) or (trigger.state == "WAITING" and not self.leaves_misfires)

    def is_late(self, trigger: Trigger) -> bool:
        return is_later(self.now - NORMAL_LAG, trigger.next_due or self.now)

    def is_known_to_be_old(self, trigger: Trigger) -> bool:
        has_stood_still = is_later(self.now - NORMAL_LAG, trigger.first_seen or self.now)
        return bool(trigger.last_due or trigger.is_one_shot or has_stood_still)

    @cached_property
    def leaves_misfires(self) -> bool:
        """Whether a trigger that is known not to be new has outlasted a misfire pass."""
        waiting = (t for t in self.cluster.triggers if t.state == "WAITING" and not t.replays)
        return any(self.is_known_to_be_old(t) and self.is_late(t) and not self.is_behind_a_run(t) for t in waiting)

    def starts_too_late(self, trigger: Trigger) -> bool:
        """Whether its start lies over a year past the next match of its cron."""
        cadence = trigger.cadence if trigger.start - self.now > YEAR else None
        match = cadence.next_after(self.now) if cadence and cadence.pattern else None
        return match is not None and trigger.start - match > YEAR

    def passed_tick(self, trigger: Trigger) -> datetime | None:
        """Returns its first tick since it last ran, if Quartz has moved its next fire time on without running it."""
        cadence, next_due = trigger.cadence, trigger.next_due
        if not (trigger.is_regular and cadence and next_due):
            return None
        if trigger.last_due and trigger.last_due >= trigger.start - SECOND:
            tick = cadence.next_after(max(trigger.last_due, trigger.ran_until or EPOCH))
        elif self.is_due(trigger) and self.last_start > trigger.start:
            tick = cadence.next_after(self.last_start)  # It may have been made since, with its start in the past.
        elif self.is_due(trigger):
            tick = cadence.next_after(trigger.start - SECOND) if cadence.pattern else trigger.start
        else:  # It may have been made with a start in the past.
            return None
        # A future time that is not on the pattern means that the node's zone rules differ from this machine's.
        is_agreed = not cadence.pattern or self.is_due(trigger) or cadence.next_after(next_due - SECOND) == next_due
        return tick if is_agreed and tick and tick < min(next_due - SECOND / 2, self.now) else None

    def owner_of(self, fired: Fired) -> Liveness:
        """Tells whether the node of a run is alive. One that is not clustered never checks in."""
        if fired.node in self.live_nodes:
            return "alive"
        if fired.node in self.cluster.unread_nodes:
            return "unknown"
        node = self.cluster.nodes.get(fired.node)
        return "dead" if self.live_nodes or (node and fired.at <= node.alive_until) else "unknown"

    def last_sign_of(self, name: str) -> datetime:
        node = self.cluster.nodes.get(name)
        return max(self.last_seen[name], node.alive_until if node else EPOCH)

    def wrong_clocks(self) -> list[str]:
        """Describes each node whose clock is far from the database's."""
        wrong = {name: lead for name, lead in self.cluster.leads.items() if abs(lead) > FAILOVER / 2}
        sides = {name: "behind" if lead < timedelta(0) else "ahead of" for name, lead in wrong.items()}
        return [f"The clock of {n} is {format_duration(wrong[n])} {sides[n]} the database's." for n in wrong]

    def is_orphaned(self, trigger: Trigger) -> bool:
        """Whether it is held, and no fired row would ever release it."""
        is_held = trigger.name in self.claims or trigger.job in self.runs
        return trigger.state in ("BLOCKED", "ACQUIRED") and not is_held

    def paused_group_of(self, trigger: Trigger) -> str | None:
        is_in_one = trigger.state.startswith("PAUSED") and trigger.name[0] in self.cluster.paused_groups
        return self.cluster.place.key(trigger.name[0]) if is_in_one else None

    def waits_since(self, trigger: Trigger) -> datetime | None:
        """Returns since when it has waited to fire. A single tick that a misfire has skipped does not count."""
        next_due, cadence = trigger.next_due, trigger.cadence
        if next_due is None or trigger.state == "COMPLETE" or self.is_behind_a_run(trigger) or self.may_be_new(trigger):
            return None
        # A node that has claimed it is about to fire it, whatever it has missed.
        passed = None if trigger.name in self.claims else self.passed_tick(trigger)
        if self.is_due(trigger):
            return passed or next_due
        second = cadence.next_after(passed) if cadence and passed else None
        return passed if second and second < next_due else None
