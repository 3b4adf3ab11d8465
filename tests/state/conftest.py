from tests.schedulers.bullmq.redis.conftest import store  # noqa: F401
