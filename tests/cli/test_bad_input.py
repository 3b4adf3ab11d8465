"""One line that names the cause, exit status 2, no traceback and no password."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.schedulers.bullmq.staging import stage_one_failure
from tests.support.ports import free_port
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer
from unjam import scan

PASSWORD = "hunter2-Secret"


@pytest.fixture(scope="module")
def locked():
    with RedisServer("--requirepass", PASSWORD, password=PASSWORD) as server:
        yield f"127.0.0.1:{server.port}"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:{password}x@{place}", "wrong user or password"),
        ("redis://{place}", "a password is needed"),
        ("redis://:{password}@{place}/99", "no database 99"),
        ("redis://:{password}@{place}/shop", "must be a number"),
        ("redis://:{password}@{place}", "no BullMQ queues found"),
        ("redis://{place}?password={password}&family=0", "no BullMQ queues found"),
        (" 'REDIS://:{password}@{place}/' ", "no BullMQ queues found"),
        ("redis://:{password}@{place}?tls=true", "unknown option tls"),
        ("redis://:{password}@127.0.0.1:{closed}", "Connection refused"),
        ("redis://:{password}@127.0.0.1:port", "malformed"),
        ("redis://:12/{password}@{place}", "percent-encoded"),
        ("redis://:{password}#x@{place}", "percent-encoded"),
        ("redis://:x?{password}@{place}", "percent-encoded"),
        ("redis://{password}@{place}", "wrong user or password"),
        ("redis:/:{password}@{place}", "not a store URL"),
        ("http://user:{password}@{place}", "not a store URL"),
        (":{password}@{place}", "not a store URL"),
        ("{place},password={password},ssl=False,abortConnect=False", "no BullMQ queues found"),
        ("redis://{place}?auth={password}", "unknown option auth"),
        ("{place}:{password}", "not a store URL"),
        ("redis://{place}:{password}", "malformed"),
        ("redis://{place}?password=A&{password}", "percent-encoded"),
        ("redis://{place}?password=A&{password}=B", "unknown option ***"),
        ("redis://:[{password}@{place}", "[ ]"),
        ("redis-cli -u {place} -a {password}", "not a store URL"),
        ("postgresql://127.0.0.1:{closed}/shop?password=A&{password}=B", "***"),
        ("postgresql://127.0.0.1:{closed}/shop;password={password}", "malformed"),
        ("unix://:{password}@/no/such/redis.sock", "No such file"),
    ],
)
def test_a_url_that_leads_nowhere(unjam, locked, url, cause):
    result = unjam("scan", url.format(password=PASSWORD, place=locked, closed=free_port()), "--json")
    assert result.returncode == 2
    assert len(result.errors.splitlines()) == 1
    assert cause in result.stderr
    assert cause in result.json()["sources"][0]["error"]
    assert "hunter2" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    "words",
    [
        ["redis://:{password}@host"],
        ["explain", "no-worker", "redis://:{password}@host"],
        ["scan", "--grace", "redis://:{password}@host"],
        ["scan", "--config", "redis://:{password}@host"],
        ["scan", "--url=redis://:{password}@host"],
        ["scan", "redis-cli", "-a", "{password}"],
        ["explain", "no-worker", "host:6379:{password}"],
        ["scan", "--max-runtime", "60"],
        ["scan", "--timezone", "Berlin", "unix:///none"],
        ["scan"],
    ],
)
def test_wrong_usage(unjam, words):
    result = unjam(*(word.format(password=PASSWORD) for word in words))
    assert (result.returncode, result.stdout, len(result.errors.splitlines())) == (2, "", 1)
    assert PASSWORD not in result.stderr


def test_a_silent_server(redis_server):
    with Proxy(redis_server.port, silent=True) as proxy:
        assert scan(proxy.url).sources[0].error.endswith("did not answer within 4 s")


def test_a_server_that_is_not_redis():
    class Quiet(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", free_port()), Quiet) as web:
        threading.Thread(target=web.handle_request).start()
        error = scan(f"redis://127.0.0.1:{web.server_port}").sources[0].error
    assert "does not speak the Redis protocol" in error or "closed the connection" in error


def test_one_unreachable_source_does_not_hide_the_findings_of_another(redis_server, unjam):
    stage_one_failure(redis_server.url)
    result = unjam("scan", f"redis://127.0.0.1:{free_port()}", redis_server.url)
    assert result.returncode == 2
    assert "receipt failed" in result.stdout
    assert "NOT CHECKED" in result.stdout


@pytest.mark.parametrize("words", [("log",), ("incidents",), ("undo", "1")])
def test_state_that_is_no_database_is_one_line(unjam, words):
    unjam.state.write_text("This is no database, though it is long enough for one to begin here." * 3)
    result = unjam(*words)
    assert (result.returncode, len(result.errors.splitlines())) == (2, 1), result.stderr
