"""SAP CAP (Node.js): the queue table `cds.outbox.Messages`, which holds its schedules and its queued messages."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from unjam.schedulers.interface import Declaration
from unjam.settings.table import Option

OUTBOX = "cds_outbox_Messages"
ATTEMPTS = Option[int]("max_attempts", Annotated[int, Meta(ge=1)], "CAP's maxAttempts, if not its default.", "N")

CAP = Declaration(
    name="cap",
    title="SAP CAP",
    store="sql",
    signs=(OUTBOX.lower(),),
    options=(ATTEMPTS,),
    kinds=Path(__file__).with_name("kinds.toml"),
    scheduler="unjam.schedulers.cap.scheduler:Cap",
)
