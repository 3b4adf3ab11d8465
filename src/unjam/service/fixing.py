"""Scan, plan, apply, and scan again to see what that fixed."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from unjam.base.clock import is_later, latest
from unjam.base.errors import UnjamError
from unjam.base.text import Progress, no_progress
from unjam.health.summary import recovery_of
from unjam.model.facts import Queue
from unjam.model.report import Finding, Report
from unjam.schedulers.registry import kinds
from unjam.service.planning import Plan, plan
from unjam.service.recovery import settle_sessions
from unjam.service.repairing import Repairer
from unjam.service.session import Session, open_sessions, scan_sessions
from unjam.settings.source import Source
from unjam.state.database import existing_state, open_state
from unjam.state.entry import JournalEntry
from unjam.state.journal import open_journal

# Workers need a moment to start what a repair gave them.
PAUSES_BEFORE_SCANNING_AGAIN = (0.3, 1.5)


@dataclass(frozen=True)
class FixResult:
    settled: list[JournalEntry]  # Earlier ones that had been interrupted.
    before: Report
    plan: Plan
    entries: dict[str, JournalEntry]  # By finding id.
    after: Report
    awaited: frozenset[str] = frozenset()  # The findings whose work the application was not seen to start.

    @property
    def fixed(self) -> list[Finding]:
        """The findings that the repairs ended. Those of a source in which nothing was changed do not count."""
        changed = {entry.source for entry in self.entries.values() if entry.count}
        return [f for f in self.gone if f.source in changed and not self.awaited & {f.id, f.caused_by}]

    @property
    def released(self) -> list[Finding]:
        """The findings whose work is free to run, and has not yet. Their repair's `afterwards` says when it will."""
        return [finding for finding in self.gone if finding.id in self.awaited]

    @cached_property
    def gone(self) -> list[Finding]:
        """The findings that are gone, unless the source cannot be checked now or the job is still stopped that way."""
        errors = {source.name: source.error for source in self.before.sources}
        checked = {source.name for source in self.after.sources if source.error in (None, errors.get(source.name))}
        left = {finding.id for finding in self.after.findings}
        stopped = {
            (f.source, f.queue, f.job, f.kind) for f in self.after.findings if f.job and f.severity == "critical"
        }
        gone = (f for f in self.before.findings if f.source in checked and f.id not in left)
        return [f for f in gone if (f.source, f.queue, f.job, f.kind) not in stopped]


def fix(
    sources: Sequence[Source],
    *,
    apply: bool,
    also: Sequence[str] = (),
    only: Sequence[str] = (),
    jobs: Sequence[str] = (),
    actor: str = "",
    pauses: Sequence[float] = PAUSES_BEFORE_SCANNING_AGAIN,
    progress: Progress = no_progress,
    on_entry: Callable[[JournalEntry], None] = lambda entry: None,
) -> FixResult:
    """Makes the safe repairs and those that `also` names or, without `apply`, only plans them."""
    only = [kinds().named(word).name for word in only]
    with open_sessions(sources) as sessions:
        settled = []
        with suppress(UnjamError):  # A journal that cannot be used stops the first repair, and not a scan.
            if apply and existing_state():
                open_state().dispose()  # Migrates it, so that the scan finds the earlier repairs at today's address.
            settled = settle_sessions(list(sessions.values()))
        before = after = scan_sessions(sessions, progress)
        planned, entries = plan(before, also, only, jobs), {}
        if apply and planned.steps:
            with open_journal() as journal:
                concerned = {finding.source for finding in planned.steps}
                repairers = {name: Repairer(sessions[name], journal, actor, progress) for name in concerned}
                for finding in planned.steps:
                    entries[finding.id] = repairers[finding.source].apply(finding)
                    on_entry(entries[finding.id])

        repaired = {finding_id for finding_id, entry in entries.items() if entry.is_applied}
        lingering = repaired | {finding.id for finding in before.findings if finding.caused_by in repaired}
        for pause in pauses if entries else ():
            time.sleep(pause)
            after = scan_sessions(sessions, progress)
            if not any(finding.needs_attention and finding.id in lingering for finding in after.findings):
                break
    began = {source.name: source.now or before.scanned_at for source in before.sources}
    handed_over = (f for f in planned.steps if f.id in entries and entries[f.id].count and entries[f.id].afterwards)
    awaited = frozenset(f.id for f in handed_over if not has_run_since(f, sessions[f.source], began[f.source]))
    return FixResult(settled, before, planned, entries, after, awaited)


def has_run_since(finding: Finding, session: Session, since: datetime) -> bool:
    """Whether the last scan shows that the finding's schedule, or else its queue, has started or ended a run."""
    rules = session.rules.get(finding.system)
    if rules is None:
        return False
    if schedule := rules.schedules.get(finding.job_key):
        summary = rules.summary(schedule)
        return bool(recovery_of(summary, since)) or is_later(summary.last_error_at, since)
    queue = rules.queues.get(finding.queue_key)
    if queue is None or any(work.id in finding.ids for work in queue.due):
        return False
    starts = (run.started for run in rules.facts.runs if run.queue == queue.key)
    return is_later(latest(queue.last_moved if isinstance(queue, Queue) else None, *starts), since)
