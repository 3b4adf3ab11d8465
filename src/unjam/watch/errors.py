"""Keeps each error of an incident, with its count, its times and its stack trace. The store will forget them."""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from unjam.base.clock import is_later
from unjam.base.grouping import grouped
from unjam.base.text import without_identifiers
from unjam.model.incident import Fault, Incident
from unjam.model.problems import error_of
from unjam.model.record import NOTHING_RECORDED, RecordedError
from unjam.model.recording import MAX_ERRORS, SAME_MOMENT
from unjam.model.report import Job
from unjam.watch.observation import Round

LOOKUPS_IN_A_ROUND = 5  # Each is a read of the store.


class ErrorCollector:
    """Collects the errors of one round."""

    def __init__(self, seen: Round) -> None:
        self.seen, self._lookups = seen, 0
        quoting = (f for f in seen.view.report.findings if error_of(f) and not f.last_seen)
        self._findings = grouped((f for f in quoting if "last_failed" in f.evidence or not f.job_key), lambda f: f.work)

    def added_to(self, fault: Fault) -> Fault:
        """Returns the fault with this round's errors. Any count may be too low, so the highest is taken."""
        job = self.seen.schedule_of(fault)
        since = fault.since - SAME_MOMENT
        told = [] if fault.outcome else [error for error in self._shown(fault, job) if error.last >= since]
        # Failures may have come between the last round and a change of the error, or a success.
        has_changed = any(without_identifiers(error.message) not in fault.errors for error in told)
        if job and (has_changed or (fault.errors and fault.is_closed)):
            told += self._recorded(job, since, fault.ended)
        errors = dict(fault.errors)
        for error in told:
            known = errors.get(key := without_identifiers(error.message), error)
            errors[key] = RecordedError(
                message=error.message if error.last > known.last else known.message,
                runs=max(known.runs, error.runs),
                first=min(known.first, max(error.first, fault.since)),
                last=max(known.last, error.last),
            )
        newest = sorted(errors.items(), key=lambda pair: pair[1].last)[-MAX_ERRORS:]
        return replace(fault, errors=dict(newest)) if told else fault

    def _shown(self, fault: Fault, job: Job | None) -> Iterator[RecordedError]:
        recorded = self.seen.record_of(fault)
        if job and is_later(fault.since - SAME_MOMENT, recorded.failing_since):
            recorded = NOTHING_RECORDED  # A success came while nobody listened, so its counts reach too far back.
        for finding in self._findings.get(fault.work, ()):
            message = error_of(finding) or ""
            last = finding.evidence.get("last_failed") or finding.since or fault.since
            first, counted = finding.since or last, recorded.repeats.get(without_identifiers(message), 0)
            runs = max(finding.count, counted)
            # Some of its records may be from an earlier time, and a schedule's may have other errors.
            if job or first < fault.since - SAME_MOMENT:
                runs = max(min(counted, recorded.failures), 1)
            yield RecordedError(message=message, runs=runs, first=max(first, fault.since), last=last)
        if job and job.last_error and job.last_error_at and is_later(job.last_error_at, job.last_success):
            runs = recorded.repeats.get(without_identifiers(job.last_error), 1)
            yield RecordedError(message=job.last_error, runs=runs, first=job.last_error_at, last=job.last_error_at)

    def _recorded(self, job: Job, since: datetime, until: datetime | None) -> Iterator[RecordedError]:
        runs = (run for run in self.seen.runs_since(job, since) if run.outcome == "failed")
        failures = [
            (run.error, run.ended) for run in runs if run.error and run.ended and run.ended <= (until or run.ended)
        ]
        for alike in grouped(failures, lambda failure: without_identifiers(failure[0])).values():
            yield RecordedError(message=alike[-1][0], runs=len(alike), first=alike[0][1], last=alike[-1][1])

    def with_stacks(self, incident: Incident) -> Incident:
        stacks = dict(incident.stacks)
        for fault in incident.faults.values():
            wanted = fault.errors.keys() - stacks.keys() if len(stacks) < MAX_ERRORS else ()
            if wanted and self._lookups < LOOKUPS_IN_A_ROUND and (job := self.seen.view.impact.job_with(fault.work)):
                self._lookups += 1
                found = self.seen.stacks_of(job)
                stacks |= {key: found.get(key, ()) for key in wanted}
        return replace(incident, stacks=stacks)
