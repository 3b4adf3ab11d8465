"""Judges one scheduler's facts, and keeps the schedulers of a source apart."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from unjam.health.causes import with_causes
from unjam.health.comebacks import with_comebacks
from unjam.health.deadlines import with_deadlines
from unjam.health.failures import failures
from unjam.health.missing import missing_schedules
from unjam.health.owed import owed_runs
from unjam.health.places import judge_places
from unjam.health.rules import Rules, advised
from unjam.health.status import jobs_of
from unjam.health.stops import broken_queues, stopped_schedules
from unjam.health.store import store_findings
from unjam.model.facts import Facts, StoreHealth
from unjam.model.kinds import Catalogue
from unjam.model.record import PlainJob, Recorded
from unjam.model.report import MISSED, Finding, Job, key_with_system

WELL = StoreHealth()
WITHOUT_A_FAULT = ("ok", "waiting", "unproved")


@dataclass(frozen=True)
class Part:
    """One scheduler's share of a report."""

    system: str
    facts: Facts[Any]
    jobs: list[Job]
    findings: list[Finding]
    optional_repairs: list[Finding]
    plain_jobs: Mapping[tuple[str | None, str], Recorded] = field(default_factory=dict)  # By queue and name.


def part_of(rules: Rules[Any], kinds: Catalogue, system: str = "", title: str = "", store: StoreHealth = WELL) -> Part:
    """`system` and `title` are the scheduler's, and `store` is how the Redis is that it uses."""
    of_store, broken = list(store_findings(store, rules)), list(broken_queues(rules))
    health = judge_places(rules, next((finding for finding in of_store if finding.severity == "critical"), None))
    stopped = stopped_schedules(rules, {run.schedule for run in health.stuck})
    missing = list(missing_schedules(rules, broken))
    found = [*of_store, *health.findings, *failures(rules), *(finding for _, finding in missing), *stopped]
    owed = owed_runs(rules, health.at_work)
    findings = with_deadlines(
        with_causes([*found, *rules.own_findings(), *broken], kinds), owed, health.at_work, rules, kinds
    )

    def completed(finding: Finding) -> Finding:
        finding, kind = advised(finding, rules.advice(finding)), kinds[finding.kind]
        lasting_fix = finding.lasting_fix or kind.lasting_fixes.get(title, kind.lasting_fix)
        is_hazard = finding.is_hazard or not (kind.status or kind.halts or kind.name == MISSED)
        step = finding.next_step or (kind.next_step if finding.needs_attention and not finding.repair else "")
        return replace(finding, system=system, next_step=step, lasting_fix=lasting_fix, is_hazard=is_hazard)

    jobs = [replace(job, system=system) for job in (*jobs_of(rules, health, owed), *(job for job, _ in missing))]
    findings = list(with_comebacks(map(completed, findings), rules))
    recorded = ((job, each) for job, each in rules.past.record.jobs.items() if isinstance(job, PlainJob))
    plain = {(rules.queue_name(job.queue), job.name): each for job, each in recorded}
    return Part(system, rules.facts, jobs, findings, list(map(completed, rules.optional_repairs())), plain)


def joined(parts: Sequence[Part]) -> Iterator[Part]:
    """Drops a log's line for a job whose scheduler uses that log, and keeps all other namesakes apart."""
    if len(parts) < 2:
        yield from parts
        return
    schedules = [
        (part, schedule)
        for part, keys in ((part, {job.key for job in part.jobs}) for part in parts)
        for schedule in (*part.facts.schedules, *(each.schedule for each in part.facts.expected))
        if schedule.key in keys
    ]
    users = {s.name: s.key for _, s in schedules if s.uses_log}
    # A key stays with the scheduler that starts the job, and else with the first.
    owners = {s.key: part for part, s in reversed(sorted(schedules, key=lambda pair: pair[1].is_log))}  # noqa: C413
    logs = {(part.system, s.key): users[s.name] for part, s in schedules if s.is_log and s.name in users}
    records = {logs[j.system, j.key]: j.recorded for part in parts for j in part.jobs if (j.system, j.key) in logs}
    running = {logs.get((j.system, j.key)): j for part in parts for j in part.jobs if j.status == "running"}
    for part in parts:
        keys = {job.key: key_with_system(job.key, job.system) for job in part.jobs if owners[job.key] is not part}
        taken_over = {s.key: users[s.name] for s in part.facts.schedules if s.is_log and s.name in users}
        keys |= taken_over

        def rekeyed(findings: list[Finding], keys: dict[str, str] = keys) -> list[Finding]:
            return [replace(f, job_key=keys[f.job_key]) if f.job_key in keys else f for f in findings]

        jobs = [replace(job, key=keys.get(job.key, job.key)) for job in part.jobs if job.key not in taken_over]
        jobs = [
            replace(job, recorded=records[job.key]) if job.key in records and not job.recorded.id else job
            for job in jobs
        ]
        jobs = [
            replace(job, status="running", proof=run.proof, to_prove=run.to_prove)
            if (run := running.get(job.key)) and job.status in WITHOUT_A_FAULT
            else job
            for job in jobs
        ]
        told_twice = [f for f in part.findings if f.job_key in taken_over and f.kind in ("exhausted-retries", MISSED)]
        findings = [finding for finding in part.findings if finding not in told_twice]
        yield replace(part, jobs=jobs, findings=rekeyed(findings), optional_repairs=rekeyed(part.optional_repairs))
