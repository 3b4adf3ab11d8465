"""Where the advice differs from that on Redis."""

from dataclasses import replace

from unjam.model.report import Finding
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.release import Release
from unjam.schedulers.bullmq.rules import BullMQRules

LASTING_FIXES = {
    "scheduler-not-armed": "Call upsertJobScheduler at every boot. Never promote or delete runs.",
    "stale-dedup-key": "Do not give one add both a jobId and deduplication.",
}


class PostgresContext(QueueContext):
    store = "the database"
    workers_may_sleep = True  # For up to an hour, while the queue holds a delayed job.
    ids_to_search = 0

    @property
    def release(self) -> Release:
        return super().release or (6,)


class PostgresRules(BullMQRules):
    layout = PostgresContext

    def advice(self, finding: Finding) -> Finding:
        return replace(super().advice(finding), lasting_fix=LASTING_FIXES.get(finding.kind, finding.lasting_fix))
