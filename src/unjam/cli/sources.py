"""The options that say where to look and by which thresholds, for the commands that take them all."""

import inspect
import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, get_args

import typer

from unjam.cli import options
from unjam.cli.signatures import Command, as_command, option, parameters_of
from unjam.schedulers import registry
from unjam.service.sources import Settings, load_settings
from unjam.settings.table import Option


def settings_from(
    urls: options.Urls = None,
    grace: options.Grace = None,
    max_runtime: options.MaxRuntime = None,
    deadline: options.Deadline = None,
    lag: options.Lag = None,
    queue: options.Queues = None,
    prefix: options.Prefixes = None,
    timezone: options.Timezone = None,
    schema: options.Schema = None,
    service_key: options.ServiceKey = None,
    config: options.Config = None,
    **own: Any,
) -> Settings:
    """Loads the settings that these options ask for. `own` are the options that schedulers bring."""
    thresholds: dict[str, Any] = {
        "grace": grace,
        "max_runtime": max_runtime,
        "deadline": deadline,
        "lag": lag,
        "timezone": timezone,
    }
    narrowing: dict[str, Any] = {"queues": tuple(queue or ()), "prefixes": tuple(prefix or ()), "schema": schema}
    return load_settings(urls or (), config, service_key, **thresholds, **narrowing, **own)


def flag_for(own: Option[Any]) -> inspect.Parameter:
    """Makes the flag for a scheduler's option. Its type may give a least value, as msgspec's `Meta(ge=1)`."""
    plain, *limits = get_args(own.type) or (own.type,)
    flag = typer.Option(metavar=own.metavar, help=own.help, min=limits[0].ge if limits else None)
    return option(own.name, Annotated[plain | None, flag])


def shared_parameters() -> list[inspect.Parameter]:
    return [*parameters_of(settings_from), *(flag_for(own) for own in registry.options() if own.help)]


def source_options(words: Sequence[str]) -> list[tuple[str, str]]:
    """Gives the options of a command line that `takes_sources` reads, each with its value."""
    flags = {f"--{parameter.name.replace('_', '-')}" for parameter in shared_parameters()}
    split = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    return [(flag, value) for flag, value in pairwise(split) if flag in flags]


def unusable_flags() -> set[str]:
    """Gives the given flags of plug-ins that cannot be loaded, as names of parameters."""
    names = (word[2:].partition("=")[0].replace("-", "_") for word in sys.argv if word.startswith("--"))
    return {name for name in names if name.isidentifier() and registry.is_unusable_option(name)}


def takes_sources(command: Command, *, is_serving: bool = False) -> Command:
    """Puts the options of `settings_from` in place of the command's first parameter, which gets their result."""
    own = {parameter.name for parameter in parameters_of(command)}
    shared = [parameter for parameter in shared_parameters() if parameter.name not in own]  # The command's own wins.
    unusable = [option(name, Annotated[str | None, typer.Option(hidden=True)]) for name in unusable_flags() - own]

    def run(**given: Any) -> None:
        for parameter in unusable:
            del given[parameter.name]
        chosen = {parameter.name: given.pop(parameter.name) for parameter in shared}
        command(settings_from(**chosen, is_serving=is_serving), **given)

    return as_command(run, command, [*parameters_of(command)[1:], *shared, *unusable])
