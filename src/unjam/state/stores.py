"""Under which handle the history of each source is filed."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import Engine, inspect, select

from unjam.base.handles import handle_of
from unjam.settings.source import Source
from unjam.state.database import transaction
from unjam.state.history_tables import stores
from unjam.state.migrations import claim_histories


def store_handles(engine: Engine, sources: Sequence[Source]) -> list[str]:
    """Each source's own handle, unless it has taken over a history that has another."""
    handles = source_handles(sources)
    with transaction(engine) as connection:
        claim_histories(connection, sources, handles)
        claimed = {row.source: row.store for row in connection.execute(select(stores))}
    return [claimed.get(handle, handle) for handle in handles]


def source_handles(sources: Sequence[Source]) -> list[str]:
    """A source that is narrowed has a memory of its own, in which the queues that it leaves out are not missing."""
    handles = [handle_of(source.address, sorted(source.queues), sorted(source.prefixes)) for source in sources]
    counts = Counter(handles)
    return [h if counts[h] == 1 else handle_of(h, source.name) for h, source in zip(handles, sources, strict=True)]


def watched_handle(engine: Engine, source: Source) -> str | None:
    """Only reads. None where no watcher of this release has used the state, so that it may have an older shape."""
    with transaction(engine) as connection:
        if not inspect(connection).has_table(stores.name):
            return None
        (handle,) = source_handles([source])
        return connection.scalar(select(stores.c.store).filter_by(source=handle)) or handle
