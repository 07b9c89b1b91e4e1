"""Measures Windrow and its peers on generated orders, and checks their answers."""

import argparse
import subprocess
import sys
from pathlib import Path

from . import (
    against_batch,
    against_flink,
    against_floor,
    changes,
    chart,
    cluster,
    formats,
    options,
    plain,
    scaling,
    state,
    trickle,
    whole_jobs,
)
from .engines import BenchmarkError
from .nexmark import timing as nexmark
from .orders import SAMPLE
from .queries import Query

MEASURES = {
    "jobs": whole_jobs.measure,
    "floor": against_floor.measure,
    "batch": against_batch.measure,
    "plain": plain.measure,
    "formats": formats.measure,
    "flink": against_flink.measure,
    "nexmark": nexmark.measure,
    "changes": changes.measure,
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
# These have jobs with names of their own, for `--only` to pick among.
WITH_OWN_JOBS = {"jobs", "plain", "formats", "nexmark", "changes", "rows", "memory", "trickle"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    add = parser.add_argument
    add("--measure", nargs="+", choices=MEASURES, default=MEASURES, help="(default: all)")
    options.add_to(parser, runs=5)
    add("--write-sample", metavar="FILE", type=Path, help="write data/'s small sample, and stop")
    return parser.parse_args()


def run(arguments: argparse.Namespace) -> None:
    if arguments.write_sample:
        SAMPLE.write(arguments.write_sample)
        return

    windrow, reports = options.windrow_of(arguments), []
    print(options.heading_of(arguments))
    for name in arguments.measure:
        bench = options.bench_of(arguments, windrow, name)
        if bench.queries or name in WITH_OWN_JOBS:
            MEASURES[name](bench)
            chart.draw(arguments.out)
            reports.append(bench.report)
    if all(report.is_empty for report in reports):
        known = "; ".join(query.value for query in Query)
        raise BenchmarkError(
            f"these measures have nothing named like {arguments.only!r}. The queries are: {known}"
        )
    print(f"\nThe results are in {arguments.out}", file=sys.stderr)


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except (BenchmarkError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
