import pytest

from tests.stores.sql.store import Store

SOAKED = [pytest.param(brand, marks=pytest.mark.soak) for brand in ("mysql", "mariadb")]


@pytest.fixture(params=["sqlite", "postgres", *SOAKED])
def empty(request, tmp_path):
    """Each kind of database that may hold a run log, with no tables."""
    if request.param in ("mysql", "mariadb"):
        with request.getfixturevalue("mysql_servers")(request.param).database() as url:
            yield Store(url)
    else:
        is_sqlite = request.param == "sqlite"
        yield Store(f"sqlite:///{tmp_path}/app.db" if is_sqlite else request.getfixturevalue("postgres_url"))
