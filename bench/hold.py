"""For how long a command keeps Redis's other clients waiting.

SLOWLOG cannot show that: Redis runs a whole pipeline of short commands before it turns to anyone else.
"""

import time
from contextlib import contextmanager
from threading import Event, Thread
from types import SimpleNamespace

import redis


@contextmanager
def longest_wait(server):
    """Afterwards `.ms` is the most CPU time that Redis spent between two answers to a client that asks every 2 ms."""
    longest, done = SimpleNamespace(ms=0), Event()

    def watch():
        with redis.Redis("127.0.0.1", server.port) as other:
            last = None
            while not done.is_set():
                used = other.info("cpu")
                now = 1000 * (used["used_cpu_user_main_thread"] + used["used_cpu_sys_main_thread"])
                longest.ms, last = max(longest.ms, round(now - (last or now))), now
                time.sleep(0.002)

    watcher = Thread(target=watch)
    watcher.start()
    try:
        yield longest
    finally:
        done.set()
        watcher.join()
