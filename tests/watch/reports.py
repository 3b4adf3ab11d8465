"""Reports made by hand, for the decisions that need no store."""

from datetime import UTC, datetime, timedelta

from unjam.base.clock import utcnow
from unjam.cron import Cadence
from unjam.health.judge import Reading, judge
from unjam.health.parts import Part
from unjam.model.facts import Facts, Queue
from unjam.model.repair import Repair
from unjam.model.report import Coverage, Finding, Job, Report, SourceReport, worst_first
from unjam.schedulers.registry import kinds
from unjam.service.recall import with_repairs
from unjam.settings.source import Source
from unjam.state.entry import JournalEntry

NOON = datetime(2026, 1, 5, 12, tzinfo=UTC)
MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)
SHOP = Source(name="shop", url="redis://127.0.0.1:1")


def job(name, **fields):
    usual = {"source": "shop", "queue": "cron", "key": f"cron:{name}", "system": "bullmq"}
    return Job(name=name, **(usual | {"cadence": Cadence(every=10 * MINUTE)} | fields))


def finding(kind="stuck-active", severity="critical", job="feed", **fields):
    usual = {"source": "shop", "system": "bullmq", "queue": "cron", "summary": f"{job} has stopped"}
    return Finding(kind=kind, severity=severity, job=job, **(usual | fields))


def failure(job, error, severity="critical", **fields):
    return finding("exhausted-retries", severity, job, evidence={"failed_reason": error}, **fields)


def repair(safety="safe", **fields):
    usual = {"action": "free-ids", "change": "Free 1 id", "stakes": "None to speak of."}
    return Repair(safety=safety, **(usual | fields))


def entry(at, **fields):
    where = {"source": "shop", "url": SHOP.url, "address": SHOP.address, "system": "bullmq", "queue": "cron"}
    what = {"kind": "blocked-job-id", "job": "feed", "action": "free-ids", "change": "Free 1 id", "count": 1}
    return JournalEntry(at=at, **(where | what | {"actor": "auto-fix", "outcome": "repaired"} | fields))


def report(*parts, now=NOON, coverage=None, **source):
    """`coverage` are the fields of `Coverage` in which it falls short of a whole scan."""
    jobs = tuple(part for part in parts if isinstance(part, Job))
    whole = {"was_read": not source.get("error"), "schedules": {each.key: each.status != "unknown" for each in jobs}}
    source["coverage"] = Coverage(**whole | (coverage or {}))
    return Report(
        scanned_at=now,
        sources=(SourceReport(**({"name": "shop", "url": SHOP.url, "now": now} | source)),),
        jobs=jobs,
        findings=worst_first(part for part in parts if isinstance(part, Finding)),
    )


UNREACHABLE = report(error="connection refused")
EMPTY = report(error="no queues", coverage={"was_read": True, "is_empty": True})
PARTIAL = {"partial": frozenset({"bullmq"})}


def show(session, *parts, error=None, absence="", checked=("cron",), not_checked=(), is_partial=False):
    """Has the session read this from now on, in place of its store."""

    def scan_with(memory, watching):
        jobs, findings = ([part for part in parts if isinstance(part, kind)] for kind in (Job, Finding))
        facts = Facts(now=utcnow(), checked=list(checked), queues=[Queue(key="")], extra=None)
        reading = Reading(
            now=facts.now,
            parts=[] if error or absence else [Part("bullmq", facts, jobs, findings, [])],
            errors=[error] if error else [],
            failed=frozenset({"bullmq"} if is_partial else ()),
            notes=not_checked,
            absence=absence,
        )
        return judge(reading, with_repairs(memory, session.source, session.journal), session.source, kinds())

    session.scan_with = scan_with
