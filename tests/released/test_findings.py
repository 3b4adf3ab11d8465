"""Finding ids and kind names, which people have put in unjam.toml, in scripts and in alert rules."""

import re

from tests.released.fields import JOB_EVIDENCE, REPORT, mismatches

# For each id: the source, kind, queue and job, and the action that repairs it.
FINDINGS = {
    # BullMQ
    "060b434f": ("shop", "abandoned-active", "video", "transcode", "requeue"),
    "ca7ad3f6": ("shop", "blocked-job-id", "cohorts", "compute", "free-ids"),
    "36352bac": ("shop", "concurrency-zero", "reports", None, "lift-cap"),
    "f92fb580": ("shop", "dangling-reference", "reminders", None, "remove-ids"),
    "899f77bb": ("shop", "duplicate-scheduler", "digests", "send-digest", None),
    "bb3633a6": ("shop", "eviction-policy", None, None, None),
    "09b464f5": ("shop", "exhausted-retries", "mail", "receipt", "remove-failures"),
    "d61ab6e9": ("shop", "no-worker", "unattended", None, None),
    "5f85fb7b": ("shop", "orphaned-not-found", "flows", "import-prices", "remove-failures"),
    "c913c21f": ("shop", "parent-never-ready", "orders", "total", None),
    "9d2bf0ea": ("shop", "pending-too-long", "search", "index", "wake-workers"),
    "c22aeff2": ("shop", "pending-too-long", "cron", "poll-feeds", "wake-workers"),
    "c582b0e0": ("shop", "queue-paused", "uploads", None, "resume"),
    "b77eddd2": ("shop", "scheduler-not-armed", "beats", "heartbeat", "arm-schedule"),
    "2e5d48a8": ("shop", "stale-dedup-key", "sync", None, "release-keys"),
    "04d98c75": ("shop", "stranded-job", "labels", "print", "requeue"),
    "9ab161ef": ("shop", "stranded-job", "thumbnails", "resize", "requeue"),
    "95f500ac": ("shop", "stuck-active", "exports", "export-orders", None),
    # BullMQ under another prefix
    "124de1ec": ("billing", "queue-paused", "invoices", None, "resume"),
    "77f9553c": ("billing", "scheduler-not-armed", "timers", "charge-cards", "arm-schedule"),
    # Medusa
    "8335b6b5": ("shop", "leftover-schedule", "medusa-workflows-jobs", "legacy-cleanup", "remove-schedule"),
    "78894c67": ("shop", "missing-schedule", "medusa-workflows-jobs", "warm-cache", None),
    "aa0564f0": ("shop", "pending-too-long", "medusa-workflows-jobs", "sync-stock", "wake-workers"),
    # CAP
    "8f559e67": ("erp", "dead-letter", None, "send-invoices", "revive"),
    "fe565fc9": ("erp", "missing-schedule", None, "sync-vendors", None),
    "df587e29": ("erp", "outbox-wedge", None, "import-orders", "force-unwedge"),
    "75939953": ("erp", "overdue-task", None, "update-prices", None),
    "e28c73be": ("tenant-a", "outbox-wedge", None, "post-ledger", "force-unwedge"),
    # Run logs
    "2b90225e": ("erp", "orphaned-run", None, "rebuild-index", "force-close"),
    "026305c2": ("tenant-a", "orphaned-run", None, "count-stock", "force-close"),
    # The guard
    "c5f33830": ("erp", "orphaned-run", None, "reindex", "force-close"),
    "282e675b": ("erp", "overdue-task", None, "nightly-export", None),
    "81613cd2": ("tenant-b", "orphaned-run", None, "reindex", "force-close"),
    # expect
    "32e3c6fa": ("shop", "missing-schedule", None, "renew-tokens", None),
}
KINDS = (
    "stuck-active", "abandoned-active", "pending-too-long", "no-worker", "blocked-job-id", "stale-dedup-key",
    "scheduler-not-armed", "missing-schedule", "leftover-schedule", "orphaned-not-found", "exhausted-retries",
    "stalled-past-limit", "queue-paused", "concurrency-zero", "rate-limited-too-long", "duplicate-scheduler",
    "repeat-ignored", "dangling-reference", "stranded-job", "parent-never-ready", "split-key-prefix",
    "eviction-policy", "out-of-memory", "outbox-wedge", "dead-letter", "overdue-task", "orphaned-run",
)  # fmt: skip


def test_scan_gives_the_released_ids_actions_and_fields(install, unjam, redis_server, postgres_url):
    install(postgres_url).load_jammed_stores()
    redis_server.client.set("bull:exports:1:lock", "token", ex=600)
    redis_server.client.config_set("maxmemory-policy", "allkeys-lru", "maxmemory", "1gb")

    done = unjam("scan", "--json")

    assert done.returncode == 1
    assert mismatches(done.json(), REPORT) == []
    findings = {finding["id"]: finding for finding in done.json()["findings"]}
    assert [FINDINGS[lost] for lost in FINDINGS.keys() - findings.keys()] == []
    for finding_id, (*where, action) in FINDINGS.items():
        finding = findings[finding_id]
        assert [finding[field] for field in ("source", "kind", "queue", "job")] == where
        if action:
            assert finding["repair"]["action"] == action
        if finding["kind"] in ("exhausted-retries", "stuck-active", "pending-too-long"):
            assert mismatches(finding["evidence"], JOB_EVIDENCE) == []


def test_explain_lists_and_explains_every_released_kind(unjam):
    listed = unjam.in_process("explain")

    assert listed.returncode == 0
    assert set(re.findall(r"[\w-]+", listed.stdout)) >= set(KINDS)
    for kind in KINDS:
        explained = unjam.in_process("explain", kind)
        assert explained.returncode == 0
        assert kind in explained.stdout
