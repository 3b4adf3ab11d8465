"""What a package needs to add a scheduler to unjam. `sql` and `redis` beside it have the stores."""

from unjam.base.errors import NothingFound, Refused, UnjamError
from unjam.cron import CRONTAB, Cadence
from unjam.health.rules import Halt, Missed, Overdue, Rules, StuckRuns
from unjam.model.facts import (
    ALWAYS,
    ActiveRun,
    Dispatcher,
    DueWork,
    Expected,
    Facts,
    FailureGroup,
    Gap,
    Queue,
    Retention,
    Run,
    RunHistory,
    Schedule,
    Stop,
    due_ticks,
)
from unjam.model.repair import Change, Repair, Result
from unjam.model.report import Finding
from unjam.schedulers.interface import Declaration, ScanContext, Scheduler
from unjam.settings.table import Option

__all__ = [
    "ALWAYS", "CRONTAB", "ActiveRun", "Cadence", "Change", "Declaration", "Dispatcher", "DueWork", "Expected", "Facts",
    "FailureGroup", "Finding", "Gap", "Halt", "Missed", "NothingFound", "Option", "Overdue", "Queue", "Refused",
    "Repair", "Result", "Retention", "Rules", "Run", "RunHistory", "ScanContext", "Schedule", "Scheduler", "Stop",
    "StuckRuns", "UnjamError", "due_ticks",
]  # fmt: skip
