"""The options that `benches/run` and `benches/run quick` share."""

import argparse
import os
import platform
from pathlib import Path

from .bench import Bench
from .engines import REPOSITORY, Windrow, build
from .orders import DAY_MS, DAY_ROWS, Orders
from .queries import Query
from .table import Report


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def add_to(parser: argparse.ArgumentParser, runs: int) -> None:
    add = parser.add_argument
    add("--only", metavar="TEXT", default="", help="only the queries whose name contains this")
    add("--windrow", type=Path, metavar="PATH", help="the binary (default: build for release)")
    add("--floor", type=Path, metavar="PATH", help="benches/floor's binary (default: build it)")
    add("--rows", type=positive, default=DAY_ROWS, help="orders a day (default: %(default)s)")
    add("--runs", type=positive, default=runs, help="timed runs of each (default: %(default)s)")
    add("--out", type=Path, default=REPOSITORY / "target/results", help="the folder for results")
    add("--cache", type=Path, required=True, help=argparse.SUPPRESS)  # From benches/run.


def windrow_of(arguments: argparse.Namespace) -> Windrow:
    return Windrow((arguments.windrow or build("--bin", "windrow")).resolve(strict=True))


def heading_of(arguments: argparse.Namespace) -> str:
    machine = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}"
    return f"{arguments.rows:,} orders a day; {machine}; the median of {arguments.runs} runs"


def bench_of(arguments: argparse.Namespace, windrow: Windrow, measure: str) -> Bench:
    """With a report that is named after the measure."""
    arguments.out.mkdir(parents=True, exist_ok=True)
    return Bench(
        windrow=windrow,
        orders=Orders(rows=arguments.rows, span_ms=DAY_MS),
        queries=[query for query in Query if arguments.only.lower() in query.value.lower()],
        runs=arguments.runs,
        cache=arguments.cache.resolve(),
        report=Report(arguments.out, measure, heading_of(arguments)),
        only=arguments.only,
        floor=arguments.floor,
    )
