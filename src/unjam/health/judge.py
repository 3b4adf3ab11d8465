"""The one judge: from what was read of a source and what is remembered of it, a report and the next memory."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from unjam.base.grouping import grouped
from unjam.base.text import counted, listed
from unjam.cron import Cadence
from unjam.health.declared import Declared
from unjam.health.memory import Past, remember, returned, without_undone_errors
from unjam.health.namesakes import joined, variants_of
from unjam.health.parts import Part, part_of
from unjam.health.status import with_statuses
from unjam.health.vanished import with_vanished
from unjam.model.facts import NO_LAG
from unjam.model.kinds import Catalogue
from unjam.model.memory import Memory
from unjam.model.record import Heard
from unjam.model.report import Coverage, Finding, Job, Report, SourceReport, keyed_by_id, worst_first
from unjam.settings.source import Source

NO_SCHEDULES = "no schedule was found, so none is watched. {} If it has none, set schedules = false in unjam.toml"


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What a scan got from the stores of a source."""

    now: datetime  # By the store's clock.
    clock_lead: timedelta = NO_LAG  # Of that clock over this machine's.
    parts: Sequence[Part] = ()
    errors: Sequence[str] = ()
    failed: frozenset[str] = frozenset()  # The schedulers that those errors kept from being read, or read in full.
    notes: Sequence[str] = ()  # About the stores themselves.
    found: Sequence[str] = ()  # What else is there, and is reported under another source.
    absence: str = ""  # Set if the stores answered, and hold nothing that is known.
    heard_by_name: Mapping[str, Heard] = field(default_factory=dict)  # For the jobs that only the settings know.
    generation: str = ""  # It changes when the stores may have lost their data. Empty where that cannot be told.


def judge(reading: Reading, memory: Memory, source: Source, kinds: Catalogue) -> tuple[Report, Memory]:
    now, parts = reading.now, list(joined(reading.parts))
    coverage = coverage_of(reading, parts, source)
    present = {job.name for part in parts for job in part.jobs}
    declared = [name for name in source.jobs if source.cadence_for(name) and name not in present]
    unseen = [name for name in dict.fromkeys(source.expect) if name not in present]
    missing = unseen if coverage.has_all_of() else []
    if coverage.was_read and not coverage.is_empty and (missing or declared):
        past = replace(Past.of(memory, "", kinds, reading.clock_lead), told_elsewhere=reading.heard_by_name)
        names = [name for name in declared if name not in missing]
        parts.append(part_of(Declared(names, missing, source, now, past), kinds))

    findings = list(keyed_by_id(finding for part in reversed(parts) for finding in part.findings).values())
    shown = worst_first(finding for finding in findings if not source.ignores(finding, now))
    jobs = with_statuses((job for part in parts for job in part.jobs), shown, kinds)
    after = memory_after(reading, memory, jobs, coverage)
    variants = variants_of(jobs, after)
    jobs, findings = with_vanished(jobs, findings, after, variants, source, kinds, now)
    findings += unjudged(memory, findings, coverage, source, kinds, now)
    keys = {job.key for job in jobs}
    jobs += (k.as_job(source.name, now) for k in after.jobs.values() if not k.gone_at and k.key not in keys)
    if variants:
        jobs = [replace(job, variant=variants[job.key]) if job.key in variants else job for job in jobs]
        findings = [replace(f, variant=variants[f.job_key]) if f.job_key in variants else f for f in findings]

    by_hiding = grouped(findings, lambda finding: source.ignores(finding, now))
    hidden, causes = by_hiding.get(True, []), {None, *(finding.id for finding in by_hiding.get(False, ()))}
    ordered = worst_first(f if f.caused_by in causes else replace(f, caused_by=None) for f in by_hiding.get(False, ()))
    gaps = [gap for part in parts for gap in part.facts.not_checked]
    errors = [*reading.errors, *(gap.sentence.removesuffix(".") for gap in gaps if gap.is_error)]
    notes = [*reading.notes, *(gap.sentence for gap in gaps if not gap.is_error), *unreadable_schedules(jobs)]
    if reading.absence:
        (errors if coverage.is_empty else notes).append(reading.absence)
    elif coverage.was_read:
        unchecked = [name for name in unseen if name not in (*missing, *declared)]
        errors += errors_of_absence(parts, [job for job in jobs if job.key in keys], unchecked, source)
    unmatched = [name for name in source.check_ins if name not in {*present, *declared}]
    if unmatched and coverage.has_all_of():
        notes.append(f"The check-ins for {listed(unmatched)} are not used: no schedule here has that name.")
    if hidden:
        notes.append(f"{counted(len(hidden), 'finding')} hidden by [[ignore]] in the configuration.")
    result = SourceReport(
        name=source.name,
        url=source.shown_url,
        error="; ".join(dict.fromkeys(errors)) or None,
        not_checked=tuple(dict.fromkeys(notes)),
        checked=(*(found for part in parts for found in part.facts.checked), *reading.found),
        now=now if coverage.was_read else None,
        coverage=coverage,
        idle_queues=frozenset(idle_queues(parts, source)),
        plain_jobs={job: recorded for part in parts for job, recorded in part.plain_jobs.items()},
    )
    report = Report(
        scanned_at=now,
        sources=(result,),
        jobs=tuple(sorted(marked_if_ignored(jobs, hidden), key=lambda job: (job.queue or "", job.name))),
        findings=ordered,
        hidden=tuple(hidden),
        optional_repairs=tuple(repair for part in parts for repair in part.optional_repairs),
    )
    return report, replace(after, findings=ordered) if coverage.was_read else memory


def coverage_of(reading: Reading, parts: Sequence[Part], source: Source) -> Coverage:
    gaps = [(part.system, gap) for part in parts for gap in part.facts.not_checked]
    return Coverage(
        was_read=bool(parts or reading.found or reading.absence),
        is_empty=bool(reading.absence) and not source.expect,  # Otherwise it is those jobs that are missing.
        failed=reading.failed - {part.system for part in parts},
        partial=reading.failed | {system for system, gap in gaps if gap.hides_schedules},
        kinds=frozenset(kind for _, gap in gaps for kind in gap.hides_kinds),
        queues=frozenset(place.name or "" for part in parts for place in part.facts.places),
        schedules={job.key: job.status != "unknown" for part in parts for job in part.jobs},
    )


def idle_queues(parts: Sequence[Part], source: Source) -> Iterator[str]:
    """Yields the queues that have had work and should have a worker, but have none."""
    scheduled = {job.queue for part in parts for job in part.jobs}
    for queue in (queue for part in parts for queue in part.facts.queues if queue.has_no_worker):
        if queue.name and (queue.last_moved or queue.name in scheduled) and not source.is_on_demand(queue.name):
            yield queue.name


def memory_after(reading: Reading, memory: Memory, jobs: Sequence[Job], coverage: Coverage) -> Memory:
    """Builds the next memory, without its findings."""
    if not coverage.was_read:
        return memory
    was_reset = reading.generation != memory.generation if reading.generation and memory.generation else None
    known = without_undone_errors(memory, reading.clock_lead)
    return replace(
        memory,
        at=reading.now,
        generation=reading.generation if coverage.has_all_of() else memory.generation,
        jobs=remember(known, jobs, coverage, reading.now, memory.keep, was_reset=was_reset),
        retired=frozenset(memory.retired) - returned(jobs, memory.retired),
    )


def unjudged(
    memory: Memory, present: Iterable[Finding], coverage: Coverage, source: Source, kinds: Catalogue, now: datetime
) -> list[Finding]:
    """Lists the earlier findings that this scan could not check, under the source's present name."""
    told = {(f.kind, f.job_key or f.id) for f in present}
    earlier = {f.id: f for f in memory.findings if f.kind in kinds and not coverage.is_empty}
    if coverage.was_read:  # A repair is made only from what a scan has just seen.
        earlier = {id: replace(finding, repair=None) for id, finding in earlier.items()}
    ids = {id: replace(finding, source=source.name).id for id, finding in earlier.items()}
    return [
        replace(f, source=source.name, caused_by=ids.get(f.caused_by or ""), last_seen=seen)
        for f in earlier.values()
        if (f.kind, f.job_key or ids[f.id]) not in told and not coverage.covers(f)
        if (seen := f.last_seen or memory.at) and (now - seen < memory.keep or not coverage.was_read)
    ]


def errors_of_absence(
    parts: Sequence[Part], jobs: Sequence[Job], unchecked: list[str], source: Source
) -> Iterator[str]:
    """Yields errors for what is not watched. `unchecked` are jobs that must exist and may not have been read."""
    if not jobs and source.schedules:
        yield from (NO_SCHEDULES.format(part.facts.if_empty) for part in parts if part.facts.if_empty)
    if unchecked:
        yield f"could not check {listed(unchecked)} under `expect`, since not every schedule could be read"


def marked_if_ignored(jobs: Iterable[Job], hidden: Sequence[Finding]) -> Iterator[Job]:
    keys, queues = {f.job_key for f in hidden}, {f.queue for f in hidden if f.job is None and f.queue}
    return (replace(job, is_ignored=True) if job.key in keys or job.queue in queues else job for job in jobs)


def unreadable_schedules(jobs: Iterable[Job]) -> Iterator[str]:
    present = (job for job in jobs if job.status not in ("missing", "ended", "paused") and job.cadence != Cadence())
    unreadable = grouped(present, lambda job: job.cadence.problem if job.cadence else None)
    if problems := [f"{listed([job.name for job in alike], 5)} ({why})" for why, alike in unreadable.items() if why]:
        yield f"Missed runs are not counted where the schedule cannot be read: {listed(problems, 5)}."
