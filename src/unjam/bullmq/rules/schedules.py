"""Schedules that will never fire, that fire twice, or that were never made."""

from collections.abc import Iterator

from unjam.bullmq.keys import due_time_in
from unjam.bullmq.rules.case import Case, grouped, moment
from unjam.bullmq.rules.stuck import is_hung
from unjam.bullmq.snapshot import Schedule
from unjam.bullmq.targets import Rearm
from unjam.clock import from_ms, to_ms
from unjam.report import Finding, Repair
from unjam.text import counted, listed


def first_missed(case: Case, schedule: Schedule) -> int | None:
    """For a schedule without a tick: the run that it points at or, if that ran, the one after."""
    runs, cadence = case.ticks.runs.get(schedule.member), case.cadence_of(schedule.member)
    if schedule.score is not None and not case.ticks.has_run(schedule):
        return schedule.score
    last = schedule.score or (due_time_in(runs[0].id) if runs else None)
    following = cadence.next_after(from_ms(last)) if cadence and last else None
    return to_ms(following) if following else None


def unarmed_schedules(case: Case) -> Iterator[Finding]:
    """A tick is created only when the one before it is picked up, so a schedule without one is dead."""
    for member in sorted(case.queue.unarmed):
        schedule, name = case.queue.schedules[member], case.schedule_name(member)
        has_last_tick = bool(case.ticks.live_ticks(member))
        goes_on = has_last_tick and schedule.is_legacy and not case.ticks.has_lost_definition(schedule)
        is_told_as_stuck = any(is_hung(case, run) for run in case.ticks.running.get(member, ()))
        if goes_on or is_told_as_stuck or case.has_ended(schedule):
            continue
        due = None if has_last_tick else first_missed(case, schedule)
        missed = case.runs_due_since(member, due) if due else None
        details = [how_it_looks(schedule, has_last_tick=has_last_tick)]
        # Its limit was only in its ticks, and none is kept.
        may_have_ended = schedule.is_legacy and case.ticks.last_tick_options(member) is None
        if may_have_ended:
            details.append("If it was given a limit it may simply have ended: no tick is kept that would tell.")
        repair = None if schedule.is_legacy or has_last_tick else rearming(case, schedule, name)
        yield case.finding(
            "scheduler-not-armed",
            "warning" if may_have_ended or has_last_tick else "critical",
            job=name,
            member=member,
            scope=member,
            ids=[member],
            since=due if due and due <= case.now else None,
            summary=f"{name} will {'stop at its next tick' if has_last_tick else 'never run again'}"
            + (", and may have been meant to end" if may_have_ended else "")
            + (f": {counted(missed, 'run')} missed in {case.age(due)}" if missed and due else ""),
            details=tuple(details),
            evidence={
                "schedule": str(case.cadence_of(member) or "unknown"),
                "listed_next_run": moment(schedule.score),
                "missed_runs": missed,
                "legacy": schedule.is_legacy,
            },
            next_step="" if repair and repair.safety == "safe" else "Restart the application that registers it.",
            repair=repair,
        )


def how_it_looks(schedule: Schedule, *, has_last_tick: bool) -> str:
    if schedule.score is None:
        ticks = "its queued tick will arm no other" if has_last_tick else "no tick is queued"
        return f"Its definition is there, but it has gone from the list of schedules, and {ticks}."
    if has_last_tick:
        return "Its definition is gone, so the worker that picks up its queued tick cannot arm another."
    return "It is listed, but no tick is queued or running, and only a tick that is picked up arms the next."


def rearming(case: Case, schedule: Schedule, name: str) -> Repair | None:
    cadence = case.cadence_of(schedule.member)
    if cadence is None or cadence.problem or schedule.repeat.cadence is None:
        return None
    is_certain = bool(cadence.zone or cadence.zone_free)
    stakes = (
        "It arms one future tick from the stored template; missed runs are not made up."
        if is_certain
        else "No time zone is stored, so this tick is timed in UTC and may run at the wrong hour; give --timezone."
    )
    return case.repair(
        "arm-schedule",
        "safe" if is_certain else "confirm",
        f"Arm the next tick of {name}",
        stakes + case.cost_of_membership,
        Rearm,
        member=schedule.member,
        score=schedule.score,
        zone=cadence.zone,
    )


def duplicate_schedules(case: Case) -> Iterator[Finding]:
    """Schedules whose ticks a handler cannot tell apart."""
    payloads = case.queue.payloads
    ticks = {member: case.ticks.live_ticks(member)[0] for member in sorted(payloads)}
    for (name, payload), members in grouped(((ticks[m].name, payloads[m]), m) for m in ticks).items():
        if len(members) < 2:
            continue
        cadences = [str(case.cadence_of(member) or "unknown") for member in members]
        described = [f"{member} ({cadence})" for member, cadence in zip(members, cadences, strict=True)]
        yield case.finding(
            "duplicate-scheduler",
            "warning",
            job=name,
            scope=payload.hex(),
            count=len(members),
            ids=members,
            summary=f"{name} runs on {len(members):,} schedules with the same data",
            details=(f"They are {listed(described)}.",),
            evidence={"schedules": described[:20]},
            next_step="Remove the one that the code no longer defines, or ignore this finding if all are meant.",
        )


def ignored_repeats(case: Case) -> Iterator[Finding]:
    """BullMQ 6 takes the `repeat` option of an add and makes no schedule of it."""
    scheduled = {name for schedule in case.queue.schedules.values() for name in (schedule.name, schedule.job_name)}
    records = sorted({job.id: job for job in case.queue.repeat_ignored}.values(), key=lambda job: -(job.created or 0))
    for name, of_job in grouped((job.name, job) for job in records if job.name not in scheduled).items():
        newest = of_job[0]
        cadence, added = newest.repeat.cadence, newest.created or case.now
        if cadence is None:
            continue
        second_run = cadence.next_after(from_ms(added))
        is_late = second_run is not None and case.now - to_ms(second_run) > case.grace(name)
        yield case.finding(
            "repeat-ignored",
            "critical" if is_late else "warning",
            job=name,
            count=len(of_job),
            ids=(job.id for job in of_job),
            since=added,
            summary=f"{name} was meant to repeat ({cadence}) and runs only once",
            details=(
                f"It was added {case.age(added)} ago with the repeat option, which BullMQ 6 accepts and ignores.",
            ),
            evidence={"schedule": str(cadence)},
        )
