"""Each schedule's line in the job list: its status, its proof and its missed runs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from unjam.cron.offsets import fitted
from unjam.health.owed import CLOCK_CHANGE, lateness_of, severity_of
from unjam.health.places import QueueHealth
from unjam.health.rules import Rules
from unjam.health.summary import recovery_of
from unjam.model.facts import Schedule
from unjam.model.kinds import Catalogue, JobStatus
from unjam.model.report import Finding, Job, Miss, Proof

NO_CADENCE = "Give it `cron` or `every` in its settings, so that a missed run shows."
NEXT_RUN = "Wait for its next success."
TAKE_CHECK_INS = "Run `unjam serve` with UNJAM_PING_KEY set, so that it takes the job's check-ins."


def jobs_of(rules: Rules[Any], health: QueueHealth, owed: Mapping[str, datetime]) -> Iterator[Job]:
    running = {run.schedule for run in (*health.at_work, *(run for run in health.stuck if run.holds != "record"))}
    blocked = {run.schedule for run in health.stuck if run.holds == "schedule"}
    failed_as = {group.schedule: group.kind for group in rules.facts.failures}
    for schedule in rules.facts.schedules:
        late_since, oldest_missed_due = health.late_since.get(schedule.key), owed.get(schedule.key)
        summary, known = rules.summary(schedule), rules.known(schedule)
        lateness = oldest_missed_due and lateness_of(schedule, oldest_missed_due, rules)
        is_late = bool(late_since or (lateness and lateness > rules.grace_of(schedule)))
        is_past_deadline = bool(oldest_missed_due and severity_of(schedule, oldest_missed_due, rules))
        is_running = schedule.key in running and not is_past_deadline
        status = fault_of(schedule, rules, is_running=is_running, is_late=is_late, is_waiting=bool(late_since))
        proof = proof_of(schedule, rules, is_healthy=status in (None, "running"))
        to_prove = step_to_prove(schedule, proof, rules) if status in (None, "running") else None
        if late_since or (schedule.stop and schedule.stop.state == "broken") or schedule.key in blocked:
            first_missed = schedule.missed_from or late_since or (schedule.stop and schedule.stop.since)
            first_missed = first_missed or schedule.next_due
        else:
            first_missed = oldest_missed_due if status == "overdue" else None
        miss = Miss(
            since=oldest_missed_due if is_late or summary.has_failed or summary.is_unanswered else None,
            has_failed=summary.has_failed,
            failures=summary.failures,
            kind=failed_as.get(schedule.key) or (known.miss.kind if known.miss and summary.failures else None),
            is_past_deadline=is_past_deadline,
        )
        is_open = (miss.since or miss.has_failed) and status not in ("ended", "paused")
        yield job_of(
            schedule,
            rules,
            status or ("unproved" if to_prove else "waiting" if proof == "not-due" else "ok"),
            first_missed if first_missed and first_missed <= rules.now else None,
            next_run=None if schedule.key in blocked else next_run_of(schedule, is_late=is_late),
            awaited=None if schedule.key in health.unattended else schedule.next_due,
            miss=(miss if is_open else None) if schedule.is_read else known.miss,  # Unread, it has not recovered.
            deadline_at=rules.now + rules.deadline(schedule.name, schedule.queue) - lateness if lateness else None,
            proof=proof,
            to_prove=to_prove,
        )


def next_run_of(schedule: Schedule, *, is_late: bool) -> datetime | None:
    return (schedule.next_due or schedule.upcoming) if is_late else (schedule.upcoming or schedule.next_due)


def fault_of(
    schedule: Schedule, rules: Rules[Any], *, is_running: bool, is_late: bool, is_waiting: bool
) -> JobStatus | None:
    """Gives its status before any finding overrules that. None if only its proof decides."""
    stop, has_failed = schedule.stop, rules.summary(schedule).has_failed
    if stop and stop.state != "broken":
        return stop.state if stop.is_sure else None
    if is_running and not has_failed:
        return "running"
    if stop:
        return "stopped"
    if has_failed and not is_waiting:
        return "failing"
    return "overdue" if is_late else None if schedule.is_read else "unknown"


def proof_of(schedule: Schedule, rules: Rules[Any], *, is_healthy: bool) -> Proof:
    """Says what shows of its last due run or, if it has a fault, the best that shows of any run."""
    summary, repaired = rules.summary(schedule), rules.past.repaired.get(schedule.key)
    if not (summary.last_success or summary.last_start):
        return "not-due" if schedule.is_new else "none"
    if schedule.doubt:
        return "none"
    if not is_healthy:
        return "success" if summary.last_success else "start"
    recovery = recovery_of(summary, repaired) if repaired else "succeeded"
    if recovery == "succeeded" and summary.last_success and is_latest(summary.last_success, schedule, rules):
        return "success"
    has_started = summary.last_start and is_latest(summary.last_start, schedule, rules, unshown=schedule.next_due)
    return "start" if recovery and has_started else "none"


def is_latest(run: datetime, schedule: Schedule, rules: Rules[Any], *, unshown: datetime | None = None) -> bool:
    """Whether a run that was going at that moment is its last due one, apart from any that is within its grace.

    Runs that were due from `unshown` on do not count, since a store may show their starts late.
    """
    grace, cadence = rules.grace_of(schedule), schedule.times
    now, start = rules.seen_at(schedule.queue), rules.summary(schedule).last_start
    if now - run <= grace:
        return True
    is_running = schedule.key in rules.runs_of
    if start and start > run and now - start > grace and not is_running:
        return False
    if cadence is None or (tick := cadence.next_after(run)) is None:
        return schedule.next_due is not None or is_running
    tick = cadence.unless_started_early(tick, run, grace)
    if schedule.next_due and cadence.pattern and not (cadence.zone or cadence.zone_free) and tick < schedule.next_due:
        # Only its next time shows its zone's offset, which may have changed since.
        tick = fitted(cadence, schedule.next_due.replace(microsecond=0)).next_after(run + CLOCK_CHANGE) or tick
    first_running = min((each.due or each.started for each in rules.runs_of.get(schedule.key, ())), default=None)
    return tick >= min(now - grace, first_running or now, unshown or now) - grace * is_running


def step_to_prove(schedule: Schedule, proof: Proof, rules: Rules[Any]) -> str | None:
    """Gives the step that would prove a schedule, or None if it needs none."""
    is_start_enough = rules.source.accepts_start(schedule.name, rules.queue_name(schedule.queue))
    if proof in ("success", "not-due") or (proof == "start" and is_start_enough):
        return None
    if not (schedule.doubt or schedule.next_due or (schedule.cadence and not schedule.cadence.problem)):
        return NO_CADENCE
    heard = rules.heard(schedule)
    if heard.problem and not (heard.since or rules.summary(schedule).shows_success):
        return f"Let unjam listen: {heard.problem}."
    if schedule.doubt:
        return schedule.doubt
    if heard.since or rules.summary(schedule).shows_success:
        return NEXT_RUN
    checks_in = rules.source.takes_check_ins or schedule.name in rules.source.check_ins
    return TAKE_CHECK_INS if checks_in else rules.proof_step(schedule)


def job_of(
    schedule: Schedule, rules: Rules[Any], status: JobStatus, overdue_since: datetime | None, **more: Any
) -> Job:
    """Builds a schedule's line in the job list. `more` are fields of `Job`."""
    summary, cadence, heard = rules.summary(schedule), schedule.cadence, rules.heard(schedule)
    is_untimed = (status == "missing" and schedule.next_due is None) or (schedule.is_log and not cadence)
    if not schedule.is_read or (cadence and cadence.problem) or is_untimed:
        missed = None
    else:
        missed = (rules.missed_runs(schedule, overdue_since) or 1) if overdue_since else 0
    return Job(
        source=rules.source.name,
        queue=rules.queue_name(schedule.queue),
        name=schedule.name,
        key=schedule.key,
        cadence=cadence,
        status=status,
        last_start=summary.last_start,
        last_success=summary.last_success,
        kept_success=summary.kept_success,
        last_error=summary.last_error,
        last_error_at=summary.last_error_at,
        overdue_since=overdue_since,
        missed_runs=missed,
        extra_runs=schedule.extra_runs,
        file=schedule.file,
        activity=schedule.history.activity,
        permanent=schedule.is_permanent,
        is_declared=schedule.is_declared,
        can_run_now=schedule.can_run_now,
        recorded=heard.recorded,
        heard_since=heard.since,
        **more,
    )


def with_statuses(jobs: Iterable[Job], findings: Iterable[Finding], kinds: Catalogue) -> list[Job]:
    """Gives each job the status of the first finding about it that needs attention. Stopped outranks failing."""
    stopping = (finding for finding in findings if finding.needs_attention and not finding.is_hazard)
    verdicts = [(f.job_key, status) for f in stopping if (status := kinds[f.kind].status)]
    verdicts.sort(key=lambda verdict: verdict[1] == "failing")
    statuses = dict(reversed(verdicts))
    return [replace(job, status=statuses[job.key], to_prove=None) if job.key in statuses else job for job in jobs]
