"""Finds the schedulers that other packages declare, and refuses those that would spoil the rest of a scan."""

import logging
import re
from collections.abc import Iterator, Sequence
from importlib.metadata import EntryPoint, distributions
from pathlib import Path
from typing import Any, NamedTuple, get_args

import msgspec

from unjam.base.errors import UnjamError
from unjam.base.text import excerpt
from unjam.schedulers.interface import Declaration
from unjam.settings.source import Source
from unjam.settings.table import Option
from unjam.stores import SCHEMES, StoreKind

GROUP = "unjam.schedulers"
NAME = r"[a-z][a-z0-9]*(-[a-z0-9]+)*"
REDIS_SIGN = r"\*[^*]+|[^*]+\*"
FLAG_TYPES = (str, int, float, Path)


class Plugins(NamedTuple):
    usable: dict[str, Declaration]  # By name.
    broken: dict[str, str]  # Why, by name. Nobody knows in which stores they would be.


def option_prefix(name: str) -> str:
    return f"{name.replace('-', '_')}_"


def load_plugins(built_in: Sequence[Declaration]) -> Plugins:
    plugins = Plugins({}, {})
    for (name, package), entry in sorted(dict(entry_points()).items()):
        try:
            if entry is None:
                raise UnjamError("its entry_points.txt is malformed")
            declaration = entry.load()
            check(declaration, name, [*built_in, *plugins.usable.values()])
        except (Exception, SystemExit) as error:
            logging.getLogger("unjam").debug("loading the plug-in %s", name, exc_info=error)
            plugins.broken[name] = (
                f"the plug-in {name} cannot be loaded: {described(error)} (update or uninstall {package})"
            )
        else:
            plugins.usable[name] = declaration
    return plugins


def entry_points() -> Iterator[tuple[tuple[str, str], EntryPoint | None]]:
    """Yields each plug-in's entry point by name and package, or None where that file is malformed."""
    for package in distributions():
        try:  # Only a file that names the group is parsed, so another package's mistake does no harm.
            is_plugin = GROUP in (package.read_text("entry_points.txt") or "")
        except (OSError, ValueError):
            continue
        try:
            entries = list(package.entry_points.select(group=GROUP)) if is_plugin else []
        except (TypeError, ValueError):
            yield (package.name, package.name), None
        else:
            yield from (((entry.name, package.name), entry) for entry in entries)


def described(error: BaseException) -> str:
    return excerpt(str(error) if isinstance(error, UnjamError) else f"{type(error).__name__}: {error}")


def check(declaration: object, name: str, others: Sequence[Declaration]) -> None:
    if not isinstance(declaration, Declaration):
        raise UnjamError("its entry point is not a Declaration")
    if declaration.name != name or not re.fullmatch(NAME, name):
        raise UnjamError("its entry point and its Declaration need the same name, in lower case with hyphens")
    if not all(isinstance(text, str) for text in (declaration.title, declaration.looks_for, declaration.scheduler)):
        raise UnjamError("its title, looks_for and scheduler must be text")
    for other in others:
        if name == other.name or declaration.title == other.title:
            raise UnjamError(f"its name or title is taken by the scheduler {other.name}")
    if declaration.store not in SCHEMES:
        raise UnjamError('its store must be "redis" or "sql"')
    if not (declaration.signs or declaration.is_always_read):
        raise UnjamError("it has no signs")
    for kind in SCHEMES:
        check_signs(declaration.signs_in(kind), kind)
    taken = {*Source.__struct_fields__, *dir(Source), *(option.name for other in others for option in other.options)}
    for option in tuple(declaration.options):
        check_option(option, name, taken)
        taken.add(option.name)


def check_signs(signs: object, kind: StoreKind) -> None:
    if not isinstance(signs, tuple) or not all(isinstance(sign, str) and sign for sign in signs):
        raise UnjamError("its signs must be a tuple of texts")
    for sign in signs:
        if kind == "sql" and sign != sign.lower():
            raise UnjamError(f"its sign {sign} must be in lower case")
        if kind == "redis" and not re.fullmatch(REDIS_SIGN, sign):
            raise UnjamError(f"its sign {sign} must be written as start* or *ending")


def check_option(option: Option[Any], name: str, taken: set[str]) -> None:
    """Checks an option. Its prefix keeps it apart from those of later releases, and identifies a broken plug-in's."""
    if not re.fullmatch(rf"{option_prefix(name)}[a-z0-9_]+", option.name):
        raise UnjamError(f"its option {option.name} must be in lower case and start with {option_prefix(name)}")
    if option.name in taken:
        raise UnjamError(f"its option {option.name} is taken")
    msgspec.json.Decoder(option.type | None)
    plain, *limits = get_args(option.type) or (option.type,)
    is_plain = plain in FLAG_TYPES and (plain is option.type or (limits and isinstance(limits[0], msgspec.Meta)))
    if option.help and not is_plain:
        raise UnjamError(f"its option {option.name} has help, so it is a flag and must be a str, int, float or Path")
