"""Journal, write, record. What a store refuses or fails to do is the entry's outcome, and is not raised.

A `StateError` is raised: without the journal nothing more is written.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from unjam.clock import utcnow
from unjam.errors import Refused, UnjamError
from unjam.report import Finding, Job, Repair
from unjam.scanning import Session
from unjam.state.database import StateError
from unjam.state.entry import UNDER_WAY, Entry
from unjam.state.journal import Journal
from unjam.system import Result, say_nothing
from unjam.text import excerpt

Progress = Callable[[str], None]
MOST_REASONS = 5


def apply(session: Session, journal: Journal, finding: Finding, actor: str, progress: Progress = say_nothing) -> Entry:
    if finding.repair is None:
        raise Refused(f"{finding.kind} {finding.id} has no repair")
    about = {name: getattr(finding, name) for name in ("kind", "queue", "job", "job_key", "ids")}
    entry = journal.begin(new_entry(session, actor, **about, **wording(finding.repair)))
    return carry_out(journal, entry, writes(session, journal, entry, finding.repair), finding.repair.outcome, progress)


def run_now(session: Session, journal: Journal, job: Job, actor: str) -> Entry:
    """`job` is from the session's last scan."""
    about = {"queue": job.queue, "job": job.name, "job_key": job.key}
    try:
        if job.system not in session.systems:
            raise Refused(f"{job.name} has no schedule to run")
        repair = session.systems[job.system].extra_run(job)
    except UnjamError as error:
        order = {"system": job.system, "action": "run-now", "change": f"Run {job.name} once more"}
        outcome = "refused" if isinstance(error, Refused) else "failed"
        return journal.begin(new_entry(session, actor, **about, **order, outcome=outcome, detail=sentence(str(error))))
    entry = journal.begin(new_entry(session, actor, **about, **wording(repair)))
    return carry_out(journal, entry, writes(session, journal, entry, repair), repair.outcome)


def undo(session: Session, journal: Journal, entry_id: int, actor: str, progress: Progress = say_nothing) -> Entry:
    """May be run again, to finish one that was cut short or to try what was left."""
    settle(session, journal)
    done = journal.entry(entry_id)
    if done is None:
        raise UnjamError(f"the journal has no entry {entry_id}; `unjam log` lists them")
    about = {name: getattr(done, name) for name in ("system", "kind", "queue", "job", "job_key", "ids")}
    order = {"action": "undo", "change": f"Undo entry {done.id} ({done.action})", "undoes": done.id}
    entry = journal.begin(new_entry(session, actor, **about, **order))

    def restorations() -> Iterator[Result]:
        if obstacle := obstacle_to_undoing(done, session.source.address):
            raise Refused(obstacle)
        for batch in journal.batches_of(done.id, pending=False):
            result = session.systems[done.system].undo(batch.change, batch.in_force)
            journal.record_undo(batch, entry.id, result.made)
            yield result

    return carry_out(journal, entry, restorations(), "undone", progress, if_none_made="refused")


def settle(session: Session, journal: Journal) -> list[Entry]:
    """Closes this store's entries that were cut short, from what it shows. If it cannot be read, they wait."""
    settled = []
    for entry in journal.unsettled(address=session.source.address):
        try:
            for batch in journal.batches_of(entry.id, pending=True):
                journal.record(batch, session.systems[entry.system].settle(batch.change).made, is_inferred=True)
        except StateError:
            raise
        except UnjamError:
            continue
        if entry.outcome == UNDER_WAY:
            settled.append(journal.finish(entry.id, "interrupted", "Its process ended before it was done."))
        else:
            settled.append(journal.finish(entry.id, entry.outcome, entry.detail))
    return settled


def obstacle_to_undoing(entry: Entry, address: str) -> str | None:
    if entry.address != address:
        return f"it was made on another store: {entry.address}, not {address}"
    if entry.outcome == UNDER_WAY:
        return "it is still under way, or the store cannot be asked how it ended"
    if entry.undoes:
        return "it is itself an undo; `unjam fix` makes the repair again"
    if entry.undone_by:
        return f"entry {entry.undone_by} has already undone it"
    if not entry.count:
        return "it is not known to have changed anything"
    if entry.is_pruned:
        return "its archive has been pruned"
    return None if entry.can_undo else "it changed nothing that can be put back"


def new_entry(session: Session, actor: str, **fields: Any) -> Entry:
    source = session.source
    return Entry(at=utcnow(), actor=actor, source=source.name, url=source.shown_url, address=source.address, **fields)


def wording(repair: Repair) -> dict[str, str]:
    return {name: getattr(repair, name) for name in ("system", "action", "change", "afterwards")}


def writes(session: Session, journal: Journal, entry: Entry, repair: Repair) -> Iterator[Result]:
    system = session.systems[repair.system]
    for change in system.changes(repair):
        batch = journal.stage(entry.id, change)
        try:
            result = system.make(change)
        except Refused:
            journal.record(batch, ())
            raise
        # After any other error the batch stays pending: its write may still be on its way.
        journal.record(batch, result.made)
        yield result


def carry_out(
    journal: Journal,
    entry: Entry,
    results: Iterator[Result],
    success: str,
    progress: Progress = say_nothing,
    if_none_made: str = "skipped",
) -> Entry:
    made = 0
    left: Counter[str] = Counter()
    examples: dict[str, str] = {}
    try:
        for result in results:
            made += len(result.made)
            left.update(result.left.values())
            examples = {reason: record_id for record_id, reason in result.left.items()} | examples
            progress(f"{entry.action}: {made:,} done")
    except StateError as error:
        with suppress(StateError):
            journal.finish(entry.id, "failed", sentence(str(error)))
        raise
    except UnjamError as error:
        outcome = "refused" if isinstance(error, Refused) and not made else "failed"
        return journal.finish(entry.id, outcome, sentence(str(error)))
    except BaseException as error:
        is_fault = isinstance(error, Exception) and not isinstance(error, BrokenPipeError)
        with suppress(StateError):
            journal.finish(entry.id, "failed" if is_fault else "interrupted", excerpt(repr(error)) if is_fault else "")
        raise
    detail = " ".join(
        f"Left {examples[reason]}{f' and {count - 1:,} more' if count > 1 else ''}: {reason.rstrip('.')}."
        for reason, count in left.most_common(MOST_REASONS)
    )
    if made:
        return journal.finish(entry.id, "partial" if left else success, detail)
    return journal.finish(entry.id, if_none_made, detail or "Nothing was left to change.")


def sentence(message: str) -> str:
    """A first word with more than letters in it is a name, whose case must stay."""
    return message[:1].upper() + message[1:] if message.partition(" ")[0].isalpha() else message
