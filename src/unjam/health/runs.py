"""Runs that hang, and runs whose owner is dead."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from unjam.base.clock import latest
from unjam.base.grouping import grouped
from unjam.base.text import counted
from unjam.health.limits import MANY_INTERVALS, Limit, describe_limit, is_usual
from unjam.health.rules import Rules, StuckRuns, advised
from unjam.model.facts import ActiveRun, Dispatcher, Place
from unjam.model.report import Finding, Severity

STARVING_CRITICAL = timedelta(minutes=15)
RUNNING_CRITICAL = timedelta(minutes=60)
CRITICAL_AFTER_LIMITS = 4


def is_stuck(run: ActiveRun, rules: Rules[Any]) -> bool:
    if run.owner == "dead":
        return False
    place = rules.queues.get(run.queue)
    front = place.front if isinstance(place, Dispatcher) and place.is_moving else None
    if front and not run.is_start_exact and abs(front - run.started) <= rules.limit(run).duration:
        return False  # It is at the front of a backlog that moves, so it was started just now, not when it was due.
    return is_past_limit(run, rules) or held_up_tick(run, rules) is not None


def is_past_limit(run: ActiveRun, rules: Rules[Any]) -> bool:
    quiet_for = rules.seen_at(run.queue) - (latest(run.started, run.last_progress) or run.started)
    return quiet_for > rules.limit(run).duration


def held_up_tick(run: ActiveRun, rules: Rules[Any]) -> datetime | None:
    """Finds the overdue tick that cannot start before this run ends, unless such long runs are usual."""
    tick = rules.tick_after(run.schedule, run.started) if run.holds == "schedule" else None
    return tick if tick and rules.now - tick > rules.grace(run, run.queue) and not is_usual(run, rules.now) else None


def by_job(runs: Sequence[ActiveRun]) -> list[list[ActiveRun]]:
    oldest_first = sorted(runs, key=lambda run: run.started)
    return list(grouped(oldest_first, lambda run: (run.job, run.schedule, run.scope)).values())


def about(runs: list[ActiveRun]) -> dict[str, Any]:
    run = runs[0]
    subject = {"queue": run.queue, "job": run.job, "job_key": run.schedule, "scope": run.scope}
    return subject | {"count": len(runs), "ids": (run.id for run in runs), "since": run.started}


def stuck_runs(
    rules: Rules[Any], queue: Place, stuck: Sequence[ActiveRun], starving_since: datetime | None
) -> Iterator[Finding]:
    for runs in by_job(stuck):
        run, limit = runs[0], rules.limit(runs[0])
        condition = StuckRuns(
            queue=queue,
            runs=runs,
            limit=limit,
            held_up_tick=None if is_past_limit(run, rules) else held_up_tick(run, rules),
            is_in_doubt=all(may_have_progressed(each, limit, rules.now) for each in runs),
        )
        finding = rules.finding(
            "stuck-active",
            severity_of(condition, starving_since, rules),
            **about(runs),
            summary=f"{run.job} has been running for {rules.age(run.started)}"
            + (f", in {len(runs)} slots" if len(runs) > 1 else "")
            + (" and holds up its queue" if starving_since else ""),
            details=(f"Run {run.id} is past {describe_limit(limit, run)}.",),
            evidence={"limit_seconds": limit.duration.total_seconds(), "limit_from": limit.origin},
            next_step="Check whether it hangs. If it does, restart the process that runs it.",
        )
        yield advised(finding, rules.stuck(finding, condition))


def may_have_progressed(run: ActiveRun, limit: Limit, now: datetime) -> bool:
    return run.progress_seen_since is not None and now - run.progress_seen_since < limit.duration


def severity_of(stuck: StuckRuns, starving_since: datetime | None, rules: Rules[Any]) -> Severity:
    run, limit, now = stuck.runs[0], stuck.limit, rules.now
    if run.holds == "record" or stuck.held_up_tick:
        return "warning"
    is_far_too_long = not limit.is_a_guess or now - run.started > RUNNING_CRITICAL or stops_its_schedule(run, rules)
    if is_far_too_long and stuck.is_in_doubt and starving_since is None:
        is_quiet = now - (run.progress_seen_since or now) >= limit.duration / 10
        return "warning" if is_quiet or now - run.started > CRITICAL_AFTER_LIMITS * limit.duration else "info"
    if is_far_too_long:
        return "critical"
    if starving_since is None:
        return "info"
    return "critical" if now - starving_since > STARVING_CRITICAL else "warning"


def stops_its_schedule(run: ActiveRun, rules: Rules[Any]) -> bool:
    """Whether it has far outlasted its known runs and many of its intervals, and its next tick waits."""
    schedule, limit = rules.schedules.get(run.schedule), rules.limit(run)
    if not (schedule and schedule.is_due(rules.now) and limit.origin == "learned"):
        return False
    is_long = rules.now - run.started > CRITICAL_AFTER_LIMITS * limit.duration
    return is_long and (rules.missed_runs(schedule, run.started) or 0) > MANY_INTERVALS


def abandoned_runs(rules: Rules[Any], queue: Place, active: Sequence[ActiveRun], *, stops: bool) -> Iterator[Finding]:
    """Reports runs whose owner is dead. All but a line in a log first get the grace to be taken back.

    `stops` says that other work cannot start meanwhile.
    """
    dead = [run for run in active if run.owner == "dead"]
    now = rules.seen_at(queue.key)
    lost = [run for run in dead if run.holds == "record" or now - run.started > rules.grace(run, run.queue)]
    for runs in by_job(lost):
        run = runs[0]
        is_recovering = run.recovery_in is not None and run.recovery_in <= rules.grace(run, run.queue)
        finding = rules.finding(
            "abandoned-active",
            "info" if is_recovering else "critical" if stops or run.holds == "schedule" else "warning",
            **about(runs),
            summary=f"{run.job} lost its worker while it was running"
            + (f" ({counted(len(runs), 'job')})" if runs[1:] else ""),
            details=(f"Run {run.id} started {rules.age(run.started)} ago, and its process is gone.",),
        )
        condition = StuckRuns(queue=queue, runs=runs, limit=rules.limit(run), is_recovering=is_recovering)
        yield advised(finding, rules.abandoned(finding, condition))
