"""The schedulers that unjam knows: its own, and those of plug-ins."""

from functools import cache
from typing import Any

from unjam.base.errors import UnjamError
from unjam.base.text import listed
from unjam.base.urls import scheme_of
from unjam.model.kinds import Catalogue
from unjam.model.record import CHECK_INS
from unjam.schedulers.bullmq import BULL, BULLMQ, BULLMQ_ON_POSTGRES
from unjam.schedulers.cap import CAP
from unjam.schedulers.celery import CELERY
from unjam.schedulers.interface import Declaration
from unjam.schedulers.mapped import KINDS, MAPPINGS, declared
from unjam.schedulers.plugins import Plugins, load_plugins, option_prefix
from unjam.schedulers.quartz import QUARTZ
from unjam.schedulers.runlog import GUARD, RUN_LOGS
from unjam.settings.source import Source, SourceTable
from unjam.settings.table import Option
from unjam.stores import SCHEMES

# They are read in this order, so a log comes before the schedulers that use it.
BUILT_IN = (BULLMQ, BULL, BULLMQ_ON_POSTGRES, RUN_LOGS, CAP, QUARTZ, GUARD, CELERY)


@cache
def plugins() -> Plugins:
    return load_plugins(BUILT_IN)


def declarations() -> tuple[Declaration, ...]:
    """Lists all schedulers. A plug-in replaces the mapping of its name, even while it is broken."""
    mappings = (each for each in MAPPINGS if each.name not in (*plugins().usable, *plugins().broken))
    return (*BUILT_IN, *mappings, *plugins().usable.values())


def declarations_for(source: Source) -> list[Declaration]:
    """Adds the source's own mappings, each in the place of a built-in one of its name."""
    own = list(map(declared, source.mappings))
    left_out = {*source.skip_mappings, *(each.name for each in own)}
    return [*(each for each in declarations() if each.name not in left_out or each not in MAPPINGS), *own]


def check_mappings(source: Source) -> None:
    names, built_in = [path.stem for path in source.mappings], [each.name for each in MAPPINGS]
    taken = {CHECK_INS, *(each.name for each in declarations() if each not in MAPPINGS)}
    for path in source.mappings:
        if path.stem in taken or names.count(path.stem) > 1:
            raise UnjamError(f"{path}: a mapping is named after its file, and the name {path.stem} is taken")
    if source.mappings and not any(scheme_of(url) in SCHEMES["sql"] for url in source.urls or [source.url]):
        raise UnjamError(f"source {source.name} has mappings, so it needs a SQL database")
    if unknown := [name for name in source.skip_mappings if name not in built_in]:
        raise UnjamError(f"skip_mappings has {unknown[0]!r}, and takes only {listed(built_in, len(built_in))}")


def options() -> list[Option[Any]]:
    return [option for declaration in declarations() for option in declaration.options]


def is_unusable_option(key: str) -> bool:
    """Whether it seems to be an option of a plug-in that cannot be loaded. Giving it must not cost the whole scan."""
    if not key.startswith(tuple(map(option_prefix, plugins().broken))):
        return False
    return key not in (*SourceTable.__struct_fields__, *(option.name for option in options()))


@cache
def kinds() -> Catalogue:
    files = {each.title: each.kinds for each in declarations() if each.kinds} | {"mappings": KINDS}
    return Catalogue(files, has_lost_files=bool(plugins().broken))
