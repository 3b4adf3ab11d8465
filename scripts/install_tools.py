"""Put the programs that the demo, the tests and the benchmarks run into .tools, unless PATH has suitable ones.

usage: python -m scripts.install_tools TOOL...   (demo-server redis valkey postgres mysql mariadb pg_cron node chromium
                                                 java quartz faketime nginx celery celery-old healthchecks python3.12)
"""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import programs
from tests.support.programs import TOOLS, MissingProgram

# Redis and Valkey both install a redis-server, so each tool has a folder of its own.
CONDA_FORGE = {
    "redis": (programs.redis_binary, "redis-server >=7"),
    "valkey": (programs.valkey_binary, "valkey-server >=8"),
    "postgres": (programs.postgres_folder, "postgresql >=15"),
    "mysql": (programs.mysql_binary, "mysql-server >=8"),
    "java": (programs.java_compiler, "openjdk >=17"),
    "node": (programs.node_binary, "nodejs 24.*"),
}
# conda-forge lacks these. Each has what Debian's packages are called, as a pattern.
DEBIAN = {
    "mariadb": (programs.mariadb_binary, r"^mariadb-(server|client)-core$"),
    "quartz": (programs.quartz_jars, r"^lib(quartz2|slf4j|hikaricp|postgresql-jdbc|mariadb)-java$"),
    "faketime": (programs.faketime_library, r"^libfaketime$"),
    "nginx": (programs.nginx_binary, r"^nginx(-light)?$"),
    "pg_cron": (programs.pg_cron_folder, r"^postgresql-[0-9]+(-cron)?$"),
}


def is_found(find) -> bool:
    try:
        find()
    except MissingProgram:
        return False
    return True


async def from_conda_forge(tool: str, spec: str) -> None:
    import rattler

    print(f"Installing {spec} from conda-forge in .tools/{tool}", file=sys.stderr)
    cache = TOOLS / "cache"
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, TOOLS / tool, cache_dir=cache / "packages", show_progress=False)


def from_debian(tool: str, pattern: str) -> None:
    """Unpacks the packages, and the libraries that this machine lacks for them. That needs no root."""

    def output_of(*command: str | Path, **options) -> str:
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout

    if not shutil.which("apt-get"):
        sys.exit(f"{tool} comes from Debian or Ubuntu: on another system, install it yourself")
    print(f"Unpacking {tool} from the system's packages in .tools/{tool}", file=sys.stderr)
    if os.geteuid() == 0:
        subprocess.run(["apt-get", "update", "-qq"])
    names = [line.split()[0] for line in output_of("apt-cache", "search", "--names-only", pattern).splitlines()]
    planned = output_of("apt-get", "install", "--simulate", "--no-install-recommends", *names)
    with tempfile.TemporaryDirectory() as folder:
        output_of("apt-get", "download", "-qq", *names, *re.findall(r"(?m)^Inst (lib\S+)", planned), cwd=folder)
        (TOOLS / tool).mkdir(parents=True, exist_ok=True)
        for package in Path(folder).glob("*.deb"):
            output_of("dpkg", "--extract", package, TOOLS / tool)


def chromium_from_playwright() -> None:
    env = os.environ | {"PLAYWRIGHT_BROWSERS_PATH": str(TOOLS / "chromium")}
    if subprocess.run([sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"], env=env).returncode:
        return
    locate = "import playwright.sync_api as api\nwith api.sync_playwright() as p: print(p.chromium.executable_path)"
    browser = subprocess.run([sys.executable, "-c", locate], env=env, capture_output=True, text=True, check=True)
    launcher = TOOLS / "chromium" / "bin" / "chromium"
    launcher.parent.mkdir(exist_ok=True)
    launcher.write_text(f'#!/bin/sh\nexec "{Path(browser.stdout.strip())}" "$@"\n')
    launcher.chmod(0o755)


def chromium_from_debian() -> None:
    if os.geteuid() == 0 and shutil.which("apt-get"):
        env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(["apt-get", "update", "-qq"], env=env)
        subprocess.run(["apt-get", "install", "-y", "-qq", "--no-install-recommends", "chromium"], env=env)


def python_environment(system: str, requirements: Path) -> None:
    """A scheduler's libraries are kept apart from unjam's. The copy of the list says that they are installed."""
    installed = TOOLS / system / requirements.name
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print(f"Installing the packages of the {system} scenes in .tools/{system}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", TOOLS / system], check=True)
        pip = [TOOLS / system / "bin" / "python", "-m", "pip", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", "--quiet", "--requirement", requirements], check=True)
        shutil.copyfile(requirements, installed)


def install(tool: str) -> None:
    if (requirements := programs.CHECKOUT / "tests" / "scenes" / tool / "requirements.txt").exists():
        python_environment(tool, requirements)
    elif release := re.fullmatch(r"python(3\.\d+)", tool):
        if not (TOOLS / tool / "bin" / "python").exists():
            asyncio.run(from_conda_forge(tool, f"python {release[1]}.*"))
    elif tool == "demo-server":
        if not (shutil.which("valkey-server") or shutil.which("redis-server")):
            install("valkey")
    elif tool == "chromium":
        for source in (chromium_from_debian, chromium_from_playwright):
            if not is_found(programs.chromium_path):
                source()
        if not is_found(programs.chromium_path):
            sys.exit("Chromium could not be installed: put chromium or google-chrome on PATH")
    elif tool in DEBIAN:
        find, pattern = DEBIAN[tool]
        if not is_found(find):
            from_debian(tool, pattern)
            find()
    else:
        find, spec = CONDA_FORGE[tool]
        if not is_found(find):
            asyncio.run(from_conda_forge(tool, spec))
            find()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        install(name)
