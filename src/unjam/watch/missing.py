"""Adds to a scan the schedules that were there and are gone."""

from collections.abc import Sequence, Set
from dataclasses import replace
from datetime import datetime

from unjam.base.clock import format_moment
from unjam.base.grouping import grouped
from unjam.base.handles import handle_of
from unjam.base.text import counted, listed
from unjam.health.missing import MISSING
from unjam.health.status import with_statuses
from unjam.model.report import MAX_IDS, Finding, Job, Report, worst_first
from unjam.schedulers.registry import kinds
from unjam.settings.source import Source
from unjam.watch.memory import Memory, Remembered, with_past

NEXT_STEP = "Restart the application that registers {0}, or retire {0} on the board if that was meant."


def with_memory(report: Report, memory: Memory, retired: Set[str], source: Source, now: datetime) -> Report:
    """`memory` has already taken in this report."""
    jobs = {job.key: with_past(job, memory.get(handle_of(job.key))) for job in report.jobs}
    findings = list(report.findings)
    reported = {(job.queue, job.name): job.key for job in report.jobs if job.status == "missing"}
    hidden = list(report.hidden)
    gone: dict[str, Remembered] = {}
    for known in memory.values():
        if not known.gone_at:
            jobs.setdefault(known.key, known.as_job(source.name, now))  # A partial scan has not read it.
            continue
        key = reported.get((known.queue, known.name)) or reported.get((None, known.name))
        if key is None:
            key, finding = known.key, vanished(known, source.name)
            if source.ignores(finding, now):
                hidden.append(finding)
                continue
            findings.append(finding)
        jobs[key] = with_past(replace(known.as_job(source.name, now), key=key), known)
        gone[key] = known

    silenced = {key for key, job in jobs.items() if job.status == "missing" and handle_of(key) in retired}
    findings = [f for f in findings if not (f.kind == MISSING and f.job_key in silenced)]
    recalled = {f.id: gone[f.job_key] for f in findings if f.kind == MISSING and f.job_key and f.job_key in gone}
    # One look doubts a trace as it ages. Memory does not, or the alert would be called off while the job is still gone.
    sure = {finding_id for finding_id, known in recalled.items() if known.is_surely_missed}
    findings = [replace(f, severity="critical") if f.id in sure else f for f in findings]
    causes: dict[str, str] = {}
    lost = (finding_id for finding_id, known in recalled.items() if known.wiped_with > 1)
    for ids in grouped(lost, lambda finding_id: recalled[finding_id].wipe).values():
        cause = wipe([recalled[finding_id] for finding_id in ids], source.name)
        if source.ignores(cause, now):
            hidden.append(cause)
        else:
            findings.append(cause)
            causes |= dict.fromkeys(ids, cause.id)
    ordered = worst_first(replace(f, caused_by=causes[f.id]) if f.id in causes else f for f in findings)
    shown: list[Job] = [job for key, job in jobs.items() if key not in silenced]
    return replace(report, findings=ordered, hidden=tuple(hidden), jobs=with_statuses(shown, ordered, kinds()))


def vanished(known: Remembered, source: str) -> Finding:
    details = [f"Earlier rounds saw it with the schedule {known.cadence}, and the store no longer has it."]
    if not known.is_surely_missed:
        details.append("The other schedules stayed, so it was probably removed on purpose.")
    return Finding(
        kind=MISSING,
        severity="critical" if known.is_surely_missed else "info",
        source=source,
        queue=known.queue,
        job=known.name,
        job_key=known.key,
        scope=known.key,
        since=known.gone_at,
        summary=f"{known.name} had a schedule, and it is gone",
        details=tuple(details),
        evidence={"known_from": "memory", "schedule": str(known.cadence), "last_success": known.last_success},
        lasting_fix=kinds()[MISSING].lasting_fix,
        next_step=NEXT_STEP.format("it"),
    )


def wipe(gone: Sequence[Remembered], source: str) -> Finding:
    """The one cause of schedules that all went at once."""
    names = sorted(known.name for known in gone)
    since = min(known.gone_at for known in gone if known.gone_at)
    lost = max(len(gone), *(known.wiped_with for known in gone))
    left = f", and {len(gone):,} {'is' if len(gone) == 1 else 'are'} still missing" if len(gone) < lost else ""
    return Finding(
        kind=MISSING,
        severity="critical",
        source=source,
        scope=f"all at once {gone[0].wipe}" if gone[0].wipe else "all at once",
        count=len(gone),
        ids=tuple(names[:MAX_IDS]),
        since=since,
        summary=f"{counted(lost, 'schedule')} vanished{left}: {listed(names)}",
        details=(
            f"At {format_moment(since)} the store had lost them all at once, as happens when it is "
            "flushed, restarted without persistence, or replaced.",
        ),
        evidence={"known_from": "memory"},
        lasting_fix=kinds()[MISSING].lasting_fix,
        next_step=NEXT_STEP.format("them" if len(gone) > 1 else "it"),
    )
