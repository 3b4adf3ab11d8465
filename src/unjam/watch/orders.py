"""What people order on the board. Each order scans afresh, and acts only on what its sender saw."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from unjam import repairing
from unjam.clock import utcnow
from unjam.errors import Refused
from unjam.repairing.making import new_entry, wording
from unjam.report import MOST_IDS, Finding, Job, Report
from unjam.scanning import Session
from unjam.state.database import StateError
from unjam.state.entry import Entry
from unjam.text import listed
from unjam.watch.handles import handle_of
from unjam.watch.missing import MISSING
from unjam.watch.rounds import SourceWatch

SECONDS_TO_WAIT = 30
SAME_MOMENT = timedelta(seconds=1)


@dataclass(frozen=True, kw_only=True)
class Sight:
    """What a dialog showed of a finding."""

    action: str
    safety: str
    change: str
    since: datetime | None
    ids: tuple[str, ...]

    @classmethod
    def of(cls, finding: Finding) -> Self:
        repair = finding.repair
        action, safety, change = (repair.action, repair.safety, repair.change) if repair else ("", "", "")
        ids = tuple(map(handle_of, finding.ids))
        return cls(action=action, safety=safety, change=handle_of(change), since=finding.since, ids=ids)

    def covers(self, fresh: "Sight") -> bool:
        """A safe repair may have grown. One that needs confirming must be the same order, about the same episode."""
        if fresh.action != self.action or (self.ids and not set(self.ids) & set(fresh.ids)):
            return False
        if fresh.safety == "safe":
            return True
        is_newer = fresh.since and self.since and fresh.since - self.since > SAME_MOMENT
        return (fresh.safety, fresh.change) == (self.safety, self.change) and not is_newer


def finding_in(report: Report, finding_id: str) -> Finding | None:
    return next((finding for finding in report.findings if finding.id == finding_id), None)


def job_in(report: Report, handle: str) -> Job | None:
    return next((job for job in report.jobs if handle_of(job.source, job.key) == handle), None)


def retirees(report: Report, finding: Finding) -> Sequence[Finding]:
    """The missing schedules that retiring this finding gives up."""
    return [f for f in report.findings if f.kind == MISSING and f.job_key and finding.id in (f.id, f.caused_by)]


@contextmanager
def session_of(watch: SourceWatch) -> Iterator[Session]:
    if not watch.lock.acquire(timeout=SECONDS_TO_WAIT):
        raise Refused(f"{watch.source.name} is still being scanned. Nothing was changed; try again.")
    try:
        yield watch.session
    finally:
        watch.lock.release()


@contextmanager
def turn_at(watch: SourceWatch) -> Iterator[Report]:
    """Gives a fresh scan, and scans again afterwards so that the board shows the result at once."""
    with session_of(watch):
        report = watch.look()
        if not watch.view.is_reachable:
            raise Refused(f"{watch.source.name} cannot be checked, so nothing was changed: {report.sources[0].error}")
        yield report
        watch.ordered_at = utcnow()
        with suppress(StateError):  # The order has been carried out, and its sender must hear that.
            watch.look()


def repair(watch: SourceWatch, shown: Finding, seen: Sight, actor: str) -> Entry:
    with turn_at(watch) as report:
        fresh = finding_in(report, shown.id)
        if fresh and fresh.repair and seen.covers(Sight.of(fresh)):
            return repairing.apply(watch.session, watch.journal, fresh, actor)
        if shown.repair is None:
            raise Refused("This finding no longer has a repair. Nothing was changed.")
        detail = "The finding has changed since it was shown: look again." if fresh else "The finding has gone."
        about = {name: getattr(shown, name) for name in ("kind", "queue", "job", "job_key", "ids")}
        entry = new_entry(watch.session, actor, **about, **wording(shown.repair), outcome="skipped", detail=detail)
        return watch.journal.begin(entry)


def run_now(watch: SourceWatch, shown: Job, seen_status: str, actor: str) -> Entry:
    with turn_at(watch) as report:
        job = job_in(report, handle_of(shown.source, shown.key))
        if job is None:
            raise Refused(f"{shown.name} no longer has a schedule. Nothing was run.")
        if job.status != seen_status and job.status in ("running", "stuck"):
            raise Refused(f"{job.name} has started a run meanwhile. Nothing more was queued.")
        return repairing.run_now(watch.session, watch.journal, job, actor)


def undo(watch: SourceWatch, entry_id: int, actor: str) -> Entry:
    with turn_at(watch):
        return repairing.undo(watch.session, watch.journal, entry_id, actor)


def retire(watch: SourceWatch, shown: Finding, seen: str, actor: str) -> Entry:
    """Writes to unjam's state alone. `seen` is the `roll_call` that the dialog showed."""
    with turn_at(watch) as report:
        gone = retirees(report, shown)
        if not gone or roll_call(gone) != seen:
            raise Refused("What is missing has changed since it was shown. Nothing was retired.")
        names = [finding.job or "" for finding in gone]
        about = {name: getattr(shown, name) for name in ("kind", "queue", "job", "job_key")}
        order = {"system": "", "action": "retire", "change": f"Retire {listed(names)}", "ids": tuple(names[:MOST_IDS])}
        entry = watch.journal.begin(new_entry(watch.session, actor, **about, **order))
        watch.history.retire({handle_of(finding.job_key) for finding in gone})
        return watch.journal.finish(entry.id, "retired")


def roll_call(findings: Sequence[Finding]) -> str:
    return handle_of(sorted(finding.id for finding in findings))
