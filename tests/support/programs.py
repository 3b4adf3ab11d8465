"""Where the programs that the tests run are: in .tools, where `make tools` puts them, or on PATH."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
TOOLS = CHECKOUT / ".tools"


class MissingProgram(Exception):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} is neither in .tools nor on PATH: run `make tools`")


def _candidates(tool: str, *names: str, also: tuple[Path, ...] = ()) -> Iterator[Path]:
    for folder in (TOOLS / tool / "bin", *os.get_exec_path(), *also):
        for name in names:
            if found := shutil.which(name, path=folder):
                yield Path(found)


def _version(program: Path) -> tuple[str, tuple[int, ...]]:
    said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    number = re.search(r"(\d+)\.(\d+)", said)
    return said, tuple(map(int, number.groups())) if number else ()


def _speaks_tls(server: Path) -> bool:
    # The last option is wrong on purpose: the server names the first that it does not know, and never starts.
    tried = subprocess.run([server, "--tls-port", "0", "--no-such-option", "1"], capture_output=True, text=True)
    return "no-such-option" in tried.stdout + tried.stderr


def _server(tool: str, brand: str) -> Path:
    for program in _candidates(tool, f"{tool}-server"):
        said, version = _version(program)
        # Valkey also installs itself as redis-server.
        if said.startswith(brand) and version >= (7, 0) and _speaks_tls(program):
            return program
    raise MissingProgram(f"{brand} 7 or later, built with TLS,")


@cache
def redis_binary() -> Path:
    """The server of real Redis, built with TLS."""
    return _server("redis", "Redis")


@cache
def valkey_binary() -> Path:
    """The server of real Valkey, built with TLS."""
    return _server("valkey", "Valkey")


@cache
def node_binary() -> Path:
    """Node 22.16 or later."""
    for program in _candidates("node", "node"):
        if _version(program)[1] >= (22, 16):
            return program
    raise MissingProgram("Node 22.16 or later")


def python_of(system: str) -> Path:
    """The Python that has the packages in the `requirements.txt` of a folder of scenes."""
    if not (TOOLS / system / "requirements.txt").exists():
        raise MissingProgram(f"The environment of the {system} scenes")
    return TOOLS / system / "bin" / "python"


@cache
def postgres_folder() -> Path:
    """The folder with PostgreSQL's initdb and postgres. Debian keeps it off PATH."""
    debian = tuple(sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
    for program in _candidates("postgres", "initdb", also=debian):
        if _version(program)[1] >= (14, 0):
            return program.resolve().parent
    raise MissingProgram("PostgreSQL 14 or later")


@cache
def pg_cron_folder() -> Path:
    """The programs of a PostgreSQL that has the pg_cron extension."""
    for root in (TOOLS / "pg_cron", Path("/")):
        for library in root.glob("usr/lib/postgresql/*/lib/pg_cron.so"):
            return library.parents[1] / "bin"
    raise MissingProgram("PostgreSQL with pg_cron (`make test-all` installs it)")


@cache
def mysql_binary() -> Path:
    """The server of Oracle's MySQL. MariaDB also installs itself as mysqld."""
    for program in _candidates("mysql", "mysqld", also=(Path("/usr/sbin"),)):
        said, version = _version(program)
        if "MariaDB" not in said and version >= (8, 0):
            return program
    raise MissingProgram("MySQL 8 or later")


@cache
def mariadb_binary() -> Path:
    for program in _candidates("mariadb", "mariadbd", also=(TOOLS / "mariadb/usr/sbin", Path("/usr/sbin"))):
        return program
    raise MissingProgram("MariaDB (`make test-all` installs it)")


@cache
def java_compiler() -> Path:
    for program in _candidates("java", "javac"):
        if _version(program)[1] >= (17, 0):
            return program
    raise MissingProgram("A JDK 17 or later (`make test-all` installs it)")


def quartz_jars() -> Path:
    """The folder of Debian's jars of Quartz and its drivers, where tests/scenes/quartz/lib.py looks too."""
    jars = ("quartz2", "slf4j-api", "HikariCP", "postgresql", "mariadb-java-client")
    for folder in (TOOLS / "quartz/usr/share/java", Path("/usr/share/java")):
        if all((folder / f"{jar}.jar").exists() for jar in jars):
            return folder
    raise MissingProgram("Quartz (`make test-all` installs it)")


def faketime_library() -> Path:
    """Preloaded, it gives one process another clock."""
    for root in (TOOLS / "faketime", Path("/")):
        for library in root.glob("usr/lib/*/faketime/libfaketime.so.1"):
            return library
    raise MissingProgram("libfaketime (`make test-all` installs it)")


@cache
def nginx_binary() -> Path:
    for program in _candidates("nginx", "nginx", also=(TOOLS / "nginx/usr/sbin", Path("/usr/sbin"))):
        return program
    raise MissingProgram("nginx")


@cache
def chromium_path() -> Path:
    """A Chromium for Playwright's `launch(executable_path=...)`."""
    for program in _candidates("chromium", "chromium", "chromium-browser", "google-chrome"):
        if _version(program)[1]:
            return program
    raise MissingProgram("Chromium")
