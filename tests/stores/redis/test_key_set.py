import random

import pytest

from unjam.stores.redis import key_set
from unjam.stores.redis.key_set import KeySet


def filled(keys):
    filled = KeySet()
    for start in range(0, len(keys), 70):
        filled.add(keys[start : start + 70])
    return filled


@pytest.mark.parametrize("count", [0, 50, 400, 5000])
def test_it_compares_as_sets_do_before_and_after_it_is_compressed(count, monkeypatch):
    monkeypatch.setattr(key_set, "LOOSE_KEYS", 200)
    monkeypatch.setattr(key_set, "UNCOMPRESSED_BYTES", 10_000)
    draw = random.Random(count)
    keys = [b"bull:mail:%d" % number for number in range(count)]
    own, others = ([key for key in keys if draw.random() < 0.99] + draw.sample(keys, count // 100) for _ in range(2))
    first, second = filled(own), filled(others)
    assert first.is_compressed == (count == 5000)
    assert sorted(first) == sorted(set(own))
    only_own, only_others = (set().union(*side) for side in zip(*first.differences(second), strict=True))
    assert (only_own, only_others) == (set(own) - set(others), set(others) - set(own))
