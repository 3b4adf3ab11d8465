"""A finding as a colleague's note: what stopped, since when, the evidence, the next step."""

from collections.abc import Sequence

from unjam.base.text import counted
from unjam.model.report import Finding, groups_in
from unjam.terminal.commands import repair_command
from unjam.terminal.output import command_line, paragraph, say, width, wrapped

STYLES: dict[str, str] = {"critical": "bold red", "warning": "bold yellow", "info": "bold blue"}
LABEL_WIDTH = 10
MAX_VICTIMS = 12
MAX_OF_A_KIND = 10


def print_findings(findings: Sequence[Finding], fix: str = "unjam fix", *, name_sources: bool = False) -> None:
    said: set[str] = set()
    shown: dict[tuple[str, str], int] = {}
    for cause, victims in groups_in(findings):
        group = (cause.severity, cause.kind)
        shown[group] = shown.get(group, 0) + 1
        if shown[group] <= MAX_OF_A_KIND:
            print_cause(cause, fix, said, name_sources)
            said = advice_of(cause) | set(cause.details)
            print_victims(victims)
            say()
    for (severity, kind), count in shown.items():
        if count > MAX_OF_A_KIND:
            more = counted(count - MAX_OF_A_KIND, f"more {kind} finding")
            paragraph(f"... and {more} ({severity}); --json lists them all.", style="dim")
            say()


def print_headline(finding: Finding) -> None:
    for number, line in enumerate(wrapped(finding.summary, width() - LABEL_WIDTH)):
        label = "" if number else finding.severity.upper()
        say((label.ljust(LABEL_WIDTH), STYLES[finding.severity]), (line, "bold"))


def print_cause(finding: Finding, fix: str, said: set[str], name_source: bool) -> None:
    """`said` holds what the finding before has said, which is not repeated."""
    print_headline(finding)
    paragraph(whereabouts(finding, with_source=name_source), LABEL_WIDTH, style="dim")
    for number, sentence in enumerate(finding.details):
        if number == 0 or sentence not in said:
            paragraph(sentence, 2)
    repair = finding.repair
    if advice_of(finding) <= said:
        naming = f", with --also {finding.id}" if repair and repair.safety == "confirm" else ""
        paragraph(f"As above{naming}.", 2, "Now:          ")
        return
    if finding.next_step:
        paragraph(finding.next_step, 2, "Now:          ")
    if repair:
        is_safe = repair.safety == "safe"
        label = "Now:          " if is_safe and not finding.next_step else "Repair:       "
        paragraph(f"{repair.change} ({'safe' if is_safe else 'needs confirming'}):", 2, label)
        command_line(repair_command(fix, finding), 2 + len(label))
    paragraph(finding.lasting_fix, 2, "Lasting fix:  ")


def whereabouts(finding: Finding, *, with_source: bool) -> str:
    source, queue = with_source and f"source {finding.source}", finding.queue and f"queue {finding.queue}"
    return "  ".join(part for part in (finding.kind, finding.id, source, queue) if part)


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
