"""Decides how a fault has ended once its findings have gone. Only a success is a recovery."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from unjam.base.clock import is_later, latest
from unjam.base.handles import handle_of
from unjam.health.summary import recovery_of
from unjam.model.incident import Fault, Outcome, Phase
from unjam.model.report import EMPTY, MISSING, NO_STATE, UNREACHABLE, Job
from unjam.watch.faults import oldest_missed_due
from unjam.watch.observation import Round

NEXT_RUN_SOON = timedelta(minutes=15)  # A schedule that has missed no run is waited for if it is due within this.


class Endings:
    def __init__(self, seen: Round) -> None:
        self.seen, self.coverage, report = seen, seen.view.source.coverage, seen.view.report
        self.hidden = {key for finding in report.hidden for key in (finding.fault_key, finding.work)}
        self.hidden_keys = {finding.fault_key for finding in report.hidden}
        # Past a cap on reasons, a plain job's failures go into one finding for the rest of its queue.
        self.grouped_queues = {(f.kind, f.queue) for f in report.findings if f.job is None and f.needs_attention}
        self.named = {(f.kind, f.queue, f.job) for f in report.findings}

    def followed(self, key: str, fault: Fault) -> tuple[Fault, Phase]:
        """Returns a fault that this round no longer shows, with the phase that it gives its incident."""
        seen, job = self.seen, self.seen.schedule_of(fault)
        if fault.kind == EMPTY and self.coverage.is_empty:
            return replace(fault, outcome=None, settled_at=None), "victim"
        if key not in self.hidden_keys and fault.kind != NO_STATE and not self.coverage.covers(fault):
            gone_at = fault.gone_at or (seen.now if self.coverage.is_empty else None)
            return replace(fault, gone_at=gone_at, outcome=None, settled_at=None), "unjudged"
        fault = replace(
            fault,
            gone_at=fault.gone_at or seen.now,
            is_repaired=fault.is_repaired or seen.was_repaired(fault),
            owed_since=fault.owed_since and ((job and oldest_missed_due(job)) or fault.owed_since),
        )
        if (outcome := self.outcome_of(key, fault, job)) is None:
            return replace(fault, outcome=None, ended=None, settled_at=None), "unproved"
        settled_at = fault.settled_at or seen.now
        is_closed = seen.has_lasted(settled_at)
        is_known = outcome == fault.outcome and not is_closed  # The record may have been behind at first.
        ended = fault.ended if is_known else self.end_of(fault, outcome, job, settled_at)
        return replace(fault, outcome=outcome, ended=ended, settled_at=settled_at, is_closed=is_closed), "quiet"

    def outcome_of(self, key: str, fault: Fault, job: Job | None) -> Outcome | None:
        """Returns how the fault has ended, or None while its job has yet to succeed."""
        is_lost = fault.job_key is not None and (job is None or job.status == "missing")
        if is_lost and handle_of(fault.job_key) in self.seen.view.memory.retired:
            return "retired"
        is_hidden = job and job.is_ignored and not job.is_healthy
        if key in self.hidden_keys or (is_lost and fault.work in self.hidden) or is_hidden:
            return "ignored"
        if job:
            return "removed" if is_lost else self.outcome_of_schedule(fault, job)
        if fault.kind in (UNREACHABLE, EMPTY, NO_STATE) or not (fault.job or fault.queue or fault.errors):
            return "recovered"
        if is_lost and fault.kind == MISSING:
            return "cleared"  # It goes on under another key.
        is_grouped = (fault.kind, fault.queue) in self.grouped_queues and (
            fault.kind,
            fault.queue,
            fault.job,
        ) not in self.named
        if is_lost or is_grouped:
            return "unwatched"  # Memory would know of a schedule that was removed, so this one may just be unread.
        return "recovered" if is_later(self.seen.last_success_of(fault), self.last_bad_moment(fault)) else "cleared"

    def outcome_of_schedule(self, fault: Fault, job: Job) -> Outcome | None:
        recovery = recovery_of(job, fault.owed_since or self.last_bad_moment(fault))
        if job.status == "paused":
            return "paused"
        if job.status == "ended":
            return "recovered" if recovery == "succeeded" else "removed"
        if fault.owed_since and not (job.is_healthy and recovery):
            return None
        if recovery == "succeeded" or (recovery and job.status == "ok"):  # Then a start is proof enough.
            return "recovered"
        soon = (fault.gone_at or self.seen.now) + self.seen.view.store_ahead_by + NEXT_RUN_SOON
        is_coming = not recovery and job.next_run is not None and max(job.next_run, self.seen.store_now) <= soon
        return None if is_coming or (job.status == "running" and recovery) else "cleared"

    def last_bad_moment(self, fault: Fault) -> datetime:
        """Returns the time up to which a success proves nothing."""
        failed = latest(*(error.last for error in fault.errors.values()))
        return failed or fault.appeared + self.seen.view.store_ahead_by

    def end_of(self, fault: Fault, outcome: Outcome, job: Job | None, settled_at: datetime) -> datetime:
        """Returns when the fault ended: at the first success, if the runs show it."""
        seen, noticed = self.seen, settled_at + self.seen.view.store_ahead_by
        if outcome != "recovered":
            return noticed
        if job and fault.owed_since:
            runs = seen.runs_since(job, fault.owed_since)
            first = next((run.ended for run in runs if run.outcome == "succeeded"), None)
            shown = job.last_success if recovery_of(job, fault.owed_since) == "succeeded" else job.last_start
            return min(filter(None, (first, fault.ended if fault.outcome == outcome else None, shown, noticed)))
        recovered = seen.record_of(fault).recovered_at if fault.errors else None
        if recovered and recovered > self.last_bad_moment(fault):
            return min(recovered, noticed)
        return (fault.gone_at or settled_at) + seen.view.store_ahead_by
