"""Jobs that should have a schedule and have none, whoever knows of them."""

from collections.abc import Iterator, Sequence
from typing import Any

from unjam.health.limits import plain_limit
from unjam.health.rules import Rules, advised
from unjam.health.status import job_of, proof_of
from unjam.model.facts import Expected
from unjam.model.report import MISSING, Finding, Job

MISSED_GAPS = 2


def missing_schedules(rules: Rules[Any], broken_queues: Sequence[Finding]) -> Iterator[tuple[Job, Finding]]:
    for expected in (each for each in rules.facts.expected if not still_runs(each, rules)):
        schedule = expected.schedule
        finding = rules.finding(
            MISSING,
            "critical" if expected.certainty == "sure" else "warning",
            queue=schedule.queue,
            job=schedule.name,
            job_key=schedule.key,
            since=expected.since,
            summary=f"{schedule.name} must exist and has no schedule",
            evidence={"known_from": expected.known_from},
            caused_by=next((f.id for f in broken_queues if schedule.queue in (None, f.queue_key)), None),
            next_step="Restart the application that registers it.",
        )
        overdue_since = schedule.next_due if schedule.is_due(rules.now) else None
        job = job_of(schedule, rules, "missing", overdue_since, proof=proof_of(schedule, rules, is_healthy=False))
        yield job, advised(finding, rules.missing(finding, expected))


def still_runs(expected: Expected, rules: Rules[Any]) -> bool:
    """Whether its run log shows that something still starts it."""
    name, history = expected.schedule.name, expected.schedule.history
    if not (expected.schedule.uses_log and history.last_sign):
        return False
    is_running = history.open_since is not None and rules.now - history.open_since <= plain_limit(rules.source, name)
    silence = rules.now - history.last_sign - rules.source.grace_for(name)
    keeps_its_pace = history.usual_gap is not None and silence <= history.usual_gap * MISSED_GAPS
    return is_running or silence.total_seconds() <= 0 or (expected.may_run_otherwise and keeps_its_pace)
