"""Runs that hang."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from unjam.bullmq.classifier import classify_job
from unjam.bullmq.record import Record
from unjam.bullmq.rules.case import Case, grouped, span
from unjam.bullmq.snapshot import Running
from unjam.clock import to_ms
from unjam.report import Finding, Severity
from unjam.settings.source import DEFAULT_MAX_RUNTIME
from unjam.text import those_said

ENOUGH_RUNS = 5
SHORTEST_LEARNED = 60_000
STARVING_CRITICAL = 15 * 60_000
RUNNING_CRITICAL = 60 * 60_000
LOST_DEFINITION = "Its schedule's definition is gone: the worker cannot arm a next tick, and never calls the handler."


class Limit(NamedTuple):
    ms: int
    origin: Literal["configured", "default", "learned", "framework"]

    @property
    def is_a_guess(self) -> bool:
        return self.origin in ("learned", "framework")


def limit_for(case: Case, record: Record) -> Limit:
    if (configured := case.source.max_runtime_for(case.name_of(record))) is not None:
        return Limit(to_ms(configured), "configured")
    count, longest = case.queue.durations.get(record.schedule or record.name, (0, 0))
    if count >= ENOUGH_RUNS:
        return Limit(max(3 * longest, SHORTEST_LEARNED), "learned")
    if record.schedule and case.tick_limit:
        return Limit(to_ms(case.tick_limit), "framework")
    return Limit(to_ms(DEFAULT_MAX_RUNTIME), "default")


def is_hung(case: Case, run: Running) -> bool:
    limit, progressed = limit_for(case, run.record).ms, case.queue.events.progress.get(run.record.id, 0)
    is_nominated = classify_job(run.record.as_job("active"), case.now, limit) == "stuck-active"
    return is_nominated and run.is_locked and case.now - progressed > limit


def may_have_progressed(case: Case, run: Running) -> bool:
    """It reports progress, and a busy queue's events do not reach back far enough to say when it last did."""
    oldest = case.queue.events.oldest
    return run.has_progress and oldest is not None and case.now - oldest < limit_for(case, run.record).ms


def stuck_runs(case: Case, starving_since: int | None) -> Iterator[Finding]:
    """A hung handler's worker goes on renewing the lock, so BullMQ never sees a stall."""
    hung = sorted((run for run in case.queue.running if is_hung(case, run)), key=lambda run: run.record.started or 0)
    for (name, member), runs in grouped(((case.name_of(r.record), r.record.schedule), r) for r in hung).items():
        record = runs[0].record
        limit, started = limit_for(case, record), record.started or case.now
        schedule = case.queue.schedules.get(member)
        is_in_doubt = all(may_have_progressed(case, run) for run in runs)
        progress = "Its progress reports have left the event log." if is_in_doubt else "It reports no progress."
        yield case.finding(
            "stuck-active",
            severity_of(case, limit, started, starving_since, is_in_doubt=is_in_doubt),
            job=name,
            member=member,
            scope=member or "",
            count=len(runs),
            ids=(run.record.id for run in runs),
            since=started,
            summary=f"{name} has been running for {case.age(started)}"
            + (f", in {len(runs)} slots" if len(runs) > 1 else "")
            + (" and holds up its queue" if starving_since else ""),
            details=those_said(
                f"Job {record.id}, attempt {attempt_of(record)}, is past {describe(case, record, limit)}.",
                LOST_DEFINITION if schedule and case.ticks.has_lost_definition(schedule) else None,
                f"Its worker is alive and renews the lock, so BullMQ will never take it back. {progress}",
            ),
            evidence=case.about(record)
            | {"lock_held": True, "limit_seconds": limit.ms / 1000, "limit_from": limit.origin},
            next_step="If it does hang, restart its worker; the run then starts again from the beginning. "
            "Do not delete the lock.",
        )


def severity_of(case: Case, limit: Limit, started: int, starving_since: int | None, *, is_in_doubt: bool) -> Severity:
    is_far_too_long = not limit.is_a_guess or case.now - started > RUNNING_CRITICAL
    if is_far_too_long and is_in_doubt and starving_since is None:
        seen_quiet_for = case.now - (case.queue.events.oldest or case.now)
        return "warning" if seen_quiet_for >= limit.ms // 10 else "info"
    if is_far_too_long:
        return "critical"
    if starving_since is None:
        return "info"
    return "critical" if case.now - starving_since > STARVING_CRITICAL else "warning"


def attempt_of(record: Record) -> str:
    return f"{record.attempts_made + (not record.is_v4)} of {record.attempts_allowed}"


def describe(case: Case, record: Record, limit: Limit) -> str:
    if limit.origin != "learned":
        return f"{'its' if limit.origin == 'configured' else 'the default'} limit of {span(limit.ms)}"
    count, longest = case.queue.durations[record.schedule or record.name]
    return f"a limit of {span(limit.ms)}; the longest of {count:,} kept runs took {span(longest)}"
