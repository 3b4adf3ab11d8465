"""What the kinds of write have in common."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, ClassVar, TypeVar

from unjam.schedulers.bullmq.redis.repairs.fingerprint import QueueFingerprint
from unjam.schedulers.bullmq.redis.repairs.queue import Argument, Queue

T = TypeVar("T")
Item = Any  # What the journal keeps about one id. A string is the reason why the id is left alone.
Batch = dict[str, Item]

MAX_IN_A_BATCH = 500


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

    def obstacle(self, about: str, item: Item) -> str | None:
        """For what would take the script too long to check."""
        return None

    def was_applied(self, about: str, item: Item) -> bool:
        raise NotImplementedError


def in_batches(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, MAX_IN_A_BATCH)):
        yield batch
