"""BullMQ 4, 5 and 6, Medusa on top of it, and Bull before it.

The model and its rules are here. `redis`, `bull` and `postgres` read and repair the layouts in which it is stored.
"""

from pathlib import Path

from unjam.schedulers.interface import Declaration
from unjam.settings.table import Option

APP_DIR = Option[Path]("app_dir", Path, "A Medusa application, whose src/jobs is compared with Redis.", "DIR")
OWN_TABLE = "dedup_next"  # Of BullMQ's tables, the one whose name no other program would choose.

BULLMQ = Declaration(
    name="bullmq",
    title="BullMQ",
    store="redis",
    # Any one of these may be evicted or not yet written, and other programs' keys end in the same words.
    signs=("*:meta", "*:events", "*:id", "*:stalled-check"),
    is_always_read=True,  # After a flush, its workers' names are all that is left.
    options=(APP_DIR,),
    kinds=Path(__file__).with_name("kinds.toml"),
    scheduler="unjam.schedulers.bullmq.redis.scheduler:BullMQ",
)
BULL = Declaration(
    name="bull",
    title="Bull",
    store="redis",
    signs=("*:id", "*:stalled-check"),
    kinds=Path(__file__).with_name("bull") / "kinds.toml",
    scheduler="unjam.schedulers.bullmq.bull.scheduler:Bull",
)
BULLMQ_ON_POSTGRES = Declaration(
    name="bullmq-postgres",
    title=BULLMQ.title,  # It has the same kinds and advice.
    store="sql",
    signs=(f"*.{OWN_TABLE}",),
    scheduler="unjam.schedulers.bullmq.postgres.scheduler:BullMQOnPostgres",
)
