"""`--debug`."""

import logging
from typing import Annotated, Any

import typer

from unjam.cli.signatures import Command, as_command, option, parameters_of
from unjam.terminal.logs import log_to_stderr

Debug = Annotated[bool, typer.Option("--debug", help="Show the traceback of each error, with passwords masked.")]


def with_debug(command: Command) -> Command:
    def run(debug: bool, **given: Any) -> None:
        if debug:
            log_to_stderr(logging.DEBUG)
        command(**given)

    return as_command(run, command, [*parameters_of(command), option("debug", Debug, False)])
