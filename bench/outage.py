"""An outage is when unjam is needed most: each kind of fault in many queues, and in ten times as many.

A scene stages the fault once, and its keys are copied. The figures are unjam's processor time.
"""

import io
import json
import os
import sys
import time
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.measure import require
from tests.support.recordings import source_of
from tests.support.scenes import Scene
from tests.support.servers import RedisServer
from unjam.service.session import scan_sources
from unjam.service.sources import Settings
from unjam.state.database import open_state
from unjam.terminal.report import print_report
from unjam.watch.watcher import Watcher

FEW, MANY = 100, 1000
SCENES = """
abandoned-active blocked-id-completed dangling-delayed-id dedup-key-job-finished duplicate-after-pattern-change
exhausted-retries hung-handler missed-run-dropped-by-deploy no-worker-overdue-tick parent-child-failed
scheduler-tick-evicted stalled-past-limit stranded-wait-evicted workflow-not-found
""".split()  # noqa: SIM905


def copy_queues(client, keys, first, last):
    for number in range(first, last):
        with client.pipeline(transaction=False) as pipeline:
            for key in keys:
                copy = key.replace("bull:", f"bull:t{number}-", 1)
                pipeline.copy(key, copy)
                if key.endswith(":lock"):
                    pipeline.persist(copy)
            pipeline.execute()


def timed(work):
    began = time.process_time()
    return work(), time.process_time() - began


def costs(source, folder, kind, size):
    report, scan = timed(lambda: scan_sources([source]))
    require(Counter(finding.kind for finding in report.findings)[kind] >= size, True, f"{kind} in every queue")
    with redirect_stdout(io.StringIO()):
        _, terminal = timed(lambda: print_report(report))
    _, as_json = timed(lambda: json.dumps(report.to_json()))
    os.environ["UNJAM_STATE"] = f"{folder}/state-{size}.db"
    (watch,) = Watcher(Settings((source,)), open_state()).watches.values()
    return scan + terminal, scan + as_json, timed(watch.round)[1]


def row(name):
    with RedisServer() as server, TemporaryDirectory() as folder, Scene(f"bullmq/{name}", server.url) as scene:
        os.environ["UNJAM_STATE"] = f"{folder}/state.db"
        source, keys = source_of(scene.ready, server.url, Path(folder)), server.client.keys("bull:*")
        kind = scan_sources([source]).findings[0].kind
        copy_queues(server.client, keys, 1, FEW)
        few = costs(source, folder, kind, FEW)
        copy_queues(server.client, keys, FEW, MANY)
        many = costs(source, folder, kind, MANY)
    return [f"`{kind}`", *(f"{more:.1f} s, {more / less:.0f} times" for less, more in zip(few, many, strict=True))]


if __name__ == "__main__":
    print(f"| In {MANY:,} queues, against {FEW:,} | Terminal | JSON | A `serve` round |\n|---|---|---|---|")
    for scene_name in sys.argv[1:] or SCENES:
        print(f"| {' | '.join(row(scene_name))} |", flush=True)
    print()
