"""What a scan can vouch for. A fault that it could not have seen has not gone."""

from unjam.health.missing import MISSING
from unjam.model.incident import Fault
from unjam.model.report import Finding, Report

UNREACHABLE, EMPTY = "unreachable", "empty"  # The faults of a source itself.


class Judged:
    def __init__(self, report: Report) -> None:
        self.source = report.sources[0]
        self.jobs = {job.key: job for job in report.jobs}
        self.severities = {(f.kind, f.queue, f.job): f.severity for f in reversed(report.findings)}

    def is_lumped(self, fault: Fault) -> bool:
        """Whether a plain job's finding may have gone into one for the rest of its queue, past a cap on reasons."""
        if fault.job_key or (fault.kind, fault.queue, fault.job) in self.severities:
            return False
        return self.severities.get((fault.kind, fault.queue, None)) in (fault.level, "critical")

    def __contains__(self, fault: Finding | Fault) -> bool:
        source, job = self.source, self.jobs.get(fault.job_key or "")
        if source.is_empty:  # It may have lost everything, which cures nothing.
            return fault.kind in (UNREACHABLE, EMPTY, MISSING)
        if not source.was_read or fault.kind in source.unchecked_kinds or (job and job.status == "unknown"):
            return False
        if not (source.is_partial or source.error) or fault.kind in (UNREACHABLE, EMPTY):
            return True
        if source.unread_plugins and fault.system not in ("", *source.unread_plugins):
            return True
        if fault.job_key:
            return job is not None and (not source.error or fault.system in ("", job.system))
        return fault.queue in source.queues if fault.queue else not (source.error or fault.job)
