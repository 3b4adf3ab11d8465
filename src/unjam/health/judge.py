"""Judges one scheduler's facts, and puts the parts of a source together as a report."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from unjam.base.grouping import grouped
from unjam.base.text import counted, listed
from unjam.health.deadlines import MISSED, owed_runs, with_deadlines
from unjam.health.failures import failures
from unjam.health.missing import Configured, missing_schedules
from unjam.health.queues import judge_queues
from unjam.health.rules import Rules
from unjam.health.status import jobs_of, with_statuses
from unjam.health.store import store_findings
from unjam.model.facts import Facts
from unjam.model.kinds import Catalogue
from unjam.model.report import Finding, Job, Report, SourceReport, keyed_by_id, worst_first
from unjam.settings.source import Source


@dataclass(frozen=True)
class Part:
    """One scheduler's share of a report."""

    facts: Facts[Any]
    jobs: list[Job]
    findings: list[Finding]
    optional_repairs: list[Finding]


def judge(rules: Rules[Any], kinds: Catalogue, system: str = "", title: str = "") -> Part:
    """`system` and `title` are the scheduler's."""
    of_store = list(store_findings(rules))
    health = judge_queues(rules, next((finding for finding in of_store if finding.severity == "critical"), None))
    missing = list(missing_schedules(rules))
    findings = [*of_store, *health.findings, *failures(rules), *(finding for _, finding in missing)]
    owed = owed_runs(rules, health.at_work)
    findings = with_deadlines(rules.review([*findings, *rules.own_findings()]), owed, health.at_work, rules, kinds)

    def completed(finding: Finding) -> Finding:
        kind = kinds[finding.kind]
        lasting_fix = finding.lasting_fix or kind.lasting_fixes.get(title, kind.lasting_fix)
        return replace(finding, system=system, lasting_fix=lasting_fix)

    jobs = [replace(job, system=system) for job in (*jobs_of(rules, health, owed), *(job for job, _ in missing))]
    return Part(rules.facts, jobs, list(map(completed, findings)), list(map(completed, rules.optional_repairs())))


def report_on(
    source: Source,
    parts: Sequence[Part],
    kinds: Catalogue,
    now: datetime,
    *,
    notes: Sequence[str] = (),
    error: str | None = None,
    unread_plugins: Iterable[str] = (),
) -> Report:
    """`error` is that of the schedulers that have no part; `unread_plugins` names them if all are plug-ins.

    `notes` are about the store as a whole.
    """
    parts = list(joined(parts))
    has_gaps = any(gap.hides_schedules for part in parts for gap in part.facts.not_checked)
    is_partial = bool(error) or has_gaps
    present = {job.name for part in parts for job in part.jobs}
    unseen = [name for name in dict.fromkeys(source.expect) if name not in present]
    not_checked = [*notes, *(gap.sentence for part in parts for gap in part.facts.not_checked), *blind_spots(parts)]
    if unseen and is_partial:
        not_checked.append(f"Jobs that must exist, and may be among the schedules not read: {listed(unseen)}.")
    elif unseen:
        parts.append(judge(Configured(unseen, source, now), kinds))

    findings = keyed_by_id(finding for part in reversed(parts) for finding in part.findings).values()
    shown = [finding for finding in findings if not source.ignores(finding, now)]
    hidden = [finding for finding in findings if source.ignores(finding, now)]
    causes = {None, *(finding.id for finding in shown)}
    ordered = worst_first(f if f.caused_by in causes else replace(f, caused_by=None) for f in shown)
    if hidden:
        not_checked.append(f"{counted(len(hidden), 'finding')} hidden by [[ignore]] in the configuration.")
    result = SourceReport(
        name=source.name,
        url=source.shown_url,
        error=error,
        not_checked=tuple(dict.fromkeys(not_checked)),
        checked=tuple(found for part in parts for found in part.facts.checked),
        now=now,
        is_partial=is_partial,
        unread_plugins=frozenset(() if has_gaps else unread_plugins),
        queues=frozenset(queue.name for part in parts for queue in part.facts.queues if queue.name),
        unchecked_kinds=frozenset(kind for part in parts for gap in part.facts.not_checked for kind in gap.hides_kinds),
    )
    return Report(
        scanned_at=now,
        sources=(result,),
        jobs=with_statuses(marked_if_ignored(parts, hidden), ordered, kinds),
        findings=ordered,
        hidden=tuple(hidden),
        optional_repairs=tuple(repair for part in parts for repair in part.optional_repairs),
    )


def marked_if_ignored(parts: Sequence[Part], hidden: Sequence[Finding]) -> Iterator[Job]:
    keys, queues = {f.job_key for f in hidden}, {f.queue for f in hidden if f.job is None and f.queue}
    for job in (job for part in parts for job in part.jobs):
        yield replace(job, is_ignored=True) if job.key in keys or job.queue in queues else job


def joined(parts: Sequence[Part]) -> Iterator[Part]:
    """Drops a log's line for a job whose scheduler uses that log, and keeps all other namesakes apart."""
    if len(parts) < 2:
        yield from parts
        return
    schedules = [(p, s) for p in parts for s in (*p.facts.schedules, *(e.schedule for e in p.facts.expected))]
    users = {s.name: s.key for _, s in schedules if s.uses_log}
    # A key stays with the scheduler that starts the job, and else with the first.
    owners = {s.key: part for part, s in reversed(sorted(schedules, key=lambda pair: pair[1].state == "logged"))}  # noqa: C413
    for part in parts:
        keys = {job.key: f"{job.key} ({job.system})" for job in part.jobs if owners[job.key] is not part}
        taken_over = {s.key: users[s.name] for s in part.facts.schedules if s.is_log and s.name in users}
        keys |= taken_over

        def rekeyed(findings: list[Finding], keys: dict[str, str] = keys) -> list[Finding]:
            return [replace(f, job_key=keys[f.job_key]) if f.job_key in keys else f for f in findings]

        jobs = [replace(job, key=keys.get(job.key, job.key)) for job in part.jobs if job.key not in taken_over]
        told_twice = [f for f in part.findings if f.job_key in taken_over and f.kind in ("exhausted-retries", MISSED)]
        findings = [finding for finding in part.findings if finding not in told_twice]
        yield Part(part.facts, jobs, rekeyed(findings), rekeyed(part.optional_repairs))


def blind_spots(parts: Sequence[Part]) -> Iterator[str]:
    jobs = [job for part in parts for job in part.jobs if job.status != "missing"]
    unreadable = grouped(jobs, lambda job: job.cadence.problem if job.cadence else None)
    if problems := [f"{listed([job.name for job in alike], 5)} ({why})" for why, alike in unreadable.items() if why]:
        yield f"Missed runs are not counted where the schedule cannot be read: {listed(problems, 5)}."
    if names := sorted(
        {job.name for job in jobs if job.missed_runs is None and not job.cadence and job.status != "unknown"}
    ):
        yield (
            f"No schedule is stored for {listed(names)}, so a missed run would not be noticed. "
            "`cron` or `every` in the job's settings gives one."
        )
    armed = [job for job in jobs if job.cadence and job.status in ("ok", "running") and not job.owed_since]
    if names := sorted({job.name for job in armed if job.proof == "start"}):
        yield f"The store keeps no outcomes for {listed(names, 5)}: a start counts, and its outcome is unknown."
    if names := sorted({job.name for job in armed if job.proof == "none" and job.status == "ok"}):
        yield f"Unproved: the store shows no trace of the last run of {listed(names, 5)}, only the next one."
