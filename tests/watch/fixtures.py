from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.watch.receiver import Receiver
from unjam.state.database import open_state
from unjam.state.location import state_location


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@cache
def new_state():
    """The bytes of a SQLite state that has just been created, since copying them is faster than migrating."""
    with pytest.MonkeyPatch.context() as patch, TemporaryDirectory() as folder:
        patch.setenv("UNJAM_STATE", str(path := Path(folder, "state.db")))
        open_state().dispose()
        return path.read_bytes()


@pytest.fixture
def state():
    if isinstance(location := state_location(), Path) and not location.exists():
        location.write_bytes(new_state())
    engine = open_state()
    yield engine
    engine.dispose()


@pytest.fixture(params=["sqlite", "postgresql"])
def any_state(request, monkeypatch):
    if request.param == "postgresql":
        monkeypatch.setenv("UNJAM_STATE", request.getfixturevalue("postgres_url"))
    return request.getfixturevalue("state")
