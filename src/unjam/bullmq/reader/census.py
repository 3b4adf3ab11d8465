"""Compares the keys that exist with the keys that the queues' states refer to, in little memory."""

import zlib
from collections.abc import Iterable, Iterator

import msgspec

PARTS = 64
LOOSE_KEYS = 32_768
MOST_BYTES = 24 * 1024 * 1024


class KeySet:
    """Keys, compressed, in parts that are small enough to be compared as sets one at a time."""

    def __init__(self) -> None:
        self.loose: list[list[bytes]] = [[] for _ in range(PARTS)]
        self.packed: list[list[bytes]] = [[] for _ in range(PARTS)]
        self.loose_count = self.size = 0

    @property
    def is_full(self) -> bool:
        return self.size > MOST_BYTES

    def add(self, keys: list[bytes]) -> None:
        if self.is_full:
            return
        loose = self.loose
        for key in keys:
            loose[hash(key) % PARTS].append(key)
        self.loose_count += len(keys)
        if self.loose_count >= LOOSE_KEYS:
            for part, packed in zip(loose, self.packed, strict=True):
                packed.append(zlib.compress(msgspec.msgpack.encode(part), 1))
                self.size += len(packed[-1])
                part.clear()
            self.loose_count = 0

    def take(self, part: int) -> set[bytes]:
        keys, self.loose[part] = set(self.loose[part]), []
        while self.packed[part]:
            keys.update(msgspec.msgpack.decode(zlib.decompress(self.packed[part].pop())))
        return keys


class Census:
    def __init__(self) -> None:
        self.existing, self.listed = KeySet(), KeySet()

    @property
    def is_complete(self) -> bool:
        return not (self.existing.is_full or self.listed.is_full)

    def differences(self) -> Iterator[tuple[Iterable[bytes], Iterable[bytes]]]:
        """Part by part: the keys that no state lists, and the listed ones that were not seen."""
        for part in range(PARTS):
            existing, listed = self.existing.take(part), self.listed.take(part)
            yield existing - listed, listed - existing
