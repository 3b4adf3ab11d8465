"""Compare a report with what the oracle says."""

import json
from dataclasses import dataclass, field
from typing import Literal

from tests.truth.oracle import Period, Run, Schedule, may_be_ok, started_lately, state_of

Outcome = Literal["reported", "unproved", "missed", "quiet", "false alarm", "false ok", "undecided"]
STOPPED = ("reported", "unproved", "missed")
HEALTHY = ("quiet", "false alarm")
WRONG = ("missed", "false alarm", "false ok")
RUNS_SHOWN = 6


@dataclass(frozen=True, kw_only=True)
class Scan:
    report: dict
    period: Period
    max_runtime: str | None = None
    after_faults: bool = True


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    schedule: Schedule
    scan: Scan = field(repr=False)
    runs: list[Run] = field(repr=False)
    findings: list[dict] = field(repr=False)

    def __str__(self):
        schedule, began = self.schedule, self.scan.period.began
        runs = [run for run in self.runs if run.started <= self.scan.period.ended]
        successes = [run.ended - began for run in runs if run.outcome == "success"]
        latest = [f"{run.started - began:+.1f}s {run.outcome or 'open'}" for run in runs[-RUNS_SHOWN:]]
        fault = schedule.fault if self.scan.after_faults else None
        lines = [
            f"{self.outcome.upper()}: {schedule.name}, fault {fault}, max_runtime {self.scan.max_runtime or 'default'}",
            f"set-up: {json.dumps(schedule.setup)}",
            f"last runs, counted from the scan: {', '.join(latest) or 'none'}",
            "last success: " + (f"{successes[-1]:+.1f}s" if successes else "never"),
            f"job: {json.dumps(job_of(schedule, self.scan.report))}",
        ]
        lines += [f"finding: {describe(finding)}" for finding in self.findings]
        return "\n    ".join(lines)


def describe(finding):
    return f"{finding['severity']} {finding['kind']}, {finding['queue']}/{finding['job']}: {finding['summary']}"


def needing_attention(report):
    return [finding for finding in report["findings"] if finding["severity"] != "info"]


def names(finding, schedule):
    return schedule.name in (finding["job"], *finding["ids"], *finding.get("schedules", ()))


def job_of(schedule, report):
    return next((job for job in report["jobs"] if job["name"] == schedule.name), {})


def judge(scan, schedules, log, now):
    """A verdict for each schedule. `log` holds the runs by schedule, as read at `now`."""
    states = {schedule.name: state_of(schedule, log[schedule.name], scan.period, now) for schedule in schedules}
    for schedule in schedules:
        # A fault that fails to stop its schedule may still leave damage that is worth a finding.
        is_damaged = scan.after_faults and schedule.fault and states[schedule.name] == "healthy"
        is_starved = not scan.after_faults and states[schedule.name] == "stopped"
        if is_damaged or is_starved:
            states[schedule.name] = "undecided"
    troubled = {schedule.queue for schedule in schedules if states[schedule.name] != "healthy"}
    schedules = [schedule for schedule in schedules if not schedule.background]
    findings = needing_attention(scan.report)
    unaddressed = [finding for finding in findings if not any(names(finding, schedule) for schedule in schedules)]

    def verdict(schedule):
        runs, state = log[schedule.name], states[schedule.name]
        naming = [finding for finding in findings if names(finding, schedule)]
        status = job_of(schedule, scan.report).get("status")
        if status == "ok" and not may_be_ok(schedule, runs, scan.period):
            return Verdict("false ok", schedule, scan, runs, naming)
        if state == "healthy":
            # What names no schedule is false if all is well in its queue, or in the whole store.
            alarms = naming + [f for f in unaddressed if not troubled or _is_in_queue(f, schedule, unless=troubled)]
            return Verdict("false alarm" if alarms else "quiet", schedule, scan, runs, alarms)
        naming = naming or _about_its_waiting_message(schedule, scan.report)
        is_shown_as_paused = status == "paused" and schedule.fault_is_a_pause and not schedule.expect
        if state == "stopped" and not naming and not is_shown_as_paused:
            nearby = [finding for finding in scan.report["findings"] if _is_in_queue(finding, schedule)]
            outcome = "unproved" if _is_fairly_unproved(schedule, runs, scan) else "missed"
            return Verdict(outcome, schedule, scan, runs, nearby)
        return Verdict("reported" if state == "stopped" else "undecided", schedule, scan, runs, naming)

    return [verdict(schedule) for schedule in schedules]


def _is_in_queue(finding, schedule, unless=()):
    return schedule.queue is not None and schedule.queue == finding["queue"] and schedule.queue not in unless


def _about_its_waiting_message(schedule, report):
    """A lone message has no age to put its schedule past the deadline, so the finding about its queue must do."""
    job = job_of(schedule, report)
    if not (schedule.shows_only_sends and job.get("status") == "overdue"):
        return []
    return [f for f in needing_attention(report) if f["job"] is None and f["queue"] == job["queue"]]


def _is_fairly_unproved(schedule, runs, scan):
    """Where no outcome is kept, the report must admit it. It may count a start only if the handler did start."""
    proof = job_of(schedule, scan.report).get("proof")
    has_started = schedule.shows_only_sends or started_lately(schedule, runs, scan.period)
    is_admitted = proof == "none" or (proof == "start" and has_started)
    return schedule.leaves_no_trace and is_admitted
