"""The journal's tables as they are today. Their history is in `migrations`."""

from sqlalchemy import Boolean, Column, Integer, LargeBinary, MetaData, Table

from unjam.state.columns import Ids, Moment, Words

schema = MetaData()

entries = Table(
    "unjam_entries",
    schema,
    Column("id", Integer, primary_key=True),
    Column("at", Moment),
    *(Column(name, Words) for name in ("actor", "source", "url", "address", "system", "kind", "queue", "job")),
    *(Column(name, Words) for name in ("job_key", "action", "change", "afterwards", "outcome", "detail")),
    Column("count", Integer),
    Column("ids", Ids),
    Column("undoes", Integer),
    Column("undone_by", Integer),
    Column("can_undo", Boolean),
    Column("is_pruned", Boolean),
    # The process that is making it, and its last sign of life.
    Column("host", Words),
    Column("pid", Integer),
    Column("seen_at", Moment),
)

batches = Table(
    "unjam_batches",
    schema,
    Column("id", Integer, primary_key=True),
    Column("entry_id", Integer),
    Column("is_pending", Boolean),  # Journalled, and not known to have been made or not.
    Column("ids", Ids),
    Column("in_force", Ids),  # Those that were changed and have not been put back.
)

archives = Table(
    "unjam_archives",
    schema,
    Column("batch_id", Integer, primary_key=True),
    Column("archive", LargeBinary),  # `Change.archive` as MessagePack.
)
