"""What a package needs to add a scheduler to unjam. `sql` and `redis` beside it have the stores."""

from unjam.base.errors import NothingFound, Refused, UnjamError
from unjam.cron import CRONTAB, Cadence
from unjam.health.rules import Halt, Missed, Overdue, Rules, StuckRuns
from unjam.model.facts import ActiveRun, DueWork, Facts, FailureGroup, Gap, Queue, RunHistory, Schedule
from unjam.model.repair import Change, Repair, Result
from unjam.model.report import Finding
from unjam.schedulers.interface import Declaration, ScanContext, Scheduler
from unjam.settings.table import Option

__all__ = [
    "CRONTAB", "ActiveRun", "Cadence", "Change", "Declaration", "DueWork", "Facts", "FailureGroup", "Finding", "Gap",
    "Halt", "Missed", "NothingFound", "Option", "Overdue", "Queue", "Refused", "Repair", "Result", "Rules",
    "RunHistory", "ScanContext", "Schedule", "Scheduler", "StuckRuns", "UnjamError",
]  # fmt: skip
