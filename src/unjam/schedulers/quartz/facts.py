"""Quartz's triggers as facts for the core. A scheduler is a dispatcher, and a trigger that repeats is a schedule."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime

from unjam.base.clock import EPOCH, format_relative
from unjam.base.grouping import grouped
from unjam.base.text import listed
from unjam.model.facts import (
    ALWAYS,
    ActiveRun,
    Dispatcher,
    DueWork,
    Facts,
    Gap,
    Queue,
    Retention,
    Run,
    RunHistory,
    Schedule,
    Stop,
)
from unjam.schedulers.quartz.cluster_state import NORMAL_LAG, ClusterState
from unjam.schedulers.quartz.snapshot import EXTRA_RUN, FAILOVER, Cluster, Trigger

NO_TRIGGERS = "Quartz's tables hold no trigger. Check that the application uses this job store, and restart it."
NO_CADENCE = "Its schedule cannot be read. Have a JobListener check in, and give the job `cron` or `every`."


def facts_of(clusters: list[Cluster], now: datetime) -> Facts[list[Cluster]]:
    states = [ClusterState(cluster, now) for cluster in clusters]
    namesakes = Counter(state.name for state in states)
    names = {state.key: state.name if namesakes[state.name] == 1 else state.key for state in states}
    return Facts(
        now=now,
        checked=[],
        schedules=[schedule for state in states for schedule in schedules_of(state)],
        dispatchers=[dispatcher_of(state, names[state.key]) for state in states],
        queues=[group for state in states for group in paused_groups(state, names[state.key])],
        runs=[run for state in states for run in runs_of(state)],
        not_checked=[Gap(sentence) for state in states for sentence in blind_spots(state)],
        if_empty="" if any(cluster.triggers for cluster in clusters) else NO_TRIGGERS,
        hides_repairs=True,
        extra=clusters,
    )


def schedules_of(state: ClusterState) -> Iterator[Schedule]:
    triggers = state.cluster.triggers
    extra_runs = Counter(
        t.job for t in triggers if t.name[1].startswith(EXTRA_RUN) and (t.next_due or t.state == "ERROR")
    )
    for trigger in (trigger for trigger in triggers if not trigger.is_one_shot):
        passed, stop = state.passed_tick(trigger), stop_of(trigger, state)
        runs = [Run(outcome="sent", started=trigger.last_due)] * bool(trigger.last_due)
        runs += [Run(outcome="dropped", due=passed)] * bool(passed)
        yield Schedule(
            key=state.key_of(trigger),
            name=state.job_name(trigger.job),
            queue=state.paused_group_of(trigger) or state.key,
            cadence=trigger.cadence,
            next_due=None if stop else trigger.next_due,
            runs_left=trigger.runs_left,
            ends=trigger.end,
            stop=stop,
            history=RunHistory(runs=tuple(runs), retention=Retention(starts_since=ALWAYS)),
            extra_runs=extra_runs[trigger.job],
            lag=NORMAL_LAG,
            is_read=is_read(trigger, state),
            is_new=not (runs or state.is_due(trigger)) and trigger.cadence is not None,
            doubt="" if trigger.cadence else NO_CADENCE,
            is_permanent=False,
            is_serial=trigger.is_serial,
            can_run_now=not trigger.flaw,
        )


def is_read(trigger: Trigger, state: ClusterState) -> bool:
    """Whether it can be judged. With an unreadable cron, only a stop can be: standby keeps the fire time fresh."""
    if trigger.flaw or state.may_be_new(trigger):
        return False
    if not (trigger.cadence and trigger.cadence.problem) or stop_of(trigger, state):
        return True
    return state.is_late(trigger)


def stop_of(trigger: Trigger, state: ClusterState) -> Stop | None:
    if trigger.flaw:
        return None
    if trigger.next_due is None:
        return Stop(state="ended")
    if trigger.state in ("ERROR", "COMPLETE") or trigger.lacks:
        return Stop(state="broken", since=trigger.next_due)
    if not trigger.state.startswith("PAUSED") and state.starts_too_late(trigger):
        return Stop(state="broken", kind="trigger-parked", is_sure=False)
    is_paused = trigger.state.startswith("PAUSED") and not state.paused_group_of(trigger)
    return Stop(state="paused", since=trigger.next_due) if is_paused else None


def dispatcher_of(state: ClusterState, name: str) -> Dispatcher:
    cluster = state.cluster
    free = (t for t in cluster.triggers if not (t.state.startswith(("PAUSED", "ERROR")) or state.is_orphaned(t)))
    waiting = [t for t in free if not (t.lacks or t.name in cluster.moving or state.may_be_new(t))]
    # Misfires are still handled while runs take every thread, so one that is left shows another cause.
    should_move = (t for t in waiting if not (t.replays or state.is_behind_a_run(t)) and t.state != "COMPLETE")
    return Dispatcher(
        key=state.key,
        name=name,
        due=list(due_work(waiting, state)),
        front=state.front,
        liveness="dead" if state.has_lost_its_nodes else "alive" if state.live_nodes else "unknown",
        last_seen=state.last_start if state.last_start > EPOCH else None,
        is_moving=bool(cluster.moving),
        is_held_by_oldest=True,  # The pass over the misfired triggers stops at one that it cannot load.
        may_be_full=not any(map(state.is_late, should_move)),
    )


def paused_groups(state: ClusterState, name: str) -> Iterator[Queue]:
    for key, triggers in grouped(state.cluster.triggers, state.paused_group_of).items():
        if key:
            due = list(due_work(triggers, state))
            yield Queue(key=key, name=name, due=due, stop=Stop(state="paused", kind="queue-paused"))


def due_work(triggers: Iterable[Trigger], state: ClusterState) -> Iterator[DueWork]:
    for trigger in triggers:
        if since := state.waits_since(trigger):
            key, name = state.key_of(trigger), state.job_name(trigger.job)
            yield DueWork(id=key, job=name, schedule=None if trigger.is_one_shot else key, since=since, lag=NORMAL_LAG)


def runs_of(state: ClusterState) -> Iterator[ActiveRun]:
    repeating = {trigger.name: trigger for trigger in state.cluster.triggers if not trigger.is_one_shot}
    serial = {trigger.job: trigger for trigger in reversed(repeating.values()) if trigger.is_serial}
    for fired in state.cluster.fired:
        if fired.job:
            trigger, owner = repeating.get(fired.trigger) or serial.get(fired.job), state.owner_of(fired)
            yield ActiveRun(
                id=state.cluster.place.key(fired.id),
                job=state.job_name(fired.job),
                schedule=state.key_of(trigger) if trigger else None,
                queue=state.key,
                started=fired.at,
                due=fired.due,
                owner=owner,
                owner_seen=state.last_sign_of(fired.node) if owner == "dead" else None,
                holds="schedule" if owner == "dead" and fired.job in serial else "slot",
                scope=state.key_of(trigger) if trigger else "",
            )


def blind_spots(state: ClusterState) -> Iterator[str]:
    triggers = [trigger for trigger in state.cluster.triggers if trigger.next_due and not trigger.is_one_shot]
    if names := sorted({state.job_name(trigger.job) for trigger in triggers if not trigger.is_regular}):
        yield f"A skipped run is not noticed for {listed(names, 5)}: unjam cannot work out such a trigger's times."
    unread = [f"the trigger {'.'.join(t.name)} ({t.flaw})" for t in state.cluster.triggers if t.flaw]
    unread += (f"the check-in of {name} ({flaw})" for name, flaw in state.cluster.unread_nodes.items())
    if unread:
        yield f"Could not read {listed(unread, 5)}."
    if names := sorted({state.job_name(trigger.job) for trigger in triggers if state.may_be_new(trigger)}):
        yield (
            f"Could not check {listed(names, 5)}: the trigger is late and has never fired, but may be new. "
            "If it is still listed in two minutes, look in the application's log for a job that cannot be loaded."
        )
    if state.cluster.skew <= FAILOVER:
        yield from state.wrong_clocks()
    if state.has_lost_its_nodes and state.last_check_in:
        since = format_relative(state.last_check_in, state.now)
        yield f"No node of {state.name} has checked in since {since}. If it is still clustered, nothing will start."
    elif triggers and not state.cluster.nodes and state.now - state.last_start > NORMAL_LAG:
        yield f"No node of {state.name} checks in, so only a late trigger would show that it is down."
