import pytest

from tests.schedulers.bullmq.redis.store import Store


@pytest.fixture
def store(redis_server):
    """The queue `bull:q:` on an empty Valkey, with a journal: see Store."""
    with Store(redis_server) as opened:
        yield opened
