"""Finds the scheduled jobs that have silently stopped. The names in `__all__` are the public API."""

from unjam.api import scan
from unjam.bullmq.classifier import classify_job
from unjam.errors import UnjamError
from unjam.report import Finding, Job, Repair, Report, SourceReport

__all__ = ["Finding", "Job", "Repair", "Report", "SourceReport", "UnjamError", "classify_job", "scan"]
