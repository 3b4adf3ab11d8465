"""Templates, in which whatever comes from a store is text."""

from collections.abc import Mapping
from datetime import timedelta
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse

from unjam.base.clock import format_duration, format_moment, format_relative, utcnow
from unjam.base.text import counted, printable
from unjam.board.overview import SourceView, action_on
from unjam.model.report import jsonable
from unjam.schedulers.registry import kinds
from unjam.watch.watcher import Watcher

STATIC = Path(__file__).with_name("static")
SECONDS_BETWEEN_REFRESHES = (1, 5)


def as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def with_code(text: str) -> Markup:
    """Sets what advice has in backticks as code."""
    parts = printable(text).split("`")
    if len(parts) % 2 == 0:
        return Markup.escape(printable(text))
    return Markup().join(Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts))


def as_label(slug: str) -> str:
    return slug.replace("-", " ").replace("_", " ").capitalize()


def as_evidence(value: object) -> str:
    match value:
        case timedelta():
            return format_duration(value)
        case Mapping():
            return "; ".join(f"{key}: {as_evidence(item)}" for key, item in value.items()) or "none"
        case list() | tuple():
            return "; ".join(map(as_evidence, value)) or "none"
        case bool():
            return "yes" if value else "no"
    return str(jsonable(value))


@cache
def templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(STATIC.with_name("templates")),
        autoescape=True,
        finalize=as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {"code": with_code, "label": as_label, "evidence": as_evidence, "counted": counted}
    environment.filters |= {"relative": format_relative, "moment": format_moment, "duration": format_duration}
    build = sha256(b"".join(file.read_bytes() for file in sorted(STATIC.iterdir()))).hexdigest()[:8]
    environment.globals |= {"kinds": kinds(), "action_on": action_on, "build": build}
    return environment


def watcher_of(request: Request) -> Watcher:
    watcher: Watcher = request.app.state.watcher
    return watcher


def views_of(request: Request) -> dict[str, SourceView]:
    now = utcnow()
    return {name: SourceView.of(watch, now) for name, watch in watcher_of(request).watches.items()}


def page(
    request: Request, template: str, sources: dict[str, SourceView], status: int = 200, **values: Any
) -> HTMLResponse:
    """Every link is relative, so the board works under any sub-path."""
    watcher, now = watcher_of(request), utcnow()
    ended = [watched.view.at for watched in sources.values() if watched.view.at]
    quickest, slowest = SECONDS_BETWEEN_REFRESHES

    def query(**changes: object) -> str:
        return "?" + urlencode({key: value for key, value in {**request.query_params, **changes}.items() if value})

    html = (templates().get_template(template)).render(
        root="../" * (request.scope["path"].count("/") - 1) or "./",
        query=query,
        sources=sources,
        now=now,
        age=now - min(ended) if ended else None,
        refresh=min(max(watcher.settings.interval.total_seconds(), quickest), slowest),
        settings=watcher.settings,
        problems=watcher.faults + watcher.delivery_errors,
        **values,
    )
    return HTMLResponse(html, status)
