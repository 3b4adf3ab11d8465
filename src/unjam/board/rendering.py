"""Renders the templates, which treat everything from a store as plain text."""

import secrets
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse

from unjam.base.clock import format_duration, format_moment, format_relative, format_runtime, utcnow
from unjam.base.text import counted, listed, printable
from unjam.board.lookup import views_of, watcher_of
from unjam.board.overview import action_on, badge_of, job_handle
from unjam.model.detail import percent
from unjam.model.incident import Incident, Snooze
from unjam.model.report import jsonable
from unjam.schedulers.registry import kinds
from unjam.state.entry import JournalEntry

STATIC = Path(__file__).with_name("static")
SECONDS_BETWEEN_REFRESHES = (1, 5)
COOKIE = "unjam_csrf"


def as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def with_code(text: str) -> Markup:
    """Marks the parts in backticks as code."""
    parts = printable(text).split("`")
    if len(parts) % 2 == 0:
        return Markup.escape(printable(text))
    return Markup().join(Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts))


def as_lines(text: str | Sequence[str]) -> Markup:
    """Returns the text with its line breaks, which are spelled out in any other text."""
    return Markup("\n").join(map(printable, text.split("\n") if isinstance(text, str) else text))


def as_exact(moment: datetime, now: datetime | None = None) -> str:
    """Returns the time in UTC, with only as much of the date as differs from that of `now`."""
    moment = moment.astimezone(UTC)
    year = f" {moment.year}" if now and now.year != moment.year else ""
    return f"{'' if now and now.date() == moment.date() else f'{moment.day} {moment:%b}{year} '}{moment:%H:%M:%S} UTC"


def undo_label(entry: JournalEntry) -> str:
    return {"snooze": "End snooze", "retire": "Watch again"}.get(entry.action, "Undo")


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
    environment.filters |= {"exact": as_exact, "lines": as_lines, "listed": listed, "number": "{:,}".format}
    environment.filters |= {"printable": printable, "runtime": format_runtime, "percent": percent}
    build = sha256(b"".join(file.read_bytes() for file in sorted(STATIC.iterdir()))).hexdigest()[:8]
    environment.globals |= {"kinds": kinds(), "action_on": action_on, "badge_of": badge_of, "build": build}
    environment.globals |= {"job_handle": job_handle, "undo_label": undo_label}
    return environment


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    """Renders a page. Every link is relative, so the board works under any sub-path."""
    watcher, now = watcher_of(request), utcnow()
    ended = [at for watch in watcher.watches.values() if (at := watch.view.at)]
    quickest, slowest = SECONDS_BETWEEN_REFRESHES

    def query(**changes: object) -> str:
        return "?" + urlencode({key: value for key, value in {**request.query_params, **changes}.items() if value})

    def snooze_of(incident: Incident | None) -> Snooze | None:
        watch = watcher.watch_of(incident) if incident else None
        return watch.snooze_of(incident) if watch else None

    token = request.cookies.get(COOKIE) or secrets.token_urlsafe()
    render = templates().get_template(template).render
    html = render(
        root="../" * (request.scope["path"].count("/") - 1) or "./",
        query=query,
        token=token,
        snooze_of=snooze_of,
        commands=request.app.state.commands,
        sources=views_of(request),
        now=now,
        age=now - min(ended) if ended else None,
        refresh=min(max(watcher.settings.interval.total_seconds(), quickest), slowest),
        settings=watcher.settings,
        own_troubles=watcher.faults + watcher.delivery_errors,
        **values,
    )
    response = HTMLResponse(html, status)
    # With the first page, so that two dialogs that open at once do not each make their own.
    # A link from a chat would not send a strict cookie, and the new one would spoil the forms in other tabs.
    if watcher.settings.allow_repairs and token != request.cookies.get(COOKIE):
        is_https = watcher.settings.public_url.startswith("https:")
        response.set_cookie(COOKIE, token, httponly=True, samesite="lax", secure=is_https)
    return response
