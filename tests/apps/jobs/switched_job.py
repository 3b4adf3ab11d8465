"""The body of the job that each Python application runs. It keeps its own log, which is the truth for the tests."""

import os
import time
from pathlib import Path


def run():
    folder = Path(os.environ["JOB_FOLDER"])
    if (folder / "throw").exists():
        note(folder, "threw")
        raise RuntimeError("the ledger is locked")
    note(folder, "succeeded")


def note(folder, outcome):
    with (folder / "runs.log").open("a") as log:
        log.write(f"{outcome} {time.time()}\n")
