"""`unjam.runlog.guard`."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack
from datetime import timedelta
from functools import wraps
from threading import current_thread
from typing import Any, ParamSpec, TypeVar, overload

from unjam.base.clock import MILLISECOND, as_duration
from unjam.base.errors import UnjamError
from unjam.base.urls import unquoted
from unjam.cron import CRONTAB, Cadence
from unjam.guard import lease as leases
from unjam.guard.heartbeat import Run, logger
from unjam.guard.tables import MAX_NAME_LENGTH
from unjam.stores.sql.database import Database

P = ParamSpec("P")
R = TypeVar("R")


class guard:
    """Runs a job once at a time across processes, and records each run in the database at `url`.

    Use it as a decorator, or with `with` or `async with`. While another run holds the job, a decorated function
    is skipped and returns None, and `with` raises `guard.Busy`. If the database cannot be reached, the job does
    not run and `UnjamError` is raised.

    `cron` with `timezone`, or `every`, says when the job should start, so that a scan can tell that it is overdue.
    With `once_per_tick`, a start is also skipped if another run started for that tick, however it ended.
    `lease` is how long a killed process blocks the job, and `keep` how long finished runs stay in the log.
    """

    Busy = leases.Busy

    def __init__(
        self,
        job: str,
        url: str,
        *,
        cron: str | None = None,
        timezone: str | None = None,
        every: str | timedelta | None = None,
        lease: str | timedelta = "30s",
        keep: str | timedelta = "30d",
        schema: str | None = None,
        once_per_tick: bool = False,
    ) -> None:
        if not (isinstance(job, str) and 0 < len(job) <= MAX_NAME_LENGTH and job.isprintable()):
            raise UnjamError(f"a guarded job needs a name of 1 to {MAX_NAME_LENGTH} printable characters")
        if once_per_tick and cron is None and every is None:
            raise UnjamError(f"once_per_tick needs the schedule of {job}: give it cron or every")
        self._terms = leases.Terms(
            job=job,
            database=Database(unquoted(url), schema, may_create=True),
            cadence=cadence_of(job, cron, timezone, as_duration(every)),
            lease=at_least_a_second(lease, "lease"),
            keep=at_least_a_second(keep, "keep"),
            once_per_tick=once_per_tick,
        )
        self._entered: dict[object, Run] = {}

    def __enter__(self) -> Run:
        run = Run(self._terms)
        try:
            run.begin().result()
            self._entered[caller()] = run
        except BaseException as error:
            run.end(error)
            raise
        return run

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._leaving().end(error).result()

    async def __aenter__(self) -> Run:
        run = Run(self._terms)
        try:
            await asyncio.wrap_future(run.begin())
            self._entered[caller()] = run
        except BaseException as error:
            run.end(error)
            raise
        return run

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        await asyncio.wrap_future(self._leaving().end(error))

    def _leaving(self) -> Run:
        """Takes the run that ends, which another thread or task may have begun. Two exist only after a lost lease."""
        return self._entered.pop(caller(), None) or self._entered.pop(next(iter(self._entered)))

    @overload
    def __call__(self, work: Callable[P, Coroutine[Any, Any, R]]) -> Callable[P, Coroutine[Any, Any, R | None]]: ...
    @overload
    def __call__(self, work: Callable[P, R]) -> Callable[P, R | None]: ...
    def __call__(self, work: Callable[..., Any]) -> Callable[..., Any]:
        if inspect.isgeneratorfunction(work) or inspect.isasyncgenfunction(work):
            raise UnjamError("a generator does its work after it has returned: use `with guard(...)` inside it")

        @wraps(work)
        def guarded(*args: Any, **options: Any) -> Any:
            with ExitStack() as held:
                try:
                    held.enter_context(self)
                except leases.Busy as busy:
                    return logger.info("skipped: %s", busy)
                return finished(work(*args, **options))

        @wraps(work)
        async def guarded_coroutine(*args: Any, **options: Any) -> Any:
            async with AsyncExitStack() as held:
                try:
                    await held.enter_async_context(self)
                except leases.Busy as busy:
                    return logger.info("skipped: %s", busy)
                return await work(*args, **options)

        is_async = inspect.iscoroutinefunction(work) or inspect.iscoroutinefunction(type(work).__call__)
        return guarded_coroutine if is_async else guarded


def finished(result: R) -> R:
    """Refuses a coroutine, which would do its work after the lease is given back and a success is recorded."""
    if inspect.iscoroutine(result):
        result.close()
        raise UnjamError("the job returned a coroutine, which was not run: put the guard on the `async def` itself")
    return result


def caller() -> object:
    try:
        return asyncio.current_task() or current_thread()
    except RuntimeError:
        return current_thread()


def cadence_of(job: str, cron: str | None, timezone: str | None, every: timedelta | None) -> Cadence:
    cadence = Cadence(pattern=cron, zone=timezone if cron else None, every=every, dialect=CRONTAB)
    if cron is None and every is None:
        return cadence
    if cron and every is not None:
        raise UnjamError(f"give {job} either cron or every")
    if cadence.problem or (every is not None and every < MILLISECOND):
        raise UnjamError(f"the schedule of {job} cannot be used: {cadence.problem or 'it is under a millisecond'}")
    if not cadence.zone_free and not timezone:
        raise UnjamError(f"give {job} the timezone in which its scheduler reads {cron!r}, such as UTC")
    return cadence


def at_least_a_second(given: str | timedelta, name: str) -> timedelta:
    duration = as_duration(given)
    if duration is None or duration < timedelta(seconds=1):
        raise UnjamError(f"{name} must be at least 1s")
    return duration
