"""Who is using the journal, and whether they still are."""

import getpass
import os
import socket
from datetime import datetime, timedelta

from unjam.base.clock import utcnow

LONGEST_SILENCE = timedelta(minutes=10)


def local_actor() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"


def is_gone(host: str, pid: int, seen_at: datetime) -> bool:
    """Returns whether a process has died. On another host, or if its id was reused, only its silence shows that."""
    if utcnow() - seen_at > LONGEST_SILENCE:
        return True
    if host != socket.gethostname() or os.name != "posix":  # On Windows, signal 0 is Ctrl-C.
        return False
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
