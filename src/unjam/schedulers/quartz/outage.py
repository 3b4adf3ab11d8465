"""Whether a whole scheduler has stopped, and why."""

from datetime import datetime
from typing import Any

from unjam.base.clock import EPOCH
from unjam.base.text import counted, listed, non_empty
from unjam.health.rules import Rules
from unjam.health.runs import is_stuck
from unjam.model.report import MAX_IDS, Finding
from unjam.schedulers.quartz.snapshot import Trigger
from unjam.schedulers.quartz.standing import Standing


def scheduler_down(
    rules: Rules[Any], standing: Standing, waiting: list[Trigger], dues: list[datetime], late: list[Trigger]
) -> Finding | None:
    """`dues` are since when each of `waiting` has, and `late` are those whose next fire time shows it."""
    is_quiet = rules.now - standing.last_start > min(standing.grace(trigger.job) for trigger in waiting)
    has_ignored_a_tick = max(dues) >= standing.front or len(late) < len(waiting)
    if not (is_quiet and (has_ignored_a_tick or standing.has_lost_its_nodes)):
        return None
    runs = [run for run in rules.facts.runs if run.queue == standing.key and run.owner != "dead"]
    # Runs may take every thread. Misfires are then still handled.
    is_stalled = bool(standing.lag) and any(not trigger.replays for trigger in late)
    if not (is_stalled or standing.has_lost_its_nodes or all(is_stuck(run, rules) for run in runs)):
        return None
    names = list(dict.fromkeys(standing.job_name(trigger.job) for trigger in waiting))
    why, step = why_down(rules, standing, late, sorted({run.job or "" for run in runs}))
    return rules.finding(
        "scheduler-down",
        "critical",
        queue=standing.key,
        count=len(waiting),
        ids=names[: MAX_IDS // 2],
        since=min(dues),
        summary=f"The scheduler {standing.name} starts nothing: "
        f"{counted(len(names), 'job')} due for up to {rules.age(min(dues))}",
        details=non_empty(
            why, f"Its last start was {rules.ago(standing.last_start)}." if standing.last_start > EPOCH else None
        ),
        evidence={"live_nodes": standing.live_nodes, "last_check_in": standing.last_check_in},
        next_step=step,
    )


def why_down(rules: Rules[Any], standing: Standing, late: list[Trigger], running: list[str]) -> tuple[str, str]:
    """The evidence, and the next step."""
    nodes = f"{listed(standing.live_nodes)} still checks in" if standing.live_nodes else "No node checks in"
    if standing.has_lost_its_nodes and standing.last_check_in:
        return f"Its last node checked in {rules.ago(standing.last_check_in)}.", "Start the application."
    if standing.live_nodes and any(trigger.name in standing.claims for trigger in late):
        step = "Look for an open transaction that holds the row TRIGGER_ACCESS in the LOCKS table, and end it."
        return f"{nodes}, and a trigger is claimed and not fired.", step
    if running and (standing.live_nodes or not late):
        return f"{nodes}. Runs of {listed(running)} may take every thread.", "Restart the nodes that run them."
    if not late:
        return (
            "Fire times move on and nothing fires, as in standby.",
            "Call start() on the scheduler, or restart it.",
        )
    if standing.live_nodes:
        return f"{nodes}.", f"See whether it is in standby. {suspicion(late[0])}"
    return f"{nodes}, as when it is not clustered.", f"Start the application. If it is up: {suspicion(late[0])}"


def suspicion(oldest: Trigger) -> str:
    return f"Look in the application's log for a failure to load {oldest.job_class}, which holds up misfires."
