"""The board's routes, and the answers of the three that are for programs."""

import json
import sys
from collections.abc import Sequence

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from unjam.board import actions, pages
from unjam.board.auth import AuthMiddleware
from unjam.board.button import button
from unjam.board.commands import Commands, Option
from unjam.board.lookup import views_of, watcher_of
from unjam.board.metrics import MetricsCollector
from unjam.board.pings import PINGS, ping
from unjam.board.rendering import STATIC
from unjam.board.sub_path import SubPathMiddleware
from unjam.service.session import report_on_all
from unjam.state.database import StateError
from unjam.watch.watcher import Watcher

LARGEST_BODY = 16 * 1024


def application(watcher: Watcher, scan_options: Sequence[Option] = ()) -> Starlette:
    routes = [
        Route("/", pages.board),
        Route("/audit", pages.audit),
        button("/audit/{id:int}/undo", actions.undo),
        Route("/findings/{id}", pages.finding),
        button("/findings/{id}/repair", actions.repair),
        button("/findings/{id}/retire", actions.retire),
        button("/findings/{id}/retry", actions.retry),
        Route("/incidents", pages.incidents),
        Route("/incidents/{id}", pages.incident),
        button("/incidents/{id}/snooze", actions.snooze_incident),
        Route("/jobs/{id}", pages.job),
        button("/jobs/{id}/run", actions.run_now),
        button("/jobs/{id}/snooze", actions.snooze_job),
        Route("/muted", pages.muted),
        Route(PINGS + "{rest:path}", ping, methods=["GET", "POST"], max_body_size=sys.maxsize),
        Route("/api/report", report),
        Route("/metrics", metrics),
        Route("/healthz", health),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    app = Starlette(
        routes=routes,
        middleware=[
            Middleware(SubPathMiddleware, public_url=watcher.settings.public_url, routes=routes),
            Middleware(AuthMiddleware, settings=watcher.settings),
        ],
        exception_handlers={HTTPException: pages.error, StateError: pages.error},
        max_body_size=LARGEST_BODY,
    )
    app.router.redirect_slashes = False  # Such a redirect would lose a proxy's sub-path.
    app.state.watcher = watcher
    app.state.commands = Commands({name: watch.source for name, watch in watcher.watches.items()}, scan_options)
    return app


def report(request: Request) -> Response:
    reports = [source.report for source in views_of(request).values()]
    sources = [watch.source for watch in watcher_of(request).watches.values()]
    return Response(json.dumps(report_on_all(reports, sources).to_json()), media_type="application/json")


def metrics(request: Request) -> Response:
    figures = MetricsCollector(watcher_of(request), list(views_of(request).values()))
    return Response(generate_latest(figures), media_type=CONTENT_TYPE_PLAIN_0_0_4)


async def health(request: Request) -> Response:
    """Says whether the watcher itself works. A store that is down does not count, since a restart would not help it."""
    if watcher_of(request).faults:
        return PlainTextResponse("a round could not be recorded\n", 503)
    if any(watched.is_late for watched in views_of(request).values()):
        return PlainTextResponse("a scan is overdue\n", 503)
    return PlainTextResponse("ok\n")
