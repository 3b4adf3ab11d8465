"""The schedulers that unjam knows."""

from functools import cache
from typing import Any

from unjam.model.kinds import Catalogue
from unjam.schedulers.bullmq import BULL, BULLMQ, BULLMQ_ON_POSTGRES
from unjam.schedulers.cap import CAP
from unjam.schedulers.interface import Declaration
from unjam.schedulers.quartz import QUARTZ
from unjam.schedulers.runlog import GUARD, RUN_LOGS
from unjam.settings.table import Option

# They are read in this order, so a log comes before the schedulers that use it.
BUILT_IN = (BULLMQ, BULL, BULLMQ_ON_POSTGRES, RUN_LOGS, CAP, QUARTZ, GUARD)


def declarations() -> tuple[Declaration, ...]:
    return BUILT_IN


def options() -> list[Option[Any]]:
    return [option for declaration in declarations() for option in declaration.options]


@cache
def kinds() -> Catalogue:
    return Catalogue({each.title: each.kinds for each in declarations() if each.kinds})
