"""Advice on open runs that are orphans, and on guarded jobs that hang or are no longer started."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cached_property

from unjam.base.clock import format_duration
from unjam.base.errors import Refused
from unjam.base.text import counted, excerpt, listed, non_empty
from unjam.health.limits import describe_limit
from unjam.health.rules import Missed, Overdue, Rules, StuckRuns
from unjam.health.runs import about, by_job, is_stuck
from unjam.model.facts import ActiveRun, FailureGroup, Schedule
from unjam.model.repair import Repair
from unjam.model.report import FIX_THE_ERROR, Finding
from unjam.schedulers.runlog.snapshot import OpenRun, RunLogSnapshot

MAY_BE_ALIVE = "It may still be running. Closing its row stops nothing, and the application may then start another."
ONLY_A_LOG = "It changes only the log: nothing is started or stopped."
MAY_BE_ACTED_ON = (
    "Only its age suggests that it is dead. If a scheduler acts on {}, closing the row can start a second run. "
    "If the table is only a log, `repair = true` in its mapping makes this safe."
)
FURTHEST_WEST = timedelta(hours=12)
LOCAL_TIMES = "The times in {} have no zone, so unjam assumed UTC. Set the run table's `timezone`, even to UTC."
NO_DURATIONS = "The log does not show how long its runs take. Map the run table's `finished`, or set `max_runtime`."


class RunLogRules(Rules[RunLogSnapshot]):
    @cached_property
    def rows(self) -> dict[tuple[str, str], OpenRun]:
        return {(run.table, run.id): run for run in self.facts.extra.open_runs}

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        limit = describe_limit(stuck.limit, stuck.runs[0])
        if stuck.runs[0].holds == "record":
            why = f"That is past {limit}. A process that dies cannot close its row."
            return self.orphaned(replace(finding, evidence={"max_runtime": stuck.limit.duration}), stuck.runs, why)
        job = self.facts.extra.guarded[finding.job or ""]
        return replace(
            finding,
            details=(f"That is past {limit}. Its process, {job.holder}, is alive, so every later run is skipped.",),
            evidence={"holder": job.holder, "lease_until": job.lease_until, "max_runtime": stuck.limit.duration},
            next_step=f"End or restart {job.holder}. The next run then closes this one.",
        )

    def abandoned(self, finding: Finding, stuck: StuckRuns) -> Finding:
        evidence = {"lease_until": self.rows[stuck.runs[0].scope, stuck.runs[0].id].lease_until}
        why = "It no longer renews its lease, so its process is dead or cannot reach the database."
        return self.orphaned(replace(finding, evidence=evidence), stuck.runs, why)

    def orphaned(self, finding: Finding, runs: Sequence[ActiveRun], why: str) -> Finding:
        oldest, schedule = runs[0], self.schedules.get(runs[0].schedule)
        success = schedule.history.last_success if schedule else None
        effect = "The open row does not block the schedule, but no later run has succeeded."
        if success and success > runs[-1].started:
            effect = f"The job itself still runs: it last succeeded {self.ago(success)}."
        state = f"{len(runs):,} runs left RUNNING for up to" if runs[1:] else "a run that has been RUNNING for"
        repair, advice = self.force_close(runs), None
        if self.may_be_young(runs[-1]):
            repair = replace(
                repair, safety="confirm", stakes=f"If the times are local, the run is recent. {MAY_BE_ALIVE}"
            )
            advice = LOCAL_TIMES.format(oldest.scope)
        elif self.may_be_usual(runs[-1]):
            repair, advice = replace(repair, safety="confirm", stakes=MAY_BE_ALIVE), NO_DURATIONS
        is_read_only = oldest.scope in self.facts.extra.read_only
        return replace(
            finding,
            kind="orphaned-run",
            summary=f"{oldest.job or 'A job whose name cannot be read'} has {state} {self.age(oldest.started)}",
            details=non_empty(f"{why} The log is {oldest.scope}.", effect, advice),
            evidence={"table": oldest.scope, "last_success": success, **finding.evidence},
            next_step="End the run with its scheduler's own tools: the table has `repair = false`." * is_read_only,
            repair=None if is_read_only else repair,
        )

    def may_be_young(self, run: ActiveRun) -> bool:
        """Whether it is within its limit in a zone that the table's times allow: none can be in the future."""
        if (newest := self.facts.extra.zoneless.get(run.scope)) is None:
            return False
        return max(newest, self.now - FURTHEST_WEST) - run.started <= self.limit(run).duration

    def may_be_usual(self, run: ActiveRun) -> bool:
        """Whether its logged successes could all have taken this long: none has a duration, and none overtook it."""
        history = self.facts.extra.histories.get(run.job or "")
        is_guess = run.owner == "unknown" and run.durations is None and self.limit(run).origin == "default"
        return bool(is_guess and history and history.last_good_start and history.last_good_start < run.started)

    def explains_lateness(self, finding: Finding) -> bool:
        """Whether it is an orphan that was its job's last start."""
        history = self.schedules[finding.job_key].history if finding.job_key in self.schedules else None
        runs = self.runs_of.get(finding.job_key, ()) if finding.kind == "orphaned-run" else ()
        return any(history and run.started == history.last_start and run.id in finding.ids for run in runs)

    def failed(self, finding: Finding, group: FailureGroup) -> Finding:
        history = self.facts.extra.histories[group.key]
        undated = f"{group.job} has failed {group.count:,} times since its last success, at unknown times"
        summary = finding.summary if history.has_failed else undated
        return replace(finding, summary=summary, since=history.unmet_since(), next_step=FIX_THE_ERROR)

    def missed(self, finding: Finding, missed: Missed) -> Finding:
        schedule, log = missed.schedule, self.facts.extra
        history, cadence = log.histories[schedule.name], schedule.cadence
        is_silent = history.unmet_since([run.started for run in log.open_runs if run.job == schedule.name]) is None
        statuses, origin = excerpt(listed(sorted(history.unmapped))), None
        if cadence and cadence.is_learned and history.pace and is_silent:
            origin = (
                f"Its {history.runs:,} kept runs came {cadence}, and at most {format_duration(history.pace.longest)} "
                "apart. If longer pauses are normal, set `cron` or `every` in the job's settings."
            )
        elif cadence and not cadence.is_learned:
            origin = f"Its schedule is {cadence}" + ("." if cadence.zone or cadence.zone_free else ", read in UTC.")
        elif is_silent:
            origin = "`expect` lists it. Set `cron` or `every` in the job's settings to give its schedule."
        newest = log.zoneless.get(history.table or "")
        may_be_local = is_silent and newest and max(newest, self.now - FURTHEST_WEST) < missed.owed_since
        step = finding.next_step
        if history.unmapped:
            step = "List that status under `succeeded`, `failed` or `running` of the run table."
        elif is_silent:
            step = "Check the scheduler that starts it. If the job is retired, add an [[ignore]] for it."
        details = non_empty(
            f"Its runs since then have the status {statuses}, which is not mapped." if history.unmapped else None,
            f"It last started {self.ago(history.last_start)}." if is_silent and history.last_start else None,
            *finding.details,
            origin,
            LOCAL_TIMES.format(history.table) if may_be_local else None,
        )
        return replace(finding, details=details, next_step=step)

    def force_close(self, runs: Sequence[ActiveRun]) -> Repair:
        subject = f"{counted(len(runs), 'run')} of {runs[0].job or 'an unnamed job'}"
        is_only_a_log = runs[0].scope not in self.facts.extra.may_be_acted_on
        return Repair(
            action="force-close",
            outcome="force-closed",
            safety="safe" if is_only_a_log else "confirm",
            change=f"Close {subject} as failed, 'interrupted by restart'",
            stakes=ONLY_A_LOG if is_only_a_log else MAY_BE_ACTED_ON.format(runs[0].scope),
            target=[self.rows[run.scope, run.id] for run in runs],
        )

    def optional_repairs(self) -> Iterator[Finding]:
        """Offers to close the recent runs on request, unless a lease shows that they are alive."""
        young = (run for run in self.facts.runs if run.owner == "unknown" and not is_stuck(run, self))
        for runs in by_job([run for run in young if run.scope not in self.facts.extra.read_only]):
            yield self.finding(
                "orphaned-run",
                "info",
                **about(runs) | {"scope": f"young {runs[0].scope}"},
                summary=f"{runs[0].job or 'A job'} has been RUNNING for {self.age(runs[0].started)}",
                repair=replace(self.force_close(runs), safety="confirm", stakes=MAY_BE_ALIVE),
            )

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        job, due = self.facts.extra.guarded[finding.job or ""], overdue.work[0].since
        started = self.ago(job.last_start or due)
        return replace(
            finding,
            ids=(),
            summary=f"{job.name} was due {self.age(due)} ago and has not been started",
            details=(f"Its schedule is {job.cadence}. It last started {started} on {job.holder}, and is not running.",),
            evidence={"due": due, "last_start": job.last_start, "holder": job.holder},
            next_step="Check the scheduler that starts it. If the job is retired, delete its row in unjam_guard_jobs.",
        )

    def extra_run(self, schedule: Schedule) -> Repair:
        raise Refused(f"{schedule.name} is known only from its run log, and nothing in the database starts it")
