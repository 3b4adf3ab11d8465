"""`unjam demo`."""

from typing import Annotated

import typer

from unjam.settings.load import Settings


def demo(
    serve: Annotated[bool, typer.Option("--serve", help="Keep the stores jammed and serve the board on them.")] = False,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="The board's port, with --serve.")] = None,
) -> None:
    """Jam real jobs on throwaway stores, scan them and repair them. Touches nothing of yours."""
    from unjam.demo.stage import jammed_stores
    from unjam.demo.tour import give_tour

    if port is not None and not serve:
        raise typer.BadParameter("--port needs --serve.")
    with jammed_stores() as stage:
        if serve:
            from unjam.board import server

            server.serve(Settings(stage.sources), port=port, allow_repairs=True)
        else:
            give_tour(stage)
