"""A whole report: findings, schedules, what was not checked, and the verdict."""

from collections import Counter

from unjam.report import Report, Severity, SourceReport
from unjam.terminal.findings import STYLES, print_findings
from unjam.terminal.jobs import print_jobs
from unjam.terminal.output import paragraph, say
from unjam.text import counted

PLURALS: dict[Severity, str] = {"critical": "critical", "warning": "warnings", "info": "info"}


def print_report(report: Report, fix: str = "unjam fix") -> None:
    """`fix` is the command that repairs these sources."""
    if all(source.error for source in report.sources):
        return
    print_findings(report.findings, fix, name_sources=len(report.sources) > 1)
    for source in report.sources:
        print_source(source, report)
    print_verdict(report)


def print_source(source: SourceReport, report: Report) -> None:
    if source.error:
        paragraph(f"{source.name}: NOT CHECKED: {source.error}", style="bold red")
        say()
        return
    paragraph(f"{source.name}: {', '.join(source.checked) or 'nothing found'}", style="bold")
    say()
    print_jobs([job for job in report.jobs if job.source == source.name], source.now or report.scanned_at)
    if source.not_checked:
        say(("Not checked", "bold"))
        for note in source.not_checked:
            paragraph(note, 2, "- ")
        say()


def print_verdict(report: Report) -> None:
    causes = Counter(finding.severity for finding in report.findings if not finding.caused_by)
    parts = [counted(causes[severity], severity, PLURALS[severity]) for severity in PLURALS if causes[severity]]
    if victims := len(report.findings) - causes.total():
        parts.append(f"{victims:,} caused by these")
    if unchecked := sum(bool(source.error) for source in report.sources):
        parts.append(f"{counted(unchecked, 'source')} not checked")
    if report.exit_status == 0:
        has_gaps = any(source.not_checked for source in report.sources)
        verdict = f"Nothing is stuck{' in what could be checked' if has_gaps else ''}"
        if failing := sum(job.status == "failing" for job in report.jobs):
            parts.insert(0, f"the latest run of {counted(failing, 'job')} failed")
        paragraph(f"{'; '.join((verdict, *parts))}.", style=STYLES["warning"] if failing else "bold green")
    else:
        worst = "warning" if causes["warning"] and not causes["critical"] and not unchecked else "critical"
        hint = " `unjam explain KIND` says more." if causes else ""
        paragraph(f"{', '.join(parts)}.{hint}", style=STYLES[worst])
