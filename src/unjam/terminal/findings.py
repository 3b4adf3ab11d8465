"""A finding as a colleague's note: what stopped, since when, the evidence, the next step."""

from collections.abc import Sequence

from unjam.report import Finding
from unjam.terminal.commands import repair_command
from unjam.terminal.output import paragraph, say, width, wrapped
from unjam.text import counted

STYLES = {"critical": "bold red", "warning": "bold yellow", "info": "bold blue"}
LABEL_WIDTH = 10
MOST_VICTIMS = 12
MOST_OF_A_KIND = 10


def print_findings(findings: Sequence[Finding], fix: str = "unjam fix", *, name_sources: bool = False) -> None:
    """Advice that the finding before has just given is not repeated."""
    advised: set[str] = set()
    shown: dict[tuple[str, str], int] = {}
    for cause, victims in stories(findings):
        group = (cause.severity, cause.kind)
        shown[group] = shown.get(group, 0) + 1
        if shown[group] <= MOST_OF_A_KIND:
            print_cause(cause, fix, advised, name_sources)
            print_victims(victims)
            say()
    for (severity, kind), count in shown.items():
        if count > MOST_OF_A_KIND:
            more = counted(count - MOST_OF_A_KIND, f"more {kind} finding")
            paragraph(f"... and {more} ({severity}); --json lists them all.", style="dim")
            say()


def stories(findings: Sequence[Finding]) -> list[tuple[Finding, list[Finding]]]:
    told: list[tuple[Finding, list[Finding]]] = []
    for finding in findings:
        if finding.caused_by and told:
            told[-1][1].append(finding)
        else:
            told.append((finding, []))
    return told


def print_headline(finding: Finding) -> None:
    for number, line in enumerate(wrapped(finding.summary, width() - LABEL_WIDTH)):
        label = "" if number else finding.severity.upper()
        say((label.ljust(LABEL_WIDTH), STYLES[finding.severity]), (line, "bold"))


def print_cause(finding: Finding, fix: str, advised: set[str], name_source: bool) -> None:
    print_headline(finding)
    place = [f"source {finding.source}"] * name_source + [f"queue {finding.queue}"] * bool(finding.queue)
    paragraph("  ".join([finding.kind, finding.id, *place]), LABEL_WIDTH, style="dim")
    for sentence in finding.details:
        paragraph(sentence, 2)
    is_news = finding.next_step and finding.next_step not in advised
    if is_news:
        paragraph(finding.next_step, 2, "Now:       ")
    if repair := finding.repair:
        label = "Repair:    " if is_news else "Now:       "
        paragraph(f"{repair.change} ({'safe' if repair.safety == 'safe' else 'needs confirming'}):", 2, label)
        say(" " * (2 + len(label)), (repair_command(fix, finding), "cyan"))
    if finding.lasting_fix not in advised:
        paragraph(finding.lasting_fix, 2, "For good:  ")
    elif not is_news and not repair:
        paragraph("As above.", 2, "Now:       ")
    advised |= {finding.next_step, finding.lasting_fix}


def print_victims(victims: Sequence[Finding]) -> None:
    if victims:
        say(("  Because of it:", "bold"))
    for victim in victims[:MOST_VICTIMS]:
        paragraph(f"{victim.summary}  ({victim.kind} {victim.id})", 4, "- ")
    if len(victims) > MOST_VICTIMS:
        say(f"    ... and {len(victims) - MOST_VICTIMS:,} more")
