import pytest

from tests.watch.receiver import Receiver
from unjam.state.database import open_state


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def state():
    engine = open_state()
    yield engine
    engine.dispose()


@pytest.fixture(params=["sqlite", "postgresql"])
def any_state(request, monkeypatch):
    if request.param == "postgresql":
        monkeypatch.setenv("UNJAM_STATE", request.getfixturevalue("postgres_url"))
    return request.getfixturevalue("state")
