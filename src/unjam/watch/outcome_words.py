"""Sums up how the faults of an incident have ended, and says it for each."""

from collections.abc import Sequence

from unjam.base.grouping import grouped
from unjam.base.text import counted, listed
from unjam.model.incident import Fault, Outcome
from unjam.model.report import EMPTY, MISSING, NO_STATE, UNREACHABLE

# For one, and for several. The first that any job has is the incident's.
VERBS: dict[Outcome, tuple[str, str]] = {
    "cleared": ("no longer has this fault", "no longer have this fault"),
    "unwatched": ("can no longer be checked", "can no longer be checked"),
    "recovered": ("has succeeded again", "have succeeded again"),
    "retired": ("has been retired, and does not run", "have been retired, and do not run"),
    "ignored": ("is now hidden by [[ignore]]", "are now hidden by [[ignore]]"),
    "removed": ("no longer has a schedule", "no longer have a schedule"),
    "paused": ("has been switched off, and does not run", "have been switched off, and do not run"),
}
OF_A_SOURCE = {
    UNREACHABLE: "{} can be checked again",
    EMPTY: "{} has jobs again",
    NO_STATE: "unjam can use its state again",
}


def outcome_of(faults: Sequence[Fault]) -> tuple[Outcome, list[Fault]]:
    """Returns an incident's outcome, and the faults that decide it: those of jobs or, without any, its causes."""
    jobs = [f for f in faults if f.job_key or (f.job and not f.is_victim)]
    causes = [f for f in faults if not f.is_victim]
    deciding = [fault for fault in jobs or causes or faults if fault.outcome]
    outcomes = {fault.outcome for fault in deciding}
    return next((outcome for outcome in VERBS if outcome in outcomes), "cleared"), deciding


def ending_of(faults: Sequence[Fault], source: str, *, is_milder: bool) -> str:
    """Says how each fault has ended. `is_milder` means that the incident continues as a warning."""
    _, deciding = outcome_of(faults)
    if deciding and deciding[0].kind in OF_A_SOURCE and deciding[0].outcome == "recovered":
        return OF_A_SOURCE[deciding[0].kind].format(source)
    is_about_schedules = any(fault.job_key for fault in faults)
    queues = [f for f in faults if f.queue and not (f.job or f.is_victim) and f.outcome in ("recovered", "cleared")]
    parts = [sentence(queues, ("is moving again", "are moving again"), source)] if queues and is_about_schedules else []
    by_outcome = grouped(deciding, lambda fault: fault.outcome)
    for outcome in sorted(VERBS, key=lambda each: each != "recovered"):
        if alike := by_outcome.get(outcome):
            parts.append(sentence(alike, verbs_for(alike[0], outcome, is_milder=is_milder), source))
            parts[-1] += ", and no success has been seen" if outcome == "cleared" else ""
    if moved := [fault for fault in faults if fault.job_key and not fault.outcome]:
        parts.append(sentence(moved, ("now has another fault", "now have other faults"), source))
    return "; ".join(parts) or "it continues as another incident"


def verbs_for(fault: Fault, outcome: Outcome, *, is_milder: bool) -> tuple[str, str]:
    if outcome == "cleared" and is_milder:
        return "is no longer critical", "are no longer critical"
    if outcome == "cleared" and fault.kind == MISSING:
        return "has its schedule again", "have their schedules again"
    if outcome == "recovered" and not fault.job:
        return ("is working again", "are working again") if fault.queue else VERBS["cleared"]
    return VERBS[outcome]


def sentence(faults: Sequence[Fault], verbs: tuple[str, str], source: str) -> str:
    names = list(dict.fromkeys(fault.label or fault.queue or source for fault in faults))
    noun = "job" if any(fault.job for fault in faults) else "queue" if faults[0].queue else ""
    if len(names) > 3:
        return f"{counted(len(names), noun)} ({listed(names)}) {verbs[1]}"
    before = f"queue{'s' * (len(names) > 1)} " if noun == "queue" else ""
    return f"{before}{listed(names)} {verbs[len(names) > 1]}"
