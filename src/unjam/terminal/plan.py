"""What `unjam fix` would do, what it did, and what it saw afterwards."""

from collections.abc import Collection, Sequence

from unjam.repairing import Plan
from unjam.report import Finding, Report
from unjam.state.entry import Entry
from unjam.terminal.findings import LABEL_WIDTH, STYLES, whereabouts
from unjam.terminal.output import command_line, paragraph, say
from unjam.text import counted

MOST_LISTED = 20


def print_plan(plan: Plan, report: Report, applying: str) -> None:
    """`applying` is the command that makes the plan's steps."""
    for number, finding in enumerate(plan.steps, 1):
        print_step(f"{number}. ", finding, applying, report)
    print_held(plan.held, applying, report)
    repairable = {finding.id for finding in report.findings if finding.repair}
    print_list("No repair from outside; `unjam scan` says what to do", report, leave_out=repairable)
    if plan.steps:
        paragraph(f"Nothing was changed. --apply makes {counted(len(plan.steps), 'repair')}.", style="bold")
    else:
        print_nothing_done(plan, report)


def print_nothing_done(plan: Plan, report: Report) -> None:
    if plan.held:
        paragraph("Nothing was changed: a repair that needs confirming is made only when it is named.", style="bold")
    elif report.exit_status:
        paragraph("Nothing was changed: there is no repair to make.", style="bold")
    else:
        has_gaps = any(source.not_checked for source in report.sources)
        paragraph(f"Nothing to repair{' in what could be checked' if has_gaps else ''}.", style="bold green")


def print_held(held: Sequence[Finding], applying: str, report: Report) -> None:
    if held:
        say(("Made only when named", "bold"))
    for finding in held[:MOST_LISTED]:
        print_step("- ", finding, f"{applying} --also {finding.id}", report)
    if len(held) > MOST_LISTED:
        paragraph(f"... and {len(held) - MOST_LISTED:,} more; --json lists them all.", style="dim")
        say()


def print_step(label: str, finding: Finding, command: str, report: Report) -> None:
    assert finding.repair
    indent = len(label)
    paragraph(finding.repair.change, 0, label, style="bold")
    paragraph(whereabouts(finding, with_source=len(report.sources) > 1), indent, style="dim")
    paragraph(finding.summary, indent, "Why:       ")
    paragraph(finding.repair.stakes, indent, "Safe:      " if finding.repair.safety == "safe" else "At stake:  ")
    command_line(command, indent, "Command:   ")
    say()


def print_entry(entry: Entry) -> None:
    paragraph(entry.message, style="green" if entry.is_made else "red" if entry.is_error else "yellow")
    undoing = f"; `unjam undo {entry.id}` takes it back" if entry.can_undo else ""
    paragraph(f"Entry {entry.id} of `unjam log`: {entry.count:,} changed{undoing}.", 2, style="dim")


def print_second_look(before: Report, after: Report, held: Sequence[Finding], applying: str) -> None:
    if cured := cured_between(before, after):
        say(("Cured", "bold"))
        for finding in cured[:MOST_LISTED]:
            paragraph(f"{finding.summary}  ({finding.kind} {finding.id})", 2, "- ")
        if len(cured) > MOST_LISTED:
            say(f"  ... and {len(cured) - MOST_LISTED:,} more")
        say()
    print_list("Remains", after)
    print_held(held, applying, after)
    remaining = sum(finding.is_loud for finding in after.findings)
    if unchecked := sum(bool(source.error) for source in after.sources):
        paragraph(f"{len(cured):,} cured; {counted(unchecked, 'source')} could not be checked.", style="bold red")
    elif remaining:
        paragraph(f"{len(cured):,} cured, {remaining:,} left; `unjam scan` says what to do.", style="bold yellow")
    else:
        paragraph(f"{len(cured):,} cured. Nothing is stuck in what could be checked.", style="bold green")


def cured_between(before: Report, after: Report) -> list[Finding]:
    """A source that cannot be checked any more has cured nothing, and nor has a job that is still stopped that way."""
    checked = {source.name for source in after.sources if not source.error}
    left = {finding.id for finding in after.findings}
    stopped = {(f.source, f.queue, f.job, f.kind) for f in after.findings if f.job and f.severity == "critical"}
    gone = (f for f in before.findings if f.source in checked and f.id not in left)
    return [f for f in gone if (f.source, f.queue, f.job, f.kind) not in stopped]


def print_list(heading: str, report: Report, leave_out: Collection[str] = ()) -> None:
    findings = [f for f in report.findings if f.is_loud and f.id not in leave_out and f.caused_by not in leave_out]
    if not findings:
        return
    say((heading, "bold"))
    for finding in findings[:MOST_LISTED]:
        label = finding.severity.upper().ljust(LABEL_WIDTH)
        paragraph(f"{finding.summary}  ({finding.kind} {finding.id})", 2, label, STYLES[finding.severity])
    if len(findings) > MOST_LISTED:
        say(f"  ... and {len(findings) - MOST_LISTED:,} more")
    say()
