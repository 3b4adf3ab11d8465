"""What `unjam fix` would do, what it did, and what it saw afterwards."""

from collections.abc import Collection, Sequence

from unjam.base.clock import format_relative
from unjam.base.text import counted
from unjam.model.report import Finding, Report
from unjam.service.fixing import FixResult
from unjam.service.planning import Plan
from unjam.service.retrying import Retry
from unjam.state.entry import JournalEntry
from unjam.terminal.findings import LABEL_WIDTH, STYLES, place_line
from unjam.terminal.output import command_line, paragraph, say
from unjam.terminal.report import print_verdict

MAX_LISTED = 20


def print_plan(plan: Plan, report: Report, applying: str) -> None:
    """Prints what `fix` would do. `applying` is the command that does it."""
    for number, finding in enumerate(plan.steps, 1):
        print_step(f"{number}. ", finding, applying, report)
    print_held(plan.held, applying, report)
    repairable = {finding.id for finding in report.findings if finding.repair}
    print_list("unjam cannot repair these; `unjam scan` says what to do", report, leave_out=repairable)
    if plan.steps:
        paragraph(f"Nothing was changed. --apply makes {counted(len(plan.steps), 'repair')}.", style="bold")
    elif plan.held:
        paragraph("Nothing was changed: a repair that needs confirming is made only when it is named.", style="bold")
    elif report.exit_status:
        paragraph("Nothing was changed: there is no repair to make.", style="bold")
    else:
        print_verdict(report, "Nothing to repair. ")


def print_held(held: Sequence[Finding], applying: str, report: Report) -> None:
    if held:
        say(("Needs --also", "bold"))
    for finding in held[:MAX_LISTED]:
        print_step("- ", finding, f"{applying} --also {finding.id}", report)
    if len(held) > MAX_LISTED:
        paragraph(f"... and {len(held) - MAX_LISTED:,} more; --json lists them all.", style="dim")
        say()


def print_step(label: str, finding: Finding, command: str, report: Report) -> None:
    assert finding.repair
    indent = len(label)
    paragraph(finding.repair.change, 0, label, style="bold")
    paragraph(place_line(finding, with_source=len(report.sources) > 1), indent, style="dim")
    paragraph(finding.summary, indent, "Why:       ")
    paragraph(finding.repair.stakes, indent, "Safe:      " if finding.repair.safety == "safe" else "Risk:      ")
    command_line(command, indent, "Command:   ")
    say()


def print_retry(retry: Retry, report: Report) -> None:
    now = next(source.now for source in report.sources if source.name == retry.source) or report.scanned_at
    paragraph(f"{retry.change if retry.failed_at else 'Failed jobs'}, in queue {retry.queue}", style="bold")
    reasons = sorted(retry.reasons.values(), key=lambda reason: -reason.count)
    for reason in reasons[:MAX_LISTED]:
        when = " to ".join(dict.fromkeys(format_relative(at, now) for at in (reason.first, reason.last)))
        paragraph(f"{reason.job}, {when}: {reason.error}", 2, f"{reason.count:,}".ljust(11))
    if rest := reasons[MAX_LISTED:]:
        paragraph("others; --json lists them all.", 2, f"{sum(reason.count for reason in rest):,}".ljust(11))
    for why, count in retry.left_out.most_common():
        paragraph(f"{count:,}: {why}.", 2, "Left out:  ")
    if retry.failed_at:
        paragraph(retry.stakes, 2, "Risk:      ")
    say()


def print_entry(entry: JournalEntry) -> None:
    paragraph(entry.message, style="green" if entry.is_applied else "red" if entry.is_error else "yellow")
    undoing = f"; `unjam undo {entry.id}` undoes it" if entry.can_undo else ""
    paragraph(f"Entry {entry.id} of `unjam log`: {entry.count:,} changed{undoing}.", 2, style="dim")


def print_outcome(result: FixResult, applying: str) -> None:
    after, fixed = result.after, result.fixed
    print_briefly("Fixed", [(finding, finding.summary) for finding in fixed])
    released = [(f, f"{f.job or f.queue or f.source}: {f.repair.afterwards}") for f in result.released if f.repair]
    print_briefly("Released, and not yet seen to run", released)
    print_list("Remains", after)
    held = {finding.id for finding in result.plan.held}
    print_held([finding for finding in after.findings if finding.id in held and finding.repair], applying, after)
    counts = [f"{len(some):,} {word}" for some, word in ((fixed, "fixed"), (result.released, "released")) if some]
    print_verdict(after, f"{', '.join(counts) or '0 fixed'}. ")


def print_list(heading: str, report: Report, leave_out: Collection[str] = ()) -> None:
    left = (f for f in report.findings if f.needs_attention and f.id not in leave_out and f.caused_by not in leave_out)
    print_briefly(heading, [(finding, finding.summary) for finding in left], with_severity=True)


def print_briefly(heading: str, lines: Sequence[tuple[Finding, str]], *, with_severity: bool = False) -> None:
    """Prints a sentence about each finding, with its kind and id."""
    if not lines:
        return
    say((heading, "bold"))
    for finding, sentence in lines[:MAX_LISTED]:
        label = finding.severity.upper().ljust(LABEL_WIDTH) if with_severity else "- "
        style = STYLES[finding.severity] if with_severity else ""
        paragraph(f"{sentence}  ({finding.kind} {finding.id})", 2, label, style)
    if len(lines) > MAX_LISTED:
        say(f"  ... and {len(lines) - MAX_LISTED:,} more")
    say()
