"""A finding as a colleague's note: what stopped, since when, the evidence, the next step."""

from collections.abc import Sequence

from unjam.base.clock import format_moment
from unjam.model.problems import Problem, error_of
from unjam.model.report import Finding, Severity
from unjam.terminal.commands import repair_command, retry_command
from unjam.terminal.output import command_line, paragraph, say, width, wrapped

STYLES: dict[str, str] = {"critical": "bold red", "warning": "bold yellow", "info": "bold blue"}
LABEL_WIDTH = 10
MAX_VICTIMS = 12
MAX_ALIKE = 8


def print_problems(problems: Sequence[Problem], fix: str = "unjam fix", *, name_sources: bool = False) -> None:
    said: set[str] = set()
    for problem in problems:
        if len(problem.causes) == 1:
            print_cause(problem.first, fix, said, name_sources)
        else:
            print_alike(problem, fix, name_sources)
        said = advice_of(problem.first) | set(problem.first.details)
        print_victims(problem.victims)
        say()


def print_headline(severity: Severity, headline: str) -> None:
    for number, line in enumerate(wrapped(headline, width() - LABEL_WIDTH)):
        label = "" if number else severity.upper()
        say((label.ljust(LABEL_WIDTH), STYLES[severity]), (line, "bold"))


def print_alike(problem: Problem, fix: str, name_source: bool) -> None:
    """Prints similar findings as one, with the evidence and the advice of the first."""
    first = problem.first
    print_headline(first.severity, problem.headline)
    paragraph(f"{first.kind}  source {first.source}" if name_source else first.kind, LABEL_WIDTH, style="dim")
    for cause in problem.causes[:MAX_ALIKE]:
        error = f": {error_of(cause)}" if problem.is_mixed and error_of(cause) else ""
        paragraph(f"{cause.summary}{error} ({cause.id})", 2, "- ")
    if len(problem.causes) > MAX_ALIKE:
        say(f"  ... and {len(problem.causes) - MAX_ALIKE:,} more; --json lists them all.")
    paragraph(" ".join(first.details), 2, "The first:    ")
    print_advice(first, fix)
    if first.repair and first.repair.safety == "confirm":
        paragraph(f"That repairs the first. --also {first.kind} repairs all of this kind.", 16, style="dim")


def print_cause(finding: Finding, fix: str, said: set[str], name_source: bool) -> None:
    """Prints a finding, without what the finding before has `said`."""
    print_headline(finding.severity, finding.summary)
    paragraph(place_line(finding, with_source=name_source), LABEL_WIDTH, style="dim")
    for number, sentence in enumerate(finding.details):
        if number == 0 or sentence not in said:
            paragraph(sentence, 2)
    repair = finding.repair
    if advice_of(finding) <= said:
        naming = f", with --also {finding.id}" if repair and repair.safety == "confirm" else ""
        paragraph(f"As above{naming}.", 2, "Now:          ")
    else:
        print_advice(finding, fix)


def print_advice(finding: Finding, fix: str) -> None:
    repair = finding.repair
    if finding.next_step:
        paragraph(finding.next_step, 2, "Now:          ")
    if finding.retry_group:
        paragraph("Once the cause is fixed, run the failed jobs again (it asks first):", 2, "Retry:        ")
        command_line(retry_command(fix, finding), 16)
    if repair:
        is_safe = repair.safety == "safe"
        label = "Repair:       " if finding.next_step else "Now:          "
        paragraph(f"{repair.change} ({'safe' if is_safe else 'needs confirming'}):", 2, label)
        command_line(repair_command(fix, finding), 2 + len(label))
    paragraph(finding.lasting_fix, 2, "Lasting fix:  ")


def place_line(finding: Finding, *, with_source: bool) -> str:
    source, queue = with_source and f"source {finding.source}", finding.queue and f"queue {finding.queue}"
    seen = finding.last_seen and f"last seen {format_moment(finding.last_seen)}"
    return "  ".join(part for part in (finding.kind, finding.id, source, queue, finding.variant, seen) if part)


def advice_of(finding: Finding) -> set[str]:
    repair = finding.repair
    return {finding.next_step, finding.lasting_fix, f"{repair.action} {repair.safety}" if repair else "no repair"}


def print_victims(victims: Sequence[Finding]) -> None:
    if victims:
        say(("  Because of it:", "bold"))
    for victim in victims[:MAX_VICTIMS]:
        paragraph(f"{victim.summary} ({victim.kind})", 4, "- ")
    if len(victims) > MAX_VICTIMS:
        say(f"    ... and {len(victims) - MAX_VICTIMS:,} more")
