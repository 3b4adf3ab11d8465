"""Scan each shape of store and print a Markdown table. Times are medians; memory and commands are the worst seen."""

import argparse
import os
import platform
import resource
import subprocess
import sys
from contextlib import nullcontext
from statistics import median

from bench.hold import longest_wait
from bench.measure import SLOWLOG, WrongAnswer, longest_command, measure, measure_scan, require
from bench.shapes import SHAPES, node_script
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer

OUR_COLUMNS = ("Store", "unjam", "Peak memory", "Longest command", "Others wait")
COLUMNS = (*OUR_COLUMNS, "`getJobs`", "Its memory", "unjam is faster by")
OWN_MODULES = (
    "startup",
    "outage",
    "sql",
    "bullmq_postgres",
    "celery",
    "quartz",
    "mappings",
    "repair",
    "rounds",
    "record",
)
# Staging a million jobs can outlast the default grace, and a backlog is not overdue for that.
FLAGS = ("--grace", "1h")


def run_peer(server, size):
    command, options = node_script("peer.mjs")
    run = measure(command, env={"REDIS_URL": server.url}, **options)
    require(sum(run.output.values()), size, "failures that the peer counted")
    return run


def figures(runs):
    return [f"{median(run.seconds for run in runs):.2f} s", f"{max(run.megabytes for run in runs):.0f} MB"]


def row(shape, size, repeats):
    ours, peers = [], []
    with (
        RedisServer(*SLOWLOG, socket_timeout=None) as server,
        shape.stage(server, size),
        Proxy(server.port, latency=shape.latency) if shape.latency else nullcontext(server) as way_in,
    ):
        for _ in range(repeats):
            ours.append(measure_scan(way_in.url, *FLAGS))
            shape.check(ours[-1].output, size)
            if shape.with_peer:
                peers.append(run_peer(server, size))
        cells = [*figures(ours), longest_command(server)]
        if shape.latency:
            cells[0] += f", {way_in.round_trips // repeats} round trips"
        with longest_wait(server) as wait:  # In a scan of its own, since the watching slows it.
            measure_scan(way_in.url, *FLAGS)
        cells.append(f"{wait.ms} ms")
    if not peers:
        return [*cells, "", "", ""]
    ratio = median(run.seconds for run in peers) / median(run.seconds for run in ours)
    return [*cells, *figures(peers), f"{ratio:.1f} times"]


def print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def run_redis_shapes(shapes, scale, repeats):
    # 1,000 queues are 1,000 connections.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096 if most < 0 else min(4096, most), most))
    with RedisServer() as server:
        version = server.client.info("server")["valkey_version"]
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, Valkey {version}"
    print(f"{machine}. Median of {repeats}.\n")
    print_row(COLUMNS)
    print_row(["---"] * len(COLUMNS))
    all_right = True
    for shape in shapes:
        size = max(5, round(shape.size * scale)) if shape.scales else shape.size
        try:
            cells = row(shape, size, repeats)
        except WrongAnswer as error:
            cells, all_right = [f"WRONG: {error}"], False
        print_row([shape.title.format(size), *cells])
    print()
    return all_right


def main():
    known = [*(shape.name for shape in SHAPES), *OWN_MODULES]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)}; default: all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of each Redis store")
    parser.add_argument("--runs", type=int, default=3, help="scans of each Redis store; default: 3")
    args = parser.parse_args()
    if unknown := set(args.names) - set(known):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}")
    names = args.names or known
    shapes = [shape for shape in SHAPES if shape.name in names]
    all_right = run_redis_shapes(shapes, args.scale, args.runs) if shapes else True
    for name in OWN_MODULES:
        if name in names:
            all_right &= subprocess.run([sys.executable, "-m", f"bench.{name}"]).returncode == 0
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
