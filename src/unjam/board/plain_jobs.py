"""The plain jobs whose repair only bought them some runs. They keep their row, since the fault will come back."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from unjam.base.clock import to_ms
from unjam.model.memory import KEEP, PastRepair
from unjam.model.record import NOTHING_RECORDED
from unjam.model.recording import HOUR_MS
from unjam.model.report import Job, plain_key
from unjam.schedulers.registry import kinds
from unjam.watch.rounds import View


def jobs_at_risk(view: View, now: datetime) -> Iterator[tuple[Job, PastRepair]]:
    """Until a job has had more runs than its repair bought, which shows that the cause has gone."""
    source = view.report.sources[0]
    recent = (each for each in view.memory.repairs if each.job and not each.job_key and now - each.at < KEEP)
    relapsing = {name for name, kind in kinds().items() if kind.relapse}
    repairs = {(each.queue, each.job or ""): each for each in recent if each.kind in relapsing}
    for (queue, name), repair in repairs.items():
        recorded = source.plain_jobs.get((queue, name), NOTHING_RECORDED)
        runs = sum(totals.runs for hour, totals in recorded.hours.items() if hour > to_ms(repair.at) // HOUR_MS)
        if runs <= repair.count and not view.impact.job_with(key := plain_key(queue, name)):
            job = Job(source=source.name, queue=queue, name=name, key=key, system=repair.system, status="unproved")
            yield replace(job, last_success=recorded.last_success), repair
