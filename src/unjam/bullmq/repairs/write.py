"""What the kinds of write have in common."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, ClassVar, TypeVar

from unjam.bullmq.repairs.queue import Argument, Queue
from unjam.bullmq.repairs.witness import Witness

T = TypeVar("T")
Item = Any  # What the journal keeps about one id. A string is the reason why the id is left alone.
Batch = dict[str, Item]

MOST_IN_A_BATCH = 250


class Write:
    """A script and its undo. Both get their arguments from the archived item, so a later process can run them."""

    script: ClassVar[str]
    undo_script: ClassVar[str | None] = None

    def __init__(self, queue: Queue, witness: Witness) -> None:
        self.queue, self.witness = queue, witness

    def arguments(self, item: Item) -> list[Argument]:
        return list(item)

    def undo_arguments(self, item: Item) -> list[Argument]:
        return self.arguments(item)

    def obstacle(self, about: str, item: Item) -> str | None:
        """For what would take the script too long to check."""
        return None

    def was_made(self, about: str, item: Item) -> bool:
        raise NotImplementedError


def in_batches(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, MOST_IN_A_BATCH)):
        yield batch
