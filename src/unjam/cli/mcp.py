"""`unjam mcp`."""

import signal
from importlib.util import find_spec
from typing import Annotated

import typer

from unjam.base.errors import UnjamError
from unjam.cli.sources import takes_sources
from unjam.service.sources import Settings
from unjam.stores import store_kind

AllowRepairs = Annotated[bool, typer.Option("--allow-repairs", help="Let the agent make the repairs of its plan.")]


@takes_sources
def mcp(settings: Settings, allow_repairs: AllowRepairs = False) -> None:
    """Serve these sources to an agent, by the Model Context Protocol over stdio. Read-only by default."""
    if not find_spec("mcp"):
        raise UnjamError("the MCP SDK is not installed: pip install 'unjam[mcp]'")
    if len(settings.sources) == 1 and not settings.sources[0].takes_check_ins:
        # With a mistyped name it could only ever answer with that mistake.
        store_kind(settings.sources[0].url)
    from unjam.mcp.server import server_for

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Otherwise the SDK's read of stdin holds up Ctrl-C.
    server_for(settings.sources, allow_repairs=allow_repairs).run()
