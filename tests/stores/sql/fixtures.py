import pytest

from tests.stores.sql.store import Store


@pytest.fixture(params=["sqlite", "postgres"])
def empty(request, tmp_path):
    """Each kind of database, with no tables."""
    is_sqlite = request.param == "sqlite"
    return Store(f"sqlite:///{tmp_path}/app.db" if is_sqlite else request.getfixturevalue("postgres_url"))


@pytest.fixture
def store(empty):
    return empty.deploy()


@pytest.fixture
def sqlite(tmp_path):
    return Store(f"sqlite:///{tmp_path}/app.db").deploy()


@pytest.fixture
def postgres(postgres_url):
    return Store(postgres_url).deploy()
