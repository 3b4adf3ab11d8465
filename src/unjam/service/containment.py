"""Keeps a plug-in's mistakes to its own part of a report."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import msgspec

from unjam.base.errors import UnjamError
from unjam.health.judge import Part
from unjam.model.facts import Facts
from unjam.model.report import Finding, jsonable, worst_first
from unjam.schedulers.interface import Scheduler
from unjam.schedulers.plugins import described

METHODS = ("absence", "past_runs", "changes", "failed_jobs", "retries", "apply", "was_applied", "undo", "holds_data_of")
AS_THEY_ARE = (datetime, timedelta, bytes)

log = logging.getLogger("unjam")


@contextmanager
def blamed_on(plugin: str) -> Iterator[None]:
    """Turns whatever a plug-in raises into an `UnjamError` that names it."""
    try:
        yield
    except UnjamError:
        raise
    except (Exception, SystemExit) as error:
        log.debug("in the plug-in %s", plugin, exc_info=error)
        raise UnjamError(f"the plug-in {plugin} failed: {described(error)} (--debug shows where)") from error


def contain(scheduler: Scheduler[Any, Any], plugin: str) -> None:
    """Makes it keep the interface's promise that every failure is an `UnjamError`."""

    def steps(iterator: Iterator[Any]) -> Iterator[Any]:
        with blamed_on(plugin):
            yield from iterator

    def contained(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            with blamed_on(plugin):
                result = method(*arguments)
            return steps(result) if isinstance(result, Iterator) else result

        return call

    for name in METHODS:
        setattr(scheduler, name, contained(getattr(scheduler, name)))
    close = scheduler.close

    def close_quietly() -> None:
        with suppress(UnjamError), blamed_on(plugin):
            close()

    scheduler.close = close_quietly  # type: ignore[method-assign]


def check_facts(facts: Facts[Any]) -> None:
    """Raises on what would fail later, when the parts are joined or shown, and so cost the whole report."""
    if not isinstance(facts, Facts):
        raise TypeError("read must return Facts or None")
    check_types(msgspec.structs.replace(facts, extra=None), Facts[None])
    if not facts.checked:
        raise ValueError("Facts.checked must say what was found")
    check_unique("schedules have the key", (schedule.key for schedule in facts.schedules))


def check_part(part: Part) -> None:
    for finding in (*part.findings, *part.optional_repairs):
        json.dumps(jsonable(finding.evidence))
        repair = finding.repair and replace(finding.repair, target=None)
        check_types(replace(finding, repair=repair, evidence=jsonable(finding.evidence)), Finding)
    if len(worst_first(part.findings)) < len(part.findings):
        raise ValueError("a finding is caused by itself")


def check_types(value: object, wanted: Any) -> None:
    plain = msgspec.to_builtins(value, builtin_types=AS_THEY_ARE)
    msgspec.convert(plain, wanted, builtin_types=AS_THEY_ARE)
    check_zones(plain)


def check_zones(value: object) -> None:
    if isinstance(value, datetime) and value.tzinfo is None:
        raise ValueError(f"the time {value} has no zone")
    if isinstance(value, dict | list | tuple):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            check_zones(item)


def check_unique(what: str, keys: Iterable[str]) -> None:
    for key, count in Counter(keys).most_common(1):
        if count > 1:
            raise ValueError(f"{count} {what} {key}")
