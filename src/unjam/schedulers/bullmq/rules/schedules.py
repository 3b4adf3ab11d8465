"""Schedules that will never fire, that fire twice, or that were never made."""

from collections.abc import Iterator

from unjam.base.clock import from_ms, to_ms
from unjam.base.errors import Refused
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed, non_empty
from unjam.model.report import Finding
from unjam.schedulers.bullmq.context import QueueContext, moment
from unjam.schedulers.bullmq.keys import is_bulls_interval
from unjam.schedulers.bullmq.release import UPSERT_ENDS_INTERVAL, is_within
from unjam.schedulers.bullmq.rules import offers
from unjam.schedulers.bullmq.rules.migration import LEFT_BY_BULL, REGISTER_ANEW
from unjam.schedulers.bullmq.schedule_facts import doubt_about, why_it_seems_ended
from unjam.schedulers.bullmq.snapshot import Schedule

RESTART = "Restart the application that registers it."
DROPS_ITSELF = "Its template has a deduplication id, so its running tick dropped the next one as a duplicate."
SET_BACK = "It was registered again, which set it back to a tick before its newest, and the next was never armed."
UPGRADE = "Upgrade BullMQ to 5.53.1 or later. On {}, registering an `every` schedule again can end it."


def unarmed(context: QueueContext, finding: Finding, schedule: Schedule, missed: int | None) -> Finding:
    member, name = schedule.member, finding.job
    if why := why_it_seems_ended(context, schedule):
        return context.advised(finding, member, ids=(member,), details=(why,))
    has_last_tick, drops_itself = bool(context.ticks.live_ticks(member)), context.ticks.deduplicates_itself(member)
    may_have_ended, is_bulls = doubt_about(context, schedule), not context.is_bull and is_bulls_interval(member)
    details = [how_it_looks(schedule, has_last_tick=has_last_tick)]
    details += non_empty(may_have_ended, DROPS_ITSELF if drops_itself else None, LEFT_BY_BULL if is_bulls else None)
    is_fragile = ends_on_upsert(context, schedule) and not (has_last_tick or drops_itself)
    details += [SET_BACK] if is_fragile and context.ticks.is_set_back(schedule) else []
    try:
        repair = offers.arm_schedule(context, schedule, may_have_ended=bool(may_have_ended))
    except Refused as why_not:
        repair = None
        details += [] if context.is_bull else [f"unjam does not arm it: {why_not}."]
    step = "Take deduplication out of its template, and register it again." if drops_itself else RESTART
    step = "Upgrade BullMQ, and restart the application that registers it." if is_fragile else step
    return context.advised(
        finding,
        member,
        {
            "schedule": str(context.cadence_of(member) or "unknown"),
            "listed_next_run": moment(schedule.score),
            "missed_runs": missed,
            "legacy": schedule.is_legacy,
        },
        ids=(member,),
        summary=f"{name} will {'stop at its next tick' if has_last_tick else 'never run again'}"
        + (", and may have been meant to end" if may_have_ended else "")
        + (
            f": {counted(missed, 'run')} missed in {context.age(to_ms(finding.since))}"
            if missed and finding.since
            else ""
        ),
        details=tuple(details),
        next_step="" if repair and repair.safety == "safe" else REGISTER_ANEW if is_bulls else step,
        lasting_fix=UPGRADE.format(".".join(map(str, context.release))) if is_fragile else "",
        repair=repair,
    )


def ends_on_upsert(context: QueueContext, schedule: Schedule) -> bool:
    cadence = context.cadence_of(schedule.member)
    is_interval = cadence is not None and cadence.every is not None and not schedule.is_legacy
    return is_interval and is_within(context.release, *UPSERT_ENDS_INTERVAL)


def how_it_looks(schedule: Schedule, *, has_last_tick: bool) -> str:
    if schedule.score is None:
        ticks = "its queued tick will arm no other" if has_last_tick else "no tick is queued"
        return f"Its definition is there, but it has gone from the list of schedules, and {ticks}."
    if has_last_tick:
        return "Its definition is gone, so the worker that picks up its queued tick cannot arm another."
    return "It is listed, but no tick is queued or running, and only a tick that is picked up arms the next."


def duplicate_schedules(context: QueueContext) -> Iterator[Finding]:
    """Schedules whose ticks a handler cannot tell apart."""
    payloads = context.queue.payloads
    ticks = {member: context.ticks.live_ticks(member)[0] for member in sorted(payloads)}
    for (name, payload), members in grouped(ticks, lambda member: (ticks[member].name, payloads[member])).items():
        if len(members) < 2:
            continue
        cadences = [str(context.cadence_of(member) or "unknown") for member in members]
        described = [f"{member} ({cadence})" for member, cadence in zip(members, cadences, strict=True)]
        yield context.finding(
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


def doubled_chains(context: QueueContext) -> Iterator[Finding]:
    """Each tick arms one more, so a schedule with two ticks to come runs twice as often from then on."""
    if context.is_bull:
        return  # Its chains arm the same next tick, and so become one.
    for member in (member for member, jobs in context.ticks.queued.items() if len(jobs) > 1):
        armed = context.ticks.armed(member)
        ticks = [job.record.id for job in armed if (job.record.created or 0) < context.now <= (job.due or 0)]
        if len(ticks) > 1 and member in context.queue.schedules:
            name = context.schedule_name(member)
            yield context.finding(
                "duplicate-scheduler",
                "warning",
                job=name,
                member=member,
                scope=f"chains {member}",
                count=len(ticks),
                ids=[member, *ticks],
                summary=f"{name} is one schedule with {len(ticks):,} chains of ticks, and runs on each",
                details=(f"Its ticks {listed(ticks)} are all still to come, where there should be one.",),
                evidence={"schedule": str(context.cadence_of(member) or "unknown")},
                next_step="Remove the scheduler and its delayed ticks, then register it again.",
                lasting_fix="Upgrade BullMQ: early job schedulers start a second chain when they are registered "
                "again beside a running worker.",
            )


def ignored_repeats(context: QueueContext) -> Iterator[Finding]:
    """BullMQ 6 takes the `repeat` option of an add and makes no schedule of it."""
    scheduled = {name for schedule in context.queue.schedules.values() for name in (schedule.name, schedule.job_name)}
    records = sorted(
        {job.id: job for job in context.queue.repeat_ignored}.values(), key=lambda job: -(job.created or 0)
    )
    for name, of_job in grouped((job for job in records if job.name not in scheduled), lambda job: job.name).items():
        newest = of_job[0]
        cadence, added = newest.repeat.cadence if newest.repeat else None, newest.created or context.now
        if cadence is None:
            continue
        second_run = cadence.next_after(from_ms(added))
        is_late = second_run is not None and context.now - to_ms(second_run) > context.grace(name)
        yield context.finding(
            "repeat-ignored",
            "critical" if is_late else "warning",
            job=name,
            count=len(of_job),
            ids=(job.id for job in of_job),
            since=added,
            summary=f"{name} was meant to repeat ({cadence}) and runs only once",
            details=(
                f"It was added {context.age(added)} ago with the repeat option, which "
                + ("addBulk" if context.is_bull else "BullMQ 6")
                + " accepts and ignores.",
            ),
            evidence={"schedule": str(cadence)},
        )
