"""The arguments and options that several commands take."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from unjam.clock import parse_duration
from unjam.errors import UnjamError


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
Grace = Annotated[timedelta | None, duration_option("How late due work may be. Default: 60s.")]
MaxRuntime = Annotated[
    timedelta | None,
    duration_option("How long a run may take. Default: learned from kept runs on Redis, else 60m (Medusa jobs: 60s)."),
]
Timezone = Annotated[
    str | None, typer.Option(metavar="ZONE", help="The application's time zone, for cron patterns that store none.")
]
Queues = Annotated[list[str] | None, typer.Option("--queue", metavar="NAME", help="Only this queue. Repeatable.")]
Prefixes = Annotated[
    list[str] | None, typer.Option("--prefix", metavar="PREFIX", help="Only queues with this prefix. Repeatable.")
]
AppDir = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A Medusa application, whose src/jobs is compared with Redis.")
]
Schema = Annotated[str | None, typer.Option(metavar="NAME", help="The SQL schema that holds the tables.")]
ServiceKey = Annotated[Path | None, typer.Option(metavar="FILE", help="A HANA or PostgreSQL service key, as a source.")]
MaxAttempts = Annotated[int | None, typer.Option(min=1, metavar="N", help="CAP's maxAttempts, if not its default.")]
