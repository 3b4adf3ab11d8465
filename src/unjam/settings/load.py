"""Decides which sources a command looks at: URLs given, else `unjam.toml`, else the environment."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from unjam import urls
from unjam.errors import UnjamError
from unjam.settings.file import ConfigFile, read_config
from unjam.settings.serve import ServeSettings
from unjam.settings.source import Source, SourceTable, check_zone

DEFAULT_FILE = Path("unjam.toml")
URL_VARIABLES = ("REDIS_URL", "DATABASE_URL")


@dataclass(frozen=True, kw_only=True)
class Overrides:
    """From the command line. They overrule the file, except for what it says about single jobs."""

    grace: timedelta | None = None
    max_runtime: timedelta | None = None
    timezone: str | None = None
    queues: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()
    app_dir: Path | None = None
    schema: str | None = None
    max_attempts: int | None = None


@dataclass(frozen=True)
class Settings:
    sources: tuple[Source, ...]
    serve: ServeSettings = field(default_factory=ServeSettings)


def load_settings(
    wanted: Sequence[str] = (),
    config: Path | None = None,
    overrides: Overrides | None = None,
    service_key: Path | None = None,
) -> Settings:
    """`wanted` holds URLs and the names of configured sources."""
    overrides = overrides or Overrides()
    check_zone(overrides.timezone)
    path = config or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    file = read_config(path) if path else ConfigFile()
    tables = [table_for(unquoted(word), file) for word in wanted]
    if service_key:
        tables.append((None, SourceTable(service_key=service_key)))
    tables = tables or list(file.sources.items()) or list(tables_in_environment())
    if not tables:
        raise UnjamError("no store to look at: give a URL such as redis://localhost, or set REDIS_URL or DATABASE_URL")
    return Settings(distinct([resolved(name, table, file, overrides) for name, table in tables]), file.serve)


def unquoted(url: str) -> str:
    """Docker's --env-file and cmd.exe leave the quotes in a value."""
    return url.strip().strip("\"'")


def table_for(word: str, file: ConfigFile) -> tuple[str | None, SourceTable]:
    """The URL of a configured source stands for that source, with its thresholds."""
    if word in file.sources:
        return word, file.sources[word]
    for name, table in file.sources.items():
        configured = unquoted(os.environ.get(table.url_env, "") if table.url_env else table.url)
        if configured and urls.address(configured) == urls.address(word):
            return name, replace(table, url=word, url_env=None)
    return None, SourceTable(url=word)


def tables_in_environment() -> Iterator[tuple[str | None, SourceTable]]:
    for variable in URL_VARIABLES:
        if unquoted(os.environ.get(variable, "")):
            yield None, SourceTable(url_env=variable)
    if "DATABASE_URL" not in os.environ and os.environ.get("VCAP_SERVICES", "").strip() not in ("", "{}"):
        yield None, SourceTable(binding="")


def resolved(name: str | None, table: SourceTable, file: ConfigFile, overrides: Overrides) -> Source:
    is_bound = table.service_key is not None or table.binding is not None
    if name and [bool(table.url), bool(table.url_env), is_bound].count(True) != 1:
        raise UnjamError(f"source {name} needs one of url, url_env, service_key and binding")
    url = unquoted(os.environ.get(table.url_env, "") if table.url_env else table.url)
    if table.url_env and not url:
        raise UnjamError(f"source {name} takes its URL from {urls.mask(table.url_env)}, which is not set")

    values: dict[str, Any] = asdict(table) | {"url": url, "ignore": file.ignore}
    values |= {key: getattr(file, key) for key in ("grace", "max_runtime", "timezone") if values[key] is None}
    values |= {key: value for key, value in vars(overrides).items() if value not in (None, ())}
    if overrides.queues or overrides.prefixes:
        values["expect"] = ()  # They may be in the queues that were left out.
    source = Source(name=name or "", **values)
    if is_bound:
        from unjam.sql.binding import bound

        source = bound(source)
    return replace(source, name=name or default_name(source.url))


def default_name(url: str) -> str:
    location = urls.location(url)
    return (Path(location).name if location.startswith("/") else location) or "source"


def distinct(sources: Sequence[Source]) -> tuple[Source, ...]:
    """Drops a source that is given twice, and numbers different ones that share a name."""
    by_name: dict[str, Source] = {}
    for source in sources:
        twin = by_name.get(source.name)
        if twin is None:
            by_name[source.name] = source
        elif twin.address != source.address:
            name = f"{source.name} ({len(by_name) + 1})"
            by_name[name] = replace(source, name=name)
    return tuple(by_name.values())
