"""Why a dispatcher has late work: it is down, it skips that work, or it has a backlog."""

from datetime import timedelta
from typing import Any, NamedTuple

from unjam.base.clock import is_later, latest
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed, non_empty
from unjam.health.limits import plain_limit
from unjam.health.rules import Halt, Rules, advised
from unjam.health.runs import abandoned_runs, stuck_runs
from unjam.health.waiting import Work, draining, overdue, schedules_in
from unjam.model.facts import Dispatcher, DueWork
from unjam.model.report import Finding

SHORTEST_MARGIN = timedelta(seconds=1)
START_IT = "Start the scheduler, or find out why it exited."


class Lateness(NamedTuple):
    """A dispatcher's late work that is not just a backlog."""

    passed_over: list[DueWork]
    stalled: list[DueWork]  # Nothing is started at all.


def lateness_of(dispatcher: Dispatcher, work: Work, rules: Rules[Any]) -> Lateness:
    """Sorts out late work. The oldest should start first, so work is passed over once newer work has started."""
    is_dead = dispatcher.liveness == "dead"
    if not work.late or (not is_dead and may_follow_a_long_run(work.late, rules)):
        return Lateness([], [])
    is_busy = dispatcher.is_moving or (work.is_busy and dispatcher.may_be_full and not is_dead)
    front = dispatcher.front if is_busy else latest(dispatcher.front, dispatcher.last_seen)

    def is_passed_over(each: DueWork) -> bool:
        # A schedule whose next time is moved on without a run is being looked after, though not started.
        schedule, lag, grace = rules.schedules.get(each.schedule), rules.lag(each), rules.grace(each, dispatcher.key)
        since = latest(each.since, schedule.next_due if schedule else None) or each.since
        is_overtaken = is_later(front, since + max(grace - lag, lag, SHORTEST_MARGIN))
        is_excused = is_dead or is_starting_up(dispatcher, each, rules)
        return is_overtaken and rules.now - since > grace and not is_excused

    sorts = grouped(work.late, is_passed_over)
    silence = min(rules.grace(each, dispatcher.key) for each in work.late)
    is_stalled = not is_busy and not is_later(dispatcher.last_seen, rules.now - silence)
    return Lateness(sorts.get(True, []), sorts.get(False, []) if is_stalled else [])


def is_starting_up(dispatcher: Dispatcher, work: DueWork, rules: Rules[Any]) -> bool:
    """Whether it has restarted too recently to show that it started this work."""
    is_recent = is_later(dispatcher.restarted, rules.now - rules.grace(work, dispatcher.key))
    return is_recent and dispatcher.liveness != "dead"


def may_follow_a_long_run(late: list[DueWork], rules: Rules[Any]) -> bool:
    """Whether a long run explains the late work. Just after one, a serial job looks as late as that run was long."""
    first, schedule = late[0], rules.schedules.get(late[0].schedule)
    if not (schedule and schedule.is_serial and rules.lag(first)) or any(each.job != first.job for each in late):
        return False
    grace, start = rules.grace(first, schedule.queue), schedule.history.last_start
    is_left_behind = schedule.next_due is not None and rules.now - schedule.next_due > grace
    return is_left_behind and is_later(start, rules.now - plain_limit(rules.source, first.job) - grace)


def judge_dispatcher(rules: Rules[Any], dispatcher: Dispatcher, work: Work) -> tuple[list[Finding], bool]:
    """Returns its findings, and whether it starts nothing."""
    passed_over, stalled = lateness_of(dispatcher, work, rules)
    hung = list(stuck_runs(rules, dispatcher, work.stuck, stalled[0].since if stalled else None))
    findings = list(overdue(rules, dispatcher, passed_over, is_passed_over=True))
    if dispatcher.may_idle:
        findings += overdue(rules, dispatcher, stalled, work.culprit_among(hung), may_be_down=work.may_be_down)
    elif stalled:
        findings.append(down(rules, dispatcher, stalled))
    elif is_silent(dispatcher, rules):
        findings.append(silent(rules, dispatcher))
    if dispatcher.is_moving:
        told = {each.job for each in passed_over}
        findings += draining(rules, dispatcher, [each for each in work.late if each.job not in told])
    return [*findings, *hung, *abandoned_runs(rules, dispatcher, work.runs, stops=False)], bool(stalled)


def down(rules: Rules[Any], dispatcher: Dispatcher, stalled: list[DueWork]) -> Finding:
    since, names = stalled[0].since, list(dict.fromkeys(work.job or work.id for work in stalled))
    sign = "sign of life" if dispatcher.silent_since else "start"
    finding = rules.finding(
        "scheduler-down",
        "info" if is_starting_up(dispatcher, stalled[0], rules) else "critical",
        queue=dispatcher.key,
        count=len(stalled),
        schedules=schedules_in(stalled),
        since=since,
        summary=" ".join(non_empty("The scheduler", dispatcher.name, "starts nothing:"))
        + f" {counted(len(names), 'job')} due for up to {rules.age(since)}",
        details=non_empty(
            f"Late: {listed(names, 6)}.",
            f"Its last {sign} was {rules.ago(dispatcher.last_seen)}." if dispatcher.last_seen else None,
        ),
        evidence={"due": since},
        next_step=START_IT,
    )
    return advised(finding, rules.halted(finding, Halt(queue=dispatcher, work=stalled)))


def is_silent(dispatcher: Dispatcher, rules: Rules[Any]) -> bool:
    is_recent = is_later(dispatcher.silent_since or dispatcher.last_seen, rules.now - rules.source.grace_for())
    return bool(dispatcher.silent_since or dispatcher.is_absent) and not is_recent


def silent(rules: Rules[Any], dispatcher: Dispatcher) -> Finding:
    """Reports a heartbeat that has stopped while no run is known to be late. It is critical past the deadline."""
    since = dispatcher.silent_since
    what = f"has shown no sign of life for {rules.age(dispatcher.last_seen or since)}" if since else "is not running"
    finding = rules.finding(
        "scheduler-down",
        "critical" if since and rules.now - since > rules.deadline(None, None) else "warning",
        queue=dispatcher.key,
        since=since,
        summary=" ".join(non_empty("The scheduler", dispatcher.name, what)),
        details=("No scheduled job will start until it is running again.",),
        evidence={"last_seen": dispatcher.last_seen},
        next_step=START_IT,
    )
    return advised(finding, rules.halted(finding, Halt(queue=dispatcher, work=[])))
