"""Whether an incident's schedules are really well again, and the words for its end."""

from collections.abc import Mapping, Sequence

from unjam.base.clock import is_later
from unjam.base.text import counted, listed
from unjam.health.missing import MISSING
from unjam.model.incident import Fault, Outcome, OwedRun
from unjam.model.report import Job
from unjam.watch.judged import EMPTY, UNREACHABLE

ENDINGS: dict[Outcome, tuple[str, str]] = {
    "cleared": (
        "ticks again, but the store keeps no trace of its runs",
        "tick again, but the store keeps no trace of their runs",
    ),
    "retired": ("has been retired, and does not run", "have been retired, and do not run"),
    "ignored": ("is now hidden by [[ignore]]", "are now hidden by [[ignore]]"),
    "removed": ("no longer has a schedule", "no longer have a schedule"),
    "unwatched": ("can no longer be checked", "can no longer be checked"),
}


def owed_run_of(job: Job, earlier: OwedRun | None) -> OwedRun:
    failed = job.last_error_at if is_later(job.last_error_at, job.last_success) else None
    since = job.owed_since or job.overdue_since or failed or (earlier.since if earlier else None)
    return OwedRun(since=since, next_run=job.next_run)


def is_proved(job: Job, owed: OwedRun) -> bool:
    return job.status == "ended" or not owed.since or (job.last_success is not None and job.last_success >= owed.since)


def has_caught_up(job: Job, owed: OwedRun) -> bool:
    """A schedule that missed a run must have succeeded since. Where no success would show, its tick must have moved."""
    if not job.is_well or not owed.since or is_proved(job, owed):
        return job.is_well
    still_owes = job.owed_since is not None and job.owed_since <= owed.since
    return job.proof in ("start", "none") and job.status == "ok" and not still_owes and job.next_run != owed.next_run


def ending_of(
    faults: Sequence[Fault], outcome: Outcome, source: str, jobs: Mapping[str, Job], *, is_milder: bool = False
) -> str:
    """`jobs` are the store's, by key. `is_milder` says that it goes on as a warning."""
    kind = faults[0].kind
    if kind in (UNREACHABLE, EMPTY):
        return f"{source} {'holds jobs' if kind == EMPTY else 'can be checked'} again"
    names = list(dict.fromkeys(name for fault in faults for name in names_in(fault, source)))
    noun = "job" if faults[0].job or kind == MISSING else "queue"
    subject = listed(names) if len(names) <= 3 else f"{counted(len(names), noun)} ({listed(names)})"
    if outcome in ENDINGS:
        verbs = ENDINGS[outcome]
    elif all((job := jobs.get(f.job_key or "")) and is_later(job.last_success, f.appeared) for f in faults):
        verbs = "has succeeded again", "have succeeded again"
    elif is_milder:
        verbs = "is no longer critical", "are no longer critical"
    elif kind == MISSING:
        verbs = "has its schedule again", "have their schedules again"
    else:
        verbs = "is well again", "are well again"
    return f"{subject} {verbs[len(names) > 1]}"


def names_in(fault: Fault, source: str) -> Sequence[str]:
    if fault.job or fault.queue:
        return [fault.job or f"queue {fault.queue}"]
    return fault.stopped if fault.kind == MISSING and fault.stopped else [source]
