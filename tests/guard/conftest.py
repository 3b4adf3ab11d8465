from tests.schedulers.runlog.conftest import empty  # noqa: F401
