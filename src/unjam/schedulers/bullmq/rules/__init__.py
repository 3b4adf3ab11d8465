"""BullMQ's own rules, and its advice on the general conditions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from unjam.base.clock import to_ms
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed, non_empty, without_identifiers
from unjam.health.limits import describe_limit
from unjam.health.memory import Past
from unjam.health.rules import NO_PAST, Halt, Missed, Overdue, Rules, StuckRuns
from unjam.model.facts import Expected, Facts, FailureGroup, Queue, Schedule
from unjam.model.repair import Repair
from unjam.model.report import Finding
from unjam.schedulers.bullmq.context import QueueContext, span
from unjam.schedulers.bullmq.facts import Application
from unjam.schedulers.bullmq.failure_groups import key_of
from unjam.schedulers.bullmq.failures import retry_group
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.medusa import rules as medusa
from unjam.schedulers.bullmq.rules import dropped_adds, integrity, offers, schedules, stalls
from unjam.schedulers.bullmq.rules.stalls import KEEP_FETCHING, KEEP_LOOP_FREE, why_it_stalls
from unjam.schedulers.bullmq.snapshot import Failures
from unjam.schedulers.bullmq.zones import zone_change
from unjam.settings.source import Source

LOST_DEFINITION = "Its schedule's definition is gone: the worker cannot queue a next run, and never calls the handler."
TWO_CADENCES = "The job has both `every` and `pattern`, which makes the worker throw before it calls the handler."
TWO_ZONES = (
    "Its pattern has no tz. Its last run fits it at UTC{} and its next run at UTC{}, so they were registered from "
    "different time zones."
)
BLOCKED_OR_GONE = "Its handler may be blocking the event loop, which leaves a worker connected, or its process ended."
FIXES_BY_CAUSE = {
    "dropped": "Registering a schedule drops its overdue run. Keep workers running during a deployment, or register a "
    "schedule only when it has changed.",
    "another-zone": "Give the pattern a tz, or run every process that registers or works on it in one time zone (TZ).",
}
RULES = (
    dropped_adds.blocked_ids,
    dropped_adds.stale_dedup_keys,
    schedules.duplicate_schedules,
    schedules.doubled_chains,
    stalls.stall_loops,
    schedules.ignored_repeats,
    integrity.dangling_ids,
    integrity.stranded_jobs,
    integrity.stuck_parents,
    schedules.mixed_libraries,
)


class BullMQRules(Rules[Application]):
    layout: ClassVar[type[QueueContext]] = QueueContext

    def __init__(self, facts: Facts[Application], source: Source, past: Past = NO_PAST) -> None:
        super().__init__(facts, source, past)
        contexts, self.deployments = facts.extra.contexts(source, self.layout)
        self.contexts: dict[str | None, QueueContext] = {context.queue.name.base: context for context in contexts}

    @cached_property
    def namesakes(self) -> dict[str, list[QueueName]]:
        return grouped(sorted(self.facts.extra.store.names), lambda queue: queue.name)

    @cached_property
    def failures(self) -> dict[tuple[str | None, str, str], Failures]:
        queues = self.facts.extra.store.queues
        return {(queue.name.base, kept.kind, key_of(kept)): kept for queue in queues for kept in queue.failures}

    @cached_property
    def blockers(self) -> dict[str | None, list[str]]:
        return {key: stalls.possible_blockers(context) for key, context in self.contexts.items()}

    def own_findings(self) -> Iterator[Finding]:
        for context in self.contexts.values():
            yield from (finding for rule in RULES for finding in rule(context))
        for deployment in self.deployments:
            yield from medusa.leftover_schedules(deployment)

    def proof_step(self, schedule: Schedule) -> str:
        if any(tick.removes_itself for tick in self.contexts[schedule.queue].ticks_of(schedule.key).live):
            return "Run `unjam serve`, which records every run, or keep some completed jobs: `removeOnComplete: 100`."
        return "Wait for its next success. If newer jobs replace its record first, run `unjam serve`."

    def advice(self, finding: Finding) -> Finding:
        if finding.caused_by and finding.kind in ("pending-too-long", "scheduler-not-armed"):
            finding = replace(finding, repair=None)  # It would not help until the cause is fixed.
        for deployment in self.deployments:
            if context := deployment.by_key.get(finding.queue_key):
                return medusa.advice(finding, context, deployment)
        return finding

    def stopped(self, finding: Finding, schedule: Schedule) -> Finding:
        context, since = self.contexts[schedule.queue], schedule.stop and schedule.stop.since
        missed = self.missed_runs(schedule, since) if since else None
        return schedules.unarmed(context, finding, context.ticks_of(schedule.key), missed)

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        """Explains a run that hangs. Its worker keeps renewing the lock, so BullMQ never sees a stall."""
        context = self.contexts[finding.queue_key]
        running = context.running[stuck.runs[0].id]
        record, lapses = running.record, f" for another {span(running.lock_ttl)}" if running.lock_ttl else ""
        is_undefined = record.schedule in context.queue.schedules and context.ticks[record.schedule].has_lost_definition
        attempt = f"{record.attempts_made + (context.is_bull or not record.is_v4)} of {record.attempts_allowed}"
        progress = "It reports no progress."
        if (watched := context.queue.events.progress_watched.get(record.id)) is not None:
            progress = f"unjam watched its progress for {span(watched)}, and saw no recent change."
        elif stuck.is_in_doubt:
            progress = "Its progress reports are no longer in the event log."
        return context.advised(
            finding,
            record.schedule or "",
            context.about(record) | {"lock_held": True},
            details=non_empty(
                f"Job {record.id}, attempt {attempt}, is past {describe_limit(stuck.limit, stuck.runs[0])}.",
                LOST_DEFINITION if is_undefined else None,
                TWO_CADENCES if record.repeat and record.repeat.is_ambiguous else None,
                f"Its lock is held{lapses}. {context.library} leaves it active while its worker renews the lock.",
                progress,
            ),
            next_step="If it hangs, restart its worker, and the run starts again. Do not delete the lock.",
        )

    def abandoned(self, finding: Finding, stuck: StuckRuns) -> Finding:
        """Explains an active job without a lock. Only a worker's stalled check queues it again."""
        context = self.contexts[finding.queue_key]
        records = [context.running[run.id].record for run in stuck.runs]
        first, more = records[0], f" ({counted(len(records), 'job')})" if records[1:] else ""
        blockers = self.blockers[finding.queue_key]
        blocks = not set(blockers).isdisjoint(record.id for record in records)
        is_futile = blocks or any(stalls.is_looping(context, record) for record in records)  # To queue it again.
        age, why = f" for {context.age(first.started)}" if first.started else "", None
        if first.was_never_started:
            summary = f"{finding.job} was fetched and never started{more}"
            fix = KEEP_LOOP_FREE if blockers else KEEP_FETCHING
            finding, why = replace(finding, summary=summary, lasting_fix=fix), why_it_stalls(first)
        elif context.queue.workers != []:
            summary = f"{finding.job} lost its lock during a run{more}"
            finding, why = replace(finding, summary=summary, lasting_fix=KEEP_LOOP_FREE), BLOCKED_OR_GONE
        return context.advised(
            finding,
            first.schedule or "",
            context.about(first) | {"lock_held": False, "worker_connections": context.worker_count},
            details=non_empty(
                f"Job {first.id} has been active{age}, with no lock.",
                why,
                "A worker is connected, and has taken none of the due jobs since." if blocks else None,
                f"{'A' if stuck.is_recovering else 'No'} worker's stalled check is about to queue it again.",
            ),
            next_step="Restart the worker. The job then runs from the beginning, and may block it again."
            if blocks
            else "Start or restart a worker. Its stalled check then runs the job again from the beginning.",
            repair=None if is_futile else offers.requeue_abandoned(context, records, finding.job),
        )

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        context = self.contexts[finding.queue_key]
        oldest, workers, moved = context.queued[overdue.work[0].id], context.queue.workers, context.queue.last_moved
        who = "A worker is connected" if workers else "unjam cannot see the workers"
        silence = f"{who}, and nothing has started " + (
            f"for {context.age(moved)}." if moved else "that unjam can see."
        )
        if (blockers := self.blockers[finding.queue_key]) and not overdue.culprit:
            silence += f" Job {blockers[0]} has lost its lock, and may be blocking the worker's event loop."
            finding = replace(finding, lasting_fix=KEEP_LOOP_FREE)
        # Only a worker that waits on the marker can be woken, and only if no wake-up is waiting there unread.
        can_wake = context.workers_may_sleep and not context.queue.is_wake_pending
        return context.advised(
            finding,
            oldest.record.member or "",
            context.about(oldest.record) | {"state": oldest.state, "worker_connections": context.worker_count},
            details=finding.details if overdue.culprit else (silence,),
            next_step="" if overdue.culprit else "Check the worker: it may be down, blocked, paused or not started.",
            repair=offers.wake_workers(context) if can_wake else None,
        )

    def halted(self, finding: Finding, halt: Halt) -> Finding:
        context = self.contexts[finding.queue_key]
        if not halt.work:
            return medusa.nothing_registered(context, finding)
        finding = context.advised(finding, evidence={"worker_connections": context.worker_count})
        match finding.kind:
            case "no-worker":
                return self.no_worker(context, finding)
            case "queue-paused":
                return replace(finding, repair=offers.resume(context))
            case "concurrency-zero":
                why = "No job may start, although the queue does not count as paused."
                return replace(finding, details=(why, *finding.details), repair=offers.lift_cap(context))
        return context.advised(
            finding,
            evidence={"limited_for_seconds": context.queue.limited_for // 1000},
            next_step="If the limit is a mistake, call queue.removeRateLimitKey() and restart the workers.",
        )

    def no_worker(self, context: QueueContext, finding: Finding) -> Finding:
        """Explains a queue without a worker, and looks for one under another prefix or database."""
        name, server, moved = context.queue.name, context.server, context.queue.last_moved
        elsewhere = [
            f"under the prefix {other.prefix}" for other in self.namesakes[name.name] if server.workers_of(other)
        ]
        elsewhere += [
            f"on database {number}" for number in sorted({w.database for w in server.clients_named_for(name)})
        ]
        silence = f"nothing has run for {context.age(moved)}" if moved else "there is no sign that anything ever ran"
        return context.advised(
            finding,
            evidence={"workers_elsewhere": elsewhere},
            details=non_empty(
                f"No worker is connected, and {silence}.",
                f"A worker for a queue of this name is connected {listed(elsewhere)}." if elsewhere else None,
                *finding.details,
            ),
            next_step=f"Give the worker the prefix {name.prefix} and database {server.database}, as the producer has."
            if elsewhere and not context.queue.has_been_worked
            else finding.next_step,
        )

    def failed(self, finding: Finding, group: FailureGroup) -> Finding:
        context, kept = self.contexts[group.queue], self.failures.get((group.queue, group.kind, group.key))
        if kept is None or kept.newest is None:
            finding = replace(finding, details=(*finding.details, "The failed job is not kept. Only events show it."))
            return context.advised(finding, group.key, {"job_id": next(iter(group.ids), None)})
        newest, last = kept.newest, to_ms(group.last)
        attempt = f"attempt {max(newest.attempts_made, 1)} of {newest.attempts_allowed}"
        details = [f"{newest.reason or 'No reason was stored'} (job {newest.id}, {attempt})"]
        if kept.kind == "stalled-past-limit":
            details.append(why_it_stalls(newest))
            finding = replace(finding, lasting_fix=KEEP_FETCHING) if newest.was_never_started else finding
        elif newest.stalls and (newest.reason or "").startswith("Missing lock for job"):
            # On Bull and earlier BullMQ, a handler that ends late writes its error over that of the stalled check.
            details.append(f"It stalled, and its handler ended after its lock had expired. {why_it_stalls(newest)}")
            finding = replace(finding, lasting_fix=KEEP_LOOP_FREE)
        success = context.ticks[newest.schedule or ""].last_run(succeeded=True) if kept.group else None
        if success and success.finished > last:
            details.append(f"It has succeeded since, {context.age(success.finished)} ago.")
        is_removable = kept.kind != "stalled-past-limit" and not context.queue.in_flows.issuperset(group.ids)
        return context.advised(
            finding,
            group.key,
            context.about(newest) | {"reason": kept.group and without_identifiers(newest.reason or "")},
            details=tuple(details),
            retry_group=retry_group(kept.kind, kept.group),
            repair=offers.remove_failures(context, kept, last) if is_removable else None,
        )

    def missed(self, finding: Finding, missed: Missed) -> Finding:
        context, schedule = self.contexts[finding.queue_key], missed.schedule
        ticks, has_failed = context.ticks_of(schedule.key), self.summary(schedule).has_failed
        if not (found := schedules.why_missed(context, schedule, to_ms(missed.owed_since), has_failed=has_failed)):
            return context.advised(finding, ticks.member)
        (cause, why), change = found, zone_change(ticks)
        details = non_empty(why, change and TWO_ZONES.format(change.before, change.after), *finding.details)
        lasting_fix = FIXES_BY_CAUSE.get(cause, "")
        return context.advised(finding, ticks.member, {"cause": cause}, details=details, lasting_fix=lasting_fix)

    def behind(self, finding: Finding, queue: Queue) -> Finding:
        return self.contexts[queue.key].advised(finding, finding.scope)

    def missing(self, finding: Finding, expected: Expected) -> Finding:
        missed = self.missed_runs(expected.schedule, expected.schedule.next_due or self.now)
        return medusa.missing(self.contexts.get(finding.queue_key), finding, expected, missed)

    def extra_run(self, schedule: Schedule) -> Repair:
        context = self.contexts[schedule.queue]
        return offers.extra_run(context, context.ticks_of(schedule.key))
