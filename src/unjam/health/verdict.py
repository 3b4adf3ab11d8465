"""A report in one line, for the terminal, the board and the end of `fix`."""

from collections import Counter
from typing import Literal, NamedTuple

from unjam.base.text import counted
from unjam.model.problems import problems_in
from unjam.model.report import SEVERITIES, Report

Tone = Literal["critical", "warning", "unknown", "info", "ok"]


class Verdict(NamedTuple):
    tone: Tone
    headline: str


def verdict_on(report: Report) -> Verdict:
    """Green only when every source was read, no finding needs attention, and no job is failing or late."""
    counts = Counter(problem.severity for problem in problems_in(report.findings))
    nouns = {"critical": "critical problem", "warning": "warning"}
    parts = [counted(counts[level], nouns[level]) for level in SEVERITIES if level in nouns and counts[level]]
    explained = {finding.source for finding in report.findings}
    if unread := [s for s in report.sources if s.error and not (s.is_empty and s.name in explained)]:
        one = "holds no jobs" if unread[0].is_empty else f"cannot be checked{' in full' if unread[0].checked else ''}"
        parts.append(f"{len(unread):,} sources cannot be checked" if unread[1:] else f"{unread[0].name} {one}")
    if parts:
        return Verdict("critical" if counts["critical"] or report.exit_status == 2 else "warning", ", ".join(parts))

    statuses = Counter(job.status for job in report.jobs if not job.is_ignored)
    late = statuses["overdue"] + statuses["stopped"] + statuses["stuck"]
    doubts = [f"{counted(late, 'job is', 'jobs are')} late"] if late else []
    doubts += [f"the latest run of {counted(statuses['failing'], 'job')} failed"] if statuses["failing"] else []
    if doubts:
        return Verdict("warning", f"No finding, but {' and '.join(doubts)}")
    if statuses["unknown"]:
        return Verdict("unknown", f"No finding, but {counted(statuses['unknown'], 'job')} could not be checked")
    has_gaps = any(source.not_checked for source in report.sources)
    return Verdict("ok", f"Nothing is stuck{' in what could be checked' if has_gaps else ''}")
