"""Under which handle the history of each source is filed."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import Engine, inspect, select

from unjam.base.handles import handle_of
from unjam.settings.source import Source
from unjam.state.database import transaction
from unjam.state.migrations.former_addresses import former_handles
from unjam.state.migrations.records import edit_records
from unjam.state.tables import stores


def store_handles(engine: Engine, sources: Sequence[Source]) -> list[str]:
    """Returns each source's own handle, or that of the history that it had under an older formula.

    Such a history keeps its handle, since the ids of its incidents are digests of that.
    """
    handles = source_handles(sources)
    with transaction(engine) as connection:
        claims = {row.store: row.source for row in connection.execute(select(stores))}
        for source, handle, former in zip(sources, handles, former_handles(sources), strict=True):
            store = next((each for each in former if each in claims and claims[each] is None), None)
            if store and handle not in claims.values():
                claims[store] = handle
                connection.execute(stores.update().filter_by(store=store, source=None).values(source=handle))
                for row, incident in edit_records(connection, "incidents", "id"):
                    if row["store"] == store:
                        incident["address"] = source.address
        claimed = {row.source: row.store for row in connection.execute(select(stores))}
    return [claimed.get(handle, handle) for handle in handles]


def source_handles(sources: Sequence[Source]) -> list[str]:
    """Returns a handle for each source. Filters are part of it, so that queues they leave out are not missing."""
    handles = [handle_of(source.address, sorted(source.queues), sorted(source.prefixes)) for source in sources]
    counts = Counter(handles)
    return [h if counts[h] == 1 else handle_of(h, source.name) for h, source in zip(handles, sources, strict=True)]


def watched_handle(engine: Engine, source: Source) -> str | None:
    """Returns the source's handle without writing, or None if no watcher of this release has used the state."""
    with transaction(engine) as connection:
        if not inspect(connection).has_table(stores.name):
            return None
        (handle,) = source_handles([source])
        return connection.scalar(select(stores.c.store).filter_by(source=handle)) or handle
