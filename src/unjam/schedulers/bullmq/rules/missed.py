"""What BullMQ's ticks and events show of a run that was missed."""

from dataclasses import replace

from unjam.base.clock import to_ms
from unjam.health.rules import Missed
from unjam.model.report import Finding
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.history import first_skipped

DROPPED = (
    "Registering a schedule drops its overdue tick. Let workers run through a deployment, or register a schedule "
    "only when it has changed."
)


def missed_run(context: QueueContext, finding: Finding, missed: Missed, *, has_failed: bool) -> Finding:
    member, owed = missed.schedule.key.removeprefix(context.queue.name.base), to_ms(missed.owed_since)
    ticks = context.ticks
    dropped = next((tick for tick in ticks.unstarted.get(member, ()) if tick.replaced and tick.due >= owed), None)
    put_off = next((job.record for job in ticks.retried(member) if not job.record.reason and job.due), None)
    is_armed_ahead = bool(ticks.armed(member)) and all((job.due or 0) > context.now for job in ticks.armed(member))
    if dropped:
        cause, when = "dropped", context.age(dropped.replaced or owed)
        why = f"Tick {dropped.id} never started: the schedule was registered again, or the tick removed, {when} ago."
    elif put_off:
        cause, why = "delays-itself", f"Tick {put_off.id} has started, and keeps putting itself back with a delay."
    elif moved := next((job for job in ticks.armed(member) if first_skipped(job)), None):
        cause, why = "put-off", f"Tick {moved.record.id} was given a longer delay, and no other comes before it."
    elif has_failed or not is_armed_ahead or ticks.retried(member) or ticks.running.get(member):
        return context.advised(finding, member)
    elif missed.schedule.unchanged_since:
        cause, why = "dropped", "No record of that run is kept, and the schedule has been registered again since."
    elif not missed.schedule.history.open_since:
        cause, why = "seen-earlier", "An earlier scan saw that run overdue, and none has seen a success since."
    else:
        cause, why = "no-record", "That run left no record, as a success would have: it failed and removed itself."
    finding = replace(finding, details=(why, *finding.details), lasting_fix=DROPPED if cause == "dropped" else "")
    return context.advised(finding, member, {"cause": cause})
