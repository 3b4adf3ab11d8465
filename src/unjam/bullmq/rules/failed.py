"""Jobs that failed for good, by job and by reason."""

from collections.abc import Iterator
from typing import Any

from unjam.bullmq.failures import Group, kind_of_failure
from unjam.bullmq.record import Record
from unjam.bullmq.rules.case import Case, moment
from unjam.bullmq.snapshot import FailureGroup, Run
from unjam.bullmq.targets import RemoveFailures
from unjam.clock import to_ms
from unjam.report import OLD_NEWS, Finding, Repair, Severity
from unjam.text import counted, without_identifiers

VERBS = {
    "exhausted-retries": "failed",
    "orphaned-not-found": "landed on a process that does not know it",
    "stalled-past-limit": "lost its worker too often and was failed",
}


def failures(case: Case) -> Iterator[Finding]:
    kept = case.queue.failures
    for group, tally in kept.groups.items():
        if tally.newest:
            yield failure(case, group.kind, group, tally, tally.newest)
    for kind, tally in kept.others.items():
        if tally.newest:
            yield failure(case, kind, None, tally, tally.newest)
    for member in case.queue.schedules:
        yield from unrecorded_failures(case, member)


def failure(case: Case, kind: str, group: Group | None, tally: FailureGroup, newest: Record) -> Finding:
    """Without a group, these are the failures whose reasons were too many to tell apart."""
    member, name = (newest.schedule, case.name_of(newest)) if group else (None, None)
    last = newest.finished or case.now
    ids = [job_id.decode(errors="surrogateescape") for job_id in tally.ids]
    latest_run = next(iter(case.ticks.runs.get(member or "", ())), None)
    is_current = member in case.queue.schedules and latest_run is not None and latest_run.id in ids
    attempt = f"attempt {max(newest.attempts_made, 1)} of {newest.attempts_allowed}"
    details = [f"{newest.reason or 'No reason was stored'} (job {newest.id}, {attempt})"]
    if (success := case.ticks.last_run(member or "", succeeded=True)) and success.finished > last:
        details.append(f"It has succeeded since, {case.age(success.finished)} ago.")
    is_removable = kind != "stalled-past-limit" and not (newest.parent_key and tally.count == 1)
    return case.finding(
        kind,
        severity_of(case, member if is_current else None, last),
        job=name,
        member=member if is_current else None,
        scope=f"{group.series} {group.name} {group.reason}" if group else "others",
        count=tally.count,
        ids=ids,
        since=tally.since,
        summary=summary_of(case, kind, name, tally.count, last, member if is_current else None),
        details=tuple(details),
        evidence=case.about(newest)
        | {"reason": group and without_identifiers(newest.reason or ""), "last_failed": moment(last)},
        repair=removal(case, kind, group, tally.count, last) if is_removable else None,
    )


def severity_of(case: Case, member: str | None, last: int) -> Severity:
    """`member` is the schedule whose latest run is among these failures."""
    if member and goes_on_failing(case, member):
        return "critical"
    return "info" if case.now - last > to_ms(OLD_NEWS) else "warning"


def goes_on_failing(case: Case, member: str) -> bool:
    return case.ticks.keeps_failing(member) and not case.has_ended(case.queue.schedules[member])


def summary_of(case: Case, kind: str, name: str | None, count: int, last: int, member: str | None) -> str:
    if name is None:
        return f"{counted(count, 'more job')} failed for other reasons, last {case.age(last)} ago"
    times = f"{case.age(last)} ago" if count == 1 else f"{count:,} times, last {case.age(last)} ago"
    streak = "; its last three runs failed" if member and case.ticks.keeps_failing(member) else ""
    return f"{name} {VERBS[kind]} {times}{streak}"


def removal(case: Case, kind: str, group: Group | None, count: int, last: int) -> Repair:
    aim: dict[str, Any] = {"groups": frozenset([group])}
    if group is None:
        aim = {"groups": None, "excluded": frozenset(case.queue.failures.groups)}
    return case.repair(
        "remove-failures",
        "confirm",
        f"Archive and remove {counted(count, 'failed record')}, without running any again",
        "That cures nothing: the evidence leaves Redis, and the ids are free for new adds. Flows are left alone.",
        RemoveFailures,
        kind=kind,
        until=last,
        **aim,
    )


def unrecorded_failures(case: Case, member: str) -> Iterator[Finding]:
    """With `removeOnFail: true`, a schedule can fail every time and leave only events.

    Removing a record acknowledges that failure, but does not cure a schedule that keeps failing.
    """
    acknowledged = () if goes_on_failing(case, member) else case.queue.events.removed
    runs: list[Run] = []
    for run in case.ticks.runs.get(member, ()):
        if run.succeeded or run.is_kept or run.id in acknowledged:
            break
        runs.append(run)
    if runs and runs[0].finished < case.now and runs[0].id not in case.queue.dangling:
        name, reason, last = case.schedule_name(member), runs[0].reason or "", runs[0].finished
        yield case.finding(
            kind_of_failure(reason),
            severity_of(case, member, last),
            job=name,
            member=member,
            scope=f"{member} unrecorded {without_identifiers(reason)}",
            count=len(runs),
            ids=(run.id for run in runs),
            since=runs[-1].finished,
            summary=summary_of(case, kind_of_failure(reason), name, 1, last, member),
            details=(reason or "No reason was stored", "Only the event log shows it: the failed record is not kept."),
            evidence={"job_id": runs[0].id, "failed_reason": reason, "last_failed": moment(last)},
        )
