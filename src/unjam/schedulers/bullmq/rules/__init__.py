"""BullMQ's own rules, and its advice on the general conditions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, reduce
from typing import ClassVar

from unjam.base.grouping import grouped
from unjam.health.rules import Halt, Missed, Overdue, Rules, StuckRuns
from unjam.model.facts import Expected, Facts, FailureGroup, Queue, Schedule
from unjam.model.repair import Repair
from unjam.model.report import Finding
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.facts import Application
from unjam.schedulers.bullmq.failure_groups import Failed, failure_groups
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.medusa import review as medusa
from unjam.schedulers.bullmq.medusa.schedules import leftover_schedules, missing, nothing_registered
from unjam.schedulers.bullmq.rules import failed, runs, standstill
from unjam.schedulers.bullmq.rules.dropped_adds import blocked_ids, stale_dedup_keys
from unjam.schedulers.bullmq.rules.extra_run import extra_run
from unjam.schedulers.bullmq.rules.integrity import dangling_ids, stranded_jobs, stuck_parents
from unjam.schedulers.bullmq.rules.migration import mixed_libraries
from unjam.schedulers.bullmq.rules.missed import missed_run
from unjam.schedulers.bullmq.rules.schedules import (
    doubled_chains,
    duplicate_schedules,
    ignored_repeats,
    unarmed_schedules,
)
from unjam.settings.source import Source

RULES = (
    blocked_ids,
    stale_dedup_keys,
    duplicate_schedules,
    doubled_chains,
    runs.stall_loops,
    ignored_repeats,
    dangling_ids,
    stranded_jobs,
    stuck_parents,
    mixed_libraries,
)


class BullMQRules(Rules[Application]):
    layout: ClassVar[type[QueueContext]] = QueueContext

    def __init__(self, facts: Facts[Application], source: Source) -> None:
        super().__init__(facts, source)
        contexts = facts.extra.contexts(source, self.layout)
        self.contexts: dict[str | None, QueueContext] = {context.queue.name.base: context for context in contexts}
        self.deployments = facts.extra.deployments(contexts, source)

    @cached_property
    def namesakes(self) -> dict[str, list[QueueName]]:
        return grouped(sorted(self.facts.extra.store.names), lambda queue: queue.name)

    @cached_property
    def failures(self) -> dict[tuple[str | None, str, str], Failed]:
        groups = (group for context in self.contexts.values() for group in failure_groups(context))
        return {(group.facts.queue, group.facts.kind, group.facts.key): group for group in groups}

    def own_findings(self) -> Iterator[Finding]:
        for context in self.contexts.values():
            yield from unarmed_schedules(context, self)
            yield from (finding for rule in RULES for finding in rule(context))
        for deployment in self.deployments:
            yield from leftover_schedules(deployment)
            yield from nothing_registered(deployment)

    def review(self, findings: list[Finding]) -> list[Finding]:
        findings = under_stall_loops(with_lost_ticks_linked(findings))
        return reduce(medusa.review, self.deployments, findings)

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        return runs.stuck(self.contexts[finding.queue_key], finding, stuck)

    def abandoned(self, finding: Finding, stuck: StuckRuns) -> Finding:
        return runs.abandoned(self.contexts[finding.queue_key], finding, stuck)

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        return standstill.overdue(self.contexts[finding.queue_key], finding, overdue)

    def halted(self, finding: Finding, halt: Halt) -> Finding:
        context = self.contexts[finding.queue_key]
        return standstill.halted(context, finding, halt, self.namesakes[context.queue.name.name])

    def failed(self, finding: Finding, group: FailureGroup) -> Finding:
        failures = self.failures.get((group.queue, group.kind, group.key), Failed(group))
        return failed.failed(self.contexts[group.queue], finding, failures)

    def missed(self, finding: Finding, missed: Missed) -> Finding:
        context = self.contexts[finding.queue_key]
        return missed_run(context, finding, missed)

    def behind(self, finding: Finding, queue: Queue) -> Finding:
        return self.contexts[queue.key].advised(finding, finding.scope)

    def missing(self, finding: Finding, expected: Expected) -> Finding:
        missed = self.missed_runs(expected.schedule, expected.schedule.next_due or self.now)
        return missing(self.contexts.get(finding.queue_key), finding, expected, missed)

    def extra_run(self, schedule: Schedule) -> Repair:
        context = self.contexts[schedule.queue]
        return extra_run(context, schedule.key.removeprefix(context.queue.name.base))


def with_lost_ticks_linked(findings: list[Finding]) -> list[Finding]:
    """A stranded tick and its unarmed schedule are one fault, whose cause is the one that can be repaired."""
    unarmed = {(f.queue_key, f.job): f for f in findings if f.kind == "scheduler-not-armed"}
    causes: dict[str, str] = {}
    for tick in findings:
        if tick.kind == "stranded-job" and (schedule := unarmed.get((tick.queue_key, tick.job))):
            cause, victim = (schedule, tick) if schedule.repair else (tick, schedule)
            causes[victim.id] = cause.id
    return [replace(f, caused_by=causes[f.id]) if f.id in causes else f for f in findings] if causes else findings


def under_stall_loops(findings: list[Finding]) -> list[Finding]:
    """Between two starts a looping run has no lock, and its queue no worker. Queueing it again cures nothing."""
    loops = {(f.queue_key, job): f.id for f in findings if f.kind == "stall-loop" for job in (f.job, None)}
    effects = ("abandoned-active", "no-worker", "pending-too-long")
    return [
        replace(f, caused_by=loop, repair=None)
        if f.kind in effects and (loop := loops.get((f.queue_key, f.job)))
        else f
        for f in findings
    ]
