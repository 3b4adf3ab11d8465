"""Decides which sources a command looks at: URLs given, else `unjam.toml`, else the environment."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from unjam.base import urls
from unjam.base.address import address_of
from unjam.base.errors import UnjamError
from unjam.base.urls import is_amqp, store_url
from unjam.schedulers.registry import check_mappings, is_unusable_option, kinds, options
from unjam.settings.checks import CHECKS, ping_key
from unjam.settings.file import ConfigFile, read_config
from unjam.settings.serve import ServeSettings
from unjam.settings.source import JobSettings, Source, SourceTable, Thresholds, check_zone
from unjam.stores import SCHEMES, store_kind

DEFAULT_FILE = Path("unjam.toml")
URL_VARIABLES = ("REDIS_URL", "DATABASE_URL")


@dataclass(frozen=True)
class Settings:
    sources: tuple[Source, ...]
    serve: ServeSettings = field(default_factory=ServeSettings)
    slugs: tuple[str, ...] = ()  # Of all the checks in the file.


def load_settings(
    wanted: Sequence[str] = (),
    config: Path | None = None,
    service_key: Path | None = None,
    *,
    is_serving: bool = False,
    **overrides: Any,
) -> Settings:
    """Gives the sources to look at. `wanted` holds URLs and the names of configured sources.

    `overrides` are keys of a source, from the command line. They overrule the file, except for single jobs' values.
    """
    check_zone(overrides.get("timezone"))
    path = config or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    file = read_config(path, options(), kinds(), is_unusable_option) if path else ConfigFile()
    serve = replace(file.serve, ping_key=ping_key() or file.serve.ping_key)
    stores = [word for word in wanted if word != CHECKS or word in file.sources]
    tables = [table_for(store_url(word), file, overrides.get("schema")) for word in stores]
    if service_key:
        tables.append((None, SourceTable(service_key=service_key)))
    is_chosen, has_checks = bool(wanted or service_key), any(check.job is None for check in file.checks.values())
    is_from_file = not is_chosen and bool(file.sources)
    if not is_chosen:
        tables = list(file.sources.items()) or list(() if config else tables_in_environment())
    # A ping can create a check, so the key alone may stand for some.
    takes_checks = (has_checks and (is_serving or not is_chosen)) or len(stores) < len(wanted)
    takes_checks |= bool(serve.ping_key) and (is_serving or bool(tables and not is_chosen))
    if not (tables or takes_checks) and config:
        raise UnjamError(f'{config} has no source: give a URL, or add [sources.NAME] with url_env = "REDIS_URL"')
    if not (tables or takes_checks):
        raise UnjamError("no store to look at: give a URL such as redis://localhost, or set REDIS_URL or DATABASE_URL")
    sources = distinct([resolved(name, table, file, overrides) for name, table in tables])
    sources = sources if is_from_file else joined(without_amqp(sources))
    sources = distinct([*sources, source_of_checks(file, overrides)]) if takes_checks else sources
    return Settings(sources, serve, tuple(file.checks))


def source_of_checks(file: ConfigFile, overrides: dict[str, Any]) -> Source:
    given = {key: overrides.get(key) for key in Thresholds.__struct_fields__}
    thresholds = {key: getattr(file, key) if value is None else value for key, value in given.items()}
    jobs: dict[str, JobSettings] = {slug: check for slug, check in file.checks.items() if check.job is None}
    return Source(name=CHECKS, takes_check_ins=True, jobs=jobs, ignore=file.ignore, **thresholds)


def table_for(word: str, file: ConfigFile, schema: str | None) -> tuple[str | None, SourceTable]:
    """Finds the source that a name or a URL means. The URL of a configured one brings that one's settings."""
    if word in file.sources:
        return word, file.sources[word]
    given = address_of(word)

    def is_same_database(url: str) -> bool:
        if is_amqp(url) or is_amqp(word):
            return url == word
        return address_of(url).without_schema == given.without_schema

    for name, table in file.sources.items():
        if any(map(is_same_database, urls_in(table))):
            both = [word if is_same_database(url) else url for url in urls_in(table)]
            return name, replace(table, urls=tuple(filter(None, both)), url_envs=())
    same_store = {
        name: (table, address_of(url, table.schema).schema)
        for name, table in file.sources.items()
        if (url := store_url(os.environ.get(table.url_env, "") if table.url_env else table.url))
        and is_same_database(url)
    }
    named = given.schema
    for name, (table, own) in sorted(same_store.items(), key=lambda entry: entry[1][1] != (schema or named)):
        if named in (None, own) or own is None:
            return name, replace(table, url=word, url_env=None, schema=None if named else own)
    if file.sources and (plain := with_master_named(word)) != word:
        return table_for(plain, file, schema)
    return None, SourceTable(url=word)


def with_master_named(url: str) -> str:
    """Asks the sentinels of a Celery URL for their master's name, which is a part of the store's address."""
    if urls.scheme_of(url) != "sentinel":
        return url
    from unjam.stores.redis.sentinel import only_master
    from unjam.stores.redis.url import parse_redis_url

    try:
        store_kind(url)
        return urls.with_master(url, only_master(parse_redis_url(url)))
    except UnjamError:  # Its scan says why, and the other sources are still read.
        return url


def urls_in(table: SourceTable) -> list[str]:
    """Gives the URLs of a source with several stores. A variable that is not set gives an empty one."""
    return [store_url(url) for url in (*table.urls, *(os.environ.get(name, "") for name in table.url_envs))]


def spanning(name: str | None, table: SourceTable) -> dict[str, Any]:
    """Gives the `url` and `urls` of a source with several stores, the database first."""
    if unset := [variable for variable in table.url_envs if not store_url(os.environ.get(variable, ""))]:
        raise UnjamError(f"source {name} takes a URL from {urls.mask_word(unset[0])}, which is not set")
    stores = [with_master_named(url) for url in urls_in(table) if not is_amqp(url)]
    given = sorted(stores or urls_in(table), key=store_kind, reverse=True)
    if len(given) > len(set(map(store_kind, given))):
        raise UnjamError(f"source {name} can have one database and one Redis: give each other store its own source")
    has_broker = any(map(is_amqp, urls_in(table)))
    return {"url": given[0], "urls": tuple(given) if given[1:] else (), "has_amqp_broker": has_broker}


def without_amqp(sources: tuple[Source, ...]) -> tuple[Source, ...]:
    """Leaves out RabbitMQ beside a store, with a note under the database. Alone, its scan refuses it."""
    stores = [source for source in sources if not is_amqp(source.url)]
    if len(stores) in (0, len(sources)):
        return sources
    noted = next((source for source in stores if urls.scheme_of(source.url) in SCHEMES["sql"]), stores[0])
    return tuple(replace(source, has_amqp_broker=True) if source is noted else source for source in stores)


def joined(sources: tuple[Source, ...]) -> tuple[Source, ...]:
    """Joins one database and one Redis, which may serve one application. Each keeps its name and its findings' ids."""
    by_kind = [[s for s in sources if urls.scheme_of(s.url) in schemes] for schemes in SCHEMES.values()]
    if len(sources) != 2 or not all(by_kind) or any(source.urls for source in sources):
        return sources
    return replace(sources[0], joined=sources[1]), replace(sources[1], joined=sources[0])


def tables_in_environment() -> Iterator[tuple[str | None, SourceTable]]:
    for variable in URL_VARIABLES:
        if store_url(os.environ.get(variable, "")):
            yield None, SourceTable(url_env=variable)
    if "DATABASE_URL" not in os.environ and os.environ.get("VCAP_SERVICES", "").strip() not in ("", "{}"):
        yield None, SourceTable(binding="")


def resolved(name: str | None, table: SourceTable, file: ConfigFile, overrides: dict[str, Any]) -> Source:
    is_bound = table.service_key is not None or table.binding is not None
    spans_stores = bool(table.urls or table.url_envs)
    if name and [bool(table.url), bool(table.url_env), is_bound, spans_stores].count(True) != 1:
        raise UnjamError(f"source {name} needs one of url, url_env, service_key and binding, or urls and url_envs")
    url = store_url(os.environ.get(table.url_env, "") if table.url_env else table.url)
    if table.url_env and not url:
        raise UnjamError(f"source {name} takes its URL from {urls.mask_word(table.url_env)}, which is not set")

    values: dict[str, Any] = asdict(table) | {"url": with_master_named(url), "ignore": file.ignore}
    values |= spanning(name, table) if spans_stores else {}
    values |= {key: getattr(file, key) for key in Thresholds.__struct_fields__ if values[key] is None}
    values |= {key: value for key, value in overrides.items() if value not in (None, ())}
    own = {option.name: value for option in options() if (value := values.pop(option.name, None)) is not None}
    is_narrowed = overrides.get("queues") or overrides.get("prefixes")
    if is_narrowed and (spans_stores or urls.scheme_of(url) in SCHEMES["redis"]):
        values["expect"] = ()  # They may be in the queues that were left out.
    check_ins = {check.job: slug for slug, check in file.checks.items() if check.job and check.source == name}
    source = Source(name=name or "", options=own, check_ins=check_ins, **values)
    if is_bound:
        from unjam.stores.sql.binding import bound

        url, schema = bound(source.service_key, source.binding)
        source = replace(source, url=url, schema=source.schema or schema)
    check_mappings(source)
    return replace(source, name=name or default_name(source.url))


def default_name(url: str) -> str:
    location = urls.location(url)
    return (Path(location).name if location.startswith("/") else location) or "source"


def distinct(sources: Sequence[Source]) -> tuple[Source, ...]:
    """Drops a source that is given twice, in whatever spelling, and numbers different ones that share a name."""
    by_name: dict[str, Source] = {}
    seen: set[tuple[object, ...]] = set()
    for source in sources:
        # On SQL the user and the search path can each imply another schema.
        is_sql = urls.scheme_of(source.url) in SCHEMES["sql"]
        implied = re.findall(r"(?<=://)[^:@/]*(?=[^/]*@)|[?&](?:options|user)=[^&]*", source.url) if is_sql else ()
        own_name = None if source.name == default_name(source.url) else source.name
        if (identity := (own_name, source.address, *implied)) not in seen:
            seen.add(identity)
            name = f"{source.name} ({len(by_name) + 1})" if source.name in by_name else source.name
            by_name[name] = replace(source, name=name)
    return tuple(by_name.values())
