"""The `unjam.toml` that `unjam init` writes."""

import os
import re
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import tomli_w

from unjam.base.grouping import grouped
from unjam.base.urls import mask, store_url
from unjam.model.report import Job, Report
from unjam.settings.source import Source

HEADER = "# `expect` lists the jobs that must have a schedule. Take one out when it is removed on purpose.\n\n"
COPIED = ("grace", "max_runtime", "deadline", "lag", "timezone", "queues", "prefixes", "schema", "service_key")


def first_file(sources: Sequence[Source], report: Report) -> tuple[str, list[str]]:
    """Returns the file's text, and the variables that it takes URLs from and that are not set yet."""
    # A database and a Redis that were judged together become one source, so that they still are.
    is_pair = sources[0].joined and not any(source.service_key or source.binding is not None for source in sources)
    groups = [list(sources)] if is_pair else [[source] for source in sources]
    tables = {group[0].name: table_of(group, report) for group in groups}
    variables = (name for table in tables.values() for name in table.get("url_envs", [table.get("url_env")]) if name)
    return HEADER + tomli_w.dumps({"sources": tables}), [name for name in variables if name not in os.environ]


def expected_jobs(report: Report) -> list[Job]:
    return [job for job in report.jobs if job.status not in ("ended", "paused", "missing")]


def table_of(group: list[Source], report: Report) -> dict[str, Any]:
    first, names = group[0], {source.name for source in group}
    given = {key: getattr(first, key) for key in COPIED} | first.options
    stores = [store for source in group for store in source.stores if not store.service_key]
    table = where_they_are(stores) | {
        key: plain(value) for key, value in given.items() if value or value == timedelta(0)
    }
    return table | {"expect": sorted({job.name for job in expected_jobs(report) if job.source in names})}


def where_they_are(stores: list[Source]) -> dict[str, Any]:
    if any(store.binding is not None for store in stores):
        return {"binding": stores[0].binding}
    found = grouped(stores, lambda store: "url_env" if store.url_env or mask(store.url) != store.url else "url")
    places = {key: [variable_for(s) if key == "url_env" else s.url for s in each] for key, each in found.items()}
    return {f"{key}s": each for key, each in places.items()} if stores[1:] else {k: v[0] for k, v in places.items()}


def variable_for(store: Source) -> str:
    holders = (name for name, value in os.environ.items() if store_url(value) == store.url)
    return store.url_env or min(holders, default=f"UNJAM_{re.sub('[^A-Z0-9]+', '_', store.name.upper())}_URL")


def plain(value: Any) -> Any:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.10g}s"
    return str(value) if isinstance(value, Path) else value
