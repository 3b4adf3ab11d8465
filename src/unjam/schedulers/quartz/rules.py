"""Why a trigger does not fire, and Quartz's advice on runs that hang or have lost their node."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from unjam.base.grouping import grouped
from unjam.base.text import counted, non_empty
from unjam.health.limits import plain_limit
from unjam.health.rules import Missed, Rules, StuckRuns, not_before_repair
from unjam.model.facts import ActiveRun, DueWork, Schedule
from unjam.model.repair import Repair
from unjam.model.report import Finding, Severity
from unjam.schedulers.quartz.outage import scheduler_down, suspicion
from unjam.schedulers.quartz.snapshot import ALL_GROUPS, Cluster, Fired, Location, Trigger
from unjam.schedulers.quartz.standing import SECOND, Standing

NOTICED = "No write wakes Quartz: a node notices within 30s, or within two minutes if the trigger has misfired."
POLICY = "Each trigger's misfire policy decides whether missed ticks run."
UNTRIED = "unjam's repairs have not been tested against Quartz.NET."
# By action: the journal's word for it, and what could go wrong.
ACTIONS = {
    "release-trigger": ("repaired", f"No node has a claim on it or runs its job. {POLICY}"),
    "reset-trigger": ("repaired", "If a node still lacks the class, that can hold up every misfired trigger."),
    "set-aside": ("repaired", "It cannot fire as it is. Its row and its data are kept."),
    "resume": ("repaired", f"The pause may be deliberate. {POLICY}"),
    "recover-node": (
        "repaired",
        "If that node is alive, its jobs may run twice at once. Quartz starts its runs again where the job requests "
        "recovery, and drops the others, one-shots too. There is no undo once a node has acted.",
    ),
    "run-now": ("queued", "It runs with the data of the job and of this trigger, even if the schedule is paused."),
}


class Target(NamedTuple):
    place: Location
    triggers: list[Trigger]
    claim: Fired | None = None
    groups: tuple[str, ...] = ()  # Those to resume.
    last_seen: datetime | None = None  # When the claim's node last fired anything.


class QuartzRules(Rules[list[Cluster]]):
    @cached_property
    def standings(self) -> dict[str | None, Standing]:
        return {cluster.place.key(): Standing(cluster, self.source, self.now) for cluster in self.facts.extra}

    @cached_property
    def triggers(self) -> dict[str, Trigger]:
        return {s.key_of(trigger): trigger for s in self.standings.values() for trigger in s.cluster.triggers}

    @cached_property
    def fired(self) -> dict[str, Fired]:
        return {cluster.place.key(fired.id): fired for cluster in self.facts.extra for fired in cluster.fired}

    @cached_property
    def since(self) -> dict[str, datetime]:
        """For each trigger that waits."""
        return {work.id: work.since for queue in self.facts.queues for work in queue.due}

    def lag(self, record: ActiveRun | DueWork | Schedule) -> timedelta:
        """The facts have the source's `lag` in them, and for a serial job its time limit on top."""
        return record.lag

    def review(self, findings: list[Finding]) -> list[Finding]:
        """A dead node's runs are part of the outage."""
        down = {f.queue_key: f for f in findings if f.kind == "scheduler-down"}
        return [
            replace(f, caused_by=down[f.queue_key].id) if f.kind == "abandoned-active" and f.queue_key in down else f
            for f in findings
        ]

    def own_findings(self) -> Iterator[Finding]:
        for standing in self.standings.values():
            by_fault = grouped(standing.cluster.triggers, lambda trigger: self.fault_of(trigger, standing))  # noqa: B023
            dangling = [self.dangling(standing, each) for each in by_job(by_fault.get("dangling", []))]
            yield from dangling
            yield from (self.in_error(standing, each) for each in by_job(by_fault.get("error", [])))
            yield from (self.blocked(standing, each) for each in by_job(by_fault.get("blocked", [])))
            for paused in grouped(by_fault.get("paused", []), lambda trigger: trigger.name[0]).values():
                yield from self.paused(standing, paused)
            yield from self.not_started(standing, by_fault.get("late", []), next(iter(dangling), None))

    def fault_of(self, trigger: Trigger, standing: Standing) -> str | None:
        if trigger.state == "ERROR":
            return "error"
        if trigger.lacks and trigger.state != "COMPLETE":
            return "dangling"
        since = self.since.get(standing.key_of(trigger))
        if since is None or self.now - since <= standing.grace(trigger.job) or trigger.name in standing.cluster.moving:
            return None
        if trigger.state.startswith("PAUSED"):
            return "paused"
        is_held = trigger.name in standing.claims or trigger.job in standing.runs
        return "blocked" if trigger.state != "WAITING" and not is_held and self.is_late(trigger, standing) else "late"

    def is_late(self, trigger: Trigger, standing: Standing) -> bool:
        """By its next fire time, which a scheduler that starts nothing may still keep fresh."""
        due = not_before_repair(self.facts, standing.key_of(trigger), trigger.next_due or self.now)
        return self.now - due > standing.grace(trigger.job)

    def about(
        self, kind: str, standing: Standing, triggers: list[Trigger], what: str, severity: Severity, **fields: Any
    ) -> Finding:
        """`triggers` are one that repeats, or a job's one-shots."""
        first, key = triggers[0], standing.key_of(triggers[0])
        job, since = standing.job_name(first.job), self.since.get(key)
        missed = since and self.missed_runs(self.schedules.get(key), since)
        return self.finding(
            kind,
            severity,
            queue=standing.key,
            job=job,
            job_key=None if first.is_one_shot else key,
            scope="" if first.is_one_shot else key,
            count=len(triggers),
            ids=map(standing.key_of, triggers),
            since=since,
            summary=f"{job} {what}"
            + (f": due {self.ago(since)}" if since else "")
            + (f", {counted(missed, 'run')} missed" if missed else ""),
            evidence={"trigger": ".".join(first.name), "state": first.state, "class": first.job_class, "due": since},
            **fields,
        )

    def repair(self, action: str, change: str, target: Target, *, is_safe: bool = False, risk: str = "") -> Repair:
        outcome, stakes = ACTIONS[action]
        risks = non_empty(risk, UNTRIED if any(trigger.is_dotnet for trigger in target.triggers) else None)
        return Repair(
            action=action,
            safety="safe" if is_safe and not risks else "confirm",
            change=change,
            stakes=" ".join((stakes, *risks)),
            outcome=outcome,
            afterwards="The application must schedule it again." if action == "set-aside" else NOTICED,
            target=target,
        )

    def dangling(self, standing: Standing, triggers: list[Trigger]) -> Finding:
        lacks, target = triggers[0].lacks, Target(standing.cluster.place, triggers)
        risk = "Its calendar may be added again." if any(each.lacks == "calendar" for each in triggers) else ""
        return self.about(
            "dangling-reference", standing, triggers, f"has a trigger whose {lacks} is gone", "critical",
            details=(f"Quartz cannot load {named(triggers)}, and that can hold up the triggers behind it.",),
            repair=self.repair("set-aside", f"Set {named(triggers)} to ERROR", target, is_safe=True, risk=risk),
        )  # fmt: skip

    def in_error(self, standing: Standing, triggers: list[Trigger]) -> Finding:
        first, sound = triggers[0], [trigger for trigger in triggers if trigger.next_due and not trigger.lacks]
        cause = f"Its {first.lacks} is gone." if first.lacks else f"A node could not load or build {first.job_class}."
        step = "Make sure that every node can build the job." if sound else "The application must schedule it again."
        target = Target(standing.cluster.place, sound)
        return self.about(
            "trigger-error", standing, triggers, "is in ERROR", "warning" if first.is_one_shot else "critical",
            details=(cause, f"No restart resets {named(triggers)}."),
            next_step=step,
            repair=self.repair("reset-trigger", f"Reset {named(sound)}", target) if sound else None,
        )  # fmt: skip

    def blocked(self, standing: Standing, triggers: list[Trigger]) -> Finding:
        replays = any(trigger.replays and not trigger.is_one_shot for trigger in triggers)
        risk = "It ignores misfires, so every missed tick runs at once." if replays else ""
        target = Target(standing.cluster.place, triggers)
        return self.about(
            "trigger-blocked", standing, triggers, f"is {triggers[0].state} for good", "critical",
            details=(f"No fired row belongs to {named(triggers)} or its job, so no node will release it.",),
            repair=self.repair("release-trigger", f"Release {named(triggers)}", target, is_safe=True, risk=risk),
        )  # fmt: skip

    def paused(self, standing: Standing, late: list[Trigger]) -> Iterator[Finding]:
        """A paused group is one fault with one repair. A job that was paused by itself is resumed by itself."""
        group, place, cause = late[0].name[0], standing.cluster.place, None
        is_whole = group in standing.paused_groups
        members = [t for t in standing.groups[group] if t.state.startswith("PAUSED")]
        whole = Target(place, members, groups=tuple(g for g in (group, ALL_GROUPS) if g in standing.paused_groups))
        for triggers in by_job(late):
            change, why = f"Resume {named(triggers)}", f"Someone paused {named(triggers)}."
            target = Target(place, triggers)
            if is_whole:
                change = f"Resume every trigger of the group {group}"
                why = f"The group {group} is paused, and so is each trigger added to it."
                target = whole
            finding = self.about(
                "queue-paused", standing, triggers, "is paused", "warning",
                details=(why,),
                next_step="Find out whether that is deliberate.",
                caused_by=cause.id if cause else None,
                repair=None if cause else self.repair("resume", change, target),
            )  # fmt: skip
            cause = (cause or finding) if is_whole else None
            yield replace(finding, queue_key=place.key(group))  # It does not halt the whole scheduler.

    def not_started(self, standing: Standing, waiting: list[Trigger], dangling: Finding | None) -> Iterator[Finding]:
        late = [trigger for trigger in waiting if self.is_late(trigger, standing)]
        if not waiting or self.may_have_just_run(standing, waiting):
            return
        dues = [self.since[standing.key_of(trigger)] for trigger in waiting]
        down = scheduler_down(self, standing, waiting, dues, late)
        if down:
            yield replace(down, caused_by=dangling.id if dangling else None)
        else:  # Quartz takes the earliest first, so only what a later tick has overtaken is no backlog.
            waiting = late = [t for t in late if t.next_due and t.next_due + SECOND < standing.front]
        cause = down or dangling
        for triggers in by_job(waiting):
            claim = standing.claims.get(triggers[0].name)
            detail = f"The node {claim.node} has claimed it, and has not started it." if claim else None
            finding = self.about(
                "overdue-task", standing, triggers, "is not started", "critical",
                details=non_empty(detail, None if down else f"Other triggers of {standing.name} have fired since."),
                next_step="" if cause or claim else suspicion(late[0]),
                caused_by=cause.id if cause else None,
                repair=claim and self.recovery(standing, claim),
            )  # fmt: skip
            cause = cause or (None if claim else finding)
            yield finding

    def may_have_just_run(self, standing: Standing, waiting: list[Trigger]) -> bool:
        """After a long run, a serial job's triggers are as late as the run was long, until the next misfire pass."""
        first = waiting[0]
        if not (first.is_serial and first.last_due and standing.lag) or standing.has_lost_its_nodes:
            return False
        limit = plain_limit(self.source, standing.job_name(first.job)) + standing.grace(first.job)
        is_alone = all(trigger.job == first.job and trigger.state == "WAITING" for trigger in waiting)
        return is_alone and self.is_late(first, standing) and self.now - first.last_due <= limit

    def recovery(self, standing: Standing, fired: Fired) -> Repair | None:
        """Running nodes recover only a peer that has a check-in."""
        if standing.live_nodes and fired.node not in standing.cluster.nodes and standing.owner_of(fired) == "dead":
            cluster, last_seen = standing.cluster, standing.last_seen[fired.node]
            target = Target(cluster.place, cluster.triggers[:1], fired, last_seen=last_seen)
            return self.repair("recover-node", f"Have Quartz recover the runs of the node {fired.node}", target)
        return None

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        node = self.fired[stuck.runs[0].id].node
        life = "still checks in" if stuck.runs[0].owner == "alive" else "does not check in, and may be dead"
        details = f"Its node, {node}, {life}. A job listener that threw leaves the same row, with no handler alive."
        return replace(finding, details=(*finding.details, details), next_step=f"If it does hang, restart {node}.")

    def abandoned(self, finding: Finding, stuck: StuckRuns) -> Finding:
        standing, fired = self.standings[stuck.queue.key], self.fired[stuck.runs[0].id]
        details = f"It started {self.ago(fired.at)} on the node {fired.node}, which does not check in."
        repair = self.recovery(standing, fired)
        step = f"Make sure that {fired.node} is gone." if repair else "Start a node, which takes the run back."
        return replace(finding, details=(details,), next_step=step, repair=repair)

    def missed(self, finding: Finding, missed: Missed) -> Finding:
        trigger = self.triggers[missed.schedule.key]
        if trigger.state == "COMPLETE":
            why = "Its trigger is COMPLETE before its end: the job threw an exception that unschedules it."
        elif missed.schedule.history.owed_since:
            why = "Quartz moved its fire time on without running it, as it does after a misfire."
        else:
            return finding
        return replace(finding, details=(why, *finding.details))

    def extra_run(self, schedule: Schedule) -> Repair:
        target = Target(self.standings[schedule.queue].cluster.place, [self.triggers[schedule.key]])
        return self.repair("run-now", f"Add a trigger that runs {schedule.name} once", target)


def by_job(triggers: list[Trigger]) -> list[list[Trigger]]:
    """Each trigger that repeats by itself, and a job's one-shots together."""
    return list(grouped(triggers, lambda t: (t.job, None if t.is_one_shot else t.name)).values())


def named(triggers: list[Trigger]) -> str:
    return f"the trigger {'.'.join(triggers[0].name)}" if len(triggers) == 1 else f"{len(triggers):,} triggers"
