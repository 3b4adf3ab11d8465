import pytest

from tests.released.installation import Installation
from tests.watch.receiver import Receiver


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def jammed(unjam, redis_server):
    """The sources shop, billing and erp with all their faults, and no state."""
    return Installation(unjam, redis_server).load_jammed_stores()


@pytest.fixture
def upgraded(unjam, redis_server):
    """The sources shop, billing and erp and the state, as the release left them."""
    return Installation(unjam, redis_server).load_repaired_stores_and_state()


@pytest.fixture
def upgraded_with_tenants(unjam, redis_server, postgres_url):
    """As `upgraded`, with the sources on PostgreSQL too."""
    return Installation(unjam, redis_server, postgres_url).load_repaired_stores_and_state()


@pytest.fixture(params=["state-on-sqlite", "state-on-postgres"])
def state_url(request):
    if request.param == "state-on-sqlite":
        yield None
    else:
        with request.getfixturevalue("postgres_server").database() as url:
            yield url
