"""Runs the watcher and its board until SIGTERM or Ctrl-C."""

import gc
import logging
import signal
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import uvicorn

from unjam.base.clock import format_duration
from unjam.base.errors import UnjamError
from unjam.base.text import counted, listed, non_empty
from unjam.board.application import application
from unjam.board.auth import check_exposure
from unjam.board.commands import Option
from unjam.service.sources import Settings
from unjam.settings.serve import ServeSettings
from unjam.state.database import open_state
from unjam.terminal.logs import log_to_stderr
from unjam.watch.watcher import Watcher

SECONDS_FOR_REQUESTS = 5
USUAL_GC_THRESHOLD = 700


def serve(
    settings: Settings, scan_options: Sequence[Option] = (), on_start: Callable[[str], None] | None = None
) -> None:
    """Serves until a signal comes, so it must run on the main thread. Port 0 is any free port.

    `scan_options` go into the commands that the board shows. `on_start` gets the board's URL.
    """
    check_exposure(settings.serve)
    log_to_stderr(logging.INFO)
    gc.set_threshold(USUAL_GC_THRESHOLD)  # Memory would creep between the rarer collections of a short command.
    with listening(settings.serve) as listener:
        watcher = Watcher(settings, open_state())
        config = uvicorn.Config(
            application(watcher, scan_options),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,  # The middleware needs the real peer, to know whether it is a trusted proxy.
            timeout_graceful_shutdown=SECONDS_FOR_REQUESTS,
        )
        server = uvicorn.Server(config)
        with stopped_by_signals(server), watcher:
            print(f"Cron health board: {address_of(listener)}", flush=True)
            logging.getLogger("unjam").info("%s", summary(watcher, has_checks=bool(settings.slugs)))
            if on_start:
                on_start(address_of(listener))
            server.run([listener])


def listening(settings: ServeSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UnjamError(f"cannot listen on {settings.host}:{settings.port}: {reason}; see --host and --port") from None


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"


def summary(watcher: Watcher, *, has_checks: bool) -> str:
    settings = watcher.settings
    parts = non_empty(
        f"watching {listed(list(watcher.watches))} every {format_duration(settings.interval)}",
        "buttons on" if settings.allow_repairs else "read-only (see --allow-repairs)",
        counted(len(watcher.senders), "alert URL") if watcher.senders else "no alerts (see --alert)",
        "taking check-ins" if watcher.check_ins else "no check-ins (set UNJAM_PING_KEY)" if has_checks else None,
        f"repairing {listed(settings.auto_fix, most=10)} automatically" if settings.auto_fix else None,
    )
    return "; ".join(parts)


@contextmanager
def stopped_by_signals(server: uvicorn.Server) -> Iterator[None]:
    """Lets SIGINT and SIGTERM only stop the server. uvicorn raises them again, which would cut the watcher off."""

    def stop(*_: object) -> None:
        server.should_exit = True

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
