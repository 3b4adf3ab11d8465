"""How one scheduler stands: which triggers wait, which nodes live, and when it last started anything."""

from datetime import datetime, timedelta
from typing import Literal

from unjam.base.clock import EPOCH, latest
from unjam.base.grouping import grouped
from unjam.schedulers.quartz.snapshot import Cluster, Fired, Name, Trigger
from unjam.settings.source import Source

NORMAL_LAG = timedelta(minutes=2)  # The misfire threshold, and one pass of the thread that handles misfires.
SECOND = timedelta(seconds=1)


class Standing:
    def __init__(self, cluster: Cluster, source: Source, now: datetime) -> None:
        self.cluster, self.source, self.now = cluster, source, now
        self.key, self.name = cluster.place.key(), cluster.place.scheduler
        self.lag = source.lag_or(NORMAL_LAG)
        self.runs = grouped((fired for fired in cluster.fired if fired.job), lambda fired: fired.job)
        self.groups = grouped(cluster.triggers, lambda trigger: trigger.name[0])
        self.paused_groups = set(cluster.paused_groups)
        self.claims = {fired.trigger: fired for fired in cluster.fired if not fired.job}
        self.live_nodes = sorted(name for name, node in cluster.nodes.items() if node.alive_until >= now)
        # The newest due time that was taken, and the newest start.
        self.front = latest(*(trigger.last_due for trigger in cluster.triggers)) or EPOCH
        starts = (fired.at for fired in cluster.fired if fired.job)
        self.last_start = now if cluster.moving else max([self.front, *starts])
        self.last_check_in = latest(*(node.checked_in for node in cluster.nodes.values()))
        # What has fired since the check-ins ended was fired by a node that is not clustered.
        self.has_lost_its_nodes = bool(cluster.nodes) and not self.live_nodes
        self.has_lost_its_nodes &= any(node.alive_until >= self.last_start for node in cluster.nodes.values())
        self.last_seen = {fired.node: fired.at for fired in sorted(cluster.fired, key=lambda fired: fired.at)}
        jobs = {*(trigger.job for trigger in cluster.triggers), *filter(None, self.runs)}
        self._namesakes = grouped(jobs, lambda job: job[1])

    def key_of(self, trigger: Trigger) -> str:
        return self.cluster.place.key(*trigger.name)

    def job_name(self, job: Name) -> str:
        return job[1] if job[0] == "DEFAULT" or len(self._namesakes[job[1]]) == 1 else ".".join(job)

    def grace(self, job: Name) -> timedelta:
        return self.source.grace_for(self.job_name(job), self.name) + self.lag

    def is_behind_a_run(self, trigger: Trigger) -> bool:
        return trigger.job in self.runs and (trigger.state == "BLOCKED" or trigger.is_serial)

    def is_due(self, trigger: Trigger) -> bool:
        """A misfire may have set it to the node's "now", which can be after the scan's. No cron tick has a fraction."""
        due, is_cron = trigger.next_due, bool(trigger.cadence and trigger.cadence.pattern)
        return due is not None and (due <= self.now or (is_cron and due.microsecond > 0))

    def passed_tick(self, trigger: Trigger) -> datetime | None:
        """Its first tick since it last fired, if Quartz has moved its next fire time on without running it."""
        cadence, next_due = trigger.cadence, trigger.next_due
        if not (trigger.is_regular and cadence and next_due):
            return None
        if trigger.last_due and trigger.last_due >= trigger.start - SECOND:
            tick = cadence.next_after(trigger.last_due)
        elif self.is_due(trigger):
            tick = cadence.next_after(trigger.start - SECOND) if cadence.pattern else trigger.start
        else:  # It may have been made with a start in the past.
            return None
        # A future time that is not on the pattern means that the node's zone rules differ from this machine's.
        is_agreed = not cadence.pattern or self.is_due(trigger) or cadence.next_after(next_due - SECOND) == next_due
        return tick if is_agreed and tick and tick < min(next_due - SECOND / 2, self.now) else None

    def owner_of(self, fired: Fired) -> Literal["alive", "dead", "unknown"]:
        """A node that is not clustered never checks in, and a silent one gets the grace to be cleared by its peers."""
        if fired.node in self.live_nodes:
            return "alive"
        node, grace = self.cluster.nodes.get(fired.node), self.source.grace_for(None, self.name)
        last_sign = max(self.last_seen[fired.node], node.alive_until if node else EPOCH)
        should_check_in = self.live_nodes or (node and fired.at <= node.alive_until)
        return "dead" if should_check_in and self.now - last_sign > grace else "unknown"
