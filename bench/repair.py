"""Remove failed records with `unjam fix`, put them back with `unjam undo`, and print a Markdown table."""

import argparse
import sys
import tempfile
from pathlib import Path

from bench.measure import SLOWLOG, longest_command, measure, require
from bench.shapes import failed_jobs, large_payloads
from tests.support.command import UNJAM
from tests.support.servers import RedisServer

REMOVE = ("--apply", "--also", "exhausted-retries", "--also", "orphaned-not-found", "--json")


def row(title, stage, size):
    with (
        RedisServer(*SLOWLOG, socket_timeout=None) as server,
        stage(server, size),
        tempfile.TemporaryDirectory() as folder,
    ):
        options = {"env": {"UNJAM_STATE": f"{folder}/state.db"}, "cwd": folder}
        fix = measure([UNJAM, "fix", server.url, *REMOVE], **options)
        require(server.client.zcard("bull:bulk:failed"), 0, "failed records left")
        removing = longest_command(server)
        journal = sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6
        server.client.slowlog_reset()
        undos = [measure([UNJAM, "undo", step["entry"]], parse=str, **options) for step in fix.output["repairs"]]
        require(server.client.zcard("bull:bulk:failed"), size, "failed records put back")
        memory, undoing = max(run.megabytes for run in (fix, *undos)), sum(run.seconds for run in undos)
        cells = (f"{fix.seconds:.1f} s", removing, f"{undoing:.1f} s", longest_command(server), f"{memory:.0f} MB")
    return f"| {title.format(size)} | {' | '.join(cells)} | {journal:.0f} MB |"


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.repair", description=__doc__)
    parser.add_argument("--records", type=int, default=100_000)
    print("| Failed records | `fix` | Longest command | `undo` | Longest command | Peak memory | Journal |")
    print("| --- " * 7 + "|")
    print(row("{:,} of 500 bytes", failed_jobs, parser.parse_args().records), flush=True)
    print(row("{:,} of 5 MB", large_payloads, 10), end="\n\n")


if __name__ == "__main__":
    sys.exit(main())
