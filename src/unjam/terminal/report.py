"""A whole report: findings, schedules, what was not checked, and the verdict."""

from collections.abc import Sequence

from unjam.base.grouping import grouped
from unjam.base.text import counted, listed
from unjam.health.verdict import verdict_on
from unjam.model.problems import Problem, problems_in
from unjam.model.report import Job, Report, SourceReport
from unjam.terminal.findings import MAX_ALIKE, STYLES, print_problems
from unjam.terminal.jobs import print_jobs
from unjam.terminal.output import paragraph, say


def print_report(report: Report, fix: str = "unjam fix") -> None:
    """`fix` is the command that repairs these sources."""
    if all(source.error and not source.checked for source in report.sources) and not report.findings:
        return
    problems = problems_in(report.findings)
    print_problems(problems, fix, name_sources=len(report.sources) > 1)
    for source in report.sources:
        print_source(source, report, [problem for problem in problems if problem.first.source == source.name])
    print_notes("Configuration", report.notes)
    print_verdict(report, after=" `unjam explain KIND` says more." if report.exit_status and report.findings else "")


def print_source(source: SourceReport, report: Report, problems: Sequence[Problem]) -> None:
    if source.error:
        paragraph(f"{source.name}: NOT CHECKED{' IN FULL' if source.checked else ''}: {source.error}", style="bold red")
        say()
        if not source.checked:
            return
    paragraph(f"{source.name}: {', '.join(source.checked) or 'nothing found'}", style="bold")
    say()
    jobs = [job for job in report.jobs if job.source == source.name]
    shown = not_yet_told(jobs, problems)
    print_jobs(shown, source.now or report.scanned_at)
    if left_out := len(jobs) - len(shown):
        more = counted(left_out, "more schedule has", "more schedules have")
        paragraph(f"{more} a fault that is told above; --json lists them all.", style="dim")
        say()
    steps = grouped((job for job in jobs if job.to_prove and not job.is_ignored), lambda job: job.to_prove)
    print_notes("Unproved", [f"{listed([job.name for job in alike], 5)}: {step}" for step, alike in steps.items()])
    print_notes("Not checked", source.not_checked)


def not_yet_told(jobs: Sequence[Job], problems: Sequence[Problem]) -> list[Job]:
    """Leaves out the jobs of a long problem, beyond those that it lists."""
    rest = [f for p in problems for cause in p.causes[MAX_ALIKE:] for f in (cause, *p.victims_of[cause.id])]
    keys, queues = {f.job_key for f in rest}, {f.queue for f in rest if f.queue and not f.job}
    return [job for job in jobs if job.is_well or not (job.key in keys or job.queue in queues)]


def print_notes(heading: str, notes: Sequence[str]) -> None:
    if notes:
        say((heading, "bold"))
        for note in notes:
            paragraph(note, 2, "- ")
        say()


def print_verdict(report: Report, before: str = "", after: str = "") -> None:
    tone, headline = verdict_on(report)
    paragraph(f"{before}{headline}.{after}", style={**STYLES, "ok": "bold green", "unknown": "bold"}[tone])
