"""Finds the scheduled jobs that have silently stopped. The names in `__all__` are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unjam.base.errors import UnjamError
    from unjam.model.repair import Repair
    from unjam.model.report import Finding, Job, Report, SourceReport
    from unjam.schedulers.bullmq.classifier import classify_job
    from unjam.service.api import scan

__all__ = ["Finding", "Job", "Repair", "Report", "SourceReport", "UnjamError", "classify_job", "scan"]
_MODULES = ("base.errors", "model.repair", "model.report", "service.api", "schedulers.bullmq.classifier")


def __getattr__(name: str) -> Any:
    """Imports a public name when it is first used, so that a guarded job or a command loads only what it needs."""
    if name not in __all__:
        raise AttributeError(f"module 'unjam' has no attribute {name!r}")
    modules = (import_module(f"unjam.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
