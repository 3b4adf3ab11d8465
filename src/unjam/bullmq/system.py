"""BullMQ behind the `System` interface."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from unjam.bullmq.reader import Reader
from unjam.bullmq.rules import Verdict, judge
from unjam.bullmq.rules.case import Case
from unjam.bullmq.rules.extra_run import extra_run
from unjam.bullmq.snapshot import StoreSnapshot
from unjam.clock import from_ms
from unjam.errors import NothingFound, Refused
from unjam.redis.link import Link
from unjam.report import Job, Repair
from unjam.settings.source import Source
from unjam.system import Change, Examination, Look, Result
from unjam.text import listed

if TYPE_CHECKING:
    from unjam.bullmq.repairs import Repairs


class BullMQ:
    def __init__(self, source: Source) -> None:
        self.source, self.reader = source, Reader(source)
        self.cases: list[Case] = []

    def examine(self, look: Look) -> Examination:
        self.cases = []
        with Link(self.source.url) as link:  # Anew each time, to follow a failover or a resharding.
            store = self.reader.read(link, look)
        self.cases, verdict = self.judge(store)
        if not any(queue.is_used for queue in store.queues) and not verdict.findings:
            names = listed([str(queue.name) for queue in store.queues])
            raise NothingFound(f"no BullMQ queues found, only workers of {names}: was Redis emptied?")
        return Examination(
            now=from_ms(store.now),
            checked=verdict.checked,
            jobs=verdict.jobs,
            findings=verdict.findings,
            not_checked=verdict.not_checked,
            is_partial=store.is_partial,
        )

    def judge(self, store: StoreSnapshot) -> tuple[list[Case], Verdict]:
        cases = [Case(queue, store.server, self.source) for queue in store.queues]
        return cases, judge(store, cases, self.source.name)

    def extra_run(self, job: Job) -> Repair:
        for case in self.cases:
            if job.queue == case.queue.name.name and job.key.startswith(case.queue.name.base):
                return extra_run(case, job.key.removeprefix(case.queue.name.base))
        raise Refused(f"{job.name} is in no queue")

    @cached_property
    def repairs(self) -> "Repairs":
        from unjam.bullmq.repairs import Repairs

        return Repairs(self.source)

    def changes(self, repair: Repair) -> Iterator[Change]:
        return self.repairs.changes(repair)

    def make(self, change: Change) -> Result:
        return self.repairs.make(change)

    def settle(self, change: Change) -> Result:
        return self.repairs.settle(change)

    def undo(self, change: Change, ids: Sequence[str]) -> Result:
        return self.repairs.undo(change, ids)

    def close(self) -> None:
        if "repairs" in vars(self):
            self.repairs.close()
