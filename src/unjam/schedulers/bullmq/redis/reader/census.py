"""Compares the keys that exist with the keys that the queues' states refer to, in little memory."""

from collections.abc import Iterable, Iterator

from unjam.stores.redis.key_set import PARTS, KeySet


class Census:
    def __init__(self, existing: KeySet) -> None:
        self.existing, self.listed = existing, KeySet()

    @property
    def is_complete(self) -> bool:
        return not (self.existing.is_full or self.listed.is_full)

    def differences(self) -> Iterator[tuple[Iterable[bytes], Iterable[bytes]]]:
        """Part by part: the keys that no state lists, and the listed ones that were not seen."""
        for part in range(PARTS):
            existing, listed = self.existing.part(part), self.listed.part(part)
            yield existing - listed, listed - existing
