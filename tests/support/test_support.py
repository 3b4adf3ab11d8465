"""The instruments measure what they say, so that a test that relies on one can fail."""

import multiprocessing
import socket

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support import redis_binary, valkey_binary
from tests.support.monitor import Monitor
from tests.support.ports import free_port
from tests.support.proxy import Proxy
from tests.support.scenes import NodeFailed, node
from tests.support.servers import RedisServer

pytestmark = pytest.mark.live


def connect(port, **options):
    return redis.Redis("127.0.0.1", port, retry=Retry(NoBackoff(), 0), **options)


@pytest.mark.parametrize("binary", [redis_binary, valkey_binary])
def test_monitor_tells_unjams_writes_from_its_reads_and_from_other_clients(binary):
    with RedisServer(binary=binary()) as server:
        with Monitor(server) as monitor, connect(server.port, client_name="unjam") as client:
            server.client.set("theirs", 1)
            server.client.eval("redis.call('SET', 'their script', 1)", 0)
            client.get("theirs")
            client.eval("redis.call('DEL', 'theirs')", 0)
            client.xgroup_create("events", "group", mkstream=True)
        assert ("GET", "theirs") in monitor.commands
        assert [words[:2] for words in monitor.writes] == [("DEL", "theirs"), ("XGROUP", "CREATE")]


@pytest.mark.parametrize("keep_data", [True, False])
def test_restart_keeps_the_port_and_the_data_if_asked(redis_server, keep_data):
    redis_server.client.set("key", 1)
    redis_server.restart(keep_data)
    assert redis_server.client.exists("key") == keep_data


def test_no_port_is_given_twice_to_any_process():
    with multiprocessing.get_context("spawn").Pool(3) as pool:
        ports = pool.starmap(free_port, [()] * 600, chunksize=1)
    assert len(set(ports)) == 600


def test_proxy_counts_a_pipeline_as_one_round_trip(redis_server):
    with Proxy(redis_server.port, latency=0.01) as proxy, connect(proxy.port) as client:
        client.ping()
        before = proxy.round_trips
        client.pipeline(transaction=False).ping().ping().ping().execute()
        client.ping()
        assert proxy.round_trips - before == 2


def test_proxy_cuts_as_many_connections_as_asked(redis_server):
    redis_server.client.set("key", "x" * 5000)
    with Proxy(redis_server.port, cut_after=2000, max_cuts=1) as proxy, connect(proxy.port) as client:
        with pytest.raises(redis.ConnectionError):
            client.get("key")
        assert len(client.get("key")) == 5000


def test_silent_proxy_keeps_the_connection_and_never_answers(redis_server):
    with Proxy(redis_server.port, silent=True) as proxy, socket.create_connection(("127.0.0.1", proxy.port)) as client:
        client.settimeout(0.3)
        client.sendall(b"PING\r\n")
        with pytest.raises(TimeoutError):
            client.recv(1)


def test_inline_script_drives_the_real_library(redis_server, release):
    source = "import {queue} from './lib.mjs'; console.log(JSON.stringify((await queue('mail').add('send', {})).id))"
    assert node(source, redis_server.url, release) == "1"
    assert redis_server.client.hget("bull:mail:1", "name") == "send"


def test_inline_script_that_throws_fails_with_its_message():
    with pytest.raises(NodeFailed, match="no such thing"):
        node("throw new Error('no such thing')")


def test_postgres_database_is_empty(postgres_url):
    import psycopg

    with psycopg.connect(postgres_url) as connection:
        assert connection.execute("select tablename from pg_tables where schemaname = 'public'").fetchall() == []
