"""Carries out what people order on the board. Each order scans again, and acts only on what its sender saw."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self

from unjam.base.clock import format_duration, utcnow
from unjam.base.errors import Refused
from unjam.base.handles import handle_of
from unjam.base.text import listed
from unjam.model.incident import Incident, Snooze
from unjam.model.report import MAX_IDS, MISSING, Finding, Job, Report
from unjam.service.retrying import Retry, plan_retry
from unjam.service.session import Session
from unjam.state.database import StateError
from unjam.state.decisions import DECISIONS, Retiree
from unjam.state.entry import UNDER_WAY, JournalEntry
from unjam.watch.rounds import SourceWatch

SECONDS_TO_WAIT = 30
LONGEST_SNOOZE = timedelta(days=30)
LONGEST_REASON = 300
MAX_RETRIED = 10_000  # The source's rounds wait while they are queued.
SAME_MOMENT = timedelta(seconds=1)


@dataclass(frozen=True)
class ShownFinding:
    """What a dialog showed of a finding."""

    action: str
    safety: str
    change: str
    since: datetime | None
    ids: tuple[str, ...]
    count: int

    @classmethod
    def of(cls, finding: Finding) -> Self:
        repair = finding.repair
        action, safety, change = (repair.action, repair.safety, repair.change) if repair else ("", "", "")
        return cls(action, safety, handle_of(change), finding.since, tuple(map(handle_of, finding.ids)), finding.count)

    def covers(self, fresh: "ShownFinding") -> bool:
        """Returns whether the fresh repair is the one that was shown. Only a safe one may have become smaller."""
        if fresh.action != self.action or (self.ids and not set(self.ids) & set(fresh.ids)):
            return False
        if fresh.safety == "safe":
            return fresh.change == self.change or (fresh.count < self.count and set(fresh.ids) <= set(self.ids))
        is_newer = fresh.since and self.since and fresh.since - self.since > SAME_MOMENT
        return (fresh.safety, fresh.change) == (self.safety, self.change) and not is_newer


def finding_in(report: Report, finding_id: str) -> Finding | None:
    return next((finding for finding in report.findings if finding.id == finding_id), None)


def retirees(report: Report, finding: Finding) -> Sequence[Finding]:
    """Returns the missing schedules that retiring this finding gives up."""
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
    """Yields a fresh scan, and scans again afterwards so that the board shows the result at once."""
    with session_of(watch):
        report = watch.scan()
        if not watch.view.source.coverage.was_read:
            raise Refused(f"{watch.source.name} cannot be checked, so nothing was changed: {report.sources[0].error}")
        yield report
        watch.ordered_at = utcnow()
        with suppress(StateError):  # The order has been carried out, and its sender must hear that.
            watch.scan()
            watch.review()


def repair(watch: SourceWatch, shown: Sequence[tuple[Finding, ShownFinding]], actor: str) -> list[JournalEntry]:
    """Repairs each finding that is still as it was shown, and returns an entry for each."""
    if any(finding.repair is None for finding, _ in shown):
        raise Refused("This finding no longer has a repair. Nothing was changed.")
    with turn_at(watch) as report:
        current, repairer, entries = {finding.id: finding for finding in report.findings}, watch.repairer(actor), []
        for finding, seen in shown:
            fresh = current.get(finding.id)
            if fresh and fresh.repair and seen.covers(ShownFinding.of(fresh)):
                entries.append(repairer.apply(fresh))
            else:
                why = "The finding has changed since it was shown: look again." if fresh else "The finding has gone."
                entries.append(repairer.skip(finding, why))
    return entries


def fingerprint_of_repairs(findings: Sequence[Finding]) -> str:
    repairs = (
        (f.id, f.repair.safety, f.repair.change, f.repair.safety == "safe" or f.ids) for f in findings if f.repair
    )
    return handle_of(sorted(repairs))


def last_extra_run(watch: SourceWatch, job: Job) -> JournalEntry | None:
    """Returns the entry of a job's last extra run. The store forgets a quick run at once, and the journal does not."""
    entries = watch.journal.latest(MAX_IDS, action="run-now", job_key=job.key, address=watch.source.reach)
    return next((entry for entry in entries if entry.count or entry.outcome == UNDER_WAY), None)


def run_now(
    watch: SourceWatch, shown: Job, seen_status: str, seen_extra_runs: int, seen_entry: int, actor: str
) -> JournalEntry:
    with turn_at(watch) as report:
        job = next((job for job in report.jobs if (job.source, job.key) == (shown.source, shown.key)), None)
        if job is None:
            raise Refused(f"{shown.name} no longer has a schedule. Nothing was run.")
        if (ordered := last_extra_run(watch, job)) and ordered.id > seen_entry:
            raise Refused(f"{ordered.actor} has queued an extra run of {job.name} meanwhile. Nothing more was queued.")
        if job.status != seen_status and job.status in ("running", "stuck"):
            raise Refused(f"{job.name} has started a run meanwhile. Nothing more was queued.")
        if job.extra_runs > seen_extra_runs:
            raise Refused(f"Someone has queued an extra run of {job.name} meanwhile. Nothing more was queued.")
        return watch.repairer(actor).run_now(job)


def undo(watch: SourceWatch, entry_id: int, actor: str) -> JournalEntry:
    """Undoes a repair, a retirement or a snooze. The last two work while the store is down."""
    done = watch.journal.entry(entry_id)
    if done is None or done.action not in DECISIONS:
        with turn_at(watch):
            return watch.repairer(actor).undo(entry_id)
    entry = watch.decisions.take_back(done, actor)
    if done.action == "retire":
        with suppress(Refused, StateError), session_of(watch):
            watch.scan()
    watch.read_snoozes()
    return entry


def retire(watch: SourceWatch, shown: Finding, seen: str, actor: str) -> JournalEntry:
    """Stops expecting missing schedules, if they still have the `fingerprint` that the dialog showed."""
    with turn_at(watch) as report:
        gone = retirees(report, shown)
        if not gone or fingerprint(gone) != seen:
            raise Refused("The missing schedules have changed since they were shown. Nothing was retired.")
        jobs = [Retiree(handle_of(finding.job_key), finding.label or "", finding.queue) for finding in gone]
        names = tuple(finding.job or "" for finding in gone[:MAX_IDS])
        about = {name: getattr(shown, name) for name in ("kind", "queue", "job", "job_key")}
        entry = decision(watch, actor, "retire", f"Retire {listed([job.name for job in jobs])}", ids=names, **about)
        return watch.decisions.retire(entry, watch.store, list({job.job: job for job in jobs}.values()))


def snooze(watch: SourceWatch, subject: Incident | Job, length: timedelta, reason: str, actor: str) -> JournalEntry:
    """Stops the alerts of an incident, or of any fault of one job, for a time. It works while the store is down."""
    reason = " ".join(reason.split())
    if not timedelta(0) < length <= LONGEST_SNOOZE:
        raise Refused(f"A snooze can last up to {format_duration(LONGEST_SNOOZE)}. For longer, use [[ignore]].")
    if not 0 < len(reason) <= LONGEST_REASON:
        raise Refused(f"A snooze needs a reason, of up to {LONGEST_REASON} characters.")
    about: dict[str, Any]
    if isinstance(subject, Job):
        name, work, incident = subject.label, frozenset([subject.key]), ""
        about = {"queue": subject.queue, "job": subject.name, "job_key": subject.key}
    elif subject.ended:
        raise Refused("This incident has ended, so there is nothing to snooze.")
    else:
        name, work, incident = listed(subject.subjects), frozenset(f.work for f in subject.faults.values()), subject.id
        about = {key: getattr(subject.first, key) for key in ("queue", "job", "job_key") if len(subject.causes) == 1}
        about["kind"] = subject.kind
    entry = decision(watch, actor, "snooze", f"Snooze {name} for {format_duration(length)}: {reason}", **about)
    now, until = entry.at, entry.at + length
    order = Snooze(subject=name, work=work, incident=incident, reason=reason, actor=actor, at=now, until=until)
    entry = watch.decisions.snooze(entry, watch.store, order)
    watch.read_snoozes()
    return entry


def decision(watch: SourceWatch, actor: str, action: str, change: str, **about: Any) -> JournalEntry:
    source = watch.source
    about |= {"source": source.name, "url": source.shown_url, "address": source.address}
    return JournalEntry(at=utcnow(), actor=actor, system="", action=action, change=change, **about)


def fingerprint(findings: Sequence[Finding]) -> str:
    return handle_of(sorted(finding.id for finding in findings))


@dataclass(frozen=True)
class ShownRetry:
    count: int
    newest: int  # When the last of them failed, in ms.
    findings: str  # Their fingerprint.

    @classmethod
    def of(cls, retries: Sequence[Retry], findings: Sequence[Finding]) -> Self:
        times = [at for retry in retries for at in retry.failed_at.values()]
        return cls(len(times), max(times), fingerprint(findings))


def failed_jobs(watch: SourceWatch, findings: Sequence[Finding]) -> list[Retry]:
    """Returns the failed jobs of these findings by queue. Raises `Refused` if none can be retried."""
    with session_of(watch) as session:
        if any(finding.system not in session.rules for finding in findings):
            raise Refused(f"{watch.source.name} cannot be checked, so nothing can be retried.")
        retries = plan_retry(session, findings=findings, limit=MAX_RETRIED)
    if not any(retry.failed_at for retry in retries):
        why = listed([why for retry in retries for why in retry.left_out]) or "none of them is left"
        raise Refused(f"These failed jobs cannot be retried: {why}.")
    return retries


def stakes_of_retries(retries: Sequence[Retry]) -> str:
    risks = sum((retry.risks for retry in retries), Counter[str]())
    return replace(retries[0], risks=risks, wait=max(retry.wait for retry in retries)).stakes


def retry(watch: SourceWatch, findings: Sequence[Finding], seen: ShownRetry, actor: str) -> list[JournalEntry]:
    """Retries the jobs that had failed when the dialog was shown, and returns an entry for each queue."""
    if fingerprint(findings) != seen.findings:
        raise Refused("The failed jobs have changed since they were shown. Nothing was retried; look again.")
    with turn_at(watch):
        readable = [finding for finding in findings if finding.system in watch.session.rules]
        planned = plan_retry(watch.session, findings=readable, limit=min(seen.count, MAX_RETRIED)) if readable else []
        shown = (replace(r, failed_at={id: at for id, at in r.failed_at.items() if at <= seen.newest}) for r in planned)
        entries = [watch.repairer(actor).retry(each) for each in shown if each.failed_at]
    if not entries:
        raise Refused("The jobs that were shown have since been retried or removed. Nothing was retried.")
    return entries
