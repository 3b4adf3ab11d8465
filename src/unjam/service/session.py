"""Opens a source's store, asks its schedulers, and has their facts judged."""

import dataclasses
import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pkgutil import resolve_name
from queue import SimpleQueue
from threading import Semaphore, Thread
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from unjam.base.clock import utcnow
from unjam.base.errors import ConnectionLost, NothingFound, Refused, UnjamError
from unjam.base.text import Progress, counted, excerpt, listed, no_progress, non_empty
from unjam.base.urls import without_hidden_options
from unjam.health.deadlines import with_known_misses
from unjam.health.judge import Part, judge, report_on
from unjam.health.rules import Rules
from unjam.model.facts import Facts
from unjam.model.repair import Repair
from unjam.model.report import Job, Report, SourceReport, merged
from unjam.schedulers.interface import Declaration, ScanContext, Scheduler
from unjam.schedulers.registry import declarations, kinds, plugins
from unjam.service.containment import blamed_on, check_facts, check_part, contain, masked_facts, masked_findings
from unjam.service.open_stores import OpenStores
from unjam.service.past_repairs import from_journal
from unjam.settings.ignore import idle_rules
from unjam.settings.source import Source
from unjam.stores import StoreKind, store_kind

if TYPE_CHECKING:
    from unjam.state.journal import Journal
    from unjam.stores.redis.store import RedisStore
    from unjam.stores.sql.store import SqlStore

SOURCES_AT_ONCE = 16

log = logging.getLogger("unjam")


class Session:
    """One source and its schedulers, kept from a scan to its repairs or from round to round. Not thread-safe."""

    def __init__(self, source: Source, journal: "Journal | None" = None) -> None:
        self.source, self.journal = source, journal
        self._owing: dict[str, dict[str, Job]] = {}
        self.rules: dict[str, Rules[Any]] = {}  # Of the last scan, by scheduler.
        self.last_rules = self.rules  # Of the last scan that has ended, which any thread may read.
        self._schedulers: dict[str, Scheduler[Any, Any]] = {}
        self._stores: dict[StoreKind, RedisStore | SqlStore] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for scheduler in self._schedulers.values():
            scheduler.close()

    @cached_property
    def places(self) -> dict[StoreKind, Source]:
        """Its own stores, and the one that it is joined with."""
        return {store_kind(each.url): each for each in (*self.source.stores, self.source.joined) if each}

    @cached_property
    def own_kinds(self) -> list[StoreKind]:
        return [store_kind(each.url) for each in self.source.stores]

    @property
    def candidates(self) -> dict[str, Declaration]:
        return {each.name: each for each in declarations() if each.store in self.own_kinds or each.other_signs}

    def store(self, kind: StoreKind) -> "RedisStore | SqlStore":
        if kind not in self._stores:
            place, signs = self.places[kind], [sign for each in declarations() for sign in each.signs_in(kind)]
            if kind == "redis":
                from unjam.stores.redis.store import RedisStore

                self._stores[kind] = RedisStore(place.url, place.prefixes, signs)
            else:
                from unjam.stores.sql.store import SqlStore

                self._stores[kind] = SqlStore(place.url, place.schema, signs)
        return self._stores[kind]

    def scheduler(self, name: str) -> Scheduler[Any, Any]:
        if name not in self.candidates:
            raise Refused(f"no scheduler named {name} is installed for this store")
        if name not in self._schedulers:
            declaration = self.candidates[name]
            with contained(name):
                build = resolve_name(declaration.scheduler)
                if declaration.other_signs:
                    scheduler = build(self.source, {kind: self.store(kind) for kind in self.places})
                else:
                    scheduler = build(self.places[declaration.store], self.store(declaration.store))
                if name in plugins().usable:
                    contain(scheduler, name)
            self._schedulers[name] = scheduler
        return self._schedulers[name]

    def written_by(self, system: str, kind: StoreKind | None = None) -> Source:
        """The store that a scheduler writes to. One that spans two says which."""
        kind = kind or (self.candidates[system].store if system in self.candidates else None)
        return self.places[kind] if kind in self.places else self.source.stores[0]

    def scan(self, progress: Progress = no_progress, *, watching: bool = False) -> Report:
        """Never raises: what went wrong is the source's `error`."""
        self.rules = {}
        try:
            with OpenStores(self.store, progress, watching) as stores:
                return self._scan(stores, progress, watching)
        except Exception as error:  # A fault in unjam must not hide the other sources, or end a watcher.
            return unchecked(self.source, self._explained(error))
        finally:
            self.last_rules = self.rules

    def _scan(self, stores: OpenStores, progress: Progress, watching: bool) -> Report:
        parts: list[Part] = []
        own = [self.store(kind) for kind in self.own_kinds if stores.answers(kind)]
        errors = [self._explained(error) for error in stores.errors.values()]
        failed_plugins = dict(plugins().broken) if own else {}
        lookalikes: list[str] = []
        for declaration in self.candidates.values():
            logs = {s.name: s.history for part in parts for s in part.facts.schedules if s.is_log}
            try:
                if self._may_be_there(declaration, stores):
                    context = ScanContext(progress=progress, watching=watching, logs=logs)
                    with contained(declaration.name):
                        parts += self._part(declaration, context, stores)
            except NothingFound as lookalike:
                lookalikes.append(str(lookalike))
            except Exception as error:  # It costs this scheduler's part alone.
                if declaration.name in plugins().usable:
                    failed_plugins[declaration.name] = self._explained(error)
                else:
                    errors.append(self._explained(error))
                if isinstance(error, ConnectionLost):
                    stores.errors[declaration.store] = error
        problem = "; ".join(dict.fromkeys([*errors, *failed_plugins.values()])) or None
        if parts:
            notes = [*(note for store in own for note in store.notes), *(f"{lookalike}." for lookalike in lookalikes)]
            built_in = [rules.now for name, rules in self.rules.items() if name not in plugins().usable]
            now, unread = [parts[-1].facts.now, *built_in][-1], () if errors else failed_plugins.keys()
            return report_on(self.source, parts, kinds(), now, notes=notes, error=problem, unread_plugins=unread)
        if problem:
            return unchecked(self.source, problem)
        absence = "; ".join(lookalikes or self._absences())
        if self.source.expect:
            return report_on(self.source, [], kinds(), utcnow(), notes=[absence])
        return unchecked(self.source, absence, is_empty=True)

    def _may_be_there(self, declaration: Declaration, stores: OpenStores) -> bool:
        if declaration.other_signs:
            return any(stores.shows(declaration, kind) for kind in self.own_kinds)
        is_configured = any(self.source.option(option) for option in declaration.options)
        is_there = declaration.is_always_read or is_configured or stores.shows(declaration, declaration.store)
        return is_there and stores.answers(declaration.store)

    def _part(self, declaration: Declaration, context: ScanContext, stores: OpenStores) -> list[Part]:
        if declaration.other_signs:
            joined = self.source.joined
            if joined and declaration.store not in self.own_kinds and stores.shows(declaration, declaration.store):
                checked = [f"{declaration.title}, which is reported under {joined.name}"]
                return [Part(Facts(now=utcnow(), checked=checked, extra=None), [], [], [])]
            context = dataclasses.replace(context, answering=frozenset(filter(stores.answers, self.places)))
        is_plugin = declaration.name in plugins().usable
        if is_plugin and (problem := kinds().problems.get(declaration.title)):
            raise UnjamError(f"the plug-in {declaration.name} cannot be used: {excerpt(problem)}")
        scheduler = self.scheduler(declaration.name)
        facts: Facts[Any] | None = scheduler.read(context)
        if facts is None:
            return []
        if is_plugin:
            check_facts(facts)
            facts = masked_facts(facts)
        facts = replace(facts, **from_journal(facts, declaration.name, scheduler.source, self.journal))
        facts = with_known_misses(facts, self._owing.get(declaration.name, {}))
        rules = scheduler.rules(facts, self.source)
        part = judge(rules, kinds(), declaration.name, declaration.title)
        if is_plugin:
            check_part(part)
            part = masked_findings(part)
        self.rules[declaration.name] = rules
        self._owing[declaration.name] = {job.key: job for job in part.jobs if job.owed_since}
        return [part]

    def _absences(self) -> tuple[str, ...]:
        own = {name: scheduler.absence() for name, scheduler in self._schedulers.items()}
        unsaid = [each for each in self.candidates.values() if each.looks_for and not own.get(each.name)]
        others = {kind: [each.looks_for for each in unsaid if each.store == kind] for kind in self.own_kinds}
        absences = (self.store(kind).absence(listed(what, len(what), "or")) for kind, what in others.items() if what)
        return non_empty(*own.values(), *absences)

    def _explained(self, error: Exception) -> str:
        log.debug("scanning %s", self.source.name, exc_info=error)
        if isinstance(error, UnjamError):
            return without_hidden_options(str(error), self.source.url)
        return f"unjam failed on this store: {type(error).__name__}: {excerpt(str(error))} (--debug shows where)"

    def extra_run(self, job: Job) -> Repair:
        """The repair that runs a job of the last scan once more, or `Refused`."""
        schedules = self.rules[job.system].schedules if job.system in self.rules else {}
        schedule = schedules.get(job.key) or schedules.get(job.key.removesuffix(f" ({job.system})"))
        if schedule is None:
            raise Refused(f"{job.name} has no schedule to run")
        with contained(job.system):
            repair = self.rules[job.system].extra_run(schedule)
        if count := schedule.extra_runs:
            waiting = f"{counted(count, 'extra run')} of {job.name} {'is' if count == 1 else 'are'} already waiting."
            return dataclasses.replace(repair, stakes=f"{waiting} {repair.stakes}")
        return repair


def contained(scheduler: str) -> AbstractContextManager[None]:
    return blamed_on(scheduler) if scheduler in plugins().usable else nullcontext()


def scan_sources(sources: Sequence[Source], progress: Progress = no_progress) -> Report:
    sessions = [Session(source) for source in sources]
    try:
        return scan_sessions(sessions, progress)
    finally:
        for session in sessions:
            session.close()


def scan_sessions(sessions: Sequence[Session], progress: Progress = no_progress) -> Report:
    """Side by side, so that several silent servers cost one timeout. The threads are daemons for Ctrl-C's sake."""
    done: SimpleQueue[tuple[int, Report]] = SimpleQueue()
    turns = Semaphore(SOURCES_AT_ONCE)

    def scan_one(number: int, session: Session) -> None:
        report = unchecked(session.source, "its scan ended without a result")
        try:
            with turns:
                report = session.scan(lambda activity: progress(f"{session.source.name}: {activity}"))
        except BaseException as error:  # Whatever it is, nobody else would ever put this source's report.
            log.debug("scanning %s", session.source.name, exc_info=error)
        done.put((number, report))

    for numbered in enumerate(sessions):
        Thread(target=scan_one, args=numbered, daemon=True).start()
    reports = dict(done.get() for _ in sessions)
    return report_on_all([reports[number] for number in range(len(sessions))], [each.source for each in sessions])


def report_on_all(reports: Sequence[Report], sources: Sequence[Source]) -> Report:
    """One report on several sources. Only here does it show that an `[[ignore]]` matches nothing in any."""
    report = merged(reports)
    return dataclasses.replace(report, notes=tuple(idle_rules(sources[0].ignore, report)))


def unchecked(source: Source, error: str, *, is_empty: bool = False) -> Report:
    result = SourceReport(name=source.name, url=source.shown_url, error=error, is_empty=is_empty)
    return Report(scanned_at=utcnow(), sources=(result,))
