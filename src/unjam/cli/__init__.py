"""The command line."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from unjam.errors import UnjamError
from unjam.text import printable
from unjam.urls import mask, mask_urls

# Each is the function of that name in the module of that name.
COMMANDS = ("scan", "fix", "run_now", "log", "undo", "explain", "classify", "serve", "demo")


def application(first_word: str) -> typer.Typer:
    """Loads only the command that is asked for, so that `scan` does not wait for SQL and web libraries."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(unjam)
    for name in [name for name in COMMANDS if name.replace("_", "-") == first_word] or COMMANDS:
        app.command()(getattr(import_module(f"unjam.cli.{name}"), name))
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


def main() -> None:
    # Collecting the libraries' objects, as they load and at exit, would take a quarter of a short command's time.
    atexit.register(gc.freeze)
    first_word = "".join(sys.argv[1:2])
    if first_word != "serve":  # Its memory would creep between rarer collections.
        gc.set_threshold(20_000)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = application(first_word)(prog_name="unjam", standalone_mode=False)
        sys.stdout.flush()
    except UnjamError as error:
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
        message = message.replace(word, mask(word))
    return complain(f"{message} See `unjam --help`.")
