"""Serves the board under a proxy's sub-path, whether the proxy strips it or leaves it on."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.responses import RedirectResponse
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Receive, Scope, Send


class SubPathMiddleware:
    """Strips the sub-path. That may also be the start of a route, as `/jobs` is, so the routes decide."""

    def __init__(self, app: ASGIApp, public_url: str, routes: Sequence[BaseRoute]) -> None:
        self.app, self.routes, self.sub_path = app, routes, urlsplit(public_url).path.rstrip("/")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer, path = self.app, scope["path"]
        if self.sub_path and path.startswith(f"{self.sub_path}/"):
            stripped = {**scope, "path": path.removeprefix(self.sub_path)}
            if self.has_route(stripped) or not self.has_route(scope):
                scope = stripped
        elif self.sub_path and path == self.sub_path and not self.has_route(scope):
            answer = RedirectResponse(f"{self.sub_path}/")
        await answer(scope, receive, send)

    def has_route(self, scope: Scope) -> bool:
        return any(route.matches(scope)[0] != Match.NONE for route in self.routes)
