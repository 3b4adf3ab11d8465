"""The names for a scheduler in Redis. This imports the client, so do not import it beside the `Declaration`."""

from unjam.stores.redis.connection import Connection
from unjam.stores.redis.store import RedisStore

__all__ = ["Connection", "RedisStore"]
