"""Why a trigger does not fire, and Quartz's advice on runs that hang or have lost their node."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from unjam.base.clock import format_duration, format_moment
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed, non_empty
from unjam.health.rules import Halt, Missed, Overdue, Rules, StuckRuns
from unjam.model.facts import Schedule
from unjam.model.repair import Repair
from unjam.model.report import Finding, Severity
from unjam.schedulers.quartz.cluster_state import NORMAL_LAG, ClusterState
from unjam.schedulers.quartz.snapshot import ALL_GROUPS, FAILOVER, RECOVERING, Cluster, Fired, Location, Trigger

NOTICED = "No write wakes Quartz: a node notices within 30s, or within two minutes if the trigger has misfired."
POLICY = "Each trigger's misfire policy decides whether missed ticks run."
UNTRIED = "unjam's repairs have not been tested against Quartz.NET."
SKIPS = (
    "Its misfire policy drops a late tick. Have it fire instead, with withMisfireHandlingInstructionFireAndProceed() "
    "or, for a simple trigger, withMisfireHandlingInstructionFireNow(). More threads or a longer misfireThreshold "
    "make misfires rarer."
)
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
    def states(self) -> dict[str | None, ClusterState]:
        return {cluster.place.key(): ClusterState(cluster, self.now) for cluster in self.facts.extra}

    @cached_property
    def triggers(self) -> dict[str, Trigger]:
        return {s.key_of(trigger): trigger for s in self.states.values() for trigger in s.cluster.triggers}

    @cached_property
    def fired(self) -> dict[str, Fired]:
        return {cluster.place.key(fired.id): fired for cluster in self.facts.extra for fired in cluster.fired}

    def state_of(self, trigger_key: str) -> ClusterState:
        return next(state for key, state in self.states.items() if trigger_key.startswith(f"{key}/"))

    def own_findings(self) -> Iterator[Finding]:
        for state in self.states.values():
            triggers = grouped(state.cluster.triggers, lambda trigger: trigger.state == "ERROR")
            others = [trigger for trigger in triggers.get(False, ()) if trigger.state != "COMPLETE"]
            blocked = [t for t in others if not t.lacks and state.is_orphaned(t) and self.is_late(t, state)]
            yield from (self.dangling(state, each) for each in by_job([t for t in others if t.lacks]))
            yield from (self.in_error(state, each) for each in by_job(triggers.get(True, [])))
            yield from (self.blocked(state, each) for each in by_job(blocked))
            if state.skew > FAILOVER:
                yield self.clock_skew(state)

    def is_late(self, trigger: Trigger, state: ClusterState) -> bool:
        """By its next fire time, which a scheduler that starts nothing may still keep fresh."""
        due = self.not_before_repair(state.key_of(trigger), trigger.next_due or self.now)
        grace = self.source.grace_for(state.job_name(trigger.job), state.name) + self.source.lag_or(NORMAL_LAG)
        return self.now - due > grace and trigger.name not in state.cluster.moving

    def proof_step(self, schedule: Schedule) -> str:
        return 'Quartz keeps no outcomes. Have a JobListener check in, or set proof = "start" to accept a start.'

    def about(
        self, kind: str, state: ClusterState, triggers: list[Trigger], what: str, severity: Severity, **fields: Any
    ) -> Finding:
        """`triggers` are one that repeats, or a job's one-shots."""
        first, key = triggers[0], state.key_of(triggers[0])
        job, since = state.job_name(first.job), state.waits_since(first)
        missed = since and self.missed_runs(self.schedules.get(key), since)
        return self.finding(
            kind,
            severity,
            queue=state.key,
            job=job,
            job_key=None if first.is_one_shot else key,
            scope="" if first.is_one_shot else key,
            count=len(triggers),
            ids=map(state.key_of, triggers),
            since=since,
            summary=f"{job} {what}"
            + (f": due {self.ago(since)}" if since else "")
            + (f", {counted(missed, 'run')} missed" if missed else ""),
            evidence={**evidence_of(first), "due": since},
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

    def dangling(self, state: ClusterState, triggers: list[Trigger]) -> Finding:
        lacks, target = triggers[0].lacks, Target(state.cluster.place, triggers)
        risk = "Its calendar may be added again." if any(each.lacks == "calendar" for each in triggers) else ""
        return self.about(
            "dangling-reference", state, triggers, f"has a trigger whose {lacks} is gone", "critical",
            details=(f"Quartz cannot load {named(triggers)}, and that can hold up the triggers behind it.",),
            repair=self.repair("set-aside", f"Set {named(triggers)} to ERROR", target, is_safe=True, risk=risk),
        )  # fmt: skip

    def in_error(self, state: ClusterState, triggers: list[Trigger]) -> Finding:
        first, sound = triggers[0], [trigger for trigger in triggers if trigger.next_due and not trigger.lacks]
        unloaded = f"A node could not load or build {first.job_class}, or could not read its job data."
        cause = f"Its {first.lacks} is gone." if first.lacks else unloaded
        step = "Make sure that every node can build the job." if sound else "The application must schedule it again."
        target = Target(state.cluster.place, sound)
        return self.about(
            "trigger-error", state, triggers, "is in ERROR", "warning" if first.is_one_shot else "critical",
            details=(cause, f"No restart resets {named(triggers)}."),
            next_step=step,
            repair=self.repair("reset-trigger", f"Reset {named(sound)}", target) if sound else None,
        )  # fmt: skip

    def blocked(self, state: ClusterState, triggers: list[Trigger]) -> Finding:
        replays = any(trigger.replays and not trigger.is_one_shot for trigger in triggers)
        risk = "It ignores misfires, so every missed tick runs at once." if replays else ""
        target = Target(state.cluster.place, triggers)
        return self.about(
            "trigger-blocked", state, triggers, f"is {triggers[0].state} for good", "critical",
            details=(f"No fired row belongs to {named(triggers)} or its job, so no node will release it.",),
            repair=self.repair("release-trigger", f"Release {named(triggers)}", target, is_safe=True, risk=risk),
        )  # fmt: skip

    def clock_skew(self, state: ClusterState) -> Finding:
        slow, *_, fast = sorted(state.leads, key=state.leads.__getitem__)
        # With less, it depends on when each checks in. Quartz.NET's allowance is a setting.
        is_sure = state.skew > state.cluster.nodes[slow].interval + FAILOVER
        is_sure &= not any(trigger.is_dotnet for trigger in state.cluster.triggers)
        again = (f for f in state.cluster.fired if f.trigger[0] == RECOVERING and f"_{slow}_" in f.trigger[1])
        jobs = sorted({state.job_name(fired.job) for fired in again if fired.job})
        return self.finding(
            "clock-skew",
            "critical" if is_sure else "warning",
            queue=state.key,
            summary=f"The clock of {slow} is {format_duration(state.skew)} behind that of {fast}: jobs can run twice",
            details=non_empty(
                f"{slow} is alive. Its check-ins look old, so {fast} {'takes' if is_sure else 'may take'} it for dead, "
                "frees its serial jobs, and starts its runs again where the job requests recovery.",
                f"Started again, and perhaps still running on {slow}: {listed(jobs)}." if jobs else None,
                *state.wrong_clocks(),
            ),
            evidence={"clock_lead_seconds": {name: round(lead.total_seconds()) for name, lead in state.leads.items()}},
            next_step="Set the wrong clock right, or stop that node.",
        )

    def stopped(self, finding: Finding, schedule: Schedule) -> Finding:
        trigger = self.triggers[schedule.key]
        if finding.kind == "trigger-parked":
            return replace(
                finding,
                summary=f"{schedule.name} will not fire before {trigger.start:%Y-%m-%d}",
                details=(
                    f"The start time of {named([trigger])} is {format_moment(trigger.start)}, over a year past the "
                    f"next match of {schedule.cadence}.",
                ),
                evidence={**evidence_of(trigger), "start": trigger.start},
                next_step="Schedule it again with a start of now. If it is parked on purpose, pause it instead.",
            )
        target = Target(self.states[schedule.queue].cluster.place, [trigger])
        repair = self.repair("resume", f"Resume {named([trigger])}", target)
        return replace(finding, ids=(schedule.key,), details=(f"Someone paused {named([trigger])}.",), repair=repair)

    def halted(self, finding: Finding, halt: Halt) -> Finding:
        state, waiting = self.state_of(halt.work[0].id), [self.triggers[work.id] for work in halt.work]
        if finding.kind == "queue-paused":
            return self.paused_group(finding, state, waiting[0].name[0])
        why, step = self.why_down(state, [trigger for trigger in waiting if self.is_late(trigger, state)])
        repairs = (self.recovery(state, state.claims[t.name]) for t in waiting if t.name in state.claims)
        return replace(
            finding,
            details=(why, *state.wrong_clocks(), *finding.details),
            evidence={**finding.evidence, "live_nodes": state.live_nodes, "last_check_in": state.last_check_in},
            next_step=step,
            repair=next(filter(None, repairs), None),
        )

    def paused_group(self, finding: Finding, state: ClusterState, group: str) -> Finding:
        members = [trigger for trigger in state.groups[group] if trigger.state.startswith("PAUSED")]
        target = Target(state.cluster.place, members, groups=tuple(sorted({group, ALL_GROUPS} & state.paused_groups)))
        return replace(
            finding,
            scope=group,
            summary=f"The group {group} of {state.name} is paused, with {counted(finding.count, 'trigger')} due",
            details=("Each trigger that is added to it is paused too.", *finding.details),
            repair=self.repair("resume", f"Resume every trigger of the group {group}", target),
        )

    def why_down(self, state: ClusterState, late: list[Trigger]) -> tuple[str, str]:
        """The evidence, and the next step. `late` are the triggers whose next fire time is no longer moved on."""
        nodes = f"{listed(state.live_nodes)} still checks in" if state.live_nodes else "No node checks in"
        running = sorted({run.job or "" for run in self.facts.runs if run.queue == state.key and run.owner != "dead"})
        if state.has_lost_its_nodes and state.last_check_in:
            return f"Its last node checked in {self.ago(state.last_check_in)}.", "Start the application."
        if state.live_nodes and any(trigger.name in state.claims for trigger in late):
            step = "Look for an open transaction that holds the row TRIGGER_ACCESS in the LOCKS table, and end it."
            return f"{nodes}, and a trigger is claimed and not fired.", step
        if running and (state.live_nodes or not late):
            return f"{nodes}. Runs of {listed(running)} may take every thread.", "Restart the nodes that run them."
        if not late:
            return (
                "Fire times move on and nothing fires, as in standby.",
                "Call start() on the scheduler, or restart it.",
            )
        if state.live_nodes:
            return f"{nodes}.", f"See whether it is in standby. {suspicion(late[0])}"
        why = f"{nodes}, as when it is not clustered."
        if not any(trigger.last_due for trigger in late):
            why += " No late trigger has ever fired. One that was just made with an old start looks so for a minute."
        return why, f"Start the application. If it is up: {suspicion(late[0])}"

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        state, trigger = self.states[overdue.queue.key], self.triggers[overdue.work[0].id]
        claim, oldest = state.claims.get(trigger.name), min(overdue.queue.due, key=lambda work: work.since)
        claimed = f"The node {claim.node} has claimed it, and has not started it." if claim else None
        return replace(
            finding,
            scope=finding.job_key or "",
            details=non_empty(claimed, f"Other triggers of {state.name} have fired since.", *state.wrong_clocks()),
            evidence={**finding.evidence, **evidence_of(trigger)},
            next_step="" if claim else suspicion(self.triggers[oldest.id]),
            repair=self.recovery(state, claim) if claim else None,
        )

    def recovery(self, state: ClusterState, fired: Fired) -> Repair | None:
        """Running nodes recover only a peer that has a check-in."""
        cluster, last_seen = state.cluster, state.last_seen[fired.node]
        is_silent = self.now - last_seen > self.source.grace_for(None, state.name)
        if state.live_nodes and fired.node not in {*cluster.nodes, *cluster.unread_nodes} and is_silent:
            target = Target(cluster.place, cluster.triggers[:1], fired, last_seen=last_seen)
            return self.repair("recover-node", f"Have Quartz recover the runs of the node {fired.node}", target)
        return None

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        node = self.fired[stuck.runs[0].id].node
        life = "still checks in" if stuck.runs[0].owner == "alive" else "does not check in, and may be dead"
        details = f"Its node, {node}, {life}. A job listener that threw leaves the same row, with no handler alive."
        return replace(finding, details=(*finding.details, details), next_step=f"If it does hang, restart {node}.")

    def abandoned(self, finding: Finding, stuck: StuckRuns) -> Finding:
        state, fired = self.states[stuck.queue.key], self.fired[stuck.runs[0].id]
        details = f"It started {self.ago(fired.at)} on the node {fired.node}, which does not check in."
        repair = self.recovery(state, fired)
        step = f"Make sure that {fired.node} is gone." if repair else "Start a node, which takes the run back."
        return replace(finding, details=(details,), next_step=step, repair=repair)

    def missed(self, finding: Finding, missed: Missed) -> Finding:
        trigger = self.triggers[missed.schedule.key]
        if trigger.state == "COMPLETE":
            why = "Its trigger is COMPLETE before its end: the job threw an exception that unschedules it."
        elif any(run.outcome == "dropped" for run in missed.schedule.history.runs):
            why = "Quartz moved its fire time on without running it, as it does after a misfire."
            finding = replace(finding, lasting_fix=SKIPS) if trigger.skips else finding
        else:
            return finding
        return replace(finding, details=(why, *finding.details))

    def extra_run(self, schedule: Schedule) -> Repair:
        target = Target(self.state_of(schedule.key).cluster.place, [self.triggers[schedule.key]])
        return self.repair("run-now", f"Add a trigger that runs {schedule.name} once", target)


def by_job(triggers: list[Trigger]) -> list[list[Trigger]]:
    """Each trigger that repeats by itself, and a job's one-shots together."""
    return list(grouped(triggers, lambda t: (t.job, None if t.is_one_shot else t.name)).values())


def named(triggers: list[Trigger]) -> str:
    return f"the trigger {'.'.join(triggers[0].name)}" if len(triggers) == 1 else f"{len(triggers):,} triggers"


def evidence_of(trigger: Trigger) -> dict[str, str]:
    return {"trigger": ".".join(trigger.name), "state": trigger.state, "class": trigger.job_class}


def suspicion(oldest: Trigger) -> str:
    what = f"the class {oldest.job_class} or to read its job data"
    return f"Look in the application's log for a failure to load {what}. Either holds up misfires."
