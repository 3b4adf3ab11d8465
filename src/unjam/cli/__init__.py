"""The command line."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Annotated

import typer

from unjam.base.errors import UnjamError
from unjam.base.masking import mask_urls
from unjam.base.text import excerpt, printable
from unjam.base.urls import mask_word
from unjam.cli.help import PlainCommand
from unjam.cli.signatures import with_debug

# Each is the function of that name in its module.
NAMES = "scan", "init", "show", "fix", "retry", "run_now", "log", "incidents", "undo", "explain", "serve", "mcp"
COMMANDS = {name: f"unjam.cli.{name}" for name in NAMES}

logger = logging.getLogger("unjam")  # Not `log`, which becomes the module of that command.


def application(first_word: str, commands: Mapping[str, str]) -> typer.Typer:
    """Builds the command line with only the command that is asked for, so that `scan` loads no SQL or web library."""
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(unjam)
    for name in [name for name in commands if name.replace("_", "-") == first_word] or commands:
        app.command(cls=PlainCommand)(with_debug(getattr(import_module(commands[name]), name)))
    return app


def show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"unjam {version('unjam')}")
        raise typer.Exit


def unjam(
    version: Annotated[bool, typer.Option("--version", callback=show_version, help="Show the version.")] = False,
) -> None:
    """Find the scheduled jobs that have silently stopped, say why, and get them running again."""


def main(commands: Mapping[str, str]) -> None:
    # Collecting the libraries' objects, as they load and at exit, would take a quarter of a short command's time.
    atexit.register(gc.freeze)
    gc.set_threshold(100_000)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app = application("".join(sys.argv[1:2]), commands)
        status = app(prog_name="unjam", standalone_mode=False)
        sys.stdout.flush()
    except UnjamError as error:
        logger.debug("the command failed", exc_info=error)
        status = complain(str(error))
    except typer.TyperException as error:
        status = complain_of_usage(error.format_message())
    except (KeyboardInterrupt, typer.Abort):
        status = 130
    except (BrokenPipeError, SystemExit) as error:
        # Typer turns a closed pipe into exit status 1, which here means findings.
        if isinstance(error, SystemExit) and not isinstance(error.__context__, BrokenPipeError):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except Exception as error:
        logger.debug("the command failed", exc_info=error)
        status = complain(f"unjam failed: {type(error).__name__}: {excerpt(str(error))} (--debug shows where)")
    if status == 130:
        complain("interrupted")
    sys.exit(status)


def complain(message: str) -> int:
    print(f"unjam: {printable(mask_urls(message))}", file=sys.stderr)
    return 2


def complain_of_usage(message: str) -> int:
    if len(sys.argv) == 1:
        print(message, file=sys.stderr)
        return 2
    for word in sys.argv[1:]:  # The parser quotes what it does not understand.
        message = message.replace(word, mask_word(word))
    return complain(f"{message} See `unjam --help`.")
