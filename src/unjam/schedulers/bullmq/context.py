"""One queue with what its rules need: its snapshot, its owner's thresholds, and what its jobs are called."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from unjam.base.clock import format_duration, from_ms, to_ms
from unjam.base.text import non_empty
from unjam.cron import Cadence
from unjam.model.repair import Repair, Safety
from unjam.model.report import MAX_IDS, Finding, Severity
from unjam.schedulers.bullmq.classifier import due_time
from unjam.schedulers.bullmq.keys import due_time_in, series_of
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.release import Release, release_of, why_untested
from unjam.schedulers.bullmq.snapshot import Queued, QueueSnapshot, Running, Server
from unjam.schedulers.bullmq.targets import Target
from unjam.schedulers.bullmq.ticks import QueueTicks, Ticks
from unjam.settings.source import Source

IDS_SEARCHED_PER_MS = 25_000  # Measured on a 2 GHz core.
LONGEST_WAIT = 16  # In ms. A script may have worked for a few more before its last search, and 25 is the promise.


class QueueContext:
    library = "BullMQ"
    store = "Redis"
    is_bull = False
    # Replaces the 60 minutes that a schedule's run may take when nothing is set or learned.
    tick_limit: timedelta | None = None
    # Whether removing a schedule is no routine call, so that one that disappears is a fault.
    has_permanent_schedules = False
    other_way_to_run = "add it from the application"

    def __init__(self, queue: QueueSnapshot, server: Server, source: Source) -> None:
        self.queue, self.server, self.source = queue, server, source
        self.now = queue.now

    @cached_property
    def ticks(self) -> QueueTicks:
        return QueueTicks(self.queue)

    def schedule_name(self, member: str) -> str:
        schedule = self.queue.schedules.get(member)
        return schedule.name if schedule else member

    def name_of(self, record: Record) -> str:
        member = record.schedule
        if member and (member in self.queue.schedules or not record.name):
            return self.schedule_name(member)
        return record.name or record.id

    def key_of(self, member: str | None) -> str | None:
        return self.queue.name.base + member if member else None

    def ticks_of(self, key: str) -> Ticks:
        return self.ticks[key.removeprefix(self.queue.name.base)]

    def cadence_of(self, member: str | None) -> Cadence | None:
        """Returns a schedule's cadence, in the configured zone if it stores none."""
        if member is None:
            return None
        cadence = self.ticks[member].repeat.cadence
        zone = self.source.zone_for(self.schedule_name(member), self.queue.name.name)
        return replace(cadence, zone=zone) if cadence and cadence.pattern and zone and not cadence.zone else cadence

    def cadence_text(self, member: str) -> str:
        return str(self.cadence_of(member) or "unknown")

    def has_ended(self, ticks: Ticks) -> bool:
        return not ticks.live and ticks.has_no_run_left

    def due_jobs(self) -> Iterator[tuple[Queued, int]]:
        """Yields the jobs that could start, and since when. One in `paused` is stranded if the queue is not paused."""
        for job in self.queue.queued:
            if job.state == "waiting-children" or (job.state == "paused" and not self.queue.is_paused):
                continue
            record, known = job.record, self.queue.events.enqueued.get(job.record.id) if job.due is None else job.due
            if known is None and series_of(record.id) and not record.started:
                known = min(record.planned or due_time_in(record.id), self.now)
            since = due_time(record.as_job(job.state, known)) or self.now
            if since <= self.now or job.state != "delayed":
                yield job, min(int(since), self.now)

    @cached_property
    def running(self) -> dict[str, Running]:
        return {run.record.id: run for run in self.queue.running}

    @cached_property
    def queued(self) -> dict[str, Queued]:
        return {job.record.id: job for job in self.queue.queued}

    def grace(self, job: str | None = None) -> int:
        return to_ms(self.source.grace_for(job, self.queue.name.name))

    def age(self, moment: int) -> str:
        return span(max(0, self.now - moment))

    def about(self, record: Record) -> dict[str, Any]:
        """Returns the evidence of a failed, hung or overdue job."""
        cadence = self.cadence_of(record.schedule)
        return {
            "job_id": record.id,
            "failed_reason": record.reason,
            "attempts_made": record.attempts_made,
            "attempts_allowed": record.attempts_allowed,
            "schedule": cadence and (cadence.pattern or str(cadence)),
        }

    def finding(
        self,
        kind: str,
        severity: Severity,
        *,
        ids: Sequence[str] = (),
        count: int = 0,
        since: int | None = None,
        member: str | None = None,
        scope: str = "",
        evidence: dict[str, Any] | None = None,
        **fields: Any,
    ) -> Finding:
        return Finding(
            kind=kind,
            severity=severity,
            source=self.source.name,
            queue=self.queue.name.name,
            queue_key=self.queue.name.base,
            ids=tuple(ids[:MAX_IDS]),
            count=count or len(ids) or 1,
            since=moment(since),
            job_key=self.key_of(member),
            scope=f"{self.queue.name.prefix} {scope}",
            evidence={"prefix": self.queue.name.prefix, **(evidence or {})},
            **fields,
        )

    def advised(self, finding: Finding, scope: str = "", evidence: dict[str, Any] | None = None, **own: Any) -> Finding:
        """Returns one of the core's findings with the queue's prefix, and with the fields in `own` replaced."""
        evidence = {"prefix": self.queue.name.prefix, **finding.evidence, **(evidence or {})}
        return replace(finding, scope=f"{self.queue.name.prefix} {scope}", evidence=evidence, **own)

    def repair(
        self,
        action: str,
        safety: Safety,
        change: str,
        stakes: str,
        target: type[Target],
        *,
        afterwards: str = "",
        searches: int = 0,
        **aim: Any,
    ) -> Repair:
        """Builds a repair. It needs confirming on an untested release, or if it makes Redis's other clients wait.

        `searches` is how often one command may have to go through the waiting jobs.
        """
        length = self.ids_to_search
        wait = searches * length // IDS_SEARCHED_PER_MS
        untested = why_untested("BullMQ Pro" if self.queue.is_pro else self.queue.version)
        slow = f"Each id is looked for among {length:,} waiting jobs. Other clients wait about {wait:,} ms each time."
        risks = non_empty(
            untested and f"{untested[0].upper()}{untested[1:]}.",
            slow if wait > LONGEST_WAIT else None,
        )
        return Repair(
            action=action,
            safety="confirm" if risks else safety,
            change=change,
            stakes=" ".join((*risks, stakes)),
            afterwards=afterwards,
            target=target(queue=self.queue.name, uses_marker=self.uses_marker, **aim),
        )

    @property
    def release(self) -> Release:
        return release_of(self.queue.version)

    @property
    def ids_to_search(self) -> int:
        return self.queue.counts["wait"] + self.queue.counts["paused"]

    @property
    def worker_count(self) -> int | None:
        return None if self.queue.workers is None else len(self.queue.workers)

    @property
    def uses_marker(self) -> bool:
        commands = {worker.command for worker in self.queue.workers or ()}
        if "bzpopmin" in commands:
            return True
        return "brpoplpush" not in commands and not (self.queue.has_v4_records and not self.queue.version)

    @property
    def workers_may_sleep(self) -> bool:
        commands = {worker.command for worker in self.queue.workers or () if worker.command}
        return "bzpopmin" in commands if commands else self.uses_marker


def span(ms: int) -> str:
    return format_duration(timedelta(milliseconds=ms))


def moment(ms: int | None) -> datetime | None:
    return None if ms is None else from_ms(ms)
