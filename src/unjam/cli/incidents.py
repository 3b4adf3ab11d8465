"""`unjam incidents`."""

from datetime import timedelta
from typing import Annotated

import typer

from unjam.base.clock import format_duration, utcnow
from unjam.base.urls import mask
from unjam.cli import options
from unjam.model.report import SCHEMA
from unjam.service.incidents import past_incidents
from unjam.state.location import state_location
from unjam.terminal.incidents import print_incident
from unjam.terminal.output import paragraph, print_json, say


def incidents(
    as_json: options.Json = False,
    since: Annotated[timedelta | None, options.duration_option("Only those that were open within this time.")] = None,
    job: Annotated[str | None, typer.Option(metavar="NAME", help="Only those that stopped this job.")] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many to show.")] = 50,
) -> None:
    """List the incidents that `unjam serve` saw, with their times, causes, alerts and repairs."""
    found = past_incidents(0, limit + 1, job, None if since is None else utcnow() - since)
    has_more, found = len(found) > limit, found[:limit]
    if as_json:
        print_json({"schema": SCHEMA, "incidents": [each.to_json() for each in found], "has_more": has_more})
        return
    for each in found:
        print_incident(each)
    if has_more:
        say(("There are more; --limit shows them.", "dim"))
    if not found:
        which = (f" for {job}" if job else "") + (f" in the last {format_duration(since)}" if since else "")
        say(f"No incident is recorded{which}.")
        paragraph(
            f"`unjam serve` records them in UNJAM_STATE, which here is {mask(str(state_location()))}.", style="dim"
        )
