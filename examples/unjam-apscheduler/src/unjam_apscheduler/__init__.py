"""APScheduler 3's SQL job store. Every scan imports this module, so it only declares."""

from pathlib import Path

from unjam.plugin import Declaration, Option

SIGN = "apscheduler_jobs"
TABLE = Option[str]("apscheduler_table", str, "APScheduler's tablename, if not its default.", "NAME")

APSCHEDULER = Declaration(
    name="apscheduler",
    title="APScheduler",
    store="sql",
    signs=(SIGN,),
    looks_for=f"APScheduler job store ({SIGN})",
    options=(TABLE,),
    kinds=Path(__file__).with_name("kinds.toml"),
    scheduler="unjam_apscheduler.scheduler:APScheduler",
)
