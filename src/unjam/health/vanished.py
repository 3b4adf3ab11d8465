"""The schedules that earlier scans saw, and that are gone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from unjam.base.clock import format_moment
from unjam.base.grouping import grouped
from unjam.base.handles import handle_of
from unjam.base.text import counted, listed, with_variant
from unjam.model.kinds import Catalogue
from unjam.model.memory import Memory, Remembered
from unjam.model.report import MAX_IDS, MISSING, Finding, Job
from unjam.settings.source import Source

NEXT_STEP = "Restart the application that registers {0}, or retire {0} on the board if that was intended."


def with_vanished(
    jobs: Iterable[Job],
    findings: Iterable[Finding],
    memory: Memory,
    variants: Mapping[str, str],
    source: Source,
    kinds: Catalogue,
    now: datetime,
) -> tuple[list[Job], list[Finding]]:
    """Adds the remembered schedules that are gone. One that the store reports as missing too gets one finding."""
    by_key, found = {job.key: job for job in jobs}, list(findings)
    reported = {(job.queue, job.name): job.key for job in by_key.values() if job.status == "missing"}
    recalled: dict[str | None, Remembered] = {}

    def label_of(known: Remembered) -> str:
        return with_variant(known.name, variants.get(known.key, ""))

    for known in (known for known in memory.jobs.values() if known.gone_at):
        key = reported.get((known.queue, known.name)) or reported.get((None, known.name))
        if key is None:
            key = known.key
            found.append(vanished(known, label_of(known), source.name, kinds))
            if source.ignores(found[-1], now):
                continue
        by_key[key], recalled[key] = replace(known.as_job(source.name, now), key=key), known

    retired = {key for key, job in by_key.items() if job.status == "missing" and handle_of(key) in memory.retired}
    found = [finding for finding in found if not (finding.kind == MISSING and finding.job_key in retired)]
    told = {f.id: recalled[f.job_key] for f in found if f.kind == MISSING and f.job_key in recalled}
    causes: dict[str, str] = {}
    for ids in grouped((id for id, known in told.items() if known.wiped_with > 1), lambda id: told[id].wipe).values():
        found.append(wipe([told[id] for id in ids], [label_of(told[id]) for id in ids], source.name, kinds))
        causes |= dict.fromkeys(ids, found[-1].id)

    def sure(finding: Finding) -> Finding:
        return replace(finding, severity="critical", caused_by=causes.get(finding.id, finding.caused_by))

    rows = [job for key, job in by_key.items() if key not in retired]
    return rows, [sure(f) if f.id in told and told[f.id].is_surely_missed else f for f in found]


def vanished(known: Remembered, label: str, source: str, kinds: Catalogue) -> Finding:
    details = [f"Earlier scans saw it with the schedule {known.cadence}, and the store no longer has it."]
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
        summary=f"{label} had a schedule, and it is gone",
        details=tuple(details),
        evidence={"known_from": "memory", "schedule": str(known.cadence), "last_success": known.last_success},
        lasting_fix=kinds[MISSING].lasting_fix,
        next_step=NEXT_STEP.format("it"),
    )


def wipe(gone: Sequence[Remembered], labels: Sequence[str], source: str, kinds: Catalogue) -> Finding:
    """Reports the common cause of schedules that all went at once."""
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
        summary=f"{counted(lost, 'schedule')} vanished{left}: {listed(sorted(labels))}",
        details=(
            f"At {format_moment(since)} the store had lost them all at once, as happens when it is "
            "flushed, restarted without persistence, or replaced.",
        ),
        evidence={"known_from": "memory"},
        lasting_fix=kinds[MISSING].lasting_fix,
        next_step=NEXT_STEP.format("them" if len(gone) > 1 else "it"),
    )
