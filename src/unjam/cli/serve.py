"""`unjam serve`."""

import os
import sys
from datetime import timedelta
from functools import partial
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from unjam.base.urls import unquoted
from unjam.board import server
from unjam.cli import options
from unjam.cli.sources import source_options, takes_sources
from unjam.schedulers.registry import kinds
from unjam.service.sources import Settings

Host = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Default: 127.0.0.1. Any other needs UNJAM_PASSWORD or a proxy.")
]
Port = Annotated[int | None, typer.Option(min=0, max=65535, metavar="N", help="Default: 8377.")]
Interval = Annotated[timedelta | None, options.duration_option("How often each source is scanned. Default: 30s.")]
AllowRepairs = Annotated[bool, typer.Option("--allow-repairs", help="Turn the board's buttons on.")]
Alerts = Annotated[
    list[str] | None,
    typer.Option("--alert", metavar="URL", help="An Apprise URL to alert. Repeatable. Default: UNJAM_ALERT_URLS."),
]
Heartbeat = Annotated[
    str | None, typer.Option(metavar="URL", help="Pinged after each round. Default: UNJAM_HEARTBEAT_URL.")
]
AutoFix = Annotated[
    list[str] | None, typer.Option(metavar="KIND", help="Make this kind's safe repairs without asking. Repeatable.")
]
PublicUrl = Annotated[str | None, typer.Option(metavar="URL", help="Where people open the board, behind a proxy.")]


@partial(takes_sources, is_serving=True)
def serve(
    settings: Settings,
    host: Host = None,
    port: Port = None,
    interval: Interval = None,
    allow_repairs: AllowRepairs = False,
    alert: Alerts = None,
    heartbeat: Heartbeat = None,
    auto_fix: AutoFix = None,
    public_url: PublicUrl = None,
) -> None:
    """Scan again and again, send alerts, and serve the Cron health board."""
    given: dict[str, Any] = {
        "host": host,
        "port": port,
        "allow_repairs": allow_repairs or None,
        "interval": interval,
        "public_url": public_url,
        "auto_fix": tuple(auto_fix or ()),
        "alert_urls": tuple(alert or map(unquoted, os.environ.get("UNJAM_ALERT_URLS", "").split())),
        "heartbeat_url": heartbeat or unquoted(os.environ.get("UNJAM_HEARTBEAT_URL", "")),
        "password": os.environ.get("UNJAM_PASSWORD", "").strip(),
    }
    own = replace(settings.serve, **{key: value for key, value in given.items() if value not in (None, "", ())})
    server.serve(
        Settings(settings.sources, own.with_known_kinds(kinds()), settings.slugs), source_options(sys.argv[2:])
    )
