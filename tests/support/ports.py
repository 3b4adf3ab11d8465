"""Loopback ports for the servers of the tests."""

import os
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

PORTS = range(11_000, 26_000)  # Below those that the system gives to outgoing connections.
TURNS = Path(tempfile.gettempdir(), f"unjam-test-ports-{os.getuid()}")  # One byte for each port that was given out.


def free_port():
    """Gives a port that nothing listens on, and that no test of any process has had lately.

    The system would give a port again as soon as it is closed. The workers of a test that has killed its server
    keep connecting to that port, and would then run the jobs of another test.
    """
    with TURNS.open("ab", buffering=0) as turns:
        for _ in PORTS:
            turns.write(b".")
            port = PORTS[turns.tell() % len(PORTS)]
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port
    raise OSError(f"no free port from {PORTS[0]} to {PORTS[-1]}")
