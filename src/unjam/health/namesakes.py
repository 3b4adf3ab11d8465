"""Keeps apart the schedules that share a name or a key, and joins a schedule with its run log."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from unjam.base.grouping import grouped
from unjam.health.parts import Part
from unjam.model.memory import Memory, Remembered
from unjam.model.report import MISSED, Finding, Job, key_with_system

SHORTEST_DIGEST = 32
REPORTED_BY_BOTH = ("exhausted-retries", MISSED)  # By a log, and by the scheduler that uses it.
WITHOUT_A_FAULT = ("ok", "waiting", "unproved")


def variants_of(jobs: Sequence[Job], memory: Memory) -> dict[str, str]:
    """Labels each namesake, by key, with its schedule and, if that helps, its id. Missing schedules count too."""
    known: dict[str, Job | Remembered] = {each.key: each for each in memory.jobs.values() if each.gone_at}
    known |= {job.key: job for job in jobs if job.cadence}
    variants = {}
    for alike in grouped(known.values(), lambda job: (job.queue, job.name)).values():
        if len(alike) > 1:
            columns = zip(*(job.key.split(":")[:-1] for job in alike), strict=False)
            shared = len(list(takewhile(lambda parts: len(set(parts)) == 1, columns)))
            cadences = Counter(job.cadence for job in alike)
            for job in alike:
                own_id = job.key.split(":", shared)[-1]
                is_of_use = (len(own_id) < SHORTEST_DIGEST and "::" not in job.key) or cadences[job.cadence] > 1
                variants[job.key] = ", ".join([own_id] * is_of_use + [str(job.cadence)])
    return variants


def joined(parts: Sequence[Part]) -> Iterator[Part]:
    """Drops a log's line for a job whose scheduler uses that log, and gives all other namesakes their own keys."""
    if len(parts) < 2:
        yield from parts
        return
    schedules = [(part, schedule) for part in parts for schedule in part.listed_schedules]
    users = {schedule.name: schedule.key for _, schedule in schedules if schedule.uses_log}
    # A key stays with the scheduler that starts the job, and else with the first.
    owners: dict[str, Part] = {}
    for part, schedule in sorted(schedules, key=lambda pair: pair[1].is_log):
        owners.setdefault(schedule.key, part)
    logs = {(part.system, s.key): users[s.name] for part, s in schedules if s.is_log and s.name in users}
    logged = grouped((job for part in parts for job in part.jobs), lambda job: logs.get((job.system, job.key)))
    for part in parts:
        taken_over = {key: user for (system, key), user in logs.items() if system == part.system}
        keys = {job.key: key_with_system(job.key, job.system) for job in part.jobs if owners[job.key] is not part}
        jobs = (replace(job, key=keys.get(job.key, job.key)) for job in part.jobs if job.key not in taken_over)
        findings = [f for f in part.findings if not (f.job_key in taken_over and f.kind in REPORTED_BY_BOTH)]
        yield replace(
            part,
            jobs=[with_its_logs(job, logged.get(job.key, ())) for job in jobs],
            findings=rekeyed(findings, keys | taken_over),
            optional_repairs=rekeyed(part.optional_repairs, keys | taken_over),
        )


def with_its_logs(job: Job, logs: Sequence[Job]) -> Job:
    """Adds what only the job's run logs know: the recorded runs, and a run that is under way."""
    if logs and not job.recorded.id:
        job = replace(job, recorded=logs[-1].recorded)
    if job.status in WITHOUT_A_FAULT and (running := [log for log in logs if log.status == "running"]):
        job = replace(job, status="running", proof=running[-1].proof, to_prove=running[-1].to_prove)
    return job


def rekeyed(findings: Sequence[Finding], keys: dict[str, str]) -> list[Finding]:
    return [replace(f, job_key=keys[f.job_key]) if f.job_key in keys else f for f in findings]
