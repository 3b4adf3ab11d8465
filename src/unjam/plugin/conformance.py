"""Checks, for a plug-in's own tests, of the rules that every scheduler must follow. They raise `AssertionError`."""

import json
import subprocess
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

import hiredis
import msgspec

from unjam.base.clock import as_duration
from unjam.health.parts import part_of
from unjam.health.rules import Rules
from unjam.model.detail import JobQuery
from unjam.model.kinds import Catalogue
from unjam.model.repair import Change
from unjam.model.report import Finding, Report
from unjam.schedulers.interface import Declaration, Scheduler
from unjam.schedulers.registry import declarations, kinds, plugins
from unjam.service.containment import check_facts, check_part, check_unique
from unjam.service.session import Session
from unjam.service.sources import load_settings
from unjam.settings.source import Source
from unjam.stores.redis.connection import Connection
from unjam.stores.redis.pipeline import Node, Pipeline, Request
from unjam.stores.sql.store import SqlStore

__all__ = ["check_declarations", "check_store"]

LIST_MODULES = "import sys, unjam.schedulers.registry as r; r.declarations(); print(*sys.modules)"
HEAVY = ("sqlalchemy", "redis")
GENERAL_KINDS = Catalogue({})
SCRIPTS = (b"eval", b"evalsha", b"fcall")


def check_declarations(*names: str) -> None:
    """Checks that each is installed, that its kinds can be read, and that it is imported only when it is needed."""
    loaded = subprocess.run([sys.executable, "-c", LIST_MODULES], capture_output=True, text=True, check=True)
    for declaration in map(installed, names):
        problem = kinds().problems.get(declaration.title)
        require(not problem, f"{declaration.name}: {problem}")
        require(issubclass(resolve_name(declaration.scheduler), Scheduler), f"{declaration.scheduler} is no Scheduler")
        for module in (declaration.scheduler.partition(":")[0], *HEAVY):
            require(module not in loaded.stdout.split(), f"every scan imports {module}: keep it from the Declaration")


def check_store(
    name: str, *urls: str, finds: Collection[str] = (), private: Collection[str] = (), **settings: Any
) -> Report:
    """Scans a throwaway store, and makes and undoes every repair that is offered. Returns the first scan's report.

    `finds` are all the kinds that must be reported as a warning or critical, and `private` are texts in its jobs'
    payloads. `settings` are a source's keys, such as `grace="1s"`, or `config`. Nothing else may act on a repair.
    """
    declaration = installed(name)
    for key in settings.keys() & {"grace", "max_runtime", "deadline", "lag"}:
        settings[key] = as_duration(settings[key])
    sources = load_settings(urls, **settings).sources
    source = next((each for each in sources if declaration.store in Session(each).own_kinds), sources[0])
    with Session(source) as session:
        with nothing_written(session):
            report, again = scanned(session, name), scanned(session, name, watching=True)
            rules = session.rules[name]
            for schedule in rules.facts.schedules:
                query = JobQuery(name=schedule.name, schedule=schedule.key, queue=schedule.queue)
                list(session.scheduler(name).past_runs(rules.facts, query))
        found = {finding.kind for finding in alarms_in(report, name)}
        require(found == set(finds), f"it finds {sorted(found)}, and should find {sorted(finds)}")
        require(identities(report, name) == identities(again, name), "keys or ids differ from one scan to the next")
        shown = json.dumps(report.to_json(), ensure_ascii=False)
        require(not any(text in shown for text in private), "the report shows a job's payload")
        check_rules(rules, declaration, type(session.scheduler(name)))
    for finding in report.findings:
        if finding.system == name and finding.repair:
            check_repair(source, finding)
    return report


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def installed(name: str) -> Declaration:
    require(name not in plugins().broken, plugins().broken.get(name, ""))
    by_name = {declaration.name: declaration for declaration in declarations()}
    require(name in by_name, f"no installed package has the entry point {name} in the group unjam.schedulers")
    return by_name[name]


def scanned(session: Session, name: str, *, watching: bool = False) -> Report:
    report = session.scan(watching=watching)
    require(not report.sources[0].error, f"the scan failed: {report.sources[0].error}")
    require(name in session.rules, f"{name} was not found in the store")
    return report


def alarms_in(report: Report, name: str) -> list[Finding]:
    return [finding for finding in report.findings if finding.system == name and finding.needs_attention]


def identities(report: Report, name: str) -> tuple[set[str], set[str]]:
    return {job.key for job in report.jobs if job.system == name}, {finding.id for finding in alarms_in(report, name)}


@contextmanager
def nothing_written(session: Session) -> Iterator[None]:
    """Checks that the block sends Redis no write, and opens no SQL connection that can write."""
    sent, ask = hiredis.Reader(), Pipeline.ask_packed

    def recording(pipeline: Pipeline, node: Node, packed: bytes, count: int, optional: bool) -> Request:
        sent.feed(packed)
        return ask(pipeline, node, packed, count, optional)

    with patch.object(Pipeline, "ask_packed", recording):
        yield
    for kind, place in session.places.items():
        if isinstance(store := session.store(kind), SqlStore):
            require("writer" not in vars(store.database), "a scan opened a connection for writing")
            continue
        commands = list(iter(sent.gets, False))
        names = {b"|".join(command[:words]).lower() for command in commands for words in (1, 2)}
        with Connection(place.url) as connection:
            (table,) = connection.call(("COMMAND", "INFO", *names))
        writes = sorted(entry[0].decode() for entry in table if entry and (b"write" in entry[2] or entry[0] in SCRIPTS))
        require(not writes, f"a scan sent what a read-only user may not: {', '.join(writes)}")


def check_rules(rules: Rules[Any], declaration: Declaration, scheduler: type[Scheduler[Any, Any]]) -> None:
    facts = rules.facts
    first, second = (part_of(scheduler.rules(facts, rules.source), kinds(), declaration.name) for _ in range(2))
    try:
        check_facts(facts)
        check_part(first)
        check_unique("findings, which need a scope, have the id", (finding.id for finding in rules.own_findings()))
        msgspec.to_builtins(facts.extra, str_keys=True)
    except (TypeError, ValueError, msgspec.ValidationError) as error:
        raise AssertionError(f"its facts or findings are malformed: {error}") from None
    require(first.findings == second.findings, "its rules judge the same facts differently a second time")
    for finding in rules.own_findings():
        is_own = finding.kind not in GENERAL_KINDS and not finding.caused_by
        require(is_own, f"{finding.kind}: general findings and causes are the core's, so report their facts")
    keys = {None, *(job.key for job in first.jobs)}
    for finding in first.findings:
        require(finding.job_key in keys, f"{finding.kind} is about {finding.job_key}, which is no schedule's key")
        if finding.repair and finding.repair.safety == "safe":
            require(kinds()[finding.kind].has_safe_repair, f"{finding.kind} has a safe repair, and its kind denies it")


def check_repair(source: Source, wanted: Finding) -> None:
    """Checks that the repair is made only once, and that a later process can verify and undo it from the journal."""
    name, changes = wanted.system, []
    with Session(source) as session, Session(source) as later:
        finding = next((finding for finding in scanned(session, name).findings if finding.id == wanted.id), None)
        if finding is None or finding.repair is None:
            return  # An earlier repair that has no undo has fixed it.
        scheduler, other, action = session.scheduler(name), later.scheduler(name), finding.repair.action
        for change in scheduler.changes(finding.repair):
            kept = journalled(change)
            is_reversible = kept.archive.get("reversible", True)
            require(not is_reversible or not other.was_applied(kept).applied, f"{action} seems made before it is")
            applied = scheduler.apply(change).applied
            require(applied, f"{action} changed nothing")
            if is_reversible:
                require(set(other.was_applied(kept).applied) == set(applied), f"{action} does not seem made once it is")
                require(not scheduler.apply(change).applied, f"{action} is made twice: it checks no precondition")
            changes.append((kept, applied))
        require(changes, f"{action} has no change to make")
        if all(kept.archive.get("reversible", True) for kept, _ in changes):
            check_undo(other, changes, action)
            is_back = any(
                (each.id, each.count) == (finding.id, finding.count) for each in scanned(later, name).findings
            )
            require(is_back, f"the undo of {action} does not bring back what was there")


def check_undo(scheduler: Scheduler[Any, Any], changes: Sequence[tuple[Change, Sequence[str]]], action: str) -> None:
    for change, ids in reversed(changes):
        require(set(scheduler.undo(change, ids).applied) == set(ids), f"{action} cannot be undone")
        scheduler.undo(change, ids)  # As after an interrupted undo. It must do no harm.


def journalled(change: Change) -> Change:
    try:
        return replace(change, archive=msgspec.msgpack.decode(msgspec.msgpack.encode(change.archive)))
    except TypeError as error:
        raise AssertionError(f"the journal cannot keep a change's archive: {error}") from None
