"""Opens a source's store, asks its schedulers, and has their facts judged."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pkgutil import resolve_name
from queue import SimpleQueue
from threading import Semaphore, Thread
from typing import TYPE_CHECKING, Any, Self

from unjam.base.clock import utcnow
from unjam.base.errors import Refused
from unjam.base.text import Progress, counted, listed, no_progress, non_empty
from unjam.health.judge import Reading, judge
from unjam.health.rules import Rules
from unjam.health.runs import is_stuck
from unjam.model.memory import Memory
from unjam.model.repair import Repair
from unjam.model.report import Job, Report, key_without_system, merged
from unjam.schedulers.interface import Declaration, ScanContext, Scheduler
from unjam.schedulers.registry import declarations, declarations_for, kinds, plugins
from unjam.service.containment import contain, contained
from unjam.service.open_stores import OpenStores
from unjam.service.record import SourceRecord
from unjam.service.scan import Scan, explained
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

    def __init__(self, source: Source, journal: "Journal | None" = None, record: SourceRecord | None = None) -> None:
        self.source, self.journal = source, journal
        self.record = record  # Without one, a scan looks for a watcher's.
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
        return {store_kind(each.url): each for each in (*self._own_stores, self.source.joined) if each}

    @cached_property
    def own_kinds(self) -> list[StoreKind]:
        return [store_kind(each.url) for each in self._own_stores]

    @property
    def _own_stores(self) -> list[Source]:
        return [] if self.source.takes_check_ins else self.source.stores

    @cached_property
    def candidates(self) -> dict[str, Declaration]:
        known = declarations_for(self.source)
        return {each.name: each for each in known if each.store in self.own_kinds or each.other_signs}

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
                    given: Any = self.source, {kind: self.store(kind) for kind in self.places}
                else:
                    given = self.places[declaration.store], self.store(declaration.store)
                scheduler = build(*given, *declaration.arguments)
                if name in plugins().usable:
                    contain(scheduler, name)
            self._schedulers[name] = scheduler
        return self._schedulers[name]

    def written_by(self, system: str, kind: StoreKind | None = None) -> Source:
        """Gives the store that a scheduler writes to. One that uses two names it as `kind`."""
        kind = kind or (self.candidates[system].store if system in self.candidates else None)
        return self.places[kind] if kind in self.places else self.source.stores[0]

    def scan(self, progress: Progress = no_progress, *, watching: bool = False) -> Report:
        """Scans, with what a watcher remembers. It never raises: what went wrong is the source's `error`."""
        return self.scan_with(None, progress, watching=watching)[0]

    def scan_with(
        self, memory: Memory | None, progress: Progress = no_progress, *, watching: bool = False
    ) -> tuple[Report, Memory]:
        """Scans and gives the next memory.

        After a loss it reads again: a booting application may re-add a schedule, and a flush leaves one half read.
        """
        report, after = self._scan_once(memory, progress, watching)
        has_lost = any(known.gone_at == report.scanned_at for known in after.jobs.values())
        has_lost = has_lost or any(store.was_flushed for store in self._stores.values())
        return self._scan_once(memory, progress, watching) if has_lost else (report, after)

    def _scan_once(self, memory: Memory | None, progress: Progress, watching: bool) -> tuple[Report, Memory]:
        try:
            with OpenStores(self.store, progress, watching) as stores:
                scan = Scan(self, stores, memory, ScanContext(progress=progress, watching=watching))
                self.rules, self.record = scan.rules, scan.recall.record
                return judge(scan.reading(), scan.recall.memory, self.source, kinds())
        except Exception as error:  # A fault in unjam must not hide the other sources, or end a watcher.
            self.rules = {}
            return unchecked(self.source, explained(error, self.source), memory), memory or Memory()
        finally:
            self.last_rules = self.rules

    def absences(self) -> tuple[str, ...]:
        own = {name: scheduler.absence() for name, scheduler in self._schedulers.items()}
        unnamed = [each for each in self.candidates.values() if each.looks_for and not own.get(each.name)]
        others = {kind: [each.looks_for for each in unnamed if each.store == kind] for kind in self.own_kinds}
        absences = (self.store(kind).absence(listed(what, len(what), "or")) for kind, what in others.items())
        return non_empty(*own.values(), *absences)

    def extra_run(self, job: Job) -> Repair:
        """Gives the repair that runs a job of the last scan once more, or raises `Refused`. Any thread may ask."""
        if (rules := self.last_rules.get(job.system)) is None:
            raise Refused(f"{self.source.name} cannot be checked, so {job.name} cannot be run from here")
        schedule = rules.schedules.get(job.key) or rules.schedules.get(key_without_system(job.key, job.system))
        if schedule is None:
            raise Refused(f"{job.name} has no schedule to run")
        with contained(job.system):
            repair = rules.extra_run(schedule)
        count, runs = schedule.extra_runs, rules.facts.runs
        hung = next((r for r in runs if r.queue == schedule.queue and r.holds != "record" and is_stuck(r, rules)), None)
        warnings = []
        if count:
            warnings.append(
                f"{counted(count, 'extra run')} of {job.name} {'is' if count == 1 else 'are'} already waiting."
            )
        if hung:
            behind = f"a run of {hung.job} that began {rules.ago(hung.started)} and seems to hang"
            warnings.append(f"Unless a worker is free, it will wait behind {behind}.")
        return dataclasses.replace(repair, stakes=" ".join((*warnings, repair.stakes)))


@contextmanager
def open_sessions(sources: Sequence[Source]) -> Iterator[dict[str, Session]]:
    """Gives a session for each source, by its name."""
    with ExitStack() as stack:
        yield {source.name: stack.enter_context(Session(source)) for source in sources}


def scan_sources(sources: Sequence[Source], progress: Progress = no_progress) -> Report:
    with open_sessions(sources) as sessions:
        return scan_sessions(sessions, progress)


def scan_sessions(sessions: Mapping[str, Session], progress: Progress = no_progress) -> Report:
    """Scans in parallel, so that several silent servers cost one timeout. Daemon threads let Ctrl-C end it."""
    done: SimpleQueue[tuple[str, Report]] = SimpleQueue()
    turns = Semaphore(SOURCES_AT_ONCE)

    def scan_one(name: str, session: Session) -> None:
        report = unchecked(session.source, "its scan ended without a result")
        try:
            with turns:
                report = session.scan(lambda activity: progress(f"{name}: {activity}"))
        except BaseException as error:  # Whatever it is, nobody else would ever put this source's report.
            log.debug("scanning %s", name, exc_info=error)
        done.put((name, report))

    for named in sessions.items():
        Thread(target=scan_one, args=named, daemon=True).start()
    reports = dict(done.get() for _ in sessions)
    return report_on_all([reports[name] for name in sessions], [each.source for each in sessions.values()])


def report_on_all(reports: Sequence[Report], sources: Sequence[Source]) -> Report:
    """Joins the reports of several sources, and notes each `[[ignore]]` that matches nothing in any."""
    report = merged(reports)
    return dataclasses.replace(report, notes=tuple(idle_rules(sources[0].ignore, report)))


def unchecked(source: Source, error: str, memory: Memory | None = None) -> Report:
    return judge(Reading(now=utcnow(), errors=[error]), memory or Memory(), source, kinds())[0]
