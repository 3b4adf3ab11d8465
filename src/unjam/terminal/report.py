"""A whole report: findings, schedules, what was not checked, and the verdict."""

from unjam.health.verdict import verdict_on
from unjam.model.report import Report, SourceReport
from unjam.terminal.findings import STYLES, print_findings
from unjam.terminal.jobs import print_jobs
from unjam.terminal.output import paragraph, say


def print_report(report: Report, fix: str = "unjam fix") -> None:
    """`fix` is the command that repairs these sources."""
    if all(source.error and not source.checked for source in report.sources):
        return
    print_findings(report.findings, fix, name_sources=len(report.sources) > 1)
    for source in report.sources:
        print_source(source, report)
    print_verdict(report, after=" `unjam explain KIND` says more." if report.exit_status and report.findings else "")


def print_source(source: SourceReport, report: Report) -> None:
    if source.error:
        paragraph(f"{source.name}: NOT CHECKED{' IN FULL' if source.checked else ''}: {source.error}", style="bold red")
        say()
        if not source.checked:
            return
    paragraph(f"{source.name}: {', '.join(source.checked) or 'nothing found'}", style="bold")
    say()
    print_jobs([job for job in report.jobs if job.source == source.name], source.now or report.scanned_at)
    if source.not_checked:
        say(("Not checked", "bold"))
        for note in source.not_checked:
            paragraph(note, 2, "- ")
        say()


def print_verdict(report: Report, before: str = "", after: str = "") -> None:
    tone, headline = verdict_on(report)
    paragraph(f"{before}{headline}.{after}", style="bold green" if tone == "ok" else STYLES.get(tone, "bold yellow"))
