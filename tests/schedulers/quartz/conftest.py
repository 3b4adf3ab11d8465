import pytest

from tests.schedulers.quartz.store import NOW, JobStore, clock_at

MYSQL, MARIADB = (pytest.param(brand, marks=pytest.mark.soak) for brand in ("mysql", "mariadb"))
# For the tests that use MySQL in `make test` too.
always_on_mysql = pytest.mark.parametrize("url", ["postgres", "mysql", MARIADB], indirect=True)


@pytest.fixture(params=["postgres", MYSQL, MARIADB])
def url(request):
    """Of an empty database on each kind of server."""
    if request.param == "postgres":
        yield request.getfixturevalue("postgres_url")
    else:
        with request.getfixturevalue("mysql_servers")(request.param).database() as url:
            yield url


@pytest.fixture
def stopped_clock():
    with clock_at(NOW):
        yield


@pytest.fixture
def store(url, stopped_clock):
    return JobStore(url).deploy()


@pytest.fixture
def sqlite(tmp_path, stopped_clock):
    return JobStore(f"sqlite:///{tmp_path}/app.db").deploy()


@pytest.fixture(autouse=True)
def _no_pause_between_looks_at_rows_that_stand_still(request, monkeypatch):
    if not request.node.get_closest_marker("soak"):
        monkeypatch.setattr("unjam.schedulers.quartz.scheduler.SECONDS_BETWEEN_LOOKS", 0)
        monkeypatch.setattr("unjam.schedulers.quartz.clocks.LOOKS", 0)
