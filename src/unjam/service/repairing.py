"""Makes repairs through the journal. What a store refuses or fails to do is the entry's outcome, and is not raised.

A `StateError` is raised: without the journal nothing more is written.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from unjam.base.clock import is_later, utcnow
from unjam.base.errors import NotNeeded, Refused, UnjamError
from unjam.base.text import Progress, excerpt, no_progress
from unjam.model.repair import Change, Repair, Result
from unjam.model.report import Finding, Job
from unjam.schedulers.interface import Scheduler
from unjam.service.recall import repaired_records
from unjam.service.retrying import JOBS_PER_SECOND, Retry, paced
from unjam.service.session import Session
from unjam.state.database import StateError, open_state
from unjam.state.entry import UNDER_WAY, JournalEntry
from unjam.state.journal import Batch, Journal
from unjam.state.process import local_actor

T = TypeVar("T")

MAX_REASONS = 5

log = logging.getLogger("unjam")


class Repairer:
    """Changes one session's store in someone's name. It first settles what a killed process left there."""

    def __init__(
        self, session: Session, journal: Journal | None = None, actor: str = "", progress: Progress = no_progress
    ) -> None:
        self.session, self.journal = session, journal or Journal(open_state())
        self.actor, self.progress = actor or local_actor(), progress
        self.settled = self._settle(session.source.address)

    def apply(self, finding: Finding) -> JournalEntry:
        """Makes the repair of a finding from the session's last scan."""
        if finding.repair is None:
            raise Refused(f"{finding.kind} {finding.id} has no repair")
        if self._was_repaired_since_scan(finding):
            return self.skip(finding, "Someone else has repaired it since the scan.")
        return self._make(finding.repair, about(finding))

    def skip(self, finding: Finding, why: str) -> JournalEntry:
        """Journals that a repair was ordered and not tried."""
        assert finding.repair
        return self.begin(**about(finding), **wording(finding.repair), outcome="skipped", detail=why)

    def run_now(self, job: Job) -> JournalEntry:
        """Queues an extra run of a job from the session's last scan."""
        subject = {"system": job.system, "queue": job.queue, "job": job.name, "job_key": job.key}
        try:
            repair = self.session.extra_run(job)
        except Refused as refusal:
            order = {"action": "run-now", "change": f"Run {job.name} once more"}
            return self.begin(**subject, **order, outcome="refused", detail=sentence(str(refusal)))
        return self._make(repair, subject)

    def retry(self, retry: Retry, per_second: int = JOBS_PER_SECOND) -> JournalEntry:
        """Queues the failed jobs of a retry that was planned on the session's last scan."""
        job, *others = retry.jobs
        subject = {"system": retry.system, "queue": retry.queue, "job": None if others else job}
        entry = self.begin(**subject, action="retry", change=retry.change, afterwards=retry.wait)

        def changes(scheduler: Scheduler[Any, Any]) -> Iterator[Change]:
            for jobs in paced(retry.failed_at, per_second):
                yield from scheduler.retries(self.session.rules[retry.system], retry.queue_key, jobs)

        return self._carry_out(entry, self._writes(entry, changes), "queued")

    def undo(self, entry_id: int) -> JournalEntry:
        """Undoes an entry. It may be run again, to finish an interrupted undo or to try what was left."""
        done = self.journal.entry(entry_id)
        if done is None:
            raise UnjamError(f"the journal has no entry {entry_id}; `unjam log` lists them")
        store = next((kind for kind, place in self.session.places.items() if place.address == done.address), None)
        order = f"Undo entry {done.id} ({done.action})"
        entry = self.begin(**about(done), store=store, action="undo", change=order, undoes=done.id)

        return self._carry_out(entry, self._restorations(done, entry), "undone", if_none_applied="refused")

    def begin(self, **fields: Any) -> JournalEntry:
        """Starts an entry with the address of the store that it writes to, so that one URL is enough to undo it."""
        written = self.session.written_by(fields.get("system", ""), fields.pop("store", None))
        fields |= {"source": self.session.source.name, "url": written.shown_url, "address": written.address}
        return self.journal.begin(JournalEntry(at=utcnow(), actor=self.actor, **fields))

    def _restorations(self, done: JournalEntry, undo: JournalEntry) -> Iterator[Result]:
        journal, address = self.journal, self.session.source.address
        if done.address != address:
            if not self._has_moved_here(done):
                raise Refused(f"it was made on another store: {done.address}, and nothing shows its data at {address}")
            self._settle(done.address, only=done.id)
            done = journal.entry(done.id) or done
        if obstacle := obstacle_to_undoing(done):
            raise Refused(obstacle)
        scheduler = self.session.scheduler(done.system)
        for batch in journal.batches_of(done.id, pending=False):
            note = journal.stage_undo(batch, undo.id)
            try:
                result = unless_damaged(scheduler.undo, batch.change, batch.in_force)
            except Refused:
                journal.record_undo(batch, undo.id, note, ())
                raise
            result = result or Result(skipped=dict.fromkeys(batch.in_force, "its archive in the journal is damaged"))
            yield Result(journal.record_undo(batch, undo.id, note, result.applied), result.skipped)

    def _has_moved_here(self, done: JournalEntry) -> bool:
        """Whether this store, at another address, holds the data that the entry changed: after a failover."""
        batches = (batch for pending in (False, True) for batch in self.journal.batches_of(done.id, pending=pending))
        batch = next((batch for batch in batches if batch.change.archive), None)
        if batch is None or done.undoes or done.system not in self.session.candidates:
            return False
        return bool(unless_damaged(self.session.scheduler(done.system).holds_data_of, batch.change))

    def _settle(self, address: str, only: int | None = None) -> list[JournalEntry]:
        """Closes the entries that were interrupted, from what the store shows. If it cannot be read, they wait."""
        journal, settled = self.journal, []
        for entry in (entry for entry in journal.unsettled(address=address) if only in (None, entry.id)):
            try:
                for batch in journal.batches_of(entry.id, pending=True):
                    self._settle_batch(entry, batch)
            except StateError:
                raise
            except UnjamError:
                continue
            if entry.outcome == UNDER_WAY:
                settled.append(journal.finish(entry.id, "interrupted", "Its process ended before it was done."))
            else:
                settled.append(journal.finish(entry.id, entry.outcome, entry.detail))
        return settled

    def _settle_batch(self, entry: JournalEntry, batch: Batch) -> None:
        was_applied = self.session.scheduler(entry.system).was_applied
        if entry.undoes and (undone := self.journal.batch_undone_by(batch)):
            left = unless_damaged(was_applied, undone.change)
            self.journal.record_undo(
                undone, entry.id, batch.id, [*{*undone.in_force} - {*left.applied}] if left else ()
            )
        else:
            result = unless_damaged(was_applied, batch.change) or Result()
            self.journal.record(batch, result.applied, is_inferred=True)

    def _was_repaired_since_scan(self, finding: Finding) -> bool:
        """Whether the journal has a newer repair of its records. In some stores, a repaired row looks as it did."""
        rules = self.session.rules.get(finding.system)
        if rules is None:
            return False
        now = dict(
            repaired_records(rules.facts, finding.system, self.session.source, self.journal, rules.past.clock_lead)
        )
        return any(is_later(now.get(record_id), rules.past.records.get(record_id)) for record_id in finding.ids)

    def _make(self, repair: Repair, subject: dict[str, Any]) -> JournalEntry:
        entry = self.begin(**subject, **wording(repair))
        return self._carry_out(entry, self._writes(entry, lambda scheduler: scheduler.changes(repair)), repair.outcome)

    def _writes(
        self, entry: JournalEntry, changes: Callable[[Scheduler[Any, Any]], Iterator[Change]]
    ) -> Iterator[Result]:
        scheduler = self.session.scheduler(entry.system)
        for change in changes(scheduler):
            batch = self.journal.stage(entry.id, change)
            try:
                result = scheduler.apply(change)
            except Refused:
                self.journal.record(batch, ())
                raise
            # After any other error the batch stays pending: its write may still be on its way.
            self.journal.record(batch, result.applied)
            yield result

    def _carry_out(
        self, entry: JournalEntry, results: Iterator[Result], success: str, if_none_applied: str = "skipped"
    ) -> JournalEntry:
        journal, applied = self.journal, 0
        skipped: Counter[str] = Counter()
        examples: dict[str, str] = {}
        try:
            for result in results:
                applied += len(result.applied)
                skipped.update(result.skipped.values())
                examples = {reason: record_id for record_id, reason in result.skipped.items()} | examples
                self.progress(f"{entry.action}: {applied:,} done")
        except StateError as error:
            with suppress(StateError):
                journal.finish(entry.id, "failed", sentence(str(error)))
            raise
        except NotNeeded as reason:
            return journal.finish(entry.id, "partial" if applied else "skipped", sentence(str(reason)))
        except UnjamError as error:
            log.debug("%s on %s", entry.action, entry.source, exc_info=error)
            outcome = "refused" if isinstance(error, Refused) and not applied else "failed"
            return journal.finish(entry.id, outcome, sentence(str(error)))
        except BaseException as error:
            is_fault = isinstance(error, Exception) and not isinstance(error, BrokenPipeError)
            with suppress(StateError):
                journal.finish(entry.id, *(("failed", excerpt(repr(error))) if is_fault else ("interrupted", "")))
            raise
        detail = " ".join(
            f"Left {examples[reason]}{f' and {count - 1:,} more' if count > 1 else ''}: {reason.rstrip('.')}."
            for reason, count in skipped.most_common(MAX_REASONS)
        )
        if applied:
            return journal.finish(entry.id, "partial" if skipped else success, detail)
        return journal.finish(entry.id, if_none_applied, detail or "Nothing was left to change.")


def unless_damaged(use: Callable[..., T], change: Change, *more: Any) -> T | None:
    """Calls `use` with the change. Returns None if the archive does not hold what its scheduler put there."""
    try:
        return use(change, *more) if change.archive else None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        log.debug("reading an archive", exc_info=error)
        return None


def obstacle_to_undoing(entry: JournalEntry) -> str | None:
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


def about(record: Finding | JournalEntry) -> dict[str, Any]:
    return {name: getattr(record, name) for name in ("system", "kind", "queue", "job", "job_key", "ids")}


def wording(repair: Repair) -> dict[str, Any]:
    return {name: getattr(repair, name) for name in ("action", "change", "afterwards", "store")}


def sentence(message: str) -> str:
    """Capitalises a message, unless its first word has more than letters in it and so is a name."""
    return message[:1].upper() + message[1:] if message.partition(" ")[0].isalpha() else message
