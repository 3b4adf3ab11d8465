"""A whole report: findings, schedules, what was not checked, and the verdict."""

from collections import Counter
from collections.abc import Sequence

from unjam.base.grouping import grouped
from unjam.base.text import counted, listed
from unjam.health.verdict import verdict_on
from unjam.model.problems import Problem, problems_in
from unjam.model.report import Job, Report, SourceReport
from unjam.terminal.findings import MAX_ALIKE, MAX_VICTIMS, STYLES, print_problems
from unjam.terminal.jobs import print_jobs
from unjam.terminal.output import paragraph, say

MAX_JOBS = 200
MAX_NOTES = 50


def print_report(report: Report, fix: str = "unjam fix") -> None:
    """Prints a report. `fix` is the command that repairs its sources."""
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
    unlisted = jobs_for_table(jobs, problems)
    shown = most_urgent(unlisted)
    print_jobs(shown, source.now or report.scanned_at)
    if above := len(jobs) - len(unlisted):
        more = counted(above, "more schedule has", "more schedules have")
        paragraph(f"{more} one of the faults above; --json lists them all.", style="dim")
        say()
    if rest := Counter(job.shown_status for job in unlisted) - Counter(job.shown_status for job in shown):
        statuses = ", ".join(f"{count:,} {status}" for status, count in rest.most_common())
        paragraph(f"... and {counted(rest.total(), 'more schedule')} ({statuses}); --json lists them all.", style="dim")
        say()
    steps = grouped((job for job in jobs if job.to_prove and not job.is_ignored), lambda job: job.to_prove)
    labels = {step: list(dict.fromkeys(job.label for job in alike)) for step, alike in steps.items()}
    print_notes("Unproved", [f"{listed(names, 5)}: {step}" for step, names in labels.items()])
    print_notes("Not checked", source.not_checked)


def jobs_for_table(jobs: Sequence[Job], problems: Sequence[Problem]) -> list[Job]:
    """Leaves out the jobs of a long problem, beyond those that it lists, and most of those that one cause holds up."""
    rest = [f for p in problems for cause in p.causes[MAX_ALIKE:] for f in (cause, *p.victims_of[cause.id])]
    rest += [victim for problem in problems for victim in problem.victims[MAX_VICTIMS:]]
    keys, queues = {f.job_key for f in rest}, {f.queue for f in rest if f.queue and not f.job}
    held_up = {name for problem in problems for cause in problem.causes for name in cause.schedules[MAX_VICTIMS:]}
    named = {f.job_key for p in problems for f in (*p.causes[:MAX_ALIKE], *p.victims[:MAX_VICTIMS])}
    keys |= {job.key for job in jobs if job.name in held_up and job.key not in named}
    return [job for job in jobs if job.is_healthy or not (job.key in keys or job.queue in queues)]


def most_urgent(jobs: Sequence[Job]) -> list[Job]:
    """Gives as many jobs as the table takes, in their order. Those with a fault are chosen first."""
    places = sorted(range(len(jobs)), key=lambda place: jobs[place].is_healthy)[:MAX_JOBS]
    return [jobs[place] for place in sorted(places)]


def print_notes(heading: str, notes: Sequence[str]) -> None:
    if notes:
        say((heading, "bold"))
        for note in notes[:MAX_NOTES]:
            paragraph(note, 2, "- ")
        if len(notes) > MAX_NOTES:
            say(f"  ... and {len(notes) - MAX_NOTES:,} more; --json lists them all.")
        say()


def print_verdict(report: Report, before: str = "", after: str = "") -> None:
    tone, headline = verdict_on(report)
    paragraph(f"{before}{headline}.{after}", style={**STYLES, "ok": "bold green", "unknown": "bold"}[tone])
