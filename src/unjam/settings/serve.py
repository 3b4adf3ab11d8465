"""`[serve]`: the watcher and its board."""

import re
from datetime import timedelta
from ipaddress import ip_network
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

import msgspec

from unjam.base.errors import UnjamError
from unjam.base.text import listed
from unjam.model.kinds import Catalogue
from unjam.settings.table import Duration, Table

SHORTEST_INTERVAL = timedelta(milliseconds=100)
SHORTEST_KEPT = timedelta(minutes=1)


class ServeSettings(Table, frozen=True, kw_only=True):
    interval: Duration = Duration(seconds=30)
    keep_history: Duration = Duration(days=7)
    keep_incidents: Duration = Duration(days=90)
    keep_runs: Duration = Duration(days=30)
    # Access
    host: str = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 8377
    allow_repairs: bool = False
    password: str = ""
    user_header: str = ""
    trusted_proxies: tuple[str, ...] = ("127.0.0.1", "::1")
    public_url: str = ""
    allowed_hosts: tuple[str, ...] = ()
    ping_key: str = ""
    # Alerts
    alert_urls: tuple[str, ...] = ()
    alert_on: Literal["critical", "warning"] = "critical"
    alert_after: Duration | None = None
    heartbeat_url: str = ""
    # Automatic repair
    auto_fix: tuple[str, ...] = ()
    auto_fix_per_hour: Annotated[int, msgspec.Meta(ge=1)] = 30

    def __post_init__(self) -> None:
        if self.interval < SHORTEST_INTERVAL:
            raise UnjamError("the interval must be at least 0.1s")
        if self.keep_runs < SHORTEST_KEPT:
            raise UnjamError("keep_runs must be at least 1m")
        if not re.fullmatch(r"[\w.~+=-]*", self.ping_key, re.ASCII):
            raise UnjamError("the ping key is part of a URL, so it takes only letters, digits and . _ ~ + = -")
        for key in ("public_url", "heartbeat_url"):
            if getattr(self, key) and not is_web_address(getattr(self, key)):
                raise UnjamError(f"{key} must be an http:// or https:// URL without a user or password")
        for proxy in self.trusted_proxies:
            try:
                ip_network(proxy, strict=False)
            except ValueError:
                raise UnjamError(f"{proxy!r} in trusted_proxies is not an address such as 10.0.0.0/8") from None

    def with_known_kinds(self, kinds: Catalogue) -> Self:
        """Spells `auto_fix` as the catalogue does, and refuses a kind that has no safe repair."""
        wanted = [kinds.named(word) for word in self.auto_fix if not kinds.may_lack(word)]
        for kind in wanted:
            if not kind.has_safe_repair:
                others = listed(sorted(other.name for other in kinds.values() if other.has_safe_repair), len(kinds))
                raise UnjamError(f"{kind.name} has no safe repair, so it is never automatic; {others} have one")
        return msgspec.structs.replace(self, auto_fix=tuple(kind.name for kind in wanted))

    def __repr__(self) -> str:
        return f"ServeSettings({self.host!r}, {self.port})"  # The rest holds secrets.

    @property
    def alert_delay(self) -> timedelta:
        """How long a change must last to be alerted. The default lies between the second round and the third."""
        return 1.5 * self.interval if self.alert_after is None else self.alert_after

    @property
    def longest_blip(self) -> timedelta:
        """How long a fault must last to be an incident."""
        return min(1.5 * self.interval, self.alert_delay)


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and not parts.username
    except ValueError:
        return False
