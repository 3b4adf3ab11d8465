"""Who may see the board, and the checks that every request passes."""

import math
import secrets
import time
from base64 import b64decode
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unjam.base.errors import UnjamError
from unjam.base.text import printable
from unjam.board.pings import PINGS
from unjam.settings.serve import ServeSettings
from unjam.state.process import local_actor

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
CHALLENGE = {"WWW-Authenticate": 'Basic realm="unjam", charset="UTF-8"'}
LONGEST_USER = 100
MAX_FAILED_LOGINS = 10
LOGIN_WINDOW_SECONDS = 60
MAX_CLIENTS = 10_000


def address_of(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    address = address_of(host)
    return address.is_loopback if address else host.lower() == "localhost"


def host_in(authority: str) -> str:
    try:
        return urlsplit(authority if "//" in authority else f"//{authority}").hostname or ""
    except ValueError:
        return ""


def check_exposure(settings: ServeSettings) -> None:
    if not (is_loopback(settings.host) or settings.password or settings.user_header):
        raise UnjamError(
            f"anyone who can reach {settings.host or 'this machine'} could use the board: set UNJAM_PASSWORD, "
            "or user_header and trusted_proxies under [serve] in unjam.toml"
        )


class FailedLogins:
    """Counts each client's different wrong passwords.

    Behind a proxy everyone may be one client, and a scraper that repeats an old password is not guessing.
    """

    def __init__(self) -> None:
        self._by_client: dict[str, dict[int, float]] = {}  # When each password was first tried, by its hash.

    def add(self, client: str, password: bytes, now: float) -> None:
        self._by_client[client] = {hash(password): now} | self._recent(client, now)
        if len(self._by_client) > MAX_CLIENTS:
            del self._by_client[next(iter(self._by_client))]

    def seconds_to_wait(self, client: str, now: float) -> int:
        times = self._recent(client, now).values()
        return math.ceil(min(times) + LOGIN_WINDOW_SECONDS - now) if len(times) >= MAX_FAILED_LOGINS else 0

    def _recent(self, client: str, now: float) -> dict[int, float]:
        return {tried: at for tried, at in self._by_client.get(client, {}).items() if now - at < LOGIN_WINDOW_SECONDS}


class AuthMiddleware:
    """ASGI middleware. A request that it lets through has a `user`."""

    def __init__(self, app: ASGIApp, settings: ServeSettings) -> None:
        self.app, self.settings = app, settings
        self.proxies = [ip_network(proxy, strict=False) for proxy in settings.trusted_proxies]
        self.hosts = set(map(host_in, (*settings.allowed_hosts, settings.public_url, settings.host))) - {""}
        self.failed = FailedLogins()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        answer = self.app
        try:
            # Probes and jobs have no password. These tell nothing of any store, and a ping has its own key.
            if scope["path"] != "/healthz" and not scope["path"].startswith(PINGS):
                scope["user"] = self.admit(Request(scope))
        except HTTPException as refusal:
            answer = PlainTextResponse(f"{refusal.detail}\n", refusal.status_code, refusal.headers)
        await answer(scope, receive, send_with_headers)

    def admit(self, request: Request) -> str:
        if not self.is_own_host(host_in(request.headers.get("host", ""))):
            raise HTTPException(400, "Unknown Host. Add it to allowed_hosts under [serve], or set public_url.")
        if request.method not in ("GET", "HEAD") and self.is_cross_site(request):
            raise HTTPException(403, "Changes are accepted only from the board's own pages.")
        return printable(self.user_of(request))[:LONGEST_USER]

    def is_own_host(self, host: str) -> bool:
        """Checks the Host header. Another site can point its name at this machine, but cannot use a bare address."""
        return host in self.hosts or is_loopback(host) or bool(address_of(host) and not is_loopback(self.settings.host))

    def is_cross_site(self, request: Request) -> bool:
        """Checks where a request comes from. Browsers send Sec-Fetch-Site only over HTTPS and to loopback."""
        if site := request.headers.get("sec-fetch-site"):
            return site != "same-origin"
        origin = request.headers.get("origin")
        own = (request.headers["host"], urlsplit(self.settings.public_url).netloc or request.headers["host"])
        return origin is not None and origin.partition("://")[2] not in own

    def user_of(self, request: Request) -> str:
        client = request.client.host if request.client else ""
        peer = address_of(client)
        if peer and any(peer in proxy for proxy in self.proxies):
            if self.settings.user_header and (user := request.headers.get(self.settings.user_header)):
                return user.encode("latin-1").decode(errors="replace")
            if self.settings.public_url:  # Without a proxy, the header is the client's own invention.
                client = ",".join(request.headers.getlist("x-forwarded-for")).rpartition(",")[2].strip()[:64] or client
        if self.settings.password:
            return self.log_in(request.headers.get("authorization"), client)
        if self.settings.user_header:
            raise HTTPException(403, f"This needs the header {self.settings.user_header} from a trusted proxy.")
        return f"{local_actor()} (board)"

    def log_in(self, authorization: str | None, client: str) -> str:
        if wait := self.failed.seconds_to_wait(client, time.monotonic()):
            raise HTTPException(429, f"Too many failed logins. Try again in {wait}s.", {"Retry-After": str(wait)})
        if authorization:
            try:
                user, _, password = b64decode(authorization.partition(" ")[2]).partition(b":")
            except ValueError:
                user = password = b""
            if secrets.compare_digest(password, self.settings.password.encode()):
                return f"{user.decode(errors='replace')[: LONGEST_USER // 2] or 'someone'} (board)"
            self.failed.add(client, password, time.monotonic())
        raise HTTPException(401, "Log in with your own name and the board's password.", CHALLENGE)
