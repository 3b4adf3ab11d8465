from functools import partial

import pytest

from tests.released.installation import Installation
from tests.released.recording import COMMITS, FIRST
from tests.watch.receiver import Receiver


def pytest_generate_tests(metafunc):
    """A test that loads a recording runs with each. Unless it opens a state, `make test` takes only the first."""
    chooses_itself = any(mark.args[0] == "commit" for mark in metafunc.definition.iter_markers("parametrize"))
    if "commit" in metafunc.fixturenames and not chooses_itself:
        opens_state = {"upgraded", "upgraded_with_tenants", "state_url"} & {*metafunc.fixturenames}
        marks = {commit: () if opens_state or commit == FIRST else pytest.mark.soak for commit in COMMITS}
        metafunc.parametrize("commit", [pytest.param(commit, marks=marks[commit]) for commit in COMMITS])


@pytest.fixture
def install(commit, unjam, redis_server):
    """Gives an `Installation` of that commit, and takes its further arguments."""
    return partial(Installation, commit, unjam, redis_server)


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def jammed(install):
    """The sources shop, billing and erp with all their faults, and no state."""
    return install().load_jammed_stores()


@pytest.fixture
def upgraded(install):
    """The sources shop, billing and erp and the state, as the release left them."""
    return install().load_repaired_stores_and_state()


@pytest.fixture
def upgraded_with_tenants(install, postgres_url):
    """As `upgraded`, with the sources on PostgreSQL too."""
    return install(postgres_url).load_repaired_stores_and_state()


@pytest.fixture(params=["state-on-sqlite", "state-on-postgres"])
def state_url(request):
    if request.param == "state-on-sqlite":
        yield None
    else:
        with request.getfixturevalue("postgres_server").database() as url:
            yield url
