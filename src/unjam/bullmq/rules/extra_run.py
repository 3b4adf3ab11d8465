"""`run-now`."""

from dataclasses import replace

from unjam.bullmq.rules.case import Case
from unjam.bullmq.rules.jobs import kept_ticks
from unjam.bullmq.targets import ExtraRun
from unjam.errors import Refused
from unjam.report import Repair


def extra_run(case: Case, member: str) -> Repair:
    name, schedule, ticks = case.schedule_name(member), case.queue.schedules.get(member), kept_ticks(case, member)
    if not ticks and (schedule is None or schedule.is_legacy):
        raise Refused(f"{name} has no stored template and no kept tick to copy; {case.other_way_to_run}")
    stakes = "The handler runs once more, with all its side effects. The schedule is left alone."
    if running := case.ticks.running.get(member):
        started = case.age(running[0].record.started or case.now)
        stakes = f"It is running now, for {started} so far, and the two runs may overlap. {stakes}"
    if case.queue.is_paused or case.queue.workers == []:
        stakes += f" It will wait: the queue {'is paused' if case.queue.is_paused else 'has no worker listed'}."
    repair = case.repair(
        "run-now", "confirm", f"Queue one extra run of {name}", stakes, ExtraRun, member=member, kept_ticks=ticks
    )
    return replace(repair, outcome="queued")
