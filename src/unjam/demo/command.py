"""`unjam demo`."""

from typing import Annotated

import typer
from msgspec.structs import replace

from unjam.service.sources import Settings
from unjam.settings.serve import ServeSettings
from unjam.settings.table import Duration


def demo(
    serve: Annotated[bool, typer.Option("--serve", help="Keep the stores jammed and serve the board on them.")] = False,
    port: Annotated[int | None, typer.Option(min=0, max=65535, metavar="N", help="With --serve, its port.")] = None,
) -> None:
    """Jam real jobs on throwaway stores, scan them and repair them. Touches nothing of yours."""
    from unjam.demo.stage import jammed_stores
    from unjam.demo.tour import give_tour

    if port is not None and not serve:
        raise typer.BadParameter("--port needs --serve.")
    with jammed_stores() as stage:
        if serve:
            from unjam.board import server
            from unjam.demo import backup

            lively = ServeSettings(interval=Duration(seconds=2), allow_repairs=True, ping_key=backup.KEY)
            lively = lively if port is None else replace(lively, port=port)
            settings = Settings((*stage.sources, backup.SOURCE), lively, (backup.SLUG,))
            server.serve(settings, on_start=backup.start_checking_in)
        else:
            give_tour(stage)
