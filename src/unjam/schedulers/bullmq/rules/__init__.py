"""BullMQ's own rules, and its advice on the general conditions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from unjam.base.grouping import grouped
from unjam.health.memory import Past
from unjam.health.rules import NO_PAST, Halt, Missed, Overdue, Rules, StuckRuns
from unjam.model.facts import Expected, Facts, FailureGroup, Queue, Schedule
from unjam.model.repair import Repair
from unjam.model.report import Finding
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.facts import Application
from unjam.schedulers.bullmq.failure_groups import Failed, failure_groups
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.medusa.advice import for_medusa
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
    unarmed,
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

    def __init__(self, facts: Facts[Application], source: Source, past: Past = NO_PAST) -> None:
        super().__init__(facts, source, past)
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
            yield from (finding for rule in RULES for finding in rule(context))
        for deployment in self.deployments:
            yield from leftover_schedules(deployment)

    def proof_step(self, schedule: Schedule) -> str:
        context = self.contexts[schedule.queue]
        if any(
            tick.removes_itself for tick in context.ticks.live_ticks(schedule.key.removeprefix(context.queue.name.base))
        ):
            return "Keep some completed jobs, as with `removeOnComplete: 100`."
        return "Wait for its next success. If other jobs push its record out, `unjam serve` remembers it."

    def advice(self, finding: Finding) -> Finding:
        if finding.caused_by and finding.kind in ("pending-too-long", "scheduler-not-armed"):
            finding = replace(finding, repair=None)  # It would cure nothing while its cause stands.
        for deployment in self.deployments:
            if context := deployment.by_key.get(finding.queue_key):
                return for_medusa(finding, context, deployment)
        return finding

    def stopped(self, finding: Finding, schedule: Schedule) -> Finding:
        context, since = self.contexts[schedule.queue], schedule.stop and schedule.stop.since
        stored = context.queue.schedules[schedule.key.removeprefix(context.queue.name.base)]
        return unarmed(context, finding, stored, self.missed_runs(schedule, since) if since else None)

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        return runs.stuck(self.contexts[finding.queue_key], finding, stuck)

    def abandoned(self, finding: Finding, stuck: StuckRuns) -> Finding:
        return runs.abandoned(self.contexts[finding.queue_key], finding, stuck)

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        return standstill.overdue(self.contexts[finding.queue_key], finding, overdue)

    def halted(self, finding: Finding, halt: Halt) -> Finding:
        context = self.contexts[finding.queue_key]
        if not halt.work:
            return nothing_registered(context, finding)
        return standstill.halted(context, finding, self.namesakes[context.queue.name.name])

    def failed(self, finding: Finding, group: FailureGroup) -> Finding:
        failures = self.failures.get((group.queue, group.kind, group.key), Failed(group))
        return failed.failed(self.contexts[group.queue], finding, failures)

    def missed(self, finding: Finding, missed: Missed) -> Finding:
        context = self.contexts[finding.queue_key]
        return missed_run(context, finding, missed, has_failed=self.summary(missed.schedule).has_failed)

    def behind(self, finding: Finding, queue: Queue) -> Finding:
        return self.contexts[queue.key].advised(finding, finding.scope)

    def missing(self, finding: Finding, expected: Expected) -> Finding:
        missed = self.missed_runs(expected.schedule, expected.schedule.next_due or self.now)
        return missing(self.contexts.get(finding.queue_key), finding, expected, missed)

    def extra_run(self, schedule: Schedule) -> Repair:
        context = self.contexts[schedule.queue]
        return extra_run(context, schedule.key.removeprefix(context.queue.name.base))
