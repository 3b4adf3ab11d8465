"""Many keys in little memory."""

import zlib
from collections.abc import Iterator
from itertools import filterfalse

import msgspec

PARTS = 64
LOOSE_KEYS = 32_768
MAX_BYTES = 30 * 1024 * 1024
UNCOMPRESSED_BYTES = 20 * 1024 * 1024  # Compressing is a fifth of a large scan's work, so it starts late.


class KeySet:
    """Keys, compressed, in parts that are small enough to be compared as sets one at a time."""

    def __init__(self, max_bytes: float = MAX_BYTES) -> None:
        self.max_bytes = max_bytes
        self.loose: list[list[bytes]] = [[] for _ in range(PARTS)]
        self.packed: list[list[bytes]] = [[] for _ in range(PARTS)]
        self.loose_count = self.size = 0
        self.is_compressed = False

    @property
    def is_full(self) -> bool:
        return self.size > self.max_bytes

    def add(self, keys: list[bytes]) -> None:
        if self.is_full:
            return
        loose, crc32 = self.loose, zlib.crc32  # Unlike hash(), it parts the keys in the same way in every process.
        for key in keys:
            loose[crc32(key) % PARTS].append(key)
        self.loose_count += len(keys)
        if self.loose_count >= LOOSE_KEYS:
            self._pack()

    def _pack(self) -> None:
        for part, packed in zip(self.loose, self.packed, strict=True):
            encoded = bytes(memoryview(msgspec.msgpack.encode(part)))  # The copy has no spare room.
            packed.append(zlib.compress(encoded, 1) if self.is_compressed else encoded)
            self.size += len(packed[-1])
            part.clear()
        self.loose_count = 0
        if self.size > UNCOMPRESSED_BYTES and not self.is_compressed:
            self._compress()

    def _compress(self) -> None:
        for packed in self.packed:
            packed[:] = [zlib.compress(each, 1) for each in packed]
        self.is_compressed, self.size = True, sum(len(each) for packed in self.packed for each in packed)

    def __iter__(self) -> Iterator[bytes]:
        for part in range(PARTS):
            yield from set(self.part(part))

    def part(self, number: int) -> list[bytes]:
        """Gives the keys of one part. SCAN may have repeated some."""
        keys = list(self.loose[number])
        for packed in self.packed[number]:
            keys += msgspec.msgpack.decode(zlib.decompress(packed) if self.is_compressed else packed)
        return keys

    def differences(self, other: "KeySet") -> Iterator[tuple[set[bytes], set[bytes]]]:
        """Yields, part by part, the keys that only this set has, and those that only the other has."""
        for number in range(PARTS):
            own, others = set(self.part(number)), other.part(number)
            only_own = own.difference(others)
            has_them_all = len(own) - len(only_own) == len(others)
            yield only_own, set() if has_them_all else set(filterfalse(own.__contains__, others))
