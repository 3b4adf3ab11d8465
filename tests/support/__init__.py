"""Real servers, real libraries and the real command line for the tests. The fixtures are in tests/conftest.py."""

from tests.support.programs import chromium_path, redis_binary, valkey_binary

__all__ = ["chromium_path", "redis_binary", "valkey_binary"]
