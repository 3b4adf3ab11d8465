"""`unjam log`."""

from datetime import timedelta
from typing import Annotated

import typer

from unjam.base.clock import format_duration, utcnow
from unjam.base.text import counted
from unjam.cli import options
from unjam.model.report import SCHEMA
from unjam.service.recovery import settle_everywhere
from unjam.state.database import existing_state, open_state
from unjam.state.journal import Journal
from unjam.terminal.log import print_log
from unjam.terminal.output import print_json, say


def log(
    as_json: options.Json = False,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many of the newest entries to show.")] = 50,
    job: Annotated[str | None, typer.Option(metavar="NAME", help="Only this job's entries.")] = None,
    prune: Annotated[
        timedelta | None,
        options.duration_option("Delete archives older than this, which ends their undo."),
    ] = None,
    config: options.Config = None,
) -> None:
    """List every repair that was made, skipped or refused, newest first."""
    settle_everywhere(config)
    engine = existing_state()
    if prune is not None:
        count = Journal(open_state()).prune(utcnow() - prune) if engine else 0
        if as_json:
            print_json({"schema": SCHEMA, "pruned": count})
        else:
            say(f"Pruned the archives of {counted(count, 'entry', 'entries')} older than {format_duration(prune)}.")
        return
    wanted = {"job": job} if job else {}
    entries = Journal(engine).latest(limit + 1, **wanted) if engine else []
    has_more, entries = len(entries) > limit, entries[:limit]
    if as_json:
        print_json({"schema": SCHEMA, "entries": [entry.to_json() for entry in entries], "has_more": has_more})
    elif not entries:
        say(f"The journal has no entry{f' for {job}' if job else ''}.")
    else:
        print_log(entries)
        if has_more:
            say(("There are older entries; --limit shows more.", "dim"))
