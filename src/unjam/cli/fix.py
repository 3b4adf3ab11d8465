"""`unjam fix`."""

import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Annotated, Any

import typer

from unjam import repairing
from unjam.catalogue import kind_named
from unjam.cli import options
from unjam.cli.sources import takes_sources
from unjam.errors import UnjamError
from unjam.repairing.recovery import settle_sessions
from unjam.report import Finding, Report, merged, pick
from unjam.scanning import Session
from unjam.settings.load import Settings
from unjam.state.database import open_state
from unjam.state.entry import Entry
from unjam.state.journal import Journal
from unjam.state.process import local_actor
from unjam.terminal.commands import applying_command
from unjam.terminal.output import print_errors, print_json, say
from unjam.terminal.plan import cured_between, print_entry, print_plan, print_second_look
from unjam.terminal.progress import progress_on_stderr
from unjam.text import printable

# Workers need a moment to take up what a repair gave them.
PAUSES_BEFORE_LOOKING_AGAIN = (0.3, 1.5)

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
    selection = (also or (), [kind_named(word).name for word in only or ()], jobs or ())
    with ExitStack() as stack:
        sessions = {source.name: stack.enter_context(Session(source)) for source in settings.sources}
        with suppress(UnjamError):  # A journal that cannot be used stops the first repair, and not a look.
            for entry in settle_sessions(list(sessions.values())):
                note(f"entry {entry.id} was cut short after {entry.count:,} changes; `unjam log` shows it")
        before = after = look_at(sessions)
        plan = repairing.plan(before, *selection)
        made = make(plan.steps, sessions, quietly=as_json) if apply and plan.steps else {}
        if made:
            after = look_again(sessions, made, before)

    if as_json:
        cured = {finding.id for finding in cured_between(before, after)}
        steps = [step_json(finding, "planned", made.get(finding.id), cured) for finding in plan.steps]
        print_json(after.to_json() | {"repairs": steps + [step_json(f, "not-named", None, cured) for f in plan.held]})
    elif made:
        still_held = [finding for finding in after.findings if finding.id in {held.id for held in plan.held}]
        print_second_look(before, after, [finding for finding in still_held if finding.repair], applying_command())
    elif not all(source.error for source in before.sources):
        print_plan(plan, before, applying_command())
    for sentence in plan.notes:
        note(sentence)
    print_errors(after)
    errors = [entry for entry in made.values() if entry.is_error]
    for entry in errors[:1]:
        note(f"{entry.source}: {entry.action} {entry.outcome}: {entry.detail}")
    raise typer.Exit(2 if errors else after.exit_status)


def look_at(sessions: Mapping[str, Session]) -> Report:
    with progress_on_stderr() as progress:
        return merged([session.scan(progress) for session in sessions.values()])


def make(steps: Sequence[Finding], sessions: Mapping[str, Session], *, quietly: bool) -> dict[str, Entry]:
    journal, made = Journal(open_state()), {}
    for finding in steps:
        with progress_on_stderr() as progress:
            made[finding.id] = repairing.apply(sessions[finding.source], journal, finding, local_actor(), progress)
        if not quietly:
            print_entry(made[finding.id])
            say()
    return made


def look_again(sessions: Mapping[str, Session], made: Mapping[str, Entry], before: Report) -> Report:
    repaired = {finding_id for finding_id, entry in made.items() if entry.is_made}
    lingering = repaired | {finding.id for finding in before.findings if finding.caused_by in repaired}
    for pause in PAUSES_BEFORE_LOOKING_AGAIN:
        time.sleep(pause)
        report = look_at(sessions)
        if not any(finding.is_loud and finding.id in lingering for finding in report.findings):
            break
    return report


def step_json(finding: Finding, outcome: str, entry: Entry | None, cured: set[str]) -> dict[str, Any]:
    return {
        "finding": finding.id,
        **pick(finding, ("kind", "source", "queue", "job")),
        **pick(finding.repair, ("action", "safety", "change", "stakes")),
        "outcome": entry.outcome if entry else outcome,
        "detail": entry.detail if entry else "",
        "count": entry.count if entry else 0,
        "entry": entry.id if entry else None,
        "cured": finding.id in cured,
    }


def note(sentence: str) -> None:
    print(f"unjam: {printable(sentence)}", file=sys.stderr)
