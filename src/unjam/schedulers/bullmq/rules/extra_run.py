"""`run-now`."""

from dataclasses import replace

from unjam.base.errors import Refused
from unjam.model.repair import Repair
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.schedule_facts import kept_ticks
from unjam.schedulers.bullmq.targets import ExtraRun


def extra_run(context: QueueContext, member: str) -> Repair:
    name, schedule, ticks = (
        context.schedule_name(member),
        context.queue.schedules.get(member),
        kept_ticks(context, member),
    )
    if not ticks and (schedule is None or schedule.is_legacy):
        raise Refused(f"{name} has no stored template and no kept tick to copy; {context.other_way_to_run}")
    stakes = "The handler runs once more, with all its side effects. The schedule is left alone."
    if running := context.ticks.running.get(member):
        started = context.age(running[0].record.started or context.now)
        stakes = f"It is running now, for {started} so far, and the two runs may overlap. {stakes}"
    if context.queue.is_paused or context.queue.workers == []:
        stakes += f" It will wait: the queue {'is paused' if context.queue.is_paused else 'has no worker listed'}."
    repair = context.repair(
        "run-now", "confirm", f"Queue one extra run of {name}", stakes, ExtraRun, member=member, kept_ticks=ticks
    )
    return replace(repair, outcome="queued")
