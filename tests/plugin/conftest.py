import importlib
import sys

import pytest

from tests.plugin.timers import KINDS
from unjam.schedulers import registry

MODULE = """
from pathlib import Path
from unjam.plugin import Declaration, Option
fields = dict(
    name="timers", title="Timers", store="sql", signs=("timers",), kinds=Path(__file__).with_suffix(".toml"),
    options=(Option("timers_shard", int, "Which shard.", "N"),), scheduler="tests.plugin.timers:Timers",
)
{code}
DECLARATION = Declaration(**fields)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a package where pip would. Its `code` runs as it is imported, and may change its declaration's `fields`."""
    site, modules = tmp_path / "site", []
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def forget():
        registry.plugins.cache_clear()
        registry.kinds.cache_clear()
        importlib.invalidate_caches()
        for module in modules:
            sys.modules.pop(module, None)

    def install(code="", kinds=KINDS, name="timers", package="unjam_timers", entry_points=None):
        (about := site / f"{package}-1.0.dist-info").mkdir(exist_ok=True)
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (about / "entry_points.txt").write_text(entry_points or f"[unjam.schedulers]\n{name} = {package}:DECLARATION\n")
        (site / f"{package}.py").write_text(MODULE.format(code=code))
        (site / f"{package}.toml").write_text(kinds)
        modules.append(package)
        forget()
        return site

    yield install
    forget()


@pytest.fixture
def app(sqlite):
    """A database in which the plug-in has a timer that is off."""
    sqlite.sql("CREATE TABLE timers (name text, is_on integer)")
    sqlite.sql("INSERT INTO timers VALUES ('backup', 0), ('report', 1)")
    return sqlite
