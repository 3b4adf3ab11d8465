"""From a snapshot to findings and job rows. Nothing here does I/O or reads a clock."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from unjam.bullmq.rules.case import Case
from unjam.bullmq.rules.dropped_adds import blocked_ids, stale_dedup_keys
from unjam.bullmq.rules.failed import failures
from unjam.bullmq.rules.integrity import dangling_ids, stranded_jobs, stuck_parents
from unjam.bullmq.rules.jobs import jobs_of
from unjam.bullmq.rules.memory import memory_findings
from unjam.bullmq.rules.schedules import duplicate_schedules, ignored_repeats, unarmed_schedules
from unjam.bullmq.rules.standstill import standstill
from unjam.bullmq.snapshot import StoreSnapshot
from unjam.report import Finding, Job
from unjam.text import counted, listed

RULES = (
    failures,
    blocked_ids,
    stale_dedup_keys,
    unarmed_schedules,
    duplicate_schedules,
    ignored_repeats,
    dangling_ids,
    stranded_jobs,
    stuck_parents,
)
HALTS = ("pending-too-long", "no-worker", "queue-paused", "concurrency-zero", "rate-limited-too-long")


@dataclass
class Verdict:
    jobs: list[Job] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)


def judge(store: StoreSnapshot, cases: Sequence[Case], source: str) -> Verdict:
    verdict = Verdict(checked=[counted(len(cases), "BullMQ queue")], not_checked=list(store.not_checked))
    verdict.findings += memory_findings(store.server, source)
    full = next((finding for finding in verdict.findings if finding.kind == "out-of-memory"), None)
    for case in cases:
        findings = [*standstill(case, store.names), *(finding for rule in RULES for finding in rule(case))]
        verdict.jobs += jobs_of(case, is_halted=any(finding.kind in HALTS for finding in findings))
        verdict.findings += (blamed_on(full, finding) for finding in with_lost_ticks_linked(findings))
    verdict.not_checked += unreadable_schedules(verdict.jobs)
    return verdict


def with_lost_ticks_linked(findings: list[Finding]) -> Iterator[Finding]:
    """A stranded tick and its unarmed schedule are one fault, told by the one whose repair cures it."""
    unarmed = {finding.job: finding for finding in findings if finding.kind == "scheduler-not-armed"}
    causes: dict[str, str] = {}
    for tick in findings:
        if tick.kind == "stranded-job" and (schedule := unarmed.get(tick.job)):
            cause, victim = (schedule, tick) if schedule.repair else (tick, schedule)
            causes[victim.id] = cause.id
    for finding in findings:
        yield replace(finding, caused_by=causes[finding.id]) if finding.id in causes else finding


def blamed_on(full: Finding | None, finding: Finding) -> Finding:
    """On a full server a worker cannot move a job either."""
    is_victim = finding.kind == "pending-too-long" and not finding.caused_by
    return replace(finding, caused_by=full.id, repair=None) if full and is_victim else finding


def unreadable_schedules(jobs: Sequence[Job]) -> Iterator[str]:
    problems = [f"{job.name} ({job.cadence.problem})" for job in jobs if job.cadence and job.cadence.problem]
    if problems:
        yield f"Missed runs are not counted where the schedule cannot be read: {listed(problems, 5)}."
