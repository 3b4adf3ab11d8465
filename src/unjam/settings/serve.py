"""`[serve]`: the watcher and its board."""

from datetime import timedelta
from ipaddress import ip_network
from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec

from unjam.catalogue import kind_named
from unjam.errors import UnjamError
from unjam.settings.table import Duration, Table
from unjam.text import listed

SHORTEST_INTERVAL = timedelta(milliseconds=100)
KINDS_WITH_A_SAFE_REPAIR = (
    "blocked-job-id", "dangling-reference", "orphaned-run", "pending-too-long", "scheduler-not-armed",
    "stale-dedup-key",
)  # fmt: skip


class ServeSettings(Table, frozen=True, kw_only=True):
    interval: Duration = Duration(seconds=30)
    keep_history: Duration = Duration(days=7)
    # Access
    host: str = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 8377
    allow_repairs: bool = False
    password: str = ""
    user_header: str = ""
    trusted_proxies: tuple[str, ...] = ("127.0.0.1", "::1")
    public_url: str = ""
    allowed_hosts: tuple[str, ...] = ()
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
        for key in ("public_url", "heartbeat_url"):
            if getattr(self, key) and not is_web_address(getattr(self, key)):
                raise UnjamError(f"{key} must be an http:// or https:// URL without a user or password")
        for proxy in self.trusted_proxies:
            try:
                ip_network(proxy, strict=False)
            except ValueError:
                raise UnjamError(f"{proxy!r} in trusted_proxies is not an address such as 10.0.0.0/8") from None
        kinds = tuple(kind_named(word).name for word in self.auto_fix)
        for kind in kinds:
            if kind not in KINDS_WITH_A_SAFE_REPAIR:
                others = listed(KINDS_WITH_A_SAFE_REPAIR, most=len(KINDS_WITH_A_SAFE_REPAIR))
                raise UnjamError(f"{kind} has no safe repair, so it is never made automatically; {others} have one")
        msgspec.structs.force_setattr(self, "auto_fix", kinds)

    def __repr__(self) -> str:
        return f"ServeSettings({self.host!r}, {self.port})"  # The rest holds secrets.

    @property
    def patience(self) -> timedelta:
        """How long a change must last to be alerted. The default lies between the second round and the third."""
        return 1.5 * self.interval if self.alert_after is None else self.alert_after


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and not parts.username
    except ValueError:
        return False
