"""The schedulers that unjam knows: its own, and those of plug-ins."""

from functools import cache
from typing import Any

from unjam.model.kinds import Catalogue
from unjam.schedulers.bullmq import BULL, BULLMQ, BULLMQ_ON_POSTGRES
from unjam.schedulers.cap import CAP
from unjam.schedulers.celery import CELERY
from unjam.schedulers.interface import Declaration
from unjam.schedulers.plugins import Plugins, load_plugins, option_prefix
from unjam.schedulers.quartz import QUARTZ
from unjam.schedulers.runlog import GUARD, RUN_LOGS
from unjam.settings.source import SourceTable
from unjam.settings.table import Option

# They are read in this order, so a log comes before the schedulers that use it.
BUILT_IN = (BULLMQ, BULL, BULLMQ_ON_POSTGRES, RUN_LOGS, CAP, QUARTZ, GUARD, CELERY)


@cache
def plugins() -> Plugins:
    return load_plugins(BUILT_IN)


def declarations() -> tuple[Declaration, ...]:
    return (*BUILT_IN, *plugins().usable.values())


def options() -> list[Option[Any]]:
    return [option for declaration in declarations() for option in declaration.options]


def is_unusable_option(key: str) -> bool:
    """Whether it seems to be an option of a plug-in that cannot be loaded. Giving it must not cost the whole scan."""
    if not key.startswith(tuple(map(option_prefix, plugins().broken))):
        return False
    return key not in (*SourceTable.__struct_fields__, *(option.name for option in options()))


@cache
def kinds() -> Catalogue:
    files = {each.title: each.kinds for each in declarations() if each.kinds}
    return Catalogue(files, has_lost_files=bool(plugins().broken))
