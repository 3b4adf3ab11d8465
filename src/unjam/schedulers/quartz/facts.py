"""Quartz's triggers as facts for the core. A scheduler is a queue, and a trigger that repeats is a schedule."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from unjam.base.clock import format_relative
from unjam.base.text import listed
from unjam.model.facts import NO_LAG, ActiveRun, DueWork, Facts, Gap, Queue, RunHistory, Schedule
from unjam.schedulers.quartz.snapshot import EXTRA_RUN, Cluster, Trigger
from unjam.schedulers.quartz.standing import Standing
from unjam.settings.source import Source


def facts_of(clusters: list[Cluster], source: Source, now: datetime) -> Facts[list[Cluster]]:
    standings = [Standing(cluster, source, now) for cluster in clusters]
    names = Counter(standing.name for standing in standings)
    return Facts(
        now=now,
        checked=[],
        schedules=[schedule for standing in standings for schedule in schedules_of(standing)],
        runs=[run for standing in standings for run in runs_of(standing)],
        # Nothing here waits in line, so Quartz's own rules say why a trigger is late, and not the core's.
        queues=[
            Queue(key=s.key, name=s.name if names[s.name] == 1 else s.key, due=list(due_work(s)), last_moved=now)
            for s in standings
        ],
        not_checked=[Gap(sentence) for standing in standings for sentence in blind_spots(standing)],
        hides_repairs=True,
        extra=clusters,
    )


def schedules_of(standing: Standing) -> Iterator[Schedule]:
    triggers = standing.cluster.triggers
    extra_runs = Counter(
        t.job for t in triggers if t.name[1].startswith(EXTRA_RUN) and (t.next_due or t.state == "ERROR")
    )
    for trigger in (trigger for trigger in triggers if not trigger.is_one_shot):
        name, lag = standing.job_name(trigger.job), standing.lag
        if lag and trigger.is_serial:  # A long run that has just ended leaves no trace but its late trigger.
            lag += standing.source.max_runtime_for(name, standing.name) or NO_LAG
        is_broken = trigger.state in ("ERROR", "COMPLETE") or trigger.lacks
        passed = standing.passed_tick(trigger)
        yield Schedule(
            key=standing.key_of(trigger),
            name=name,
            queue=standing.key,
            cadence=trigger.cadence,
            state="ended" if trigger.next_due is None else "broken" if is_broken else "active",
            next_due=trigger.next_due,
            is_new=trigger.last_due is None and not passed,
            extra_runs=extra_runs[trigger.job],
            lag=lag,
            history=RunHistory(keeps="starts", last_start=trigger.last_due, owed_since=passed),
            is_permanent=False,
            can_run_now=True,
        )


def runs_of(standing: Standing) -> Iterator[ActiveRun]:
    repeating = {trigger.name: trigger for trigger in standing.cluster.triggers if not trigger.is_one_shot}
    serial = {trigger.job: trigger for trigger in reversed(repeating.values()) if trigger.is_serial}
    for fired in standing.cluster.fired:
        if fired.job:
            trigger, owner = repeating.get(fired.trigger) or serial.get(fired.job), standing.owner_of(fired)
            yield ActiveRun(
                id=standing.cluster.place.key(fired.id),
                job=standing.job_name(fired.job),
                schedule=standing.key_of(trigger) if trigger else None,
                queue=standing.key,
                started=fired.at,
                due=fired.due,
                owner=owner,
                holds="schedule" if owner == "dead" and fired.job in serial else "slot",
                scope=standing.key_of(trigger) if trigger else "",
            )


def due_work(standing: Standing) -> Iterator[DueWork]:
    for trigger in standing.cluster.triggers:
        if (since := waits_since(trigger, standing)) and not standing.is_behind_a_run(trigger):
            key, name, lag = standing.key_of(trigger), standing.job_name(trigger.job), standing.lag
            yield DueWork(id=key, job=name, schedule=None if trigger.is_one_shot else key, since=since, lag=lag)


def waits_since(trigger: Trigger, standing: Standing) -> datetime | None:
    """One tick that its misfire policy has skipped is over, and does not wait."""
    passed, next_due, cadence = standing.passed_tick(trigger), trigger.next_due, trigger.cadence
    if next_due is None or trigger.state == "COMPLETE":
        return None
    if trigger.name in standing.claims:  # A node is about to fire it, whatever it has missed.
        passed = None
    if standing.is_due(trigger):
        return passed or next_due
    second = cadence.next_after(passed) if cadence and passed else None
    return passed if second and second < next_due else None


def blind_spots(standing: Standing) -> Iterator[str]:
    triggers = [trigger for trigger in standing.cluster.triggers if trigger.next_due and not trigger.is_one_shot]
    if names := sorted({standing.job_name(trigger.job) for trigger in triggers if not trigger.is_regular}):
        yield (
            f"Quartz's calendars and its daily, monthly and custom triggers are not worked out, so a tick that it "
            f"skips is not noticed for {listed(names, 5)}."
        )
    if standing.has_lost_its_nodes and standing.last_check_in:
        yield (
            f"No node of {standing.name} has checked in since {format_relative(standing.last_check_in, standing.now)}: "
            "unless clustering was turned off, nothing will start."
        )
    elif (
        triggers and not standing.cluster.nodes and standing.now - standing.last_start > standing.grace(triggers[0].job)
    ):
        yield f"No node of {standing.name} checks in, so only a late trigger would show that it is down."
