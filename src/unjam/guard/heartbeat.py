"""One guarded run. A thread of its own takes, renews and gives back the lease, so nothing raised in the job's
thread or task, at whatever moment, can come between those."""

import logging
import os
import traceback
from concurrent.futures import Future
from threading import Event, Thread
from time import monotonic, sleep

from unjam.base.errors import UnjamError
from unjam.base.text import excerpt, printable
from unjam.guard.lease import Lease, Terms

BEATS_PER_LEASE = 4
LOST = "the run lost its lease, and was told to stop"
logger = logging.getLogger("unjam.runlog")


class Run:
    """What `with guard(...) as run` gives. Its public part is `run.lost`."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._pid = os.getpid()
        self._error: str | None = None
        self._was_told_to_stop = False
        self._over = Event()
        self._held_until = self._ended_at = 0.0
        self._started: Future[None] = Future()
        self._recorded: Future[None] = Future()
        for future in (self._started, self._recorded):
            future.set_running_or_notify_cancel()  # From here on, a cancelled task cannot cancel it.

    @property
    def lost(self) -> bool:
        """True while the lease is not known to be held, so that another run may have started.

        A job that has been told so may have left work undone, and its run is recorded as failed.
        """
        is_lost = monotonic() > self._held_until
        self._was_told_to_stop |= is_lost
        return is_lost

    def begin(self) -> Future[None]:
        Thread(target=self._live, name=f"unjam guard of {self._terms.job}", daemon=True).start()
        return self._started

    def end(self, error: BaseException | None) -> Future[None]:
        if os.getpid() != self._pid:  # A forked child has no heartbeat thread to wait for. The run is its parent's.
            self._recorded.set_result(None)
        try:
            self._ended_at = monotonic()
            is_clean_exit = isinstance(error, SystemExit) and error.code in (None, 0)
            if error is not None and not is_clean_exit:
                self._error = printable(excerpt("".join(traceback.format_exception_only(error))))[:2000]
            elif self._was_told_to_stop:
                self._error = LOST
        finally:
            self._over.set()
        return self._recorded

    def _live(self) -> None:
        try:
            lease = Lease(self._terms)
            asked = monotonic()
            lease.take()
            self._held_until = asked + self._terms.lease.total_seconds()
            self._started.set_result(None)
            self._beat(lease)
            self._record(lease)
        except BaseException as error:
            if self._started.done():
                raise
            self._started.set_exception(error)
        finally:
            self._held_until = 0.0
            self._recorded.set_result(None)

    def _beat(self, lease: Lease) -> None:
        seconds = self._terms.lease.total_seconds()
        while not self._over.wait(seconds / BEATS_PER_LEASE):
            try:
                asked = monotonic()
                if lease.renew():
                    self._held_until = asked + seconds
                else:
                    self._held_until = 0.0
                    logger.error("%s lost its lease, and another run has started", self._terms.job)
                    self._over.wait()
            except UnjamError as error:
                logger.warning("%s could not renew its lease: %s", self._terms.job, error)

    def _record(self, lease: Lease) -> None:
        """Records how the run ended. It tries for as long as the lease lasts, and never fails the job."""
        while True:
            try:
                return lease.give_back(self._error, self._ended_at)
            except UnjamError as error:
                if monotonic() > self._held_until:
                    return logger.error("%s ended, and that could not be recorded: %s", self._terms.job, error)
                sleep(min(1, self._terms.lease.total_seconds() / BEATS_PER_LEASE))
