"""Finds the scheduled jobs that have silently stopped. The names in `__all__` are the public API."""

from unjam.base.errors import UnjamError
from unjam.model.repair import Repair
from unjam.model.report import Finding, Job, Report, SourceReport
from unjam.schedulers.bullmq.classifier import classify_job
from unjam.service.api import scan

__all__ = ["Finding", "Job", "Repair", "Report", "SourceReport", "UnjamError", "classify_job", "scan"]
