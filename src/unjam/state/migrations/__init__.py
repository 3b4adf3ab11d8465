"""The state's schema, as numbered steps. Each spells out its own tables and formats."""

from unjam.state.migrations import (
    m0001_journal,
    m0002_watching,
    m0003_dialects_and_schemas,
    m0004_incidents,
    m0005_one_shape,
    m0006_runs,
    m0007_work,
)
from unjam.stores.sql.migrations import Migrations

MIGRATIONS = Migrations(
    table="unjam_schema",
    steps=(
        m0001_journal.upgrade,
        m0002_watching.upgrade,
        m0003_dialects_and_schemas.upgrade,
        m0004_incidents.upgrade,
        m0005_one_shape.upgrade,
        m0006_runs.upgrade,
        m0007_work.upgrade,
    ),
    lock=int.from_bytes(b"unjam"),
    too_new="UNJAM_STATE has schema {}, which a newer unjam wrote: upgrade unjam to use it",
)
