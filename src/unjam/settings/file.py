"""Reads `unjam.toml`."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec

from unjam.clock import parse_duration
from unjam.errors import UnjamError
from unjam.settings.serve import ServeSettings
from unjam.settings.source import Ignore, JobSettings, SourceTable
from unjam.settings.table import Duration
from unjam.urls import mask_urls

LARGEST_FILE = 1024 * 1024
MOST_SOURCES = 100


class ConfigFile(JobSettings, frozen=True, kw_only=True):
    sources: dict[str, SourceTable] = {}  # noqa: RUF012
    ignore: tuple[Ignore, ...] = ()
    serve: ServeSettings = msgspec.field(default_factory=ServeSettings)


def read_config(path: Path) -> ConfigFile:
    def decode(wanted: type, value: Any) -> Any:
        if wanted is Duration:
            return Duration(seconds=parse_duration(str(value)).total_seconds())
        if not isinstance(value, str):
            raise TypeError("Expected a path in quotes")
        return path.parent / Path(value).expanduser()

    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
        if len(content) > LARGEST_FILE:
            raise UnjamError("larger than the limit of 1 MiB")
        config = msgspec.convert(tomllib.loads(content.decode("utf-8-sig")), ConfigFile, dec_hook=decode)
        if len(config.sources) > MOST_SOURCES:
            raise UnjamError(f"more than the limit of {MOST_SOURCES} sources")
    except OSError as error:
        raise UnjamError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UnjamError(f"{path}: not UTF-8 text; save it as UTF-8, as TOML requires") from None
    except RecursionError:
        raise UnjamError(f"{path}: nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise UnjamError(f"{path}: not valid TOML: {error}") from None
    except (msgspec.ValidationError, UnjamError) as error:
        problem = str(error).replace("Object contains unknown field", "unknown key").replace("`$.", "`")
        raise UnjamError(f"{path}: {mask_urls(problem)}") from None
    return config
