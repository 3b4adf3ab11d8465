"""Bull as a scheduler."""

from functools import cached_property
from typing import TYPE_CHECKING

from unjam.schedulers.bullmq.bull.reader import BullReader
from unjam.schedulers.bullmq.bull.rules import BullRules
from unjam.schedulers.bullmq.facts import Application
from unjam.schedulers.bullmq.redis.scheduler import BullMQ
from unjam.schedulers.interface import Listener

if TYPE_CHECKING:
    from unjam.schedulers.bullmq.redis.repairs import Repairs


class Bull(BullMQ):
    rules, reader_type = BullRules, BullReader
    reader: BullReader

    def listener(self, notes: str) -> Listener[Application]:
        from unjam.schedulers.bullmq.bull.listener import ChannelListener

        return ChannelListener(self.source, self.store, notes)

    def absence(self) -> str:
        return super().absence() if self._unused else ""  # BullMQ's lists the queues of both.

    @cached_property
    def repairs(self) -> "Repairs":
        from unjam.schedulers.bullmq.bull.repairs import BullRepairs

        return BullRepairs(self.source)

    def close(self) -> None:
        self.reader.watcher.close()
        super().close()
