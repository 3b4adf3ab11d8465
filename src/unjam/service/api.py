"""`unjam.scan`: the command, for programs."""

from collections.abc import Sequence
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any

from unjam.base.clock import as_duration
from unjam.model.report import Report
from unjam.schedulers.registry import is_unusable_option
from unjam.schedulers.registry import options as scheduler_options
from unjam.service.session import scan_sources
from unjam.service.sources import load_settings


def scan(
    *urls: str,
    grace: str | timedelta | None = None,
    max_runtime: str | timedelta | None = None,
    deadline: str | timedelta | None = None,
    lag: str | timedelta | None = None,
    queues: Sequence[str] = (),
    prefixes: Sequence[str] = (),
    schema: str | None = None,
    timezone: str | None = None,
    config: str | PathLike[str] | None = None,
    **options: Any,
) -> Report:
    """Does what `unjam scan` does, and writes nothing. `options` are schedulers' own flags, such as `app_dir`.

    Wrong arguments raise `UnjamError`. A store that cannot be checked does not: it is the `error` of its source,
    so look at `Report.exit_status` before you trust an empty `findings`.
    """
    known = {option.name: option for option in scheduler_options() if option.help}
    options = {name: value for name, value in options.items() if not is_unusable_option(name)}
    if unknown := options.keys() - known.keys():
        raise TypeError(f"scan() got an unexpected keyword argument {min(unknown)!r}")
    settings = load_settings(
        urls,
        Path(config) if config else None,
        grace=as_duration(grace),
        max_runtime=as_duration(max_runtime),
        deadline=as_duration(deadline),
        lag=as_duration(lag),
        queues=as_names(queues),
        prefixes=as_names(prefixes),
        schema=schema,
        timezone=timezone,
        is_serving=False,
        **{
            name: Path(value) if value and known[name].type is Path else value or None
            for name, value in options.items()
        },
    )
    return scan_sources(settings.sources)


def as_names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
