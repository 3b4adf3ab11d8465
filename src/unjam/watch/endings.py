"""The words for the end of an incident."""

from collections.abc import Mapping, Sequence

from unjam.base.clock import is_later
from unjam.base.text import counted, listed
from unjam.model.incident import Fault, Outcome
from unjam.model.report import EMPTY, MISSING, UNREACHABLE, Job

ENDINGS: dict[Outcome, tuple[str, str]] = {
    "cleared": ("starts again, and is not proved by a success", "start again, and are not proved by a success"),
    "paused": ("has been switched off, and does not run", "have been switched off, and do not run"),
    "retired": ("has been retired, and does not run", "have been retired, and do not run"),
    "ignored": ("is now hidden by [[ignore]]", "are now hidden by [[ignore]]"),
    "removed": ("no longer has a schedule", "no longer have a schedule"),
    "unwatched": ("can no longer be checked", "can no longer be checked"),
}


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
