"""Throwaway Redis, Valkey, PostgreSQL, MySQL and MariaDB servers on loopback."""

import asyncio
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import redis

from tests.support.ports import free_port
from tests.support.programs import TOOLS, mariadb_binary, mysql_binary, postgres_folder, valkey_binary
from tests.support.waiting import wait_until

SLOTS = (range(5461), range(5461, 10923), range(10923, 16384))  # Of the masters of a cluster.


class ServerDidNotStart(Exception):
    pass


def _launch(command, log, ready, **options):
    """Start a server and wait until its log matches one of the phrases in `ready`."""
    with log.open("w") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
    try:
        wait_until(
            lambda: process.poll() is not None or any(phrase in log.read_text().lower() for phrase in ready),
            timeout=60,
            interval=0.01,
        )
    except BaseException:
        process.kill()
        process.wait()
        raise
    if process.poll() is not None:
        raise ServerDidNotStart(log.read_text()[-2000:])
    return process


def _install_again(prefix, target):
    """A copy would not do: conda-forge's programs have their folder written into them. This needs no download."""
    import rattler

    records = [rattler.PrefixRecord.from_path(path) for path in (prefix / "conda-meta").glob("*.json")]
    installing = rattler.install(records, target, cache_dir=TOOLS / "cache" / "packages", show_progress=False)
    with ThreadPoolExecutor() as thread:  # Playwright keeps an event loop running in the main thread
        thread.submit(asyncio.run, installing).result()


class RedisServer:
    """A running Valkey, or Redis with `binary=redis_binary()`. A context manager; or call `stop()`.

        with RedisServer("--maxmemory", "10mb") as server:
            server.client.set("key", "value")

    `{port}` in an argument stands for the server's port and `{spare_port}` for a second free one, so TLS alone is
    `"--port", "0", "--tls-port", "{port}"` and a Cluster node takes `"--cluster-port", "{spare_port}"`.
    `config` is the text of a configuration file, which a Sentinel needs. `client` is a redis-py client that returns
    text; `client_options` go to it, such as `password=`.
    """

    def __init__(self, *args, binary=None, config="", **client_options):
        self.binary = binary or valkey_binary()
        self.args = [str(arg) for arg in args]
        self.folder = Path(tempfile.mkdtemp(prefix="unjam-redis-"))
        (self.folder / "server.conf").write_text(config)
        self.port, self.spare_port = free_port(), free_port()
        try:
            self._start()
        except BaseException:
            shutil.rmtree(self.folder)
            raise
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, **{"decode_responses": True, **client_options})

    def _start(self):
        port, spare_port = str(self.port), str(self.spare_port)
        extra = [arg.replace("{port}", port).replace("{spare_port}", spare_port) for arg in self.args]
        command = [self.binary, self.folder / "server.conf", "--bind", "127.0.0.1", "--port", port]
        if "--sentinel" not in extra:
            command += ["--save", ""]
        ready = ("ready to accept", "sentinel id is")
        self.process = _launch(command + extra, self.folder / "server.log", ready, cwd=self.folder)

    def kill(self):
        """End the server as a crash would. `restart()` brings it back."""
        self.process.kill()
        self.process.wait()

    def restart(self, keep_data=False):
        """Start again on the same port: empty, or with the data as of now (if killed: as of the last SAVE)."""
        if not keep_data:
            (self.folder / "dump.rdb").unlink(missing_ok=True)
        elif self.process.poll() is None:
            self.client.save()
        self.kill()
        self.client.connection_pool.disconnect()
        self._start()

    def stop(self):
        """End the server for good and delete its files."""
        self.client.close()
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class PostgresServer:
    """A running PostgreSQL cluster that trusts every local user. `with server.database() as url` gives a database."""

    def __init__(self, *settings, programs=None):
        self.folder = Path(tempfile.mkdtemp(prefix="unjam-postgres-"))
        self.port, self._as_user, self._settings = free_port(), {"cwd": self.folder}, settings
        try:
            programs = programs or postgres_folder()
            self._programs = self._unprivileged_programs(programs) if os.geteuid() == 0 else programs
            options = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"]
            made = self._run(self._programs / "initdb", *options)
            if made.returncode:
                raise ServerDidNotStart(made.stderr)
            self._start()
        except BaseException:
            shutil.rmtree(self.folder)
            raise
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}"

    def _run(self, *command):
        return subprocess.run(command, capture_output=True, text=True, **self._as_user)

    def _unprivileged_programs(self, programs):
        """PostgreSQL refuses to run as root, and `nobody` may be unable to enter the checkout."""
        nobody = pwd.getpwnam("nobody")
        os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        is_out_of_reach = self._run("test", "-x", programs / "initdb").returncode
        if is_out_of_reach and programs.is_relative_to(unpacked := TOOLS / "pg_cron"):
            programs = shutil.copytree(unpacked, self.folder / "programs", symlinks=True) / programs.relative_to(
                unpacked
            )
        elif is_out_of_reach and programs.is_relative_to(TOOLS.resolve()):
            _install_again(programs.parent, self.folder / "programs")
            programs = self.folder / "programs" / "bin"
        if self._run("test", "-x", programs / "initdb", "-a", "-w", self.folder).returncode:
            raise ServerDidNotStart(
                f"PostgreSQL does not run as root, and the user nobody cannot run {programs}/initdb or write in "
                f"{self.folder}: open those folders to others, or run the tests as an ordinary user"
            )
        return programs

    def _start(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "max_connections=200"]
        settings += self._settings
        command = [self._programs / "postgres", "-D", "data", "-p", str(self.port), *(f"--{s}" for s in settings)]
        ready = ("ready to accept connections",)
        self.process = _launch(command, self.folder / "server.log", ready, **self._as_user)

    def execute(self, statement):
        """Run one statement as the superuser, outside a transaction."""
        import psycopg

        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(statement)

    @contextmanager
    def database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"create database {name}")
        try:
            yield f"{self.url}/{name}"
        finally:
            self.execute(f"drop database if exists {name} (force)")

    def stop(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class MySQLServer:
    """A running MySQL, or MariaDB, whose root has no password. `with server.database() as url` gives a database.

    Its own zone is not UTC, so that nothing passes by chance.
    """

    def __init__(self, brand="mysql", *settings):
        self._settings = settings
        self.brand, self.folder = brand, Path(tempfile.mkdtemp(prefix=f"unjam-{brand}-"))
        self.binary = mysql_binary() if brand == "mysql" else mariadb_binary()
        prefix = self.binary.parents[1]
        libraries = os.pathsep.join(str(folder) for folder in prefix.glob("lib/*-linux-gnu"))
        self._env = os.environ | {"LD_LIBRARY_PATH": libraries}
        self._options = [
            "--no-defaults",
            f"--basedir={prefix}",
            f"--datadir={self.folder}/data",
            f"--tmpdir={self.folder}",
        ]
        self._options += ["--user=root"] * (os.geteuid() == 0)
        self._options += [
            "--innodb-flush-log-at-trx-commit=0",
            "--skip-innodb-doublewrite",
            "--skip-performance-schema",
        ]
        self._options += ["--innodb-flush-method=nosync", "--skip-log-bin"]
        if brand == "mysql":
            self._options += ["--mysqlx=0", "--innodb-redo-log-capacity=16M"]
            making = [self.binary, *self._options, "--initialize-insecure"]
        else:
            making = [prefix / "bin/mariadb-install-db", *self._options, "--auth-root-authentication-method=normal"]
            making += ["--skip-test-db", "--force", "--innodb-log-file-size=16M"]
        try:
            made = subprocess.run(making, capture_output=True, text=True, env=self._env)
            if made.returncode:
                raise ServerDidNotStart(made.stdout + made.stderr)
            self._start()
        except BaseException:
            shutil.rmtree(self.folder)
            raise
        self.url = f"{brand}://root@127.0.0.1:{self.port}"

    def _start(self):
        self.port = port = free_port()
        self.socket = self.folder / "socket"
        place = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={self.socket}", "--default-time-zone=-08:00"]
        command, ready = [self.binary, *self._options, *place, *self._settings], ("ready for connections",)
        self.process = _launch(command, self.folder / "server.log", ready, env=self._env)

    def execute(self, statement):
        import pymysql

        with pymysql.connect(unix_socket=str(self.socket), user="root", autocommit=True, ssl_disabled=True) as root:
            root.query(statement)

    @contextmanager
    def database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"create database {name} character set utf8mb4")
        try:
            yield f"{self.url}/{name}"
        finally:
            self.execute(f"drop database if exists {name}")

    def stop(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
