"""Time a small scan beside release 0.2.0, in turns and with the same libraries. It needs the git history."""

import shutil
import subprocess
import tempfile
from statistics import median

from bench.measure import measure
from bench.shapes import one_schedule_a_queue, small_store
from tests.support.command import UNJAM
from tests.support.programs import CHECKOUT
from tests.support.servers import RedisServer

RELEASE, QUEUES, RUNS = "0502c96", 3, 15


def main():
    with tempfile.TemporaryDirectory() as folder, RedisServer() as server, small_store(server, QUEUES):
        archive = f"{folder}/release.tar"
        subprocess.run(["git", "archive", "--output", archive, RELEASE, "src"], cwd=CHECKOUT, check=True)
        shutil.unpack_archive(archive, folder, filter="data")

        def scan(source):
            env = {"PYTHONPATH": str(source), "UNJAM_STATE": f"{folder}/state.db"}
            return measure([UNJAM, "scan", server.url, "--json"], env=env, cwd=folder)

        pairs = [(scan(f"{folder}/src"), scan(CHECKOUT / "src")) for _ in range(RUNS + 1)][1:]  # The first compiles.
    for before, now in pairs:
        one_schedule_a_queue(now.output, QUEUES)
        assert len(before.output["jobs"]) == QUEUES
    before, now = (median(run.seconds for run in runs) for runs in zip(*pairs, strict=True))
    print(f"A scan of {QUEUES} queues, median of {RUNS}: {now:.2f} s, or {now / before:.2f} of 0.2.0's {before:.2f} s")


if __name__ == "__main__":
    main()
