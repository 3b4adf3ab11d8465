"""Quartz and Quartz.NET: the tables of the JDBC job store."""

from pathlib import Path

from unjam.schedulers.interface import Declaration

SIGN = "fired_triggers"

QUARTZ = Declaration(
    name="quartz",
    title="Quartz",
    store="sql",
    signs=(f"*.{SIGN}",),
    kinds=Path(__file__).with_name("kinds.toml"),
    scheduler="unjam.schedulers.quartz.scheduler:Quartz",
)
