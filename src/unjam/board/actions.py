"""The buttons that change a store."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.json import decode
from starlette.exceptions import HTTPException
from starlette.requests import Request

from unjam.base.clock import format_relative
from unjam.base.grouping import grouped
from unjam.base.text import counted, listed, without_identifiers
from unjam.board.button import Button, Order, whereabouts
from unjam.board.lookup import finding_named, job_named
from unjam.board.rendering import as_label, undo_label, views_of, watcher_of
from unjam.service.retrying import Reason
from unjam.watch import orders, retries

MAX_REASONS = 5
# For what people have decided: the change, and what follows.
TAKING_BACK = {
    "snooze": ("End the snooze now", "What is still wrong is alerted again."),
    "retire": ("Expect its jobs again", "They are reported as missing until they have a schedule."),
}


class Repair(Button):
    def order(self, request: Request) -> Order:
        watched, finding = finding_named(request, views_of(request))
        if finding.repair is None:
            raise HTTPException(409, "This finding has no repair. Its page says what to do.")
        return Order(
            action=as_label(finding.repair.action),
            subject=finding.job or finding.queue or watched.name,
            where=whereabouts(watched.name, finding.queue),
            situation=finding.summary,
            details=finding.details,
            change=finding.repair.change,
            stakes=finding.repair.stakes,
            is_safe=finding.repair.safety == "safe",
            seen=orders.ShownFinding.of(finding),
            give=lambda answer: orders.repair(
                watched.watch, finding, decode(answer["seen"], type=orders.ShownFinding), answer.user
            ),
        )


class Retry(Button):
    """With `?alike`, also the failed jobs of the findings that the board groups with this one."""

    def order(self, request: Request) -> Order:
        watched, finding = finding_named(request, views_of(request))
        alike = watched.problem_of(finding).causes if "alike" in request.query_params else []
        findings = [each for each in alike if watched.can_retry(each)] or [finding]
        plan = retries.plan(watched.watch, findings)
        reasons = [reason for retry in plan for reason in retry.reasons.values()]
        shown, queues = retries.ShownRetry.of(plan, findings), {retry.queue for retry in plan}
        details = why_they_failed(reasons, watched.now)
        details += [f"Left out, {count:,}: {why}." for retry in plan for why, count in retry.left_out.items()]
        if shown.count == retries.MAX_JOBS:
            details.append("These are the oldest. `unjam retry` takes any number.")
        subject = listed(list(dict.fromkeys(reason.job for reason in reasons)))
        return Order(
            action="Retry",
            subject=subject,
            where=whereabouts(watched.name, finding.queue if len(queues) == 1 else counted(len(queues), "queue")),
            details=tuple(details),
            change=f"Run {counted(shown.count, 'failed job')} of {subject} again",
            stakes=retries.stakes_of(plan),
            seen=shown,
            give=lambda answer: retries.retry(
                watched.watch, findings, decode(answer["seen"], type=retries.ShownRetry), answer.user
            ),
        )


def why_they_failed(reasons: Sequence[Reason], now: datetime) -> list[str]:
    """A line for each error, the most common first."""
    errors = grouped(reasons, lambda reason: without_identifiers(reason.error)).values()
    sized = sorted(((sum(reason.count for reason in alike), alike) for alike in errors), key=lambda pair: -pair[0])
    lines = [
        f"{size:,} failed, last {format_relative(max(reason.last for reason in alike), now)}: {alike[0].error}"
        for size, alike in sized[:MAX_REASONS]
    ]
    rest = sum(size for size, _ in sized[MAX_REASONS:])
    return [*lines, f"{rest:,} failed in other ways."] if rest else lines


class RunNow(Button):
    def order(self, request: Request) -> Order:
        watched, job = job_named(request, views_of(request))
        if not job.can_run_now:
            raise HTTPException(404, "The latest scan shows no such schedule that can be run from here.")
        with orders.session_of(watched.watch) as session:
            repair = session.extra_run(job)
        return Order(
            action="Run now",
            subject=job.name,
            where=whereabouts(job.source, job.queue),
            situation=f"{job.name} has a run under way" if job.status in ("running", "stuck") else "",
            change=repair.change,
            stakes=repair.stakes,
            seen=(job.status, job.extra_runs),
            give=lambda answer: orders.run_now(
                watched.watch, job, *decode(answer["seen"], type=tuple[str, int]), answer.user
            ),
        )


class Undo(Button):
    def order(self, request: Request) -> Order:
        watcher = watcher_of(request)
        entry = watcher.journal.entry(request.path_params["id"])
        if entry is None:
            raise HTTPException(404, "The audit trail has no such entry.")
        if (watch := watcher.watch_of(entry)) is None:
            raise HTTPException(409, f"This board does not watch {entry.source}: use `unjam undo {entry.id}`.")
        risk = "The fault that it repaired may come back. " if entry.kind else ""
        undoing = "Put back what it changed", f"{risk}What the store has since used or run is left alone."
        change, stakes = TAKING_BACK.get(entry.action, undoing)
        return Order(
            action=undo_label(entry),
            subject=entry.job or entry.queue or entry.source,
            where=whereabouts(entry.source, entry.queue),
            situation=f"Entry {entry.id}, by {entry.actor}: {entry.change}",
            change=change,
            stakes=stakes,
            is_safe=entry.action in TAKING_BACK,
            give=lambda answer: orders.undo(watch, entry.id, answer.user),
        )
