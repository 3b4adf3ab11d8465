"""Gives a command options that its function does not spell out."""

import inspect
import logging
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

from unjam.terminal.logs import log_to_stderr

Command = Callable[..., None]
Debug = Annotated[bool, typer.Option("--debug", help="Show the traceback of each error, with passwords masked.")]


def option(name: str, annotation: Any, default: Any = None) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation)


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return [each for each in inspect.signature(function).parameters.values() if each.kind != each.VAR_KEYWORD]


def as_command(run: Command, command: Command, parameters: Iterable[inspect.Parameter]) -> Command:
    """Makes `run` look like `command` with these parameters, which is all that Typer reads."""
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__signature__ = signature = inspect.Signature(list(parameters))  # type: ignore[attr-defined]
    run.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    return run


def with_debug(command: Command) -> Command:
    """Adds `--debug`."""

    def run(debug: bool, **given: Any) -> None:
        if debug:
            log_to_stderr(logging.DEBUG)
        command(**given)

    return as_command(run, command, [*parameters_of(command), option("debug", Debug, False)])
