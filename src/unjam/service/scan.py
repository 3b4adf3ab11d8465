"""One scan of a source: asks each scheduler that may be there, so that an error costs only its own part."""

import logging
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from unjam.base.clock import utcnow
from unjam.base.errors import ConnectionLost, NothingFound, UnjamError
from unjam.base.text import excerpt, listed
from unjam.base.urls import without_hidden_options
from unjam.health.judge import Reading
from unjam.health.parts import HEALTHY_STORE, Part, part_of
from unjam.health.rules import Rules
from unjam.model.facts import Facts
from unjam.model.memory import Memory
from unjam.model.record import CHECK_INS
from unjam.schedulers.interface import Declaration, ScanContext
from unjam.schedulers.registry import kinds, plugins
from unjam.service.containment import check_facts, check_part, contained, masked_facts, masked_findings
from unjam.service.open_stores import OpenStores
from unjam.service.recall import Recall
from unjam.settings.source import Source
from unjam.stores import StoreKind

if TYPE_CHECKING:
    from unjam.service.session import Session

log = logging.getLogger("unjam")

AMQP_NOTE = "RabbitMQ's queues and workers: unjam does not read them, so the amqp:// URL is not used."


class Scan:
    """One scan of one source. Without a `memory`, it reads the one that a watcher has stored."""

    def __init__(self, session: "Session", stores: OpenStores, memory: Memory | None, context: ScanContext) -> None:
        self.session, self.source, self.stores, self.context = session, session.source, stores, context
        self.recall = Recall(self.source, session.journal, memory, session.record)
        self.rules: dict[str, Rules[Any]] = {}
        self.parts: list[Part] = []
        self.found: list[str] = []
        self.understood: set[StoreKind] = set()

    def reading(self) -> Reading:
        if not self.source.takes_check_ins:
            return self._of_stores()
        if self.recall.problem:  # The state is their only store.
            return Reading(now=utcnow(), errors=[self.recall.problem])
        rules = self.rules[CHECK_INS] = self.recall.checks()
        return Reading(now=rules.now, parts=[part_of(rules, kinds(), CHECK_INS)], notes=self.recall.notes)

    def _of_stores(self) -> Reading:
        session, stores = self.session, self.stores
        own = {kind: session.store(kind) for kind in session.own_kinds if stores.answers(kind)}
        errors = {name: error for name, error in plugins().broken.items() if own}
        lookalikes: list[str] = []
        for declaration in session.candidates.values():
            try:
                if self._may_be_there(declaration):
                    with contained(declaration.name):
                        self._read(declaration)
            except NothingFound as lookalike:
                lookalikes.append(str(lookalike))
            except Exception as error:
                errors[declaration.name] = explained(error, self.source)
                if isinstance(error, ConnectionLost):
                    stores.errors[declaration.store] = error
        silent = [kind for kind in session.own_kinds if kind in stores.errors]
        failed = {*errors, *(n for n, each in session.candidates.items() if any(map(each.signs_in, silent)))}
        problems = [*(explained(stores.errors[kind], self.source) for kind in silent), *errors.values()]
        if not (self.parts or self.found):
            absence = "" if problems else "; ".join((*(lookalikes or session.absences()), *self._queues_elsewhere()))
            return Reading(now=utcnow(), errors=problems, failed=frozenset(failed), absence=absence)
        unknown = [] if problems else [kind for kind in own if kind not in self.understood]
        problems += map(self._holds_nothing, unknown)
        built_in = [rules for name, rules in self.rules.items() if name not in plugins().usable]
        clock = next(reversed([*self.rules.values(), *built_in]), None)
        now, store_notes = clock.now if clock else utcnow(), (note for store in own.values() for note in store.notes)
        amqp_notes = [AMQP_NOTE] * self.source.has_amqp_broker
        return Reading(
            now=now,
            clock_lead=clock.past.clock_lead if clock else timedelta(0),
            parts=self.parts,
            errors=problems,
            failed=frozenset(failed),
            heard_by_name=self.recall.heard_by_name(self.rules.values(), now),
            notes=[*self.recall.notes, *store_notes, *amqp_notes, *(f"{note}." for note in lookalikes)],
            found=self.found,
            generation="".join(store.generation for store in own.values()),
        )

    def _holds_nothing(self, kind: StoreKind) -> str:
        elsewhere = "; ".join(self._queues_elsewhere()) if kind == "redis" else ""
        problem = f"{self.session.places[kind].shown_url} holds nothing that unjam knows"
        return f"{problem}; {elsewhere}" if elsewhere else f"{problem}: correct it, or remove it"

    def _queues_elsewhere(self) -> list[str]:
        """Points to the other databases of its Redis that have queues: a result backend's URL is easily mistaken."""
        redis: Any = self.session.store("redis") if "redis" in self.session.own_kinds else None
        pointers = []
        for each in self.session.candidates.values():
            with suppress(UnjamError):  # It is only a hint.
                if redis and each.queue_signs and (numbers := redis.other_databases_with(each.queue_signs)):
                    where = f"database {listed(list(map(str, numbers)), last_word='or')}"
                    pointers.append(f"{where} has {each.title}'s queues: name it in the URL, as in HOST/{numbers[0]}")
        return pointers

    def _may_be_there(self, declaration: Declaration) -> bool:
        if declaration.other_signs:
            return any(self.stores.shows(declaration, kind) for kind in self.session.own_kinds)
        is_configured = any(self.source.option(option) for option in declaration.options)
        is_there = declaration.is_always_read or is_configured or self.stores.shows(declaration, declaration.store)
        return is_there and self.stores.answers(declaration.store)

    def _read(self, declaration: Declaration) -> None:
        session, stores, name, used = self.session, self.stores, declaration.name, {declaration.store}
        logs = {s.name: s.history for part in self.parts for s in part.facts.schedules if s.is_log}
        names = {part.system: {job.name for job in part.jobs} for part in self.parts}
        context = replace(self.context, logs=logs, listed=names)
        if declaration.other_signs:
            used = {kind for kind in session.places if stores.shows(declaration, kind)}
            if (joined := self.source.joined) and declaration.store in used - set(session.own_kinds):
                self.found.append(f"{declaration.title}, which is reported under {joined.name}")
                self.understood |= used
                return
            context = replace(context, answering=frozenset(filter(stores.answers, session.places)))
        if name in plugins().usable and (problem := kinds().problems.get(declaration.title)):
            raise UnjamError(f"the plug-in {name} cannot be used: {excerpt(problem)}")
        scheduler, began = session.scheduler(name), utcnow()
        if (facts := scheduler.read(context)) is not None:
            self._judge(declaration, facts, began, uses_redis="redis" in used)
            self.understood |= used

    def _judge(self, declaration: Declaration, facts: Facts[Any], began: datetime, *, uses_redis: bool) -> None:
        name, scheduler = declaration.name, self.session.scheduler(declaration.name)
        if is_plugin := name in plugins().usable:
            check_facts(facts)
            facts = masked_facts(facts)
        past = self.recall.past(name, scheduler, facts, clock_lead(facts.now, began))
        if past.record.hearing:
            facts = scheduler.with_hearing(facts, past.record.hearing)
        rules = scheduler.rules(facts, self.source, past)
        redis: Any = self.session.store("redis") if uses_redis else None
        part = part_of(rules, kinds(), name, declaration.title, redis.server.health if redis else HEALTHY_STORE)
        if is_plugin:
            check_part(part)
            part = masked_findings(part)
        self.rules[name] = rules
        self.parts.append(part)


def clock_lead(store_time: datetime, began: datetime) -> timedelta:
    """Gives how far a store's clock is ahead at least. It was read at some time since `began`."""
    return store_time - min(max(store_time, began), utcnow())


def explained(error: Exception, source: Source) -> str:
    log.debug("scanning %s", source.name, exc_info=error)
    if isinstance(error, UnjamError):
        return without_hidden_options(str(error), source.url)
    return f"unjam failed on this store: {type(error).__name__}: {excerpt(str(error))} (--debug shows where)"
