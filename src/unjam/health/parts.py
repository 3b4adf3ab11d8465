"""Judges one scheduler's facts."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from unjam.base.grouping import grouped
from unjam.base.text import counted
from unjam.health.causes import with_causes
from unjam.health.deadlines import with_deadlines
from unjam.health.failures import failures
from unjam.health.missing import missing_schedules
from unjam.health.owed import owed_runs
from unjam.health.places import judge_places
from unjam.health.rules import Rules, advised
from unjam.health.status import jobs_of
from unjam.health.stops import broken_queues, stopped_schedules, store_findings
from unjam.model.facts import Facts, Schedule, StoreHealth
from unjam.model.kinds import Catalogue
from unjam.model.memory import KEEP
from unjam.model.record import PlainJob, Recorded
from unjam.model.report import MISSED, Finding, Job

# The journal goes by this machine's clock and a finding by its store's, and the two are only roughly compared.
SLACK = timedelta(seconds=1)
HEALTHY_STORE = StoreHealth()


@dataclass(frozen=True)
class Part:
    """One scheduler's share of a report."""

    system: str
    facts: Facts[Any]
    jobs: list[Job]
    findings: list[Finding]
    optional_repairs: list[Finding]
    plain_jobs: Mapping[tuple[str | None, str], Recorded] = field(default_factory=dict)  # By queue and name.

    @property
    def listed_schedules(self) -> list[Schedule]:
        """The schedules that have a line in its job list, with the missing ones."""
        keys, expected = {job.key for job in self.jobs}, (each.schedule for each in self.facts.expected)
        return [schedule for schedule in (*self.facts.schedules, *expected) if schedule.key in keys]


def part_of(
    rules: Rules[Any], kinds: Catalogue, system: str = "", title: str = "", store: StoreHealth = HEALTHY_STORE
) -> Part:
    """Judges the facts of the scheduler with that `system` and `title`. `store` is the health of its Redis."""
    of_store, broken = list(store_findings(store, rules)), list(broken_queues(rules))
    health = judge_places(rules, next((finding for finding in of_store if finding.severity == "critical"), None))
    stopped = stopped_schedules(rules, {run.schedule for run in health.stuck})
    missing = list(missing_schedules(rules, broken))
    found = [*of_store, *health.findings, *failures(rules), *(finding for _, finding in missing), *stopped]
    owed = owed_runs(rules, health.at_work)
    findings = with_deadlines(
        with_causes([*found, *rules.own_findings(), *broken], kinds), owed, health.at_work, rules, kinds
    )

    def completed(finding: Finding) -> Finding:
        finding, kind = advised(finding, rules.advice(finding)), kinds[finding.kind]
        lasting_fix = finding.lasting_fix or kind.lasting_fixes.get(title, kind.lasting_fix)
        is_hazard = finding.is_hazard or not (kind.status or kind.halts or kind.name == MISSED)
        step = finding.next_step or (kind.next_step if finding.needs_attention and not finding.repair else "")
        return replace(finding, system=system, next_step=step, lasting_fix=lasting_fix, is_hazard=is_hazard)

    jobs = [replace(job, system=system) for job in (*jobs_of(rules, health, owed), *(job for job, _ in missing))]
    findings = list(with_comebacks(map(completed, findings), rules))
    recorded = ((job, each) for job, each in rules.past.record.jobs.items() if isinstance(job, PlainJob))
    plain = {(rules.queue_name(job.queue), job.name): each for job, each in recorded}
    return Part(system, rules.facts, jobs, findings, list(map(completed, rules.optional_repairs())), plain)


def with_comebacks(findings: Iterable[Finding], rules: Rules[Any]) -> Iterator[Finding]:
    """Adds a note to each finding that is back after a repair."""
    recent = (each for each in rules.past.repairs if rules.now - each.at < KEEP)
    repairs = grouped(recent, lambda each: (each.kind, each.queue, each.job))
    for finding in findings:
        made = repairs.get((finding.kind, finding.queue, finding.job)) if finding.repair else None
        # One that began before the repair is another of the same kind, or has not had time to go.
        if not made or (finding.since and finding.since < made[-1].at - SLACK):
            yield finding
            continue
        when = f"{rules.ago(made[-1].at)} by {made[-1].actor}"
        count = f"after {counted(len(made), 'repair')}, the last" if len(made) > 1 else "after a repair"
        yield replace(
            finding,
            details=(*finding.details, f"It has come back {count} {when}. Only the lasting fix will end it."),
            evidence={**finding.evidence, "came_back_after_repairs": len(made), "last_repaired": made[-1].at},
        )
