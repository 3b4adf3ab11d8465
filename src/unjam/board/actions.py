"""What each button's dialog says, and which order it gives."""

from collections.abc import Sequence
from datetime import datetime

from starlette.exceptions import HTTPException
from starlette.requests import Request

from unjam.base.clock import format_relative, parse_duration
from unjam.base.grouping import grouped
from unjam.base.handles import handle_of
from unjam.base.text import counted, listed, without_identifiers
from unjam.board.button import Order
from unjam.board.lookup import finding_named, incident_named, job_named, watcher_of
from unjam.board.overview import SourceView
from unjam.board.rendering import as_label, undo_label
from unjam.model.incident import Incident
from unjam.model.report import MISSING, Finding, Job
from unjam.service.retrying import Reason
from unjam.watch import orders
from unjam.watch.orders import ShownFinding
from unjam.watch.rounds import SourceWatch

MAX_REASONS = 5
MAX_AT_ONCE = 1000  # The source's rounds wait while they are repaired.
SNOOZE_LENGTHS = ("1h", "4h", "12h", "1d", "3d", "7d")
# For what people have decided: the change, and what follows.
TAKING_BACK = {
    "snooze": ("End the snooze now", "What is still wrong is alerted again."),
    "retire": ("Expect its jobs again", "They are reported as missing until they have a schedule."),
}


def repair(request: Request) -> Order:
    """Repairs a finding. With `?alike`, also the findings that the board groups with it and that have that repair."""
    watched, finding = finding_named(request)
    if finding.repair is None:
        raise HTTPException(409, "This finding has no repair. Its page says what to do.")
    if "alike" in request.query_params and (alike := watched.repairable_with(finding))[1:]:
        return repair_of_all(watched, alike)
    return Order(
        action=as_label(finding.repair.action),
        subject=finding.label or finding.queue or watched.name,
        where=(watched.name, finding.queue),
        situation=finding.summary,
        details=finding.details,
        change=finding.repair.change,
        stakes=finding.repair.stakes,
        is_safe=finding.repair.safety == "safe",
        seen=ShownFinding.of(finding),
        give=lambda answer: orders.repair(watched.watch, [(finding, answer.seen(ShownFinding))], answer.user),
    )


def repair_of_all(watched: SourceView, alike: Sequence[Finding]) -> Order:
    findings = alike[:MAX_AT_ONCE]
    repairs, queues = [each.repair for each in findings if each.repair], {each.queue for each in findings}
    details = [f"{repair.change}." for repair in repairs[:MAX_REASONS]]
    details += [f"And {len(repairs) - MAX_REASONS:,} more like these."] * (len(repairs) > MAX_REASONS)
    details += [f"The other {len(alike) - MAX_AT_ONCE:,} need another press of this button."] * (
        len(alike) > MAX_AT_ONCE
    )
    stakes = list(dict.fromkeys(repair.stakes for repair in sorted(repairs, key=lambda each: each.safety == "safe")))
    return Order(
        action=f"{as_label(repairs[0].action)} for all",
        subject=listed([each.label or each.queue or watched.name for each in findings]),
        where=(watched.name, findings[0].queue if len(queues) == 1 else counted(len(queues), "queue")),
        details=tuple(details),
        change=f"Make {counted(len(repairs), 'repair')}, each with its own entry and Undo",
        stakes=stakes[0] + " The other risks are similar, and each finding's page has its own." * (len(stakes) > 1),
        is_safe=all(repair.safety == "safe" for repair in repairs),
        seen=orders.fingerprint_of_repairs(findings),
        if_changed="These findings have changed since they were shown. Nothing was changed; look again.",
        give=lambda answer: orders.repair(watched.watch, [(f, ShownFinding.of(f)) for f in findings], answer.user),
    )


def retry(request: Request) -> Order:
    """Retries a finding's failed jobs. With `?alike`, also those of the findings that the board groups with it."""
    watched, finding = finding_named(request)
    alike = watched.problem_of(finding).causes if "alike" in request.query_params else []
    findings = [each for each in alike if watched.can_retry(each)] or [finding]
    plan = orders.failed_jobs(watched.watch, findings)
    reasons = [reason for retry in plan for reason in retry.reasons.values()]
    shown, queues = orders.ShownRetry.of(plan, findings), {retry.queue for retry in plan}
    details = why_they_failed(reasons, watched.now)
    details += [f"Left out, {count:,}: {why}." for retry in plan for why, count in retry.left_out.items()]
    if shown.count == orders.MAX_RETRIED:
        details.append("These are the oldest. `unjam retry` takes any number.")
    subject = listed(list(dict.fromkeys(reason.job for reason in reasons)))
    return Order(
        action="Retry",
        subject=subject,
        where=(watched.name, finding.queue if len(queues) == 1 else counted(len(queues), "queue")),
        details=tuple(details),
        change=f"Run {counted(shown.count, 'failed job')} of {subject} again",
        stakes=orders.stakes_of_retries(plan),
        seen=shown,
        give=lambda answer: orders.retry(watched.watch, findings, answer.seen(orders.ShownRetry), answer.user),
    )


def why_they_failed(reasons: Sequence[Reason], now: datetime) -> list[str]:
    """Returns a line for each error, the most common first."""
    errors = grouped(reasons, lambda reason: without_identifiers(reason.error)).values()
    sized = sorted(((sum(reason.count for reason in alike), alike) for alike in errors), key=lambda pair: -pair[0])
    lines = [
        f"{size:,} failed, last {format_relative(max(reason.last for reason in alike), now)}: {alike[0].error}"
        for size, alike in sized[:MAX_REASONS]
    ]
    rest = sum(size for size, _ in sized[MAX_REASONS:])
    return [*lines, f"{rest:,} failed in other ways."] if rest else lines


def run_now(request: Request) -> Order:
    watched, job = job_named(request)
    if not watched.is_current:
        raise HTTPException(409, f"{watched.name} cannot be checked now, so {job.name} was not run.")
    if not job.can_run_now:
        raise HTTPException(404, "The latest scan shows no such schedule that can be run from here.")
    repair, ordered = watched.watch.session.extra_run(job), orders.last_extra_run(watched.watch, job)
    return Order(
        action="Run now",
        subject=job.label,
        where=(job.source, job.queue),
        situation=f"{job.name} is running now" if job.status in ("running", "stuck") else "",
        change=repair.change,
        stakes=repair.stakes,
        seen=(job.status, job.extra_runs, ordered.id if ordered else 0),
        give=lambda answer: orders.run_now(watched.watch, job, *answer.seen(tuple[str, int, int]), answer.user),
    )


def undo(request: Request) -> Order:
    watcher = watcher_of(request)
    entry = watcher.journal.entry(request.path_params["id"])
    if entry is None:
        raise HTTPException(404, "The audit trail has no such entry.")
    if (watch := watcher.watch_of(entry)) is None:
        raise HTTPException(409, f"This board does not watch {entry.source}: use `unjam undo {entry.id}`.")
    if entry.undone_by:
        raise HTTPException(409, f"Entry {entry.undone_by} has already undone it. Nothing was changed.")
    risk = "The fault that it repaired may come back. " if entry.kind else ""
    undoing = "Put back what it changed", f"{risk}Anything that was used or run since then stays as it is."
    change, stakes = TAKING_BACK.get(entry.action, undoing)
    return Order(
        action=undo_label(entry),
        subject=entry.job or entry.queue or entry.source,
        where=(entry.source, entry.queue),
        situation=f"Entry {entry.id}, by {entry.actor}: {entry.change}",
        change=change,
        stakes=stakes,
        is_safe=entry.action in TAKING_BACK,
        give=lambda answer: orders.undo(watch, entry.id, answer.user),
    )


def retire(request: Request) -> Order:
    watched, finding = finding_named(request)
    if finding.kind != MISSING:
        raise HTTPException(409, "Only a missing schedule can be retired.")
    gone = orders.retirees(watched.view.report, finding)
    names = [each.label or "" for each in gone]
    return Order(
        action="Retire",
        subject=listed(names),
        where=(watched.name, finding.queue),
        situation=finding.summary,
        change=f"Stop expecting {listed(names, most=20)}",
        stakes="Nothing in the store changes. A retired job is no longer reported as missing, though it does not "
        "run; it is watched again as soon as it has a schedule.",
        seen=orders.fingerprint(gone),
        give=lambda answer: orders.retire(watched.watch, finding, answer.seen(str), answer.user),
    )


def snooze_incident(request: Request) -> Order:
    incident = incident_named(request).incident
    if incident.ended or (watch := watcher_of(request).watch_of(incident)) is None:
        raise HTTPException(409, "This incident has ended or is not watched here, so there is nothing to snooze.")
    name, queue = listed(incident.subjects), listed(incident.queues)
    return snoozing(watch, incident, name, queue, f"{name} for this long, or until this incident ends")


def snooze_job(request: Request) -> Order:
    watched, job = job_named(request)
    return snoozing(watched.watch, job, job.label, job.queue, f"any fault of {job.label} itself for this long")


def snoozing(watch: SourceWatch, subject: Incident | Job, name: str, queue: str | None, covered: str) -> Order:
    causes = subject.causes if isinstance(subject, Incident) else []
    return Order(
        action="Snooze",
        subject=name,
        where=(watch.source.name, queue),
        situation=subject.description.headline if isinstance(subject, Incident) else "",
        change=f"Send no alerts about {covered}",
        stakes="Nothing is repaired, and the board still shows it. If it is not fixed in that time, it is alerted.",
        is_safe=True,
        lengths=SNOOZE_LENGTHS,
        seen=handle_of(sorted({fault.work for fault in causes})),
        if_changed="This incident has grown since it was shown. Nothing was snoozed; look again.",
        give=lambda form: orders.snooze(watch, subject, parse_duration(form["length"]), form["reason"], form.user),
    )
