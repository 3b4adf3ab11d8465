"""For a scheduler in Redis. It imports the client, so keep it out of the module with the `Declaration`."""

from unjam.stores.redis.connection import Connection
from unjam.stores.redis.store import RedisStore

__all__ = ["Connection", "RedisStore"]
