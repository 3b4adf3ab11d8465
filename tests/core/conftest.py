from tests.sql.fixtures import empty, postgres, sqlite, store  # noqa: F401
