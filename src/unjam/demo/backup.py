"""The demo's job that no store shows: it checks in, as one of cron would."""

import secrets
import time
from contextlib import suppress
from http.client import HTTPConnection
from threading import Thread
from urllib.parse import urlsplit

from unjam.settings.checks import CHECKS
from unjam.settings.source import JobSettings, Source
from unjam.settings.table import Duration
from unjam.terminal.output import say

SLUG, KEY = "backup", secrets.token_hex(8)
SECONDS_BETWEEN_RUNS, SECONDS_OF_A_RUN = 5, 0.5
SOURCE = Source(
    name=CHECKS, takes_check_ins=True, jobs={SLUG: JobSettings(every=Duration(seconds=SECONDS_BETWEEN_RUNS))}
)


def start_checking_in(board: str) -> None:
    say(f"The job {SLUG} checks in. To make a run fail:")
    say((f"  curl -d 'No space left on device' {board}ping/{KEY}/{SLUG}/fail", "cyan"))
    Thread(target=keep_running, args=(urlsplit(board).netloc,), daemon=True).start()


def keep_running(address: str) -> None:
    while True:
        for what, seconds in (("start", SECONDS_OF_A_RUN), ("0", SECONDS_BETWEEN_RUNS)):
            connection = HTTPConnection(address, timeout=10)
            with suppress(OSError):  # The board is stopping.
                connection.request("GET", f"/ping/{KEY}/{SLUG}/{what}")
                connection.getresponse()
            connection.close()
            time.sleep(seconds)
