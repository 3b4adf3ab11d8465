"""The base class of the writes."""

from typing import Any, ClassVar

from unjam.schedulers.bullmq.redis.repairs.fingerprint import QueueFingerprint
from unjam.schedulers.bullmq.redis.repairs.queue import Argument, Queue

Item = Any  # What the journal keeps about one id. A string is the reason why the id is left alone.
Batch = dict[str, Item]


class Write:
    """A script and its undo. Both get their arguments from the archived item, so a later process can run them."""

    script: ClassVar[str]
    undo_script: ClassVar[str | None] = None
    more_commands: ClassVar[tuple[str, ...]] = ()  # Beyond `COMMANDS`, so that other repairs do not need them.

    def __init__(self, queue: Queue, fingerprint: QueueFingerprint) -> None:
        self.queue, self.fingerprint = queue, fingerprint

    def arguments(self, item: Item) -> list[Argument]:
        return list(item)

    def undo_arguments(self, item: Item) -> list[Argument]:
        return self.arguments(item)

    def apply_in_bulk(self, items: Batch) -> tuple[str, ...]:
        """Changes those ids that have a faster way than `script`, and returns them."""
        return ()

    def obstacle(self, about: str, item: Item) -> str | None:
        """Returns why the id must be left alone, by checks that would take the script too long."""
        return None

    def was_applied(self, about: str, item: Item) -> bool:
        raise NotImplementedError
