"""Advice on open runs that are orphans, and on guarded jobs that hang or are no longer started."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from unjam.base.clock import format_duration, format_relative
from unjam.base.errors import Refused
from unjam.base.text import counted
from unjam.health.limits import describe_limit
from unjam.health.rules import Overdue, Rules, StuckRuns
from unjam.health.runs import about, by_job, is_stuck
from unjam.model.facts import ActiveRun, Schedule
from unjam.model.repair import Repair
from unjam.model.report import Finding
from unjam.schedulers.runlog.snapshot import OpenRun, RunLogSnapshot


class RunLogRules(Rules[RunLogSnapshot]):
    @cached_property
    def rows(self) -> dict[tuple[str, str], OpenRun]:
        return {(run.table, run.id): run for run in self.facts.extra.open_runs}

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        limit = describe_limit(stuck.limit, stuck.runs[0])
        if stuck.runs[0].holds == "record":
            why = f"That is past {limit}; a process that dies cannot close its row."
            return self.orphaned(replace(finding, evidence={"max_runtime": stuck.limit.duration}), stuck.runs, why)
        job = self.facts.extra.guarded[finding.job or ""]
        return replace(
            finding,
            details=(
                f"That is past {limit}. Its process, {job.holder}, is alive and renews the lease, "
                "so every later run is skipped.",
            ),
            evidence={"holder": job.holder, "lease_until": job.lease_until, "max_runtime": stuck.limit.duration},
            next_step=f"End or restart {job.holder}. Its lease then lapses, and the next run closes this one.",
        )

    def abandoned(self, finding: Finding, stuck: StuckRuns) -> Finding:
        evidence = {"lease_until": self.rows[stuck.runs[0].scope, stuck.runs[0].id].lease_until}
        why = "Its lease has lapsed, so the process is dead or cut off from the database."
        return self.orphaned(replace(finding, evidence=evidence), stuck.runs, why)

    def orphaned(self, finding: Finding, runs: Sequence[ActiveRun], why: str) -> Finding:
        oldest, schedule = runs[0], self.schedules.get(runs[0].schedule)
        success = schedule.history.last_success if schedule else None
        effect = "The open row does not hold up the schedule, but no later run has succeeded."
        if success and success > runs[-1].started:
            effect = f"The job itself runs on: it last succeeded {format_relative(success, self.now)}."
        how_many = (
            f"{len(runs):,} runs that have been RUNNING for up to" if runs[1:] else "a run that has been RUNNING for"
        )
        return replace(
            finding,
            kind="orphaned-run",
            summary=f"{oldest.job or 'A job whose name cannot be read'} has {how_many} {self.age(oldest.started)}",
            details=(f"{why} The log is {oldest.scope}.", effect),
            evidence={"table": oldest.scope, "last_success": success, **finding.evidence},
            next_step="",
            repair=self.force_close(runs),
        )

    def force_close(self, runs: Sequence[ActiveRun]) -> Repair:
        subject = f"{counted(len(runs), 'run')} of {runs[0].job or 'an unnamed job'}"
        return Repair(
            action="force-close",
            outcome="force-closed",
            safety="safe",
            change=f"Close {subject} as failed, 'interrupted by restart'",
            stakes="It changes only the log: nothing is started or stopped.",
            target=[self.rows[run.scope, run.id] for run in runs],
        )

    def optional_repairs(self) -> Iterator[Finding]:
        """Runs that may be alive can be closed on request, unless a lease shows that they are."""
        stakes = "It may still be running. Closing its row stops nothing, and the application may then start another."
        for runs in by_job([run for run in self.facts.runs if run.owner == "unknown" and not is_stuck(run, self)]):
            yield self.finding(
                "orphaned-run",
                "info",
                **about(runs) | {"scope": f"young {runs[0].scope}"},
                summary=f"{runs[0].job or 'A job'} has been RUNNING for {self.age(runs[0].started)}",
                repair=replace(self.force_close(runs), safety="confirm", stakes=stakes),
            )

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        job, due = self.facts.extra.guarded[finding.job or ""], overdue.work[0].since
        started = format_relative(job.last_start or due, self.now)
        return replace(
            finding,
            ids=(),
            summary=f"{job.name} was due {format_duration(self.now - due)} ago and has not been started",
            details=(
                f"Its schedule is {job.cadence}, and it last started {started} on {job.holder}. No run holds its lock.",
            ),
            evidence={"due": due, "last_start": job.last_start, "holder": job.holder},
            next_step="Check the scheduler that starts it. If the job is retired, delete its row in unjam_guard_jobs.",
        )

    def extra_run(self, schedule: Schedule) -> Repair:
        raise Refused(f"{schedule.name} is known only from its run log, and nothing in the database starts it")
