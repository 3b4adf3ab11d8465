"""Limits a plug-in's errors to its own part of a report, and masks the secrets that it reads."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar

import msgspec

from unjam.base.errors import UnjamError
from unjam.base.masking import without_secrets_in
from unjam.health.parts import Part
from unjam.model.detail import JobQuery
from unjam.model.facts import Facts, Run, Schedule
from unjam.model.report import Finding, jsonable, worst_first
from unjam.schedulers.interface import Scheduler
from unjam.schedulers.plugins import described
from unjam.schedulers.registry import plugins

Record = TypeVar("Record", bound=msgspec.Struct)

METHODS = ("absence", "changes", "failed_jobs", "retries", "apply", "was_applied", "undo", "holds_data_of")
AS_THEY_ARE = (datetime, timedelta, bytes)

log = logging.getLogger("unjam")


@contextmanager
def blamed_on(plugin: str) -> Iterator[None]:
    """Turns whatever a plug-in raises into an `UnjamError` that names it."""
    try:
        yield
    except UnjamError as error:
        error.args = without_secrets_in(error.args)
        raise
    except (Exception, SystemExit) as error:
        log.debug("in the plug-in %s", plugin, exc_info=error)
        raise UnjamError(f"the plug-in {plugin} failed: {described(error)} (--debug shows where)") from error


def contained(scheduler: str) -> AbstractContextManager[None]:
    return blamed_on(scheduler) if scheduler in plugins().usable else nullcontext()


def contain(scheduler: Scheduler[Any, Any], plugin: str) -> None:
    """Wraps a plug-in's methods so that every failure is an `UnjamError`."""

    def steps(iterator: Iterator[Any]) -> Iterator[Any]:
        with blamed_on(plugin):
            yield from iterator

    def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            with blamed_on(plugin):
                result = method(*arguments)
            return steps(result) if isinstance(result, Iterator) else result

        return call

    for name in METHODS:
        setattr(scheduler, name, guarded(getattr(scheduler, name)))
    close, past_runs = scheduler.close, scheduler.past_runs

    def close_quietly() -> None:
        with suppress(UnjamError), blamed_on(plugin):
            close()

    def masked_past_runs(facts: Facts[Any], job: JobQuery) -> list[Run]:
        with blamed_on(plugin):
            return [masked(run, "error", "stack") for run in past_runs(facts, job)]

    scheduler.close, scheduler.past_runs = close_quietly, masked_past_runs  # type: ignore[method-assign]


def masked(record: Record, *fields: str) -> Record:
    return msgspec.structs.replace(record, **{name: without_secrets_in(getattr(record, name)) for name in fields})


def masked_facts(facts: Facts[Any]) -> Facts[Any]:
    """Masks the errors that a plug-in has read, whether or not it did so itself."""

    def schedule(read: Schedule) -> Schedule:
        runs = tuple(masked(run, "error") for run in read.history.runs)
        return msgspec.structs.replace(read, history=msgspec.structs.replace(read.history, runs=runs))

    return msgspec.structs.replace(
        facts,
        schedules=list(map(schedule, facts.schedules)),
        expected=[msgspec.structs.replace(each, schedule=schedule(each.schedule)) for each in facts.expected],
        failures=[masked(group, "reason") for group in facts.failures],
        not_checked=[masked(gap, "sentence") for gap in facts.not_checked],
    )


def masked_findings(part: Part) -> Part:
    """Masks what a plug-in's rules quote."""
    mask = partial(without_secrets_in, has_names=True)
    findings = [replace(each, details=mask(each.details), evidence=mask(each.evidence)) for each in part.findings]
    return replace(part, findings=findings)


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
