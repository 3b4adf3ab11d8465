"""BullMQ on Redis as a scheduler."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, cast

from unjam.base.clock import to_ms
from unjam.base.text import listed
from unjam.health.rules import Rules
from unjam.model.detail import JobQuery
from unjam.model.facts import Facts, Run
from unjam.model.repair import Change, FailedJob, Repair, Result
from unjam.schedulers.bullmq import APP_DIR
from unjam.schedulers.bullmq.facts import Application, facts_of
from unjam.schedulers.bullmq.medusa.app_source import read_jobs
from unjam.schedulers.bullmq.redis.past_runs import past_runs
from unjam.schedulers.bullmq.redis.reader import Reader
from unjam.schedulers.bullmq.rules import BullMQRules
from unjam.schedulers.bullmq.targets import RetryJobs
from unjam.schedulers.interface import Listener, ScanContext, Scheduler
from unjam.settings.source import Source
from unjam.stores.redis.store import RedisStore

if TYPE_CHECKING:
    from unjam.schedulers.bullmq.redis.repairs import Repairs


class BullMQ(Scheduler[RedisStore, Application]):
    rules: type[BullMQRules] = BullMQRules
    reader_type: type[Reader] = Reader
    can_retry = can_listen = True

    def __init__(self, source: Source, store: RedisStore) -> None:
        super().__init__(source, store)
        self.reader = self.reader_type(source, store)
        self._unused: list[str] = []

    def read(self, context: ScanContext) -> Facts[Application] | None:
        self._unused = []
        with self.store.reading() as connection:
            snapshot = self.reader.read(connection, context)
        if snapshot is None:
            return None
        layout = self.rules.layout
        folder = None if layout.is_bull else self.source.option(APP_DIR)
        facts = facts_of(Application(snapshot, read_jobs(folder) if folder else None), self.source, layout)
        has_fault = facts.expected or any(s.stop for s in facts.schedules) or any(q.stop for q in facts.queues)
        is_used = any(queue.is_used for queue in snapshot.queues)
        if is_used or has_fault or any(self.rules(facts, self.source).own_findings()):
            return facts
        self._unused = [str(queue.name) for queue in snapshot.queues]
        return None

    def past_runs(self, facts: Facts[Application], job: JobQuery) -> list[Run]:
        queue = next((queue for queue in facts.extra.store.queues if queue.name.base == job.queue), None)
        return past_runs(self.store.url, queue, job, self.reader.queue_reader) if queue else []

    def listener(self, notes: str) -> Listener[Application]:
        from unjam.schedulers.bullmq.redis.listener import StreamListener

        return StreamListener(self.source, self.store, notes)

    def absence(self) -> str:
        if self._unused:
            library = self.rules.layout.library
            return f"no {library} queues found, only workers of {listed(self._unused)}: was Redis emptied?"
        with self.store.reading() as connection:
            return self.reader.absence(connection)

    @cached_property
    def repairs(self) -> "Repairs":
        from unjam.schedulers.bullmq.redis.repairs import Repairs

        return Repairs(self.source)

    def changes(self, repair: Repair) -> Iterator[Change]:
        return self.repairs.changes(repair.target)

    def failed_jobs(self, rules: Rules[Application], queue: str, since: datetime | None) -> Iterator[FailedJob]:
        return self.repairs.failed_jobs(cast(BullMQRules, rules).contexts[queue], to_ms(since) if since else 0)

    def retries(self, rules: Rules[Application], queue: str, failed_at: Mapping[str, int]) -> Iterator[Change]:
        context = cast(BullMQRules, rules).contexts[queue]
        target = RetryJobs(queue=context.queue.name, uses_marker=context.uses_marker, failed_at=failed_at)
        return self.repairs.changes(target)

    def apply(self, change: Change) -> Result:
        return self.repairs.apply(change)

    def was_applied(self, change: Change) -> Result:
        return self.repairs.was_applied(change)

    def undo(self, change: Change, ids: Sequence[str]) -> Result:
        return self.repairs.undo(change, ids)

    def holds_data_of(self, change: Change) -> bool:
        return self.repairs.holds_data_of(change)

    def close(self) -> None:
        if "repairs" in vars(self):
            self.repairs.close()
