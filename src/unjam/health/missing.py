"""Jobs that should have a schedule and have none, whoever knows of them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from unjam.health.limits import plain_limit
from unjam.health.rules import Rules, advised
from unjam.health.status import job_of
from unjam.model.facts import Expected, Facts, RunHistory, Schedule
from unjam.model.report import Finding, Job, Severity
from unjam.settings.source import Source

MISSING = "missing-schedule"
MISSED_GAPS = 2
SEVERITIES: dict[str, Severity] = {"sure": "critical", "likely": "warning", "doubtful": "info"}


def missing_schedules(rules: Rules[Any]) -> Iterator[tuple[Job, Finding]]:
    for expected in rules.facts.expected:
        schedule = expected.schedule
        is_late = schedule.next_due is not None and schedule.next_due <= rules.now and expected.certainty != "doubtful"
        finding = rules.finding(
            MISSING,
            SEVERITIES[expected.certainty],
            queue=schedule.queue,
            job=schedule.name,
            job_key=schedule.key,
            since=expected.since,
            summary=f"{schedule.name} must exist and has no schedule",
            evidence={"known_from": expected.known_from},
            next_step="Restart the application that registers it.",
        )
        job = job_of(schedule, rules, "missing", schedule.next_due if is_late else None)
        yield job, advised(finding, rules.missing(finding, expected))


def logged_without_schedule(
    logs: Mapping[str, RunHistory], source: Source, now: datetime, *, has_schedules: bool
) -> Iterator[Expected]:
    """Of the logged jobs that a scheduler lacks, those that should have a schedule there.

    They are the ones that a last-run table or `expect` lists. An application may start a job in another way, so one
    that keeps its pace is let be, unless the scheduler is known to hold such jobs.
    """
    for name, history in logs.items():
        is_expected, grace = name in source.expect, source.grace_for(name)
        silence = now - history.last_sign if history.last_sign else timedelta.max
        is_running = history.open_since is not None and now - history.open_since <= plain_limit(source, name)
        belongs_there = has_schedules and history.listed_in
        keeps_its_pace = history.usual_gap is not None and silence <= history.usual_gap * MISSED_GAPS + grace
        if (
            (history.listed_in or is_expected)
            and not is_running
            and silence > grace
            and (belongs_there or not keeps_its_pace)
        ):
            yield Expected(
                schedule=Schedule(key=name, name=name, history=history, uses_log=True, is_permanent=False),
                known_from=history.listed_in or "configuration",
                certainty="sure" if is_expected or (belongs_there and history.last_sign) else "likely",
                since=history.last_sign,
            )


class Configured(Rules[None]):
    """The jobs under `expect` that no scheduler has."""

    def __init__(self, names: list[str], source: Source, now: datetime) -> None:
        expected = [Expected(schedule=Schedule(key=name, name=name), known_from="configuration") for name in names]
        super().__init__(Facts(now=now, checked=[], expected=expected, extra=None), source)

    def missing(self, finding: Finding, expected: Expected) -> Finding:
        return replace(
            finding,
            details=("The configuration lists it under `expect`, and the store has no schedule of that name.",),
            next_step="Restart the application that registers it, or take it out of `expect` if it is retired.",
        )
