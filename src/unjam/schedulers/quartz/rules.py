"""Why a trigger does not fire, and Quartz's advice on runs that hang or have lost their node."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from unjam.base.clock import format_duration, format_moment
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed, non_empty
from unjam.health.rules import Halt, Missed, Overdue, Rules, StuckRuns
from unjam.model.facts import Schedule
from unjam.model.repair import Repair
from unjam.model.report import Finding
from unjam.schedulers.quartz.cluster_state import NORMAL_LAG, ClusterState
from unjam.schedulers.quartz.snapshot import ALL_GROUPS, FAILOVER, RECOVERING, Cluster, Fired, Target, Trigger

NOTICED = "Quartz may take 30s to notice, or two minutes if the trigger has misfired."
POLICY = "Each trigger's misfire policy decides whether it catches up on missed runs."
UNTRIED = "unjam's repairs have not been tested with Quartz.NET."
SKIPS = (
    "Change its misfire policy, which drops a late run: use withMisfireHandlingInstructionFireAndProceed() "
    "or, for a simple trigger, withMisfireHandlingInstructionFireNow(). More threads or a longer misfireThreshold "
    "make misfires rarer."
)
STAKES = {
    "release-trigger": f"No node holds the trigger or runs its job. {POLICY}",
    "reset-trigger": "If a node still lacks the class, that can block every misfired trigger.",
    "set-aside": "It cannot fire as it is. Its row and its data are kept.",
    "resume": f"The pause may be deliberate. {POLICY}",
    "recover-node": (
        "If that node is alive, its jobs may run twice at once. Quartz starts its runs again where the job requests "
        "recovery, and drops the others, one-shots too. There is no undo once a node has acted."
    ),
    "run-now": "It runs with the data of the job and of this trigger, even if the schedule is paused.",
}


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
            in_error = [t for t in state.cluster.triggers if t.state == "ERROR"]
            others = [t for t in state.cluster.triggers if t.state not in ("ERROR", "COMPLETE")]
            blocked = [t for t in others if not t.lacks and state.is_orphaned(t) and self.is_late(t, state)]
            yield from (self.dangling(state, each) for each in by_job([t for t in others if t.lacks]))
            yield from (self.in_error(state, each) for each in by_job(in_error))
            yield from (self.blocked(state, each) for each in by_job(blocked))
            if state.cluster.skew > FAILOVER:
                yield self.clock_skew(state)

    def is_late(self, trigger: Trigger, state: ClusterState) -> bool:
        """Whether its next fire time is past the grace. A scheduler in standby still keeps that time fresh."""
        due = self.not_before_repair(state.key_of(trigger), trigger.next_due or self.now)
        grace = self.source.grace_for(state.job_name(trigger.job), state.name) + self.source.lag_or(NORMAL_LAG)
        return self.now - due > grace and trigger.name not in state.cluster.moving

    def proof_step(self, schedule: Schedule) -> str:
        return 'Quartz keeps no outcomes. Have a JobListener check in, or set proof = "start" to accept a start.'

    def about(self, state: ClusterState, triggers: list[Trigger], what: str) -> dict[str, Any]:
        """Returns the subject and the summary of a finding on one repeating trigger, or on a job's one-shots."""
        first, key = triggers[0], state.key_of(triggers[0])
        job, since = state.job_name(first.job), state.waits_since(first)
        missed = since and self.missed_runs(self.schedules.get(key), since)
        due = f": due {self.ago(since)}" if since else ""
        return {
            "queue": state.key,
            "job": job,
            "job_key": None if first.is_one_shot else key,
            "scope": "" if first.is_one_shot else key,
            "count": len(triggers),
            "ids": map(state.key_of, triggers),
            "since": since,
            "summary": f"{job} {what}{due}" + (f", {counted(missed, 'run')} missed" if missed else ""),
            "evidence": {**evidence_of(first), "due": since},
        }

    def dangling(self, state: ClusterState, triggers: list[Trigger]) -> Finding:
        risk = "Its calendar may be added again." if any(each.lacks == "calendar" for each in triggers) else ""
        target = Target(state.cluster, triggers)
        return self.finding(
            "dangling-reference",
            "critical",
            **self.about(state, triggers, f"has a trigger whose {triggers[0].lacks} is gone"),
            details=(f"Quartz cannot load {named(triggers)}, and that can block the triggers behind it.",),
            repair=repair_of("set-aside", f"Set {named(triggers)} to ERROR", target, is_safe=True, risk=risk),
        )

    def in_error(self, state: ClusterState, triggers: list[Trigger]) -> Finding:
        first, sound = triggers[0], [trigger for trigger in triggers if trigger.next_due and not trigger.lacks]
        unloaded = f"A node could not load or build {first.job_class}, or could not read its job data."
        cause = f"Its {first.lacks} is gone." if first.lacks else unloaded
        return self.finding(
            "trigger-error",
            "warning" if first.is_one_shot else "critical",
            **self.about(state, triggers, "is in ERROR"),
            details=(cause, f"A restart does not reset {named(triggers)}."),
            next_step="Make sure that every node can build the job." if sound else "Schedule the job again.",
            repair=repair_of("reset-trigger", f"Reset {named(sound)}", Target(state.cluster, sound)) if sound else None,
        )

    def blocked(self, state: ClusterState, triggers: list[Trigger]) -> Finding:
        replays = any(trigger.replays and not trigger.is_one_shot for trigger in triggers)
        risk = "It ignores misfires, so all its missed runs start at once." if replays else ""
        target = Target(state.cluster, triggers)
        return self.finding(
            "trigger-blocked",
            "critical",
            **self.about(state, triggers, f"is permanently {triggers[0].state}"),
            details=(f"No node holds {named(triggers)} or runs its job, so none will release it.",),
            repair=repair_of("release-trigger", f"Release {named(triggers)}", target, is_safe=True, risk=risk),
        )

    def clock_skew(self, state: ClusterState) -> Finding:
        leads, skew = state.cluster.leads, state.cluster.skew
        slow, *_, fast = sorted(leads, key=leads.__getitem__)
        # With less, it depends on when each checks in. Quartz.NET's allowance is a setting.
        is_sure = skew > state.cluster.nodes[slow].interval + FAILOVER and not state.cluster.is_dotnet
        again = (f for f in state.cluster.fired if f.trigger[0] == RECOVERING and f"_{slow}_" in f.trigger[1])
        jobs = sorted({state.job_name(fired.job) for fired in again if fired.job})
        return self.finding(
            "clock-skew",
            "critical" if is_sure else "warning",
            queue=state.key,
            summary=f"The clock of {slow} is {format_duration(skew)} behind that of {fast}: jobs can run twice",
            details=non_empty(
                f"{slow} is alive. Its check-ins look old, so {fast} {'will' if is_sure else 'may'} treat it as dead: "
                "free its serial jobs, and start its runs again where the job requests recovery.",
                f"Started again, and perhaps still running on {slow}: {listed(jobs)}." if jobs else None,
                *state.wrong_clocks(),
            ),
            evidence={"clock_lead_seconds": {name: round(lead.total_seconds()) for name, lead in leads.items()}},
            next_step="Correct the wrong clock, or stop that node.",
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
                next_step="Schedule it again with a start of now. If it should not run yet, pause it instead.",
            )
        repair = repair_of(
            "resume", f"Resume {named([trigger])}", Target(self.states[schedule.queue].cluster, [trigger])
        )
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
        paused = sorted({group, ALL_GROUPS}.intersection(state.cluster.paused_groups))
        members = [t for t in state.cluster.triggers if t.name[0] == group and t.state.startswith("PAUSED")]
        target = Target(state.cluster, members, paused)
        return replace(
            finding,
            scope=group,
            summary=f"The group {group} of {state.name} is paused, with {counted(finding.count, 'trigger')} due",
            details=("Each trigger that is added to it is paused too.", *finding.details),
            repair=repair_of("resume", f"Resume every trigger of the group {group}", target),
        )

    def why_down(self, state: ClusterState, late: list[Trigger]) -> tuple[str, str]:
        """Returns the evidence and the next step. `late` are the triggers whose next fire time no longer advances."""
        nodes = f"{listed(state.live_nodes)} still checks in" if state.live_nodes else "No node checks in"
        running = sorted({run.job or "" for run in self.facts.runs if run.queue == state.key and run.owner != "dead"})
        if state.has_lost_its_nodes and state.last_check_in:
            return f"Its last node checked in {self.ago(state.last_check_in)}.", "Start the application."
        if state.live_nodes and any(trigger.name in state.claims for trigger in late):
            step = "Look for an open transaction that holds the row TRIGGER_ACCESS in the LOCKS table, and end it."
            return f"{nodes}, and a node has taken a trigger but not fired it.", step
        if running and (state.live_nodes or not late):
            return f"{nodes}. Runs of {listed(running)} may take every thread.", "Restart the nodes that run them."
        if not late:
            return "Fire times advance, but nothing runs, as in standby.", "Call its start(), or restart it."
        if state.live_nodes:
            return f"{nodes}.", f"Check whether it is in standby. {load_failure_step(late[0])}"
        why = f"{nodes}, which is normal without clustering."
        if not any(trigger.last_due for trigger in late):
            why += " No late trigger has ever fired. A new one with an old start time looks late for a minute."
        return why, f"Start the application. If it is up: {load_failure_step(late[0])}"

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        state, trigger = self.states[overdue.queue.key], self.triggers[overdue.work[0].id]
        claim, oldest = state.claims.get(trigger.name), min(overdue.queue.due, key=lambda work: work.since)
        claimed = f"The node {claim.node} has taken it, but has not started it." if claim else None
        return replace(
            finding,
            scope=finding.job_key or "",
            details=non_empty(claimed, f"Other triggers of {state.name} have fired since.", *state.wrong_clocks()),
            evidence={**finding.evidence, **evidence_of(trigger)},
            next_step=f"Check that {claim.node} is still running."
            if claim
            else load_failure_step(self.triggers[oldest.id]),
            repair=self.recovery(state, claim) if claim else None,
        )

    def recovery(self, state: ClusterState, fired: Fired) -> Repair | None:
        """Offers to recover a silent node that never checked in. Quartz itself only recovers those that did."""
        cluster, last_seen = state.cluster, state.last_seen[fired.node]
        is_silent = self.now - last_seen > self.source.grace_for(None, state.name)
        if not (state.live_nodes and is_silent) or fired.node in {*cluster.nodes, *cluster.unread_nodes}:
            return None
        target = Target(cluster, lost=fired)
        return repair_of("recover-node", f"Have Quartz recover the runs of the node {fired.node}", target)

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        node = self.fired[stuck.runs[0].id].node
        life = "still checks in" if stuck.runs[0].owner == "alive" else "does not check in, and may be dead"
        details = f"Its node, {node}, {life}. It looks the same if a job listener threw an exception."
        return replace(finding, details=(*finding.details, details), next_step=f"If it does hang, restart {node}.")

    def abandoned(self, finding: Finding, stuck: StuckRuns) -> Finding:
        state, fired = self.states[stuck.queue.key], self.fired[stuck.runs[0].id]
        details = f"It started {self.ago(fired.at)} on the node {fired.node}, which does not check in."
        repair = self.recovery(state, fired)
        step = f"Make sure that {fired.node} is gone." if repair else "Start a node, which recovers the run."
        return replace(finding, details=(details,), next_step=step, repair=repair)

    def missed(self, finding: Finding, missed: Missed) -> Finding:
        key, state = missed.schedule.key, self.state_of(missed.schedule.key)
        trigger = self.triggers[key]
        if state.is_behind_a_run(trigger):
            why = "The job is serial (@DisallowConcurrentExecution), so nothing starts while it runs."
            step = "If it hangs, restart its node. If such a long run is normal, set the job's max_runtime."
        elif trigger.state == "COMPLETE":
            why = "Its trigger is COMPLETE before its end: the job threw an exception that unschedules it."
            step = "Look for that exception in the application's log, then schedule the job again."
        elif state.passed_tick(trigger):
            why, step = "Quartz advanced its fire time without running it, as it does after a misfire.", ""
            finding = replace(finding, lasting_fix=SKIPS) if trigger.skips else finding
        else:
            return finding
        return replace(finding, details=(why, *finding.details), next_step=finding.next_step or step)

    def extra_run(self, schedule: Schedule) -> Repair:
        target = Target(self.state_of(schedule.key).cluster, [self.triggers[schedule.key]])
        return repair_of("run-now", f"Add a trigger that runs {schedule.name} once", target)


def repair_of(action: str, change: str, target: Target, *, is_safe: bool = False, risk: str = "") -> Repair:
    """Builds a repair. A `risk`, or Quartz.NET, makes a safe one need confirming."""
    risks = non_empty(risk, UNTRIED if target.cluster.is_dotnet else None)
    return Repair(
        action=action,
        safety="safe" if is_safe and not risks else "confirm",
        change=change,
        stakes=" ".join((STAKES[action], *risks)),
        outcome="queued" if action == "run-now" else "repaired",
        afterwards="The application must schedule it again." if action == "set-aside" else NOTICED,
        target=target,
    )


def by_job(triggers: list[Trigger]) -> list[list[Trigger]]:
    """Groups a job's one-shots together, and leaves each repeating trigger alone."""
    return list(grouped(triggers, lambda t: (t.job, None if t.is_one_shot else t.name)).values())


def named(triggers: list[Trigger]) -> str:
    return f"the trigger {'.'.join(triggers[0].name)}" if len(triggers) == 1 else f"{len(triggers):,} triggers"


def evidence_of(trigger: Trigger) -> dict[str, str]:
    return {"trigger": ".".join(trigger.name), "state": trigger.state, "class": trigger.job_class}


def load_failure_step(oldest: Trigger) -> str:
    what = f"the class {oldest.job_class} or to read its job data"
    return f"Look in the application's log for a failure to load {what}. Either blocks misfired triggers."
