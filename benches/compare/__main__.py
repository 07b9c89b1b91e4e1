"""Measures Windrow and its peers on generated orders, and checks their answers."""

import argparse
import os
import platform
import subprocess
import sys
from pathlib import Path

from . import (
    against_batch,
    against_flink,
    against_floor,
    chart,
    cluster,
    growth,
    scaling,
    state,
    trickle,
)
from .bench import Bench
from .engines import REPOSITORY, BenchmarkError, Windrow, build
from .nexmark import timing as nexmark
from .orders import DAY_MS, DAY_ROWS, SAMPLE, Orders
from .queries import Query
from .table import Report

TABLES = {
    "floor": against_floor.measure,
    "nexmark": nexmark.measure,
    "threads": scaling.threads,
    "rows": scaling.rows,
    "tiny": scaling.tiny,
    "variants": scaling.variants,
    "frames": scaling.frames,
    "checkpoints": state.checkpoints,
    "memory": state.beyond_memory,
    "trickle": trickle.measure,
    "cluster": cluster.measure,
}
MEASURES = ["batch", "flink", *TABLES]


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    add = parser.add_argument
    add("--measure", nargs="+", choices=MEASURES, default=MEASURES, help="(default: all)")
    add("--only", metavar="TEXT", default="", help="only the queries whose name contains this")
    add("--windrow", type=Path, metavar="PATH", help="the binary (default: build for release)")
    add("--rows", type=positive, default=DAY_ROWS, help="orders a day (default: %(default)s)")
    add("--runs", type=positive, default=5, help="timed runs of each (default: %(default)s)")
    add("--out", type=Path, default=REPOSITORY / "target/results", help="the folder for results")
    add("--cache", type=Path, required=True, help=argparse.SUPPRESS)  # From benches/run.
    add("--write-sample", metavar="FILE", type=Path, help="write data/'s small sample, and stop")
    return parser.parse_args()


def run(arguments: argparse.Namespace) -> None:
    if arguments.write_sample:
        SAMPLE.write(arguments.write_sample)
        return

    queries = [query for query in Query if arguments.only.lower() in query.value.lower()]
    has_own_queries = set(arguments.measure) <= {"memory", "trickle"} or (
        arguments.measure == ["rows"] and growth.cases_like(arguments.only)
    )
    if not queries and not has_own_queries:
        known = "; ".join(query.value for query in Query)
        raise BenchmarkError(f"no query is named like {arguments.only!r}. There are: {known}")
    windrow = Windrow((arguments.windrow or build("--bin", "windrow")).resolve(strict=True))
    orders = Orders(rows=arguments.rows, span_ms=DAY_MS)
    arguments.out.mkdir(parents=True, exist_ok=True)
    report = Report(arguments.out / "performance.md")
    cache = arguments.cache.resolve()
    bench = Bench(windrow, orders, queries, arguments.runs, cache, report, arguments.only)
    machine = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}"
    report.say(f"{orders.rows:,} orders a day; {machine}; the median of {bench.runs} runs")

    panels = {}
    if "batch" in arguments.measure:
        ratios = against_batch.measure(bench)
        panels["as the fastest of DuckDB,\nPolars and DataFusion"] = ratios
    if "flink" in arguments.measure:
        for format, ratios in against_flink.measure(bench).items():
            panels[f"as Flink,\non {format}"] = ratios
    if panels:
        chart.draw(panels, arguments.out / "performance.svg")
    for name, measure in TABLES.items():
        if name in arguments.measure:
            measure(bench)
    print(f"\nThe results are in {arguments.out}", file=sys.stderr)


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except (BenchmarkError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
