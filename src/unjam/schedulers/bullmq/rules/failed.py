"""BullMQ's advice on jobs that failed for good."""

from typing import Any

from unjam.base.clock import to_ms
from unjam.base.text import counted, without_identifiers
from unjam.model.repair import Repair
from unjam.model.report import Finding
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.failure_groups import Failed
from unjam.schedulers.bullmq.failures import retry_group
from unjam.schedulers.bullmq.rules.runs import why_it_stalls
from unjam.schedulers.bullmq.snapshot import Failures
from unjam.schedulers.bullmq.targets import RemoveFailures


def failed(context: QueueContext, finding: Finding, failures: Failed) -> Finding:
    group, kept = failures
    if kept is None or kept.newest is None:
        details = [*finding.details, "Only the event log shows it: the failed record is not kept."]
        return context.advised(finding, group.key, {"job_id": next(iter(group.ids), None)}, details=tuple(details))
    newest, last = kept.newest, to_ms(group.last)
    attempt = f"attempt {max(newest.attempts_made, 1)} of {newest.attempts_allowed}"
    details = [f"{newest.reason or 'No reason was stored'} (job {newest.id}, {attempt})"]
    if kept.kind == "stalled-past-limit" and newest.own_backoff:
        details.append(why_it_stalls(newest))
    success = context.ticks.last_run(newest.schedule or "", succeeded=True) if kept.group else None
    if success and success.finished > last:
        details.append(f"It has succeeded since, {context.age(success.finished)} ago.")
    is_removable = kept.kind != "stalled-past-limit" and not context.queue.in_flows.issuperset(group.ids)
    return context.advised(
        finding,
        group.key,
        context.about(newest) | {"reason": kept.group and without_identifiers(newest.reason or "")},
        details=tuple(details),
        retry_group=retry_group(kept.kind, kept.group),
        repair=removal(context, kept, last) if is_removable else None,
    )


def removal(context: QueueContext, failures: Failures, last: int) -> Repair:
    aim: dict[str, Any] = {"groups": frozenset([failures.group])}
    if failures.group is None:
        aim = {"groups": None, "excluded": frozenset(filter(None, (each.group for each in context.queue.failures)))}
    return context.repair(
        "remove-failures",
        "confirm",
        f"Archive and remove {counted(failures.count, 'failed record')}, without running any again",
        f"That fixes nothing: the evidence leaves {context.store}, and the ids are free for new adds. "
        "Flows are left alone.",
        RemoveFailures,
        kind=failures.kind,
        until=last,
        **aim,
    )
