"""Reports made by hand, for the decisions that need no store."""

from datetime import UTC, datetime, timedelta

from unjam.cron import Cadence
from unjam.model.repair import Repair
from unjam.model.report import Finding, Job, Report, SourceReport, worst_first
from unjam.settings.source import Source
from unjam.state.entry import Entry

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
    return Entry(at=at, **(where | what | {"actor": "auto-fix", "outcome": "repaired"} | fields))


def report(*parts, now=NOON, **source):
    return Report(
        scanned_at=now,
        sources=(SourceReport(**({"name": "shop", "url": SHOP.url, "now": now} | source)),),
        jobs=tuple(part for part in parts if isinstance(part, Job)),
        findings=worst_first(part for part in parts if isinstance(part, Finding)),
    )


UNREACHABLE = report(error="connection refused")
EMPTY = report(error="no queues", is_empty=True)
