"""`unjam explain`."""

from typing import Annotated

import typer

from unjam.schedulers.registry import kinds
from unjam.terminal.output import paragraph, say


def explain(kind: Annotated[str | None, typer.Argument(metavar="[KIND]", help="Default: list them.")] = None) -> None:
    """Say what a kind of finding means, how it is detected, and how to fix it."""
    if kind is None:
        for entry in kinds().values():
            paragraph(entry.title, label=entry.name.ljust(23))
        return
    entry = kinds().named(kind)
    paragraph(f"{entry.name}: {entry.title} ({entry.systems})", style="bold")
    for heading, text in entry.sections.items():
        say()
        say((heading, "bold"))
        paragraph(text, 2)
