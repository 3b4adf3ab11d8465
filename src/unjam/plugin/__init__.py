"""What a package needs to add a scheduler to unjam. `sql` and `redis` beside it have the stores."""

from unjam.base.errors import NothingFound, Refused, UnjamError
from unjam.cron import CRONTAB, DIALECTS, Cadence, Dialect
from unjam.health.limits import Limit
from unjam.health.memory import Past
from unjam.health.rules import Halt, Missed, Overdue, Rules, StuckRuns
from unjam.health.summary import Summary
from unjam.model.detail import JobQuery
from unjam.model.facts import (
    ALWAYS,
    ActiveRun,
    Dispatcher,
    DueWork,
    Durations,
    Expected,
    Facts,
    FailureGroup,
    Flow,
    Gap,
    Place,
    Queue,
    Retention,
    Run,
    RunHistory,
    Schedule,
    Stop,
    Tally,
    due_ticks,
)
from unjam.model.heard_runs import HeardRuns
from unjam.model.memory import Remembered
from unjam.model.record import Heard, Hearing
from unjam.model.repair import Change, FailedJob, Repair, Result
from unjam.model.report import Finding, Severity
from unjam.schedulers.interface import Declaration, Listener, ScanContext, Scheduler
from unjam.settings.source import Source
from unjam.settings.table import Option

__all__ = [
    "ALWAYS",
    "CRONTAB",
    "DIALECTS",
    "ActiveRun",
    "Cadence",
    "Change",
    "Declaration",
    "Dialect",
    "Dispatcher",
    "DueWork",
    "Durations",
    "Expected",
    "Facts",
    "FailedJob",
    "FailureGroup",
    "Finding",
    "Flow",
    "Gap",
    "Halt",
    "Heard",
    "HeardRuns",
    "Hearing",
    "JobQuery",
    "Limit",
    "Listener",
    "Missed",
    "NothingFound",
    "Option",
    "Overdue",
    "Past",
    "Place",
    "Queue",
    "Refused",
    "Remembered",
    "Repair",
    "Result",
    "Retention",
    "Rules",
    "Run",
    "RunHistory",
    "ScanContext",
    "Schedule",
    "Scheduler",
    "Severity",
    "Source",
    "Stop",
    "StuckRuns",
    "Summary",
    "Tally",
    "UnjamError",
    "due_ticks",
]  # fmt: skip
