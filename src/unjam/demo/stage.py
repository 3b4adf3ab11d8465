"""Sets up the demo's stores and a throwaway state, and removes them however the demo ends."""

import os
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from unjam.demo import queues, sql
from unjam.settings.source import Source
from unjam.terminal.output import paragraph, say


@dataclass(frozen=True)
class Stage:
    sources: tuple[Source, ...]
    queue_runs: Counter[str]  # By job, as the BullMQ workers themselves count them.


@contextmanager
def jammed_stores() -> Iterator[Stage]:
    """Sets up the stores. It permanently changes this process's UNJAM_STATE and signal handlers."""
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="unjam-demo-")))
        os.environ["UNJAM_STATE"] = str(folder / "state.db")
        if missing := queues.what_is_missing():
            paragraph(f"The BullMQ part of the demo is left out: it needs {missing}.", style="yellow")
            paragraph("Jamming a SAP CAP outbox on a throwaway SQLite file...")
        else:
            paragraph("Jamming BullMQ queues on a throwaway Redis, and a SAP CAP outbox on SQLite...")
        say()
        sys.stdout.flush()
        shop = None if missing else cleanup.enter_context(queues.running_shop(folder))
        database = cleanup.enter_context(sql.staged(folder))
        yield Stage((shop.jammed(), database), shop.runs) if shop else Stage((database,), Counter())
