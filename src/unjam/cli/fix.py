"""`unjam fix`."""

import sys
from typing import Annotated, Any

import typer

from unjam.base.text import printable
from unjam.cli import options
from unjam.cli.sources import takes_sources
from unjam.model.report import Finding, pick
from unjam.service import fixing
from unjam.service.sources import Settings
from unjam.state.entry import JournalEntry
from unjam.terminal.commands import applying_command
from unjam.terminal.output import print_errors, print_json, say
from unjam.terminal.plan import print_entry, print_outcome, print_plan
from unjam.terminal.progress import progress_on_stderr

Apply = Annotated[bool, typer.Option("--apply", help="Make the repairs. Without it, nothing is changed.")]
Also = Annotated[
    list[str] | None, typer.Option(metavar="KIND-OR-ID", help="Add repairs that need confirming. Repeatable.")
]
Only = Annotated[
    list[str] | None, typer.Option(metavar="KIND", help="Only this kind, and what --also names. Repeatable.")
]
Jobs = Annotated[list[str] | None, typer.Option("--job", metavar="NAME", help="Only this job's findings. Repeatable.")]


@takes_sources
def fix(
    settings: Settings,
    apply: Apply = False,
    also: Also = None,
    only: Only = None,
    jobs: Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Show the repairs that would get work running again; with --apply, make them.

    Exit status: 0 nothing above info remains, 1 findings remain, 2 a source could not be checked or repaired.
    """

    def show(entry: JournalEntry) -> None:
        if not as_json:
            progress("")
            print_entry(entry)
            say()

    with progress_on_stderr() as progress:
        result = fixing.fix(
            settings.sources,
            apply=apply,
            also=also or (),
            only=only or (),
            jobs=jobs or (),
            progress=progress,
            on_entry=show,
        )

    plan, after = result.plan, result.after
    for entry in result.settled:
        note(f"entry {entry.id} was interrupted after {entry.count:,} changes; `unjam log` shows it")
    if as_json:
        fixed = {finding.id: finding.id in result.awaited for finding in result.gone}
        steps = [step_json(finding, "planned", result.entries.get(finding.id), fixed) for finding in plan.steps]
        print_json(after.to_json() | {"repairs": steps + [step_json(f, "not-named", None, fixed) for f in plan.held]})
    elif result.entries:
        print_outcome(result, applying_command())
    elif any(source.checked or not source.error for source in after.sources):
        print_plan(plan, after, applying_command())
    for sentence in plan.notes:
        note(sentence)
    print_errors(after)
    errors = [entry for entry in result.entries.values() if entry.is_error]
    for entry in errors[:1]:
        note(f"{entry.source}: {entry.action} {entry.outcome}: {entry.detail}")
    raise typer.Exit(2 if errors else after.exit_status)


def step_json(finding: Finding, outcome: str, entry: JournalEntry | None, fixed: dict[str, bool]) -> dict[str, Any]:
    """Gives one repair as JSON. `fixed` has each finding that is gone, and whether its job has yet to run."""
    return {
        "finding": finding.id,
        **pick(finding, ("kind", "source", "queue", "job")),
        **pick(finding.repair, ("action", "safety", "change", "stakes")),
        "outcome": entry.outcome if entry else outcome,
        "detail": entry.detail if entry else "",
        "count": entry.count if entry else 0,
        "entry": entry.id if entry else None,
        "cured": finding.id in fixed,
        "awaited": entry.afterwards if entry and fixed.get(finding.id) else None,
    }


def note(sentence: str) -> None:
    print(f"unjam: {printable(sentence)}", file=sys.stderr)
