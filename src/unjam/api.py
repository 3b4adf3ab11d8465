"""`unjam.scan`: the command, for programs."""

from collections.abc import Sequence
from datetime import timedelta
from os import PathLike
from pathlib import Path

from unjam.clock import parse_duration
from unjam.report import Report
from unjam.scanning import scan_sources
from unjam.settings.load import Overrides, load_settings


def scan(
    *urls: str,
    grace: str | timedelta | None = None,
    max_runtime: str | timedelta | None = None,
    queues: Sequence[str] = (),
    prefixes: Sequence[str] = (),
    app_dir: str | PathLike[str] | None = None,
    schema: str | None = None,
    timezone: str | None = None,
    max_attempts: int | None = None,
    config: str | PathLike[str] | None = None,
) -> Report:
    """Does what `unjam scan` does, and writes nothing.

    Wrong arguments raise `UnjamError`. A store that cannot be checked does not: it is the `error` of its source,
    so look at `Report.exit_status` before you take an empty `findings` for good news.
    """
    overrides = Overrides(
        grace=as_duration(grace),
        max_runtime=as_duration(max_runtime),
        queues=as_names(queues),
        prefixes=as_names(prefixes),
        app_dir=Path(app_dir) if app_dir else None,
        schema=schema,
        timezone=timezone,
        max_attempts=max_attempts,
    )
    return scan_sources(load_settings(urls, Path(config) if config else None, overrides).sources)


def as_duration(value: str | timedelta | None) -> timedelta | None:
    return value if value is None or isinstance(value, timedelta) else parse_duration(str(value))


def as_names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
