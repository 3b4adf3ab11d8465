"""Run logs: tables in which jobs record their runs, the guard's among them."""

from pathlib import Path

from unjam.schedulers.interface import Declaration
from unjam.schedulers.runlog.run_table import RunTable
from unjam.settings.table import Option

RUN_TABLES = Option[tuple[RunTable, ...]]("run_tables", tuple[RunTable, ...])

RUN_LOGS = Declaration(
    name="runlog",
    title="run logs",
    store="sql",
    signs=("pipelinelog", "joblastrun"),
    options=(RUN_TABLES,),
    kinds=Path(__file__).with_name("kinds.toml"),
    scheduler="unjam.schedulers.runlog.scheduler:RunLogs",
)
GUARD = Declaration(
    name="guard",
    title="the guard",
    store="sql",
    signs=("unjam_guard_version",),
    kinds=Path(__file__).with_name("guard_kinds.toml"),
    scheduler="unjam.schedulers.runlog.scheduler:GuardedJobs",
)
