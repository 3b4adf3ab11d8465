"""Runs that lost their worker."""

from collections.abc import Iterator

from unjam.bullmq.rules.case import Case, grouped
from unjam.bullmq.targets import Requeue
from unjam.report import Finding, Severity
from unjam.text import counted


def abandoned_runs(case: Case, *, holds_up_queue: bool) -> Iterator[Finding]:
    """A job without a lock is taken back only by some worker's stalled check."""
    queue = case.queue
    unlocked = sorted((run.record for run in queue.running if not run.is_locked), key=lambda job: job.started or 0)
    for (name, member), records in grouped(((case.name_of(job), job.schedule), job) for job in unlocked).items():
        records = [record for record in records if case.now - (record.started or 0) > case.grace(name)]
        if not records:
            continue
        check_in = None if queue.workers == [] else queue.stalled_check_in
        is_recovering = check_in is not None and check_in <= case.grace(name)
        severity: Severity = "critical" if holds_up_queue or queue.workers == [] else "warning"
        yield case.finding(
            "abandoned-active",
            "info" if is_recovering else severity,
            job=name,
            member=member,
            scope=member or "",
            count=len(records),
            ids=(record.id for record in records),
            since=records[0].started,
            summary=f"{name} lost its worker in mid-run"
            + (f" ({counted(len(records), 'job')})" if len(records) > 1 else ""),
            details=(
                f"Job {records[0].id} has been active for {case.age(records[0].started or case.now)} and has no lock.",
                "A worker's stalled check should take it back shortly."
                if is_recovering
                else "No stalled check is about to take it back.",
            ),
            evidence=case.about(records[0]) | {"lock_held": False},
            next_step="A worker with stalled checks on takes it back by itself, and runs it from the beginning.",
            repair=case.repair(
                "requeue",
                "confirm",
                f"Queue {counted(len(records), 'job')} of {name} again",
                "The run may be half done, and it starts again from the beginning." + case.cost_of_membership,
                Requeue,
                origin="active",
                processed_on={record.id: record.started for record in records},
            ),
        )
