"""A link that trickles is given up like one that is silent."""

from urllib.parse import urlsplit

import pytest
from sqlalchemy import text

from tests.schedulers.bullmq.redis.store import add_failures
from tests.support.proxy import Proxy
from unjam import scan
from unjam.base.errors import UnjamError
from unjam.stores.redis import pipeline
from unjam.stores.sql.backends import postgres_connection
from unjam.stores.sql.database import Database


def test_redis_that_trickles_is_given_up_and_one_that_is_only_far_away_is_not(redis_server, monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_SECONDS_BEHIND", 0.5)
    add_failures(redis_server.client, 1)
    with Proxy(redis_server.port, latency=0.06) as proxy:
        assert scan(proxy.url).sources[0].error is None
        proxy.trickle = 0.02
        assert "answers too slowly" in scan(proxy.url).sources[0].error


def test_postgresql_that_trickles_is_given_up(postgres_url, monkeypatch):
    monkeypatch.setattr(postgres_connection, "QUIET_SECONDS", 0.5)
    port = urlsplit(postgres_url).port
    with Proxy(port) as proxy, pytest.raises(UnjamError, match="answer"):  # noqa: PT012, SIM117
        with Database(postgres_url.replace(f":{port}/", f":{proxy.port}/")).reading() as connection:
            proxy.trickle = 0.2
            connection.execute(text("SELECT repeat('x', 100000)"))
