"""Fixtures for every test. The classes behind them, and more, are in tests/support."""

import signal
import subprocess
from contextlib import ExitStack
from functools import cache

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.stores.sql.fixtures import empty, postgres, sqlite, store  # noqa: E402, F401
from tests.support.command import Unjam  # noqa: E402
from tests.support.scenes import DEFAULT_RELEASE, RELEASES  # noqa: E402
from tests.support.servers import SLOTS, MySQLServer, PostgresServer, RedisServer  # noqa: E402
from tests.support.waiting import wait_until  # noqa: E402
from tests.watch.fixtures import any_state, receiver, state  # noqa: E402, F401

SERVERS = {"redis_server", "postgres_server", "postgres", "postgresql", "mysql_server", "mysql", "mariadb", "receiver"}
DATABASES = {"empty", "sqlite", "store", "state", "any_state", "board"}
PROGRAMS = {"unjam", "release", "browser"}
LIVE_FIXTURES = SERVERS | DATABASES | PROGRAMS


def pytest_configure():
    """A shell starts a background job with Ctrl-C ignored, and the processes under test would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--all-releases", action="store_true", help="every release and scene, and the soak tests")
    parser.addoption(
        "--fast", action="store_true", help="only the tests that need no server, database or other program"
    )


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if item.get_closest_marker("soak") and not config.getoption("--all-releases"):
            return False
        is_live = item.get_closest_marker("live") or LIVE_FIXTURES & {*item.fixturenames, *parameters_of(item)}
        return not (is_live and config.getoption("--fast"))

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def parameters_of(item):
    """A parameter may choose a fixture by its name."""
    return [
        value for value in getattr(getattr(item, "callspec", None), "params", {}).values() if isinstance(value, str)
    ]


def pytest_generate_tests(metafunc):
    """A test that takes `release` runs with BullMQ 5, or with all four under --all-releases.

    `@pytest.mark.releases("bullmq4", "bullmq6")` narrows that. Without BullMQ 5 among them, the last is the default.
    A test can also parametrise `release` itself.
    """
    marks = metafunc.definition.iter_markers("parametrize")
    if "release" not in metafunc.fixturenames or any("release" in _argument_names(mark) for mark in marks):
        return
    narrowed = metafunc.definition.get_closest_marker("releases")
    releases = narrowed.args if narrowed else RELEASES
    default = DEFAULT_RELEASE if DEFAULT_RELEASE in releases else releases[-1]
    metafunc.parametrize("release", releases if metafunc.config.getoption("--all-releases") else [default])


def _argument_names(mark):
    names = mark.args[0]
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else names


@pytest.fixture(autouse=True)
def _away_from_the_users_stores(tmp_path, monkeypatch, pytestconfig):
    if pytestconfig.getoption("--fast"):
        monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("it starts a program: mark it as live"))
    monkeypatch.setenv("UNJAM_STATE", str(tmp_path / "state.db"))
    monkeypatch.delenv("REDIS_URL", raising=False)
    monkeypatch.delenv("DATABASE_URL", raising=False)


@pytest.fixture
def redis_server():
    """An empty Valkey with `.url`, `.port`, `.client`, `.kill()` and `.restart()`: see RedisServer."""
    with RedisServer() as server:
        yield server


@pytest.fixture
def cluster():
    with ExitStack() as stack:
        options = ("--cluster-enabled", "yes", "--cluster-port", "{spare_port}")
        nodes = [stack.enter_context(RedisServer(*options)) for _ in SLOTS]
        for node, slots in zip(nodes, SLOTS, strict=True):
            node.client.execute_command("CLUSTER ADDSLOTSRANGE", slots[0], slots[-1])
            node.client.execute_command("CLUSTER MEET", "127.0.0.1", nodes[0].port, nodes[0].spare_port)
        wait_until(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes), 60)
        yield nodes


@pytest.fixture
def replicated():
    with (
        RedisServer("--repl-diskless-sync-delay", "0") as master,
        RedisServer("--replicaof", "127.0.0.1", master.port) as replica,
    ):
        wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up")
        yield master, replica


@pytest.fixture(scope="session")
def postgres_server():
    """The PostgreSQL cluster of this test process."""
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of an empty PostgreSQL database, as its superuser."""
    with postgres_server.database() as url:
        yield url


@pytest.fixture(scope="session")
def mysql_servers():
    """Gives this test process's server of a brand, and starts it when it is first asked for."""
    with ExitStack() as running:
        yield cache(lambda brand: running.enter_context(MySQLServer(brand)))


@pytest.fixture(params=["mysql", pytest.param("mariadb", marks=pytest.mark.soak)])
def mysql_server(request, mysql_servers):
    """MySQL and, under --all-releases, MariaDB too."""
    return mysql_servers(request.param)


@pytest.fixture
def mysql_url(mysql_server):
    """The URL of an empty database there, as root."""
    with mysql_server.database() as url:
        yield url


@pytest.fixture
def database_of(request, tmp_path, mysql_servers):
    """Gives the URL of an empty database of a brand: "sqlite", "postgres", "mysql" or "mariadb"."""

    def database(brand):
        if brand in ("mysql", "mariadb"):
            return databases.enter_context(mysql_servers(brand).database())
        return request.getfixturevalue("postgres_url") if brand == "postgres" else f"sqlite:///{tmp_path}/app.db"

    with ExitStack() as databases:
        yield database


@pytest.fixture
def unjam(tmp_path):
    """The real command line, run in tmp_path: `unjam("scan", url, env={...}, input="...")`. See Unjam."""
    command = Unjam(tmp_path)
    yield command
    command.kill_started()
