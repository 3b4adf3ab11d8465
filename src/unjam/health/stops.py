"""Schedules, queues and stores that say themselves that they have stopped."""

from collections.abc import Iterator, Set
from typing import Any

from unjam.base.text import counted
from unjam.health.rules import Halt, Rules, advised
from unjam.model.facts import Schedule, Stop, StoreHealth
from unjam.model.report import PAUSED, Finding, Severity

MEBIBYTE = 1024 * 1024


def stopped_schedules(rules: Rules[Any], stuck: Set[str | None]) -> Iterator[Finding]:
    """Reports each stopped schedule. A doubtful stop is left out for those in `stuck`, whose stuck run says more."""
    for schedule in rules.facts.schedules:
        stop = schedule.stop
        if stop and (stop.kind or stop.state == "paused") and (stop.is_sure or schedule.key not in stuck):
            finding = stopped(rules, schedule, stop)
            yield advised(finding, rules.stopped(finding, schedule))


def stopped(rules: Rules[Any], schedule: Schedule, stop: Stop) -> Finding:
    since = stop.since if stop.since and stop.since <= rules.now else None
    missed = since and rules.missed_runs(schedule, since)
    severity: Severity = "critical" if stop.is_sure else "warning"
    what, step = "will not run again", ""
    if stop.state == "ended":
        severity = "info"
        what = "has had its last run" if stop.is_sure else "has no next run, and may have been meant to end"
    elif stop.state == "paused" and schedule.name in rules.source.expect:
        what, step = "must run, and is switched off", "Switch it on, or remove it from `expect` if it should stay off."
    elif stop.state == "paused":
        severity, what = "info", "is switched off"
    return rules.finding(
        stop.kind or PAUSED,
        severity,
        queue=schedule.queue,
        job=schedule.name,
        job_key=schedule.key,
        scope=schedule.key,
        since=since,
        summary=f"{schedule.name} {what}" + (f": {counted(missed, 'run')} missed" if missed else ""),
        next_step=step,
    )


def broken_queues(rules: Rules[Any]) -> Iterator[Finding]:
    """Reports each broken queue, whether or not any work is due there."""
    for queue in rules.facts.queues:
        if queue.stop and queue.stop.state == "broken":
            severity: Severity = "critical" if queue.stop.is_sure else "warning"
            finding = rules.finding(queue.stop.kind, severity, queue=queue.key, summary=f"{queue.name} starts nothing")
            yield advised(finding, rules.halted(finding, Halt(queue=queue, work=[])))


def store_findings(store: StoreHealth, rules: Rules[Any]) -> Iterator[Finding]:
    """Reports a store that refuses writes, is full, or may evict keys."""
    if refusal := store.write_refusal:
        yield rules.finding(
            "writes-refused",
            "critical",
            summary="Redis refuses the application's writes, so nothing is added and nothing starts",
            details=(refusal,),
            next_step="Point the application at the master and restart it, or let this server take writes again.",
        )
    for memory in store.memory:
        is_full = memory.policy == "noeviction"
        if not memory.cap or (is_full and memory.used <= memory.cap):
            continue
        which = f"Redis at {memory.node}" if memory.node else "Redis"
        usage = f"It uses {memory.used / MEBIBYTE:,.1f} MB of {memory.cap / MEBIBYTE:,.1f} MB, under {memory.policy}."
        yield rules.finding(
            "out-of-memory" if is_full else "eviction-policy",
            "critical" if is_full else "warning",
            scope=memory.node,
            summary=f"{which} is full and refuses every new job" if is_full else f"{which} may evict the queues' keys",
            details=(usage,),
            evidence={"used_memory": memory.used, "maxmemory": memory.cap, "policy": memory.policy},
            next_step="Raise maxmemory, or free memory by removing finished jobs." if is_full else "",
        )
