"""Gives a command options that its function does not spell out."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

Command = Callable[..., None]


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
