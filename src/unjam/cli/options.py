"""The arguments and options that several commands take."""

import sys
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from unjam.base.clock import parse_duration
from unjam.base.errors import UnjamError
from unjam.terminal.output import paragraph


def duration(text: str) -> timedelta:
    try:
        return parse_duration(text)
    except UnjamError as error:
        raise typer.BadParameter(f"{error}.") from None


def duration_option(help: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(parser=duration, metavar="DURATION", help=help)
    return option


Urls = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[URL]...",
        help="Stores, or names of sources in unjam.toml. Default: all of unjam.toml, else REDIS_URL and DATABASE_URL.",
    ),
]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="The configuration. Default: ./unjam.toml, if any.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
Grace = Annotated[timedelta | None, duration_option("How late a run may start. Default: 60s.")]
MaxRuntime = Annotated[
    timedelta | None,
    duration_option("How long a run may take. Default: learned from its past runs, else 60m."),
]
Deadline = Annotated[
    timedelta | None, duration_option("How long after it was due a scheduled run must have succeeded. Default: 15m.")
]
Lag = Annotated[
    timedelta | None, duration_option("How late the store may show a start. Default: what each scheduler needs.")
]
Timezone = Annotated[
    str | None, typer.Option(metavar="ZONE", help="The application's time zone, for cron patterns that store none.")
]
Queues = Annotated[list[str] | None, typer.Option("--queue", metavar="NAME", help="Only this queue. Repeatable.")]
Prefixes = Annotated[
    list[str] | None, typer.Option("--prefix", metavar="PREFIX", help="Only queues with this prefix. Repeatable.")
]
Schema = Annotated[str | None, typer.Option(metavar="NAME", help="The SQL schema that holds the tables.")]
ServiceKey = Annotated[Path | None, typer.Option(metavar="FILE", help="A HANA or PostgreSQL service key, as a source.")]


def ask(question: str, done: str) -> None:
    """Ends a command that has no `--yes`, unless the user agrees. `done` is such as "queued"."""
    if not sys.stdin.isatty():
        raise UnjamError(f"nothing was {done}: there is no terminal to ask on, so add --yes")
    if not typer.confirm(question):
        paragraph(f"Nothing was {done}.")
        raise typer.Exit(1)
