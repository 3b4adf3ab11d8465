"""BullMQ, with Medusa's queues judged as Medusa's."""

from unjam.bullmq.rules import Verdict, judge
from unjam.bullmq.rules.case import Case
from unjam.bullmq.snapshot import StoreSnapshot
from unjam.bullmq.system import BullMQ
from unjam.medusa.app_source import read_jobs
from unjam.medusa.rules import review
from unjam.medusa.rules.case import MedusaCase, holds_medusa_jobs
from unjam.medusa.rules.deployment import Deployment


class BullMQWithMedusa(BullMQ):
    def judge(self, store: StoreSnapshot) -> tuple[list[Case], Verdict]:
        source = self.source
        app = read_jobs(source.app_dir) if source.app_dir else None
        files = {file.name: file for file in app.jobs} if app else {}
        cases = [
            MedusaCase(queue, store.server, source, files)
            if holds_medusa_jobs(queue)
            else Case(queue, store.server, source)
            for queue in store.queues
        ]
        verdict = judge(store, cases, source.name)
        medusa = [case for case in cases if isinstance(case, MedusaCase)]
        if medusa or app:
            is_narrowed = bool(source.queues or source.prefixes) or store.is_partial
            deployment = Deployment(store, medusa, app, is_narrowed)
            verdict = review(verdict, deployment, source)
        return cases, verdict
