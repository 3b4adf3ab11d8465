"""No part of a secret is shown, wherever in an address it stands."""

import re
from unittest.mock import patch
from urllib.parse import quote

import pytest
from hypothesis import assume, given, seed, settings
from hypothesis import strategies as st

from unjam.base.urls import location, mask, mask_word, store_url
from unjam.service.sources import load_settings
from unjam.stores.redis.url import RedisUrl, parse_redis_url
from unjam.terminal.commands import fix_command

FORMS = """
redis://:X@cache:6379/0 | rediss://ops:X@cache | redis://X@cache | redis://cache:6379:X | cache:6379:X | :X@cache
cache:6380,password=X,ssl=True | cache,ssl=False,password=X | redis://cache:6379,password=X | redis://cache/X
redis://cache?auth=X | redis://cache?password=X&db=2 | redis://cache?db=2&key=1&pwd=X | redis://cache#X
redis://cache X
redis-cli -a X | redis-cli -h cache -p 6379 --pass X | redis-cli -u redis://:X@cache | redis:/:X@cache | redis//:X@cache
redis+sentinel://:X@a:26379,b:26379/shop/0 | redis+sentinel://a,b/shop?sentinel_password=X | unix://:X@/run/redis.sock
unix:///run/redis.sock?password=X | postgresql://app:X@db/shop | postgres://db/shop?user=app&password=X&sslmode=require
postgresql://db/shop;password=X | jdbc:postgresql://db/shop?password=X | host=db password=X | Server=db;Pwd=X;
mysql://app:X@db:3306/shop | app:X@tcp(db:3306)/shop | hana://app:X@db:443?sslTrustStore=X | sqlite:///app.db?passphrase=X
sqlite:///app.db;Password=X | PGPASSWORD=X psql | REDIS_URL=redis://:X@cache | postgresql://app:X@/shop?host=/run/pg
sentinel://:X@a:26379/0;sentinel://:X@b:26379/0 | sentinel://a;sentinel://b?sentinel_password=X | amqp://app:X@mq//
db+postgresql://app:X@db/shop | postgis://app:X@db/shop | jdbc:mysql://db:3306/shop?user=app&password=X&useSSL=false
jdbc:postgresql://db:5432/shop?user=app@server&password=X | redis+socket://:X@/run/redis.sock?virtual_host=1
"""
PIECE = "QZ"
pieces = st.sampled_from(["QZ", "QZ7", "7QZ", "QZsecret"])
signs = st.text("@:/?#&=,;[]% +-_.!$*'\"", min_size=1, max_size=2)
secrets = st.builds(
    lambda first, rest: first + "".join(map("".join, rest)), pieces, st.lists(st.tuples(signs, pieces), max_size=3)
)


@seed(1)
@settings(max_examples=800, deadline=None, database=None)
@given(
    st.sampled_from([form.strip() for line in FORMS.strip().splitlines() for form in line.split("|")]),
    secrets,
    st.booleans(),
)
def test_a_secret_is_never_shown(form, secret, is_encoded):
    # Either would make a well-formed URL with another user or host.
    assume(form != "redis://X@cache" or ":" not in secret)
    assume("@" not in secret or not re.fullmatch("redis://[^@=]*", form))
    word = form.replace("X", quote(secret, safe="") if is_encoded else secret)
    with patch("unjam.stores.redis.sentinel.masters_known_to", return_value=[{"name": "main"}]):
        (source,) = load_settings([word]).sources
    assert PIECE not in repr([source.name, source.shown_url, source, fix_command([word]), mask_word(f"--url={word}")])


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("redis://:p@ss:w/rd@cache:6379/0", "redis://:***@cache:6379/0"),
        ("postgresql://app:pw@db/shop?sslpassword=x&sslmode=require", "postgresql://app:***@db/shop?sslpassword=***&sslmode=require"),
        ("postgresql://app@db/shop", "postgresql://app@db/shop"),
        ("postgresql://app@server:pw@db/shop", "postgresql://app@server:***@db/shop"),
        ("postgresql:///shop?host=/run/postgresql", "postgresql:///shop?host=/run/postgresql"),
        ("redis://[::1]:6379/2", "redis://[::1]:6379/2"),
        ("redis+sentinel://a,b/shop?sentinel_password=x@y", "redis+sentinel://a,b/shop?sentinel_password=***"),
        ("sqlite:////srv/me@work/day=1/app.db", "sqlite:////srv/me@work/day=1/app.db"),
        ("redis://cache:6379:pw", "redis://***"),
        ("cache:6379", "***"),
    ],
)  # fmt: skip
def test_masking(url, shown):
    assert mask(url) == shown
    assert location(shown) == location(url)


def test_azures_connection_string_is_a_redis():
    server = parse_redis_url(store_url("shop.redis.example,password=a+b/c=,ssl=True,defaultDatabase=2"))
    assert server == RedisUrl(host="shop.redis.example", port=6380, password="a+b/c=", db=2, tls={})
