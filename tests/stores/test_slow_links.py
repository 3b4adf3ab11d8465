"""A link that trickles is given up like one that is silent."""

from urllib.parse import urlsplit

import pytest
from sqlalchemy import text

from tests.schedulers.bullmq.redis.store import add_failures
from tests.support.proxy import Proxy
from unjam import scan
from unjam.base.errors import UnjamError
from unjam.stores.redis import pipeline
from unjam.stores.sql.backends import time_limits
from unjam.stores.sql.database import Database


def test_redis_that_trickles_is_given_up_and_one_that_is_only_far_away_is_not(redis_server, monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_SECONDS_BEHIND", 0.5)
    add_failures(redis_server.client, 1)
    with Proxy(redis_server.port, latency=0.06) as proxy:
        assert scan(proxy.url).sources[0].error is None
        proxy.trickle = 0.02
        assert "answers too slowly" in scan(proxy.url).sources[0].error


@pytest.mark.parametrize("brand", ["postgres", "mysql"])
def test_database_that_trickles_is_given_up(brand, database_of, monkeypatch):
    url = database_of(brand)
    port = urlsplit(url).port
    with Proxy(port) as proxy, pytest.raises(UnjamError, match="does not answer"):  # noqa: PT012, SIM117
        with Database(url.replace(f":{port}/", f":{proxy.port}/")).reading() as connection:
            monkeypatch.setattr(time_limits, "REPLY_SECONDS", 0.3)
            proxy.trickle = 0.02
            connection.execute(text("SELECT repeat('x', 100000)"))
