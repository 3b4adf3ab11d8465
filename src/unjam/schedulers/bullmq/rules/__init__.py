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
from unjam.schedulers.bullmq.failure_groups import failure_groups
from unjam.schedulers.bullmq.failures import retry_group
from unjam.schedulers.bullmq.history import first_skipped
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.medusa.advice import for_medusa
from unjam.schedulers.bullmq.medusa.schedules import leftover_schedules, missing, nothing_registered
from unjam.schedulers.bullmq.rules import offers
from unjam.schedulers.bullmq.rules.dropped_adds import blocked_ids, stale_dedup_keys
from unjam.schedulers.bullmq.rules.integrity import dangling_ids, stranded_jobs, stuck_parents
from unjam.schedulers.bullmq.rules.migration import mixed_libraries
from unjam.schedulers.bullmq.rules.schedules import doubled_chains, duplicate_schedules, ignored_repeats, unarmed
from unjam.schedulers.bullmq.rules.stalls import (
    KEEP_FETCHING,
    KEEP_LOOP_FREE,
    is_looping,
    possible_blockers,
    stall_loops,
    why_it_stalls,
)
from unjam.schedulers.bullmq.snapshot import Failures
from unjam.schedulers.bullmq.zones import zone_change
from unjam.settings.source import Source

LOST_DEFINITION = "Its schedule's definition is gone: the worker cannot arm a next tick, and never calls the handler."
TWO_CADENCES = "The tick has both `every` and `pattern`, which makes the worker throw before it calls the handler."
DROPPED = (
    "Registering a schedule drops its overdue tick. Let workers run through a deployment, or register a schedule "
    "only when it has changed."
)
TWO_ZONES = (
    "Its pattern has no tz. Its last run fits it at UTC{} and its next tick at UTC{}, so they were registered from "
    "different time zones."
)
ONE_ZONE = "Give the pattern a tz, or run every process that registers or works on it in one time zone (TZ)."
BLOCKED_OR_GONE = (
    "Its handler may be blocking the event loop, which leaves a worker connected, or its process has ended."
)
RULES = (
    blocked_ids,
    stale_dedup_keys,
    duplicate_schedules,
    doubled_chains,
    stall_loops,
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
    def failures(self) -> dict[tuple[str | None, str, str], Failures | None]:
        groups = (group for context in self.contexts.values() for group in failure_groups(context))
        return {(group.queue, group.kind, group.key): kept for group, kept in groups}

    @cached_property
    def blockers(self) -> dict[str | None, list[str]]:
        return {key: possible_blockers(context) for key, context in self.contexts.items()}

    def own_findings(self) -> Iterator[Finding]:
        for context in self.contexts.values():
            yield from (finding for rule in RULES for finding in rule(context))
        for deployment in self.deployments:
            yield from leftover_schedules(deployment)

    def proof_step(self, schedule: Schedule) -> str:
        context = self.contexts[schedule.queue]
        if any(tick.removes_itself for tick in context.ticks.live_ticks(context.member_in(schedule.key))):
            return "Run `unjam serve`, which hears every run, or keep some completed jobs: `removeOnComplete: 100`."
        return "Wait for its next success. If other jobs push its record out, `unjam serve` hears it."

    def advice(self, finding: Finding) -> Finding:
        if finding.caused_by and finding.kind in ("pending-too-long", "scheduler-not-armed"):
            finding = replace(finding, repair=None)  # It would cure nothing while its cause stands.
        for deployment in self.deployments:
            if context := deployment.by_key.get(finding.queue_key):
                return for_medusa(finding, context, deployment)
        return finding

    def stopped(self, finding: Finding, schedule: Schedule) -> Finding:
        context, since = self.contexts[schedule.queue], schedule.stop and schedule.stop.since
        stored = context.queue.schedules[context.member_in(schedule.key)]
        return unarmed(context, finding, stored, self.missed_runs(schedule, since) if since else None)

    def stuck(self, finding: Finding, stuck: StuckRuns) -> Finding:
        """A hung handler's worker goes on renewing the lock, so BullMQ never sees a stall."""
        context = self.contexts[finding.queue_key]
        running = context.running[stuck.runs[0].id]
        record, lapses = running.record, f" for another {span(running.lock_ttl)}" if running.lock_ttl else ""
        schedule = context.queue.schedules.get(record.schedule or "")
        attempt = f"{record.attempts_made + (context.is_bull or not record.is_v4)} of {record.attempts_allowed}"
        progress = "Its progress reports have left the event log." if stuck.is_in_doubt else "It reports no progress."
        return context.advised(
            finding,
            record.schedule or "",
            context.about(record) | {"lock_held": True},
            details=non_empty(
                f"Job {record.id}, attempt {attempt}, is past {describe_limit(stuck.limit, stuck.runs[0])}.",
                LOST_DEFINITION if schedule and context.ticks.has_lost_definition(schedule) else None,
                TWO_CADENCES if record.repeat and record.repeat.is_ambiguous else None,
                f"Its lock is held{lapses}. {context.library} will not take it back while its worker renews that. "
                + progress,
            ),
            next_step="If it does hang, restart its worker; the run then starts again from the beginning. "
            "Do not delete the lock.",
        )

    def abandoned(self, finding: Finding, stuck: StuckRuns) -> Finding:
        """A job without a lock is taken back only by some worker's stalled check."""
        context = self.contexts[finding.queue_key]
        records = [context.running[run.id].record for run in stuck.runs]
        first, more = records[0], f" ({counted(len(records), 'job')})" if records[1:] else ""
        blockers = self.blockers[finding.queue_key]
        blocks = not set(blockers).isdisjoint(record.id for record in records)
        is_futile = blocks or any(is_looping(context, record) for record in records)  # To queue it again.
        age, why = f" for {context.age(first.started)}" if first.started else "", None
        if first.was_never_started:
            summary = f"{finding.job} was fetched and never started{more}"
            fix = KEEP_LOOP_FREE if blockers else KEEP_FETCHING
            finding, why = replace(finding, summary=summary, lasting_fix=fix), why_it_stalls(first)
        elif context.queue.workers != []:
            summary = f"{finding.job} lost its lock in mid-run{more}"
            finding, why = replace(finding, summary=summary, lasting_fix=KEEP_LOOP_FREE), BLOCKED_OR_GONE
        return context.advised(
            finding,
            first.schedule or "",
            context.about(first) | {"lock_held": False, "worker_connections": context.worker_count},
            details=non_empty(
                f"Job {first.id} has been active{age}, with no lock.",
                why,
                "A worker is connected, and has taken none of the due jobs since." if blocks else None,
                "A worker's stalled check should take it back shortly."
                if stuck.is_recovering
                else "No stalled check is about to take it back.",
            ),
            next_step="Restart the worker. The job then runs from the beginning, and may block it again."
            if blocks
            else "A worker with stalled checks on takes it back by itself, and runs it from the beginning.",
            repair=None if is_futile else offers.requeue_abandoned(context, records, finding.job),
        )

    def overdue(self, finding: Finding, overdue: Overdue) -> Finding:
        context = self.contexts[finding.queue_key]
        oldest, workers, moved = context.queued[overdue.work[0].id], context.queue.workers, context.queue.last_moved
        who = "A worker is connected" if workers else "Workers cannot be seen"
        silence = f"{who}, and nothing has started " + (f"for {context.age(moved)}." if moved else "that left a trace.")
        if (blockers := self.blockers[finding.queue_key]) and not overdue.culprit:
            silence += f" Job {blockers[0]} has lost its lock, and may be blocking the worker's event loop."
            finding = replace(finding, lasting_fix=KEEP_LOOP_FREE)
        return context.advised(
            finding,
            oldest.record.member or "",
            context.about(oldest.record) | {"state": oldest.state, "worker_connections": context.worker_count},
            details=finding.details if overdue.culprit else (silence,),
            next_step="" if overdue.culprit else "Look at the worker: it may be down, blocked, paused or not started.",
            repair=offers.wake_workers(context),
        )

    def halted(self, finding: Finding, halt: Halt) -> Finding:
        context = self.contexts[finding.queue_key]
        if not halt.work:
            return nothing_registered(context, finding)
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
            next_step="If no upstream quota calls for that, call queue.removeRateLimitKey() and restart the workers.",
        )

    def no_worker(self, context: QueueContext, finding: Finding) -> Finding:
        """Looks for a misdirected worker at the store's other queues of that name."""
        name, server, moved = context.queue.name, context.server, context.queue.last_moved
        astray = [f"under the prefix {other.prefix}" for other in self.namesakes[name.name] if server.workers_of(other)]
        astray += [f"on database {number}" for number in sorted({w.database for w in server.clients_named_for(name)})]
        silence = f"nothing has run for {context.age(moved)}" if moved else "there is no sign that anything ever ran"
        return context.advised(
            finding,
            evidence={"workers_elsewhere": astray},
            details=non_empty(
                f"No worker is connected, and {silence}.",
                f"A worker for a queue of this name is connected {listed(astray)}." if astray else None,
                *finding.details,
            ),
            next_step=f"Give the worker the prefix {name.prefix} and database {server.database}, as the producer has."
            if astray and not context.queue.has_been_worked
            else finding.next_step,
        )

    def failed(self, finding: Finding, group: FailureGroup) -> Finding:
        context, kept = self.contexts[group.queue], self.failures.get((group.queue, group.kind, group.key))
        if kept is None or kept.newest is None:
            details = [*finding.details, "Only the queue's events show it: the failed record is not kept."]
            return context.advised(finding, group.key, {"job_id": next(iter(group.ids), None)}, details=tuple(details))
        newest, last = kept.newest, to_ms(group.last)
        attempt = f"attempt {max(newest.attempts_made, 1)} of {newest.attempts_allowed}"
        details = [f"{newest.reason or 'No reason was stored'} (job {newest.id}, {attempt})"]
        if kept.kind == "stalled-past-limit":
            details.append(why_it_stalls(newest))
            finding = replace(finding, lasting_fix=KEEP_FETCHING) if newest.was_never_started else finding
        elif newest.stalls and (newest.reason or "").startswith("Missing lock for job"):
            # On Bull and earlier BullMQ, a handler that ends late writes its error over that of the stalled check.
            details.append(f"It stalled, and its handler ended after its lock had lapsed. {why_it_stalls(newest)}")
            finding = replace(finding, lasting_fix=KEEP_LOOP_FREE)
        success = context.ticks.last_run(newest.schedule or "", succeeded=True) if kept.group else None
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
        """Adds what its ticks and events show of the run that was missed."""
        context = self.contexts[finding.queue_key]
        member, owed = context.member_in(missed.schedule.key), to_ms(missed.owed_since)
        ticks, has_failed = context.ticks, self.summary(missed.schedule).has_failed
        dropped = next((tick for tick in ticks.unstarted.get(member, ()) if tick.replaced and tick.due >= owed), None)
        put_off = next((job.record for job in ticks.retried(member) if not job.record.reason and job.due), None)
        is_armed_ahead = bool(ticks.armed(member)) and all((job.due or 0) > context.now for job in ticks.armed(member))
        change = zone_change(ticks, member)
        if change and change.skipped and not has_failed:
            cause, why = "another-zone", "Its tick was replaced by a later one before it was due."
        elif dropped:
            cause, when = "dropped", context.age(dropped.replaced or owed)
            why = (
                f"Tick {dropped.id} never started: the schedule was registered again, or the tick removed, {when} ago."
            )
        elif put_off:
            cause, why = "delays-itself", f"Tick {put_off.id} has started, and keeps putting itself back with a delay."
        elif moved := next((job for job in ticks.armed(member) if first_skipped(job)), None):
            cause, why = "put-off", f"Tick {moved.record.id} was given a longer delay, and no other comes before it."
        elif has_failed or not is_armed_ahead or ticks.retried(member) or ticks.running.get(member):
            return context.advised(finding, member)
        elif missed.schedule.unchanged_since:
            cause, why = "dropped", "No record of that run is kept, and the schedule has been registered again since."
        elif not missed.schedule.history.open_since:
            cause, why = "seen-earlier", "An earlier scan saw that run overdue, and none has seen a success since."
        else:
            cause, why = "no-record", "That run left no record, as a success would have: it failed and removed itself."
        lasting_fix = {"dropped": DROPPED, "another-zone": ONE_ZONE}.get(cause, "")
        zones = change and TWO_ZONES.format(change.before, change.after)
        finding = replace(finding, details=non_empty(why, zones, *finding.details), lasting_fix=lasting_fix)
        return context.advised(finding, member, {"cause": cause})

    def behind(self, finding: Finding, queue: Queue) -> Finding:
        return self.contexts[queue.key].advised(finding, finding.scope)

    def missing(self, finding: Finding, expected: Expected) -> Finding:
        missed = self.missed_runs(expected.schedule, expected.schedule.next_due or self.now)
        return missing(self.contexts.get(finding.queue_key), finding, expected, missed)

    def extra_run(self, schedule: Schedule) -> Repair:
        context = self.contexts[schedule.queue]
        return offers.extra_run(context, context.member_in(schedule.key))
