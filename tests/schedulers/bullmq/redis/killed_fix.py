"""`python killed_fix.py MOMENT ARGUMENTS...` is the real command line, which kills itself at that moment."""

import os
import signal
import sys
from itertools import count

from unjam.__main__ import main
from unjam.schedulers.bullmq.redis.repairs.queue import Queue
from unjam.state import journal

# The function, the call of it, and whether the end comes before, in the middle of, or after that call.
MOMENTS = {
    "entry begun": (journal.Journal, "begin", 1, "after"),
    "archive uncommitted": (journal, "update_entry", 5, "before"),
    "batch journalled": (journal.Journal, "stage", 3, "after"),
    "batch half made": (Queue, "run", 4, "amid"),
    "undo half made": (Queue, "run", 2, "amid"),
    "batch made": (journal.Journal, "record", 3, "before"),
    "result uncommitted": (journal, "count_in", 3, "after"),
    "batch recorded": (journal.Journal, "record", 3, "after"),
    "entry unfinished": (journal.Journal, "finish", 1, "before"),
    "undo unrecorded": (journal.Journal, "record_undo", 2, "before"),
}

if __name__ == "__main__":
    owner, name, fatal_call, when = MOMENTS[sys.argv.pop(1)]
    real, calls = getattr(owner, name), count(1)

    def mortal(*arguments, **options):
        if next(calls) != fatal_call:
            return real(*arguments, **options)
        if when == "amid":
            real(*arguments[:-1], arguments[-1][: len(arguments[-1]) // 2], **options)
        elif when == "after":
            real(*arguments, **options)
        return os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, mortal)
    main()
