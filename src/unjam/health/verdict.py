"""A report in one line, for the terminal, the board and the end of `fix`."""

from collections import Counter
from typing import Literal, NamedTuple

from unjam.base.clock import format_duration
from unjam.base.text import counted, listed, non_empty
from unjam.model.problems import problems_in
from unjam.model.report import SEVERITIES, Job, Report

Tone = Literal["critical", "warning", "unknown", "info", "ok"]


class Verdict(NamedTuple):
    tone: Tone
    headline: str


def verdict_on(report: Report) -> Verdict:
    """Sums up a report. It is green only if all sources were read, nothing needs attention and all is proved."""
    counts = Counter(problem.severity for problem in problems_in(report.findings))
    nouns = {"critical": "critical problem", "warning": "warning"}
    parts = [counted(counts[level], nouns[level]) for level in SEVERITIES if level in nouns and counts[level]]
    explained = {finding.source for finding in report.findings}
    if unread := [s for s in report.sources if s.error and not (s.coverage.is_empty and s.name in explained)]:
        one = f"cannot be checked{' in full' if unread[0].checked else ''}"
        one = "has no jobs" if unread[0].coverage.is_empty else one
        parts.append(f"{len(unread):,} sources cannot be checked" if unread[1:] else f"{unread[0].name} {one}")
    if parts:
        return Verdict("critical" if counts["critical"] or report.exit_status == 2 else "warning", ", ".join(parts))

    jobs = [job for job in report.jobs if not job.is_ignored]
    if behind := [job for job in jobs if not job.is_healthy and job.status not in ("unknown", "missing")]:
        return Verdict("warning", lateness_of(behind, report))
    total, unknown = counted(len(report.jobs), "schedule"), sum(job.status == "unknown" for job in jobs)
    unproved, is_partial = len(report.unproved), any(source.coverage.partial for source in report.sources)
    unseen = {(source.name, kind) for source in report.sources for kind in source.coverage.kinds}
    may_hang = [f.job for f in report.findings if f.job and f.kind == "stuck-active" and (f.source, f.kind) in unseen]
    if doubts := non_empty(
        f"A run of {listed(may_hang)} may hang" if may_hang else None,
        f"{unproved:,} of {total} {'is' if unproved == 1 else 'are'} unproved" if unproved else None,
        f"{unknown:,} of {total} could not be checked" if unknown else None,
        "Some schedules may not have been read" if is_partial and report.jobs and not unknown else None,
    ):
        return Verdict("unknown", ". ".join(("No fault found", *doubts)))
    if report.jobs:
        return Verdict("ok", f"Nothing is stuck. {total} {'is' if len(report.jobs) == 1 else 'are'} watched")
    queues = sum(len(source.coverage.queues) for source in report.sources)
    if queues:
        return Verdict("ok", f"{counted(queues, 'queue is', 'queues are')} moving. There are no schedules")
    return Verdict("unknown", "Nothing is watched: there are no schedules and no queues")


def lateness_of(jobs: list[Job], report: Report) -> str:
    """Says which jobs are late or failing without a finding, and when the first of them becomes one."""
    late, failing = ([job.name for job in jobs if (job.status == "failing") == wanted] for wanted in (False, True))
    what = non_empty(
        f"{listed(late)} {'are' if late[1:] else 'is'} late" if late else None,
        f"{listed(failing)} failed {'their' if failing[1:] else 'its'} last run" if failing else None,
    )
    clocks = {source.name: source.now or report.scanned_at for source in report.sources}
    left = [job.deadline_at - clocks[job.source] for job in jobs if job.deadline_at]
    when = f". Without a success, that becomes a finding in {format_duration(min(left))}" if left else ""
    return ", and ".join(what) + when
