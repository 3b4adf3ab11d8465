"""Schedules that will never fire, that fire twice, or that were never made."""

from collections.abc import Iterator

from unjam.base.clock import from_ms, to_ms
from unjam.base.errors import Refused
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed, non_empty
from unjam.model.facts import Schedule
from unjam.model.report import Finding
from unjam.schedulers.bullmq.context import QueueContext, moment
from unjam.schedulers.bullmq.history import postponed_from
from unjam.schedulers.bullmq.keys import EXTRA_RUN_PREFIX, is_bulls_interval
from unjam.schedulers.bullmq.release import UPSERT_ENDS_INTERVAL, is_within
from unjam.schedulers.bullmq.rules import offers
from unjam.schedulers.bullmq.schedule_facts import why_it_may_have_ended
from unjam.schedulers.bullmq.snapshot import Queued
from unjam.schedulers.bullmq.ticks import Ticks
from unjam.schedulers.bullmq.zones import zone_change

RESTART = "Restart the application that registers it."
DROPS_ITSELF = "Its template has a deduplication id, so the running job dropped the next run as a duplicate."
SET_BACK = "It was registered again, which set it back to an earlier run, and the next run was never queued."
UPGRADE = "Upgrade BullMQ to 5.53.1 or later. On {}, registering an `every` schedule again can end it."
LEFT_BY_BULL = "Bull registered it, and a BullMQ worker does not continue Bull's intervals: a migration is half done."


def unarmed(context: QueueContext, finding: Finding, ticks: Ticks, missed: int | None) -> Finding:
    """Explains a schedule that will not fire, and offers to queue its next run."""
    member, may_have_ended = ticks.member, why_it_may_have_ended(context, ticks)
    if not finding.needs_attention:
        return context.advised(finding, member, ids=(member,), details=non_empty(may_have_ended))
    details = [how_it_looks(ticks), *non_empty(may_have_ended)]
    step, lasting_fix = RESTART, ""
    if ticks.deduplicates_itself:
        details.append(DROPS_ITSELF)
        step = "Take deduplication out of its template, and register it again."
    elif not ticks.live and ends_on_upsert(context, ticks):
        details += [SET_BACK] if ticks.is_set_back else []
        step = f"{RESTART} Then scan again: on this release, a restart can also end it."
        lasting_fix = UPGRADE.format(".".join(map(str, context.release)))
    if not context.is_bull and is_bulls_interval(member):
        details.append(LEFT_BY_BULL)
        step = "Register it with BullMQ's upsertJobScheduler, and remove Bull's repeatable."
    try:
        repair = offers.arm_schedule(context, ticks, may_have_ended=bool(may_have_ended))
    except Refused as why_not:
        repair = None
        details += [] if context.is_bull else [f"unjam cannot queue its next run: {why_not}."]
    summary = f"{finding.job} will {'stop at its next run' if ticks.live else 'never run again'}"
    if may_have_ended:
        summary += ", and may have been meant to end"
    if missed and finding.since:
        summary += f": {counted(missed, 'run')} missed in {context.age(to_ms(finding.since))}"
    return context.advised(
        finding,
        member,
        {
            "schedule": context.cadence_text(member),
            "listed_next_run": moment(ticks.schedule.score),
            "missed_runs": missed,
            "legacy": ticks.schedule.is_legacy,
        },
        ids=(member,),
        summary=summary,
        details=tuple(details),
        next_step="" if repair and repair.safety == "safe" else step,
        lasting_fix=lasting_fix,
        repair=repair,
    )


def ends_on_upsert(context: QueueContext, ticks: Ticks) -> bool:
    is_interval = ticks.repeat.cadence and ticks.repeat.cadence.every and not ticks.schedule.is_legacy
    return bool(is_interval) and is_within(context.release, *UPSERT_ENDS_INTERVAL)


def how_it_looks(ticks: Ticks) -> str:
    if ticks.schedule.score is None:
        runs = "its queued run will be the last" if ticks.live else "no run is queued"
        return f"Its definition exists, but it is missing from the list of schedules, and {runs}."
    if ticks.live:
        return "Its definition is gone, so the worker that takes its queued run cannot queue another."
    return "It is listed, but no run is queued or running. The next run is queued only when one starts."


def why_missed(context: QueueContext, schedule: Schedule, owed: int, *, has_failed: bool) -> tuple[str, str] | None:
    """Returns the cause of a missed run as a name and a sentence, if ticks or events show one."""
    ticks = context.ticks_of(schedule.key)
    if not has_failed and (change := zone_change(ticks)) and change.skipped:
        return "another-zone", "Its queued run was replaced by a later one before it was due."
    for tick in ticks.unstarted:
        if tick.replaced and tick.due >= owed:
            when = context.age(tick.replaced)
            return (
                "dropped",
                f"Run {tick.id} never started: it was removed, or its schedule registered again, {when} ago.",
            )
    for job in ticks.retried:
        if (job.due or 0) > context.queue.now and not job.record.reason:
            return "delays-itself", f"Run {job.record.id} has started, and keeps delaying itself."
    for job in filter(postponed_from, ticks.armed):
        return "put-off", f"Run {job.record.id} was given a longer delay, and no other run comes before it."
    is_armed_ahead = ticks.armed and all((job.due or 0) > context.now for job in ticks.armed)
    if has_failed or not is_armed_ahead or ticks.retried or ticks.running:
        return None
    if schedule.unchanged_since:
        return "dropped", "No record of that run is kept, and the schedule has been registered again since."
    if not schedule.history.open_since:
        return "seen-earlier", "An earlier scan saw that run overdue, and no scan has seen a success since."
    return "no-record", "A success would have left a record. That run left none, so it failed and removed itself."


def duplicate_schedules(context: QueueContext) -> Iterator[Finding]:
    """Finds schedules whose ticks a handler cannot tell apart."""
    payloads = context.queue.payloads
    ticks = {member: context.ticks[member].live[0] for member in sorted(payloads)}
    for (name, payload), members in grouped(ticks, lambda member: (ticks[member].name, payloads[member])).items():
        if len(members) < 2:
            continue
        described = [f"{member} ({context.cadence_text(member)})" for member in members]
        yield context.finding(
            "duplicate-scheduler",
            "warning",
            job=name,
            scope=payload.hex(),
            ids=members,
            summary=f"{name} runs on {len(members):,} schedules with the same data",
            details=(f"They are {listed(described)}.",),
            evidence={"schedules": described[:20]},
            next_step="Remove the one that the code no longer defines, or ignore this finding if all are meant.",
        )


def doubled_chains(context: QueueContext) -> Iterator[Finding]:
    """Finds schedules with several ticks ahead at once. Each tick arms another, so two run the job twice as often."""
    if context.is_bull:
        return  # Its chains arm the same next tick, and so become one.
    for member in context.queue.schedules:
        looks = context.ticks[member].armed, context.queue.crowded.get(member, [])
        ticks = max(map(ahead_together, looks), key=len)
        if len(ticks) > 1:
            name = context.schedule_name(member)
            yield context.finding(
                "duplicate-scheduler",
                "warning",
                job=name,
                member=member,
                scope=f"chains {member}",
                count=len(ticks),
                ids=[member, *ticks],
                summary=f"{name} has one schedule, and runs {len(ticks):,} times as often as that says",
                details=(f"Its runs {listed(ticks)} are all queued. There should be only one.",),
                evidence={"schedule": context.cadence_text(member)},
                next_step="Remove the scheduler and its delayed jobs, then register it again.",
                lasting_fix="Upgrade BullMQ: an early job scheduler queues a second run when it is registered again "
                "while a worker runs.",
            )


def ahead_together(armed: list[Queued]) -> list[str]:
    """Gives the ids of the ticks that were not yet due when the newest was armed.

    An old tick that is retried by hand looks unstarted and is due again, so its first due time counts too.
    """
    newest = max((job.record.created or 0 for job in armed), default=0)
    return [job.record.id for job in armed if job.due and newest < min(job.due, job.record.planned or job.due)]


def ignored_repeats(context: QueueContext) -> Iterator[Finding]:
    """Finds jobs that were added with a `repeat` option and got no schedule, as on BullMQ 6."""
    scheduled = {name for schedule in context.queue.schedules.values() for name in (schedule.name, schedule.job_name)}
    records = {job.id: job for job in context.queue.repeat_ignored if job.name not in scheduled}.values()
    ignorer = "addBulk" if context.is_bull else "BullMQ 6"
    for name, of_job in grouped(sorted(records, key=lambda job: -(job.created or 0)), lambda job: job.name).items():
        newest = of_job[0]
        cadence, added = newest.cadence, newest.created or context.now
        if cadence is None:
            continue
        second_run = cadence.next_after(from_ms(added))
        is_late = second_run is not None and context.now - to_ms(second_run) > context.grace(name)
        yield context.finding(
            "repeat-ignored",
            "critical" if is_late else "warning",
            job=name,
            ids=[job.id for job in of_job],
            since=added,
            summary=f"{name} was meant to repeat ({cadence}) and runs only once",
            details=(f"It was added {context.age(added)} ago with the repeat option, which {ignorer} ignores.",),
            evidence={"schedule": str(cadence)},
            next_step="Until it has a schedule, add the job again each time that it is due.",
        )


def mixed_libraries(context: QueueContext) -> Iterator[Finding]:
    """Finds a queue that both libraries use. Plain jobs run under either worker, but most schedules stop."""
    queue = context.queue
    has_bullmq_worker = not context.is_bull and bool(queue.workers or queue.events.last_start)
    intact = (job for job in queue.live_records if job.created and not job.is_corrupt)
    jobs = [job for job in intact if not job.id.startswith(EXTRA_RUN_PREFIX)]
    from_bull = [job for job in jobs if job.is_from_bull and job.member] if has_bullmq_worker else []
    from_bullmq = [job for job in jobs if not job.is_from_bull] if queue.has_bull_worker else []
    has_both_workers = queue.has_bull_worker and not context.is_bull
    if not (from_bull or from_bullmq or has_both_workers):
        return
    crons = {job.id for job in from_bull if (cadence := context.cadence_of(job.member)) and cadence.pattern}
    stopping = [job for job in from_bull if queue.may_ignore_repeat or job.id not in crons]
    stopping += [job for job in from_bullmq if job.member]
    names = list(dict.fromkeys(map(context.name_of, stopping)))
    yield context.finding(
        "mixed-libraries",
        "warning" if stopping else "info",
        ids=[job.id for job in stopping],
        summary=f"Bull and BullMQ share {queue.name.name}" + (f", and {listed(names)} will stop" if names else ""),
        details=non_empty(
            "Workers of both libraries are connected." if has_both_workers else None,
            "Bull has registered repeatables, and BullMQ runs them." if from_bull else None,
            "BullMQ adds jobs, and a worker of Bull takes them." if from_bullmq else None,
            "A worker does not continue such a schedule of the other library." if stopping else None,
        ),
        next_step="Register each schedule with the library that the workers use, and remove the other's.",
    )
