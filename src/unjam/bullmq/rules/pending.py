"""Due work that a worker should have picked up."""

from collections.abc import Iterator

from unjam.bullmq.rules.case import Case, grouped
from unjam.bullmq.rules.due import Due, total_due
from unjam.bullmq.snapshot import Queued
from unjam.bullmq.targets import WakeWorkers
from unjam.report import Finding, Repair
from unjam.text import counted

MOST_NAMES = 10


def pending(case: Case, starving: list[Due], culprit: Finding | None) -> Iterator[Finding]:
    """Without a culprit the oldest tells the story, since one idle worker holds them all up."""
    unread = max(0, total_due(case) - sum(is_in_line(case, job) for job in case.queue.queued))
    cause = culprit
    for (name, member), jobs in by_job(starving, has_unread=unread > 0).items():
        oldest, count = jobs[0], len(jobs) + (0 if member else unread)
        missed = case.runs_due_since(member, oldest.since)
        finding = case.finding(
            "pending-too-long",
            cause.severity if cause else "critical",
            job=name,
            member=member,
            scope=member or "",
            count=count,
            ids=(due.job.record.id for due in jobs),
            since=oldest.since,
            summary=f"{name or 'Work'} has been due for {case.age(oldest.since)}"
            + (f", {counted(missed, 'run')} missed" if missed else f", {counted(count, 'job')} waiting"),
            details=(f"It waits behind {culprit.job}." if culprit else silence_of(case),),
            evidence=case.about(oldest.job.record)
            | {"state": oldest.job.state, "worker_connections": case.worker_count},
            caused_by=cause.id if cause else None,
            next_step="" if culprit else "Look at the worker: it may be down, paused, or never started.",
            own_lasting_fix=f"It runs again once {culprit.job} lets go of its slot." if culprit else "",
            repair=None if cause else wake(case),
        )
        cause = cause or finding
        yield finding


def is_in_line(case: Case, job: Queued) -> bool:
    return job.state in ("wait", "prioritized") or (job.due is not None and job.due <= case.now)


def by_job(starving: list[Due], *, has_unread: bool) -> dict[tuple[str | None, str | None], list[Due]]:
    """Plain jobs go together, nameless, when they have many names or their numbers are not known by name."""
    plain_names = {due.name for due in starving if not due.job.record.member}
    is_lumped = len(plain_names) > (1 if has_unread else MOST_NAMES)
    keys = ((None if is_lumped and not due.job.record.member else due.name, due.job.record.member) for due in starving)
    return grouped(zip(keys, starving, strict=True))


def silence_of(case: Case) -> str:
    workers, moved = case.queue.workers, case.queue.last_moved
    who = "A worker is connected" if workers else "Workers cannot be seen"
    return f"{who}, and nothing has started " + (f"for {case.age(moved)}." if moved else "that left a trace.")


def wake(case: Case) -> Repair | None:
    """Only a worker that waits on the marker can be woken, and only if no wake-up is lying there unread."""
    workers = case.queue.workers
    may_sleep = any(worker.command == "bzpopmin" for worker in workers) if workers else case.uses_marker
    if not may_sleep or case.queue.is_wake_pending:
        return None
    stakes = "It only tells the workers to look at the queue, as every add does."
    return case.repair("wake-workers", "safe", f"Wake the workers of {case.queue.name}", stakes, WakeWorkers)
