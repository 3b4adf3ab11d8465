"""Reads `unjam.toml`, and other files of settings."""

import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from unjam.base.clock import parse_duration
from unjam.base.errors import UnjamError
from unjam.base.masking import mask_urls
from unjam.model.kinds import Catalogue
from unjam.settings.checks import Check, check_slugs
from unjam.settings.ignore import Ignore
from unjam.settings.mistakes import converted
from unjam.settings.serve import ServeSettings
from unjam.settings.source import SourceTable, Thresholds
from unjam.settings.table import Duration, Option

T = TypeVar("T")

LARGEST_FILE = 1024 * 1024
MAX_SOURCES = 100


class ConfigFile(Thresholds, frozen=True, kw_only=True):
    sources: dict[str, SourceTable] = {}  # noqa: RUF012
    checks: dict[str, Check] = {}  # noqa: RUF012
    ignore: tuple[Ignore, ...] = ()
    serve: ServeSettings = msgspec.field(default_factory=ServeSettings)


def with_options(options: Sequence[Option[Any]]) -> type[ConfigFile]:
    """Builds the shape of a file whose sources also take these keys."""
    fields = [(option.name, option.type | None, None) for option in options]
    table = msgspec.defstruct("SourceTable", fields, bases=(SourceTable,), frozen=True, kw_only=True)
    sources: list[Any] = [("sources", dict[str, table], {})]  # type: ignore[valid-type]
    return msgspec.defstruct("ConfigFile", sources, bases=(ConfigFile,), frozen=True, kw_only=True)  # type: ignore[return-value]


def without_keys(document: dict[str, Any], is_unusable: Callable[[str], bool]) -> dict[str, Any]:
    sources = document.get("sources")
    for table in sources.values() if isinstance(sources, dict) else ():
        for key in list(filter(is_unusable, table)) if isinstance(table, dict) else ():
            del table[key]
    return document


def read_small_file(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(LARGEST_FILE + 1)
    if len(content) > LARGEST_FILE:
        raise UnjamError("larger than the limit of 1 MiB")
    return content


def read_config(
    path: Path, options: Sequence[Option[Any]], kinds: Catalogue, is_unusable: Callable[[str], bool] = lambda key: False
) -> ConfigFile:
    """Reads `unjam.toml`. It ignores a source's keys that are `is_unusable`, which belong to a broken plug-in."""
    config = read_toml(path, with_options(options), partial(without_keys, is_unusable=is_unusable))
    with naming(path):
        if len(config.sources) > MAX_SOURCES:
            raise UnjamError(f"more than the limit of {MAX_SOURCES} sources")
        check_slugs(config.checks, set(config.sources))
        ignore = tuple(
            replace(rule, kind=kinds.named(rule.kind).name) if rule.kind and not kinds.may_lack(rule.kind) else rule
            for rule in config.ignore
        )
        return replace(config, ignore=ignore, serve=config.serve.with_known_kinds(kinds))


def read_toml(path: Path, shape: type[T], prepared: Callable[[dict[str, Any]], dict[str, Any]] = dict) -> T:
    """Reads a file into that shape. Paths in it count from its folder."""

    def decode(wanted: type, value: Any) -> Any:
        if wanted is Duration:
            return Duration(seconds=parse_duration(str(value)).total_seconds())
        if not isinstance(value, str):
            raise TypeError("Expected a path in quotes")
        return path.parent / Path(value).expanduser()

    with naming(path):
        document = prepared(tomllib.loads(read_small_file(path).decode("utf-8-sig")))
        convert: Callable[[Any], T] = partial(msgspec.convert, type=shape, dec_hook=decode)
        return converted(document, convert)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turns what is wrong with a file into one line that names it."""
    try:
        yield
    except OSError as error:
        raise UnjamError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UnjamError(f"{path}: not UTF-8 text; save it as UTF-8, as TOML requires") from None
    except RecursionError:
        raise UnjamError(f"{path}: nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise UnjamError(f"{path}: not valid TOML: {error}") from None
    except UnjamError as error:
        raise UnjamError(f"{path}: {mask_urls(str(error))}") from None
