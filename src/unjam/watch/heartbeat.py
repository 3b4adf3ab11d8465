"""Tells an outside service that the watcher is alive."""

import logging
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import Request, urlopen

log = logging.getLogger("unjam")

TIMEOUT_SECONDS = 10


class Heartbeat:
    def __init__(self, url: str) -> None:
        self._url = url
        self.problem: str | None = None  # Never quotes the URL, which is a secret.

    def ping(self) -> None:
        problem = None
        try:
            urlopen(Request(self._url, headers={"User-Agent": "unjam"}), timeout=TIMEOUT_SECONDS).close()
        except HTTPError as error:
            error.close()
            problem = f"The heartbeat URL answers with status {error.code}."
        except (OSError, HTTPException, ValueError):
            problem = "The heartbeat URL cannot be reached."
        if problem and problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem
