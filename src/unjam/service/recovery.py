"""Finds the way back from a journal entry to its store, and settles what a killed process left."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from unjam.base import urls
from unjam.base.address import address_of
from unjam.base.errors import UnjamError
from unjam.base.text import Progress, no_progress
from unjam.service.repairing import Repairer
from unjam.service.session import Session
from unjam.service.sources import load_settings
from unjam.settings.source import Source
from unjam.state.database import existing_state, open_state
from unjam.state.decisions import DECISIONS, Decisions
from unjam.state.entry import JournalEntry
from unjam.state.journal import Journal
from unjam.state.process import local_actor


def source_of(
    entry: JournalEntry, url: str | None = None, config: Path | None = None, service_key: Path | None = None
) -> Source:
    """Finds an entry's source: the given one, else a configured one, else its URL if that needs no password."""
    if url or service_key:
        given = load_settings([url] if url else (), config, service_key=service_key).sources[0]
        return given if entry.address in given.addresses else with_schema_of(entry, given)
    for source in known_sources(entry, config):
        if entry.address in (found := with_schema_of(entry, source)).addresses:
            return found
    raise UnjamError(f"the journal keeps no passwords: give the URL of {entry.url}, as in `unjam undo {entry.id} URL`")


def known_sources(entry: JournalEntry, config: Path | None) -> Iterator[Source]:
    with suppress(*([] if config else [UnjamError])):
        yield from load_settings((), config).sources
    if urls.scheme_of(entry.url) == "sqlite":  # Its URL may be relative to another folder.
        yield Source(name=entry.source, url=f"sqlite:///{entry.address}")
    elif urls.MASK not in entry.url:
        yield Source(name=entry.source, url=entry.url)


def with_schema_of(entry: JournalEntry, source: Source) -> Source:
    schema = entry.address.removeprefix(f"{address_of(entry.url).without_schema}/")
    is_named = address_of(source.url, source.schema).schema
    return source if is_named or schema == entry.address else replace(source, schema=schema)


def unsettled_entries() -> list[JournalEntry]:
    """Gives the interrupted entries. Only if there are any is the state migrated, to update their addresses."""
    engine = existing_state()
    return Journal(open_state()).unsettled() if engine and Journal(engine).unsettled() else []


def settle_sessions(sessions: Sequence[Session]) -> list[JournalEntry]:
    addresses = {entry.address for entry in unsettled_entries()}
    concerned = [session for session in sessions if addresses.intersection(session.source.addresses)]
    return [entry for session in concerned for entry in Repairer(session).settled]


def settle_everywhere(config: Path | None) -> None:
    """Settles the interrupted entries of every store that can be found and reached."""
    for entry in {entry.address: entry for entry in unsettled_entries()}.values():
        with suppress(UnjamError), Session(source_of(entry, config=config)) as session:
            Repairer(session)


def undo(
    entry_id: int,
    url: str | None = None,
    config: Path | None = None,
    service_key: Path | None = None,
    progress: Progress = no_progress,
) -> JournalEntry:
    """Undoes an entry in the store that it was made on."""
    journal = Journal(open_state()) if existing_state() else None
    done = journal.entry(entry_id) if journal else None
    if done is None:
        raise UnjamError(f"the journal has no entry {entry_id}; `unjam log` lists them")
    if journal and done.action in DECISIONS:
        return Decisions(journal).take_back(done, local_actor())
    with Session(source_of(done, url, config, service_key)) as session:
        return Repairer(session, journal, progress=progress).undo(entry_id)
