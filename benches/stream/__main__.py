"""Measures the main job on a real Kafka broker, which it starts on loopback. Linux only."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import kafka
from compare.engines import BenchmarkError, build

from . import measures
from .job import Bench

MEASURES = ["latency", "idle", "memory"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run kafka", description=__doc__)
    add = parser.add_argument
    add("--windrow", type=Path, metavar="PATH", help="the binary (default: build for release)")
    add("--only", choices=MEASURES, nargs="+", default=MEASURES, help="only these measures")
    add("--minutes", type=int, default=15, help="length of the memory run (default: %(default)s)")
    add("--cache", type=Path, required=True, help=argparse.SUPPRESS)  # From benches/run.
    return parser.parse_args()


def run(arguments: argparse.Namespace) -> None:
    windrow = (arguments.windrow or build("--bin", "windrow")).resolve()
    with tempfile.TemporaryDirectory() as folder, kafka.started(arguments.cache) as broker:
        bench = Bench(windrow, broker, Path(folder))
        print(f"{os.cpu_count()} cores, shared with the broker")
        if "latency" in arguments.only:
            measures.printed_latency(bench)
            measures.committed_latency(bench)
        if "idle" in arguments.only:
            measures.idle(bench)
        if "memory" in arguments.only:
            measures.memory(bench, arguments.minutes)


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except (BenchmarkError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
