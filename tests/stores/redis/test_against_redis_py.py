"""A URL and a key mean to unjam what they mean to the application's own client."""

import random

import pytest
from redis.connection import parse_url
from redis.crc import key_slot as their_key_slot

from unjam.base.errors import UnjamError
from unjam.stores.redis.connection import key_slot
from unjam.stores.redis.url import RedisUrl, parse_redis_url


def test_keys_have_the_same_slots():
    chance = random.Random(1)
    keys = [bytes(chance.choices(b"{}ab:\xff", k=chance.randrange(9))) for _ in range(5000)]
    assert list(map(key_slot, keys)) == list(map(their_key_slot, keys))


@pytest.mark.parametrize(
    "url",
    [
        "redis://",
        "redis://Cache/03",
        "redis://[::1]:7000/2/",
        "redis://ops@cache",
        "redis://ops:p%40ss%2520+@cache:1/1?db=4&db=5",
        "redis://:a@cache?password=b&username=c+d",
        "redis://cache?host=other&db=",
        "unix://:secret@/run/my%20redis.sock?db=3",
    ],
)
def test_urls_name_the_same_server_and_login(url):
    theirs = {name: value for name, value in parse_url(url).items() if name != "connection_class"}
    assert parse_redis_url(url) == RedisUrl(**theirs)


@pytest.mark.parametrize("url", ["redis://cache?db=x", "redis://?port=x", "redis://?port=70000", "unix://"])
def test_wrong_values_are_refused(url):
    with pytest.raises(UnjamError, match="malformed"):
        parse_redis_url(url)
