"""Offers the tools through the official SDK."""

import logging
from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from unjam.base.errors import UnjamError
from unjam.base.masking import without_secrets
from unjam.base.text import excerpt, listed
from unjam.mcp.answers import NOTICE
from unjam.mcp.bounds import MAX_ITEMS, visible
from unjam.mcp.tools import Tools
from unjam.settings.source import Source

LONGEST_ERROR = 2000
READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
WRITES = ToolAnnotations(read_only_hint=False, destructive_hint=True, idempotent_hint=False, open_world_hint=False)

log = logging.getLogger("unjam")


def server_for(sources: tuple[Source, ...], *, allow_repairs: bool) -> MCPServer:
    tools = Tools(sources, allow_repairs=allow_repairs)
    repairs = (
        "`repair` makes one step of `plan`. Ask the user before one whose safety is `confirm`."
        if allow_repairs
        else "This server is read-only: a person makes repairs with `unjam fix`."
    )
    names = listed(list(tools.sources), MAX_ITEMS)
    instructions = (
        f"unjam says which scheduled jobs have stopped, and why. Its sources are {names}. "
        f"Start with `scan`, then `show` a finding. {repairs} {NOTICE}"
    )
    server = MCPServer("unjam", instructions=instructions, version=version("unjam"), log_level=None)
    for tool in (tools.scan, tools.jobs, tools.show, tools.explain, tools.incidents, tools.plan, tools.log):
        server.add_tool(with_plain_errors(tool), annotations=READS)
    for writing in (tools.repair, tools.undo) if allow_repairs else ():
        server.add_tool(with_plain_errors(writing), annotations=WRITES)
    return server


def with_plain_errors(tool: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a tool's errors one line without passwords. That may quote a store, so it gets the notice too."""

    @wraps(tool)
    def run(**arguments: Any) -> Any:
        try:
            return tool(**arguments)
        except Exception as error:
            log.debug("the tool %s failed", tool.__name__, exc_info=error)
            is_known = isinstance(error, UnjamError)
            said = str(error) if is_known else f"unjam failed: {type(error).__name__}: {excerpt(str(error))}"
            raise ToolError(f"{visible(without_secrets(said))[:LONGEST_ERROR]}\n{NOTICE}") from None

    return run
