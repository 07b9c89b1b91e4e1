"""A few minutes' check for a slowdown: a spread of jobs, against an earlier binary or the floor."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

from . import floor, inputs, layouts, options
from .answers import Answer
from .bench import Bench
from .engines import BenchmarkError, Source, Way, Windrow
from .floor import FloorQuery
from .paimon import Table
from .peers import duck
from .queries import Job, Jobs, Query
from .table import spread, typical

# A job fails if it takes more than this many times the baseline's time.
TOLERANCE = 1.05
# One that looks slower gets so many more pairs of runs, and again while it does and time allows.
MORE_PAIRS = 6
MOST_PAIRS = 27
BUDGET_S = 270


@dataclass(frozen=True)
class Case:
    """One job of the spread."""

    way: Callable[[Windrow], Way]
    # DuckDB's SQL for the right answer, and the Parquet file that it reads.
    select: str
    whole: Source
    # Its query and its input, if the floor has that job.
    by_hand: tuple[Query, Source] | None = None


def cases(bench: Bench) -> dict[str, Callable[[], Case]]:
    """Each is made only if it is picked, since that may write its input."""
    day, quarter = bench.source(bench.orders), bench.source(bench.orders.quarter())
    jobs = Jobs(bench.orders)

    def window(query: Query, source: Source, whole: Source, on_floor: bool) -> Case:
        way = partial(Windrow.way, source=source, job=jobs.of(query))
        return Case(way, duck.select(jobs, query), whole, (query, source) if on_floor else None)

    def on_text(layout: layouts.Layout) -> Case:
        source = inputs.in_two_text_files(quarter, layout)
        return window(Query.TUMBLE, source, quarter, on_floor=layout is layouts.JSON)

    def in_batch_mode(job: Job) -> Case:
        return Case(lambda windrow: windrow.in_batch_mode().way(day, job), job.select, day)

    def written(query: Query) -> Case:
        way = partial(into_paimon, inputs.in_two_parquet_files(quarter), query)
        return Case(way, duck.select(jobs, query), quarter)

    return {
        **{query.value: partial(window, query, day, day, query in floor.NAMES) for query in Query},
        "GROUP BY user": partial(in_batch_mode, jobs.group_by("user_id")),
        "Filter and sum": partial(in_batch_mode, jobs.filter_and_sum()),
        "TUMBLE by city, on JSON": partial(on_text, layouts.JSON),
        "TUMBLE by city, on CSV": partial(on_text, layouts.CSV),
        "TUMBLE by city, on Arrow": lambda: window(Query.TUMBLE, inputs.in_arrow(day), day, False),
        "TUMBLE by user, into Paimon": partial(written, Query.USERS),
        "OVER 10 rows, into Paimon": partial(written, Query.ROWS),
    }


def into_paimon(source: Source, query: Query, windrow: Windrow) -> Way:
    def run(read_back_to: Path | None = None) -> float:
        with TemporaryDirectory() as scratch:
            table = Table.fresh(Jobs(source.orders), query, Path(scratch))
            seconds = windrow.run(source.declared() + table.writing()).seconds
            if read_back_to:
                table.save(windrow, read_back_to)
            return seconds

    return Way("Windrow", run, run)


def checked(bench: Bench, name: str, case: Case, *binaries: Windrow) -> list[Way]:
    """The job in each binary, once that has given the right answer."""
    ways = [case.way(windrow) for windrow in binaries]
    with bench.duckdb(case.whole) as connection:
        answer = Answer(connection, case.select)
        for windrow, way in zip(binaries, ways, strict=True):
            answer.check(f"{name}: {windrow.binary}", way.save)
    return ways


@dataclass
class Pairs:
    """The seconds of one job in both binaries, from runs that were made side by side."""

    present: Way
    baseline: Way
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)

    def add(self, count: int) -> None:
        """The binaries take turns to go first.

        Both need about the same memory, so one untimed run warms the machine for all that follow.
        """
        self.present.measure()
        for _ in range(count):
            turns = [(self.present, self.ours), (self.baseline, self.theirs)]
            for way, seconds in reversed(turns) if len(self.ours) % 2 else turns:
                seconds.append(way.measure())

    @property
    def ratio(self) -> float:
        """A slow spell of the machine hits both runs of a pair, and so cancels out."""
        return median(ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True))

    @property
    def looks_slower(self) -> bool:
        return self.ratio > TOLERANCE


def against_baseline(bench: Bench, chosen: dict[str, Case], baseline: Windrow) -> None:
    deadline, timed = time.monotonic() + BUDGET_S, {}
    for name, case in chosen.items():
        print(f"Measuring {name}", file=sys.stderr)
        present, earlier = checked(bench, name, case, bench.windrow, baseline)
        timed[name] = Pairs(present, earlier)
        timed[name].add(bench.runs)
    # Every job that looks slower gets its first further pairs, however late it is.
    suspects = {name: pairs for name, pairs in timed.items() if pairs.looks_slower}
    while suspects:
        name = min(suspects, key=lambda name: len(timed[name].ours))
        pairs = suspects.pop(name)
        if len(pairs.ours) > bench.runs and time.monotonic() > deadline:
            break
        print(f"Measuring {name} again, since its ratio is {pairs.ratio:.2f}", file=sys.stderr)
        pairs.add(MORE_PAIRS)
        if pairs.looks_slower and len(pairs.ours) < MOST_PAIRS:
            suspects[name] = pairs

    bench.report.table("Job", "Baseline, s", "Windrow, s", "Pairs of runs", "Windrow / baseline")
    for name, pairs in timed.items():
        times = (spread(pairs.theirs), spread(pairs.ours))
        bench.report.row(name, *times, str(len(pairs.ours)), f"{pairs.ratio:.2f}")
    mean = geometric_mean(pairs.ratio for pairs in timed.values())
    bench.report.row("Geometric mean", "", "", "", f"{mean:.2f}")
    if slower := [name for name, pairs in timed.items() if pairs.looks_slower]:
        raise BenchmarkError(f"over {TOLERANCE} times the baseline's time: {'; '.join(slower)}")


def against_floor(bench: Bench, chosen: dict[str, Case]) -> None:
    """The ratios are for the floor's answer, the count and sum of a job's results."""
    binary, ratios = floor.binary(bench.floor), []
    bench.report.table("Job", "Windrow, s", "Windrow / by hand")
    for name, case in chosen.items():
        [way] = checked(bench, name, case, bench.windrow)
        [seconds] = bench.in_turns(way.measure)
        if not case.by_hand:
            bench.report.row(name, spread(seconds), "")
            continue
        query = FloorQuery(binary, *case.by_hand)
        query.check(bench.windrow)
        by_hand, ours = bench.in_turns(query.by_hand, partial(query.in_windrow, bench.windrow))
        ratios.append(typical(ours) / typical(by_hand))
        bench.report.row(name, spread(seconds), f"{ratios[-1]:.2f}")
    if ratios:
        bench.report.row("Geometric mean", "", f"{geometric_mean(ratios):.2f}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run quick", description=__doc__)
    parser.add_argument("--baseline", type=Path, metavar="PATH", help="an earlier binary")
    options.add_to(parser, runs=3)
    return parser.parse_args()


def run(arguments: argparse.Namespace) -> None:
    baseline = arguments.baseline and Windrow(arguments.baseline.resolve(strict=True))
    bench = options.bench_of(arguments, options.windrow_of(arguments), "quick")
    known = cases(bench)
    if not (chosen := {name: make() for name, make in bench.among(known).items()}):
        raise BenchmarkError(f"no job is named like {bench.only!r}. There are: {'; '.join(known)}")
    print(options.heading_of(arguments))
    if baseline:
        against_baseline(bench, chosen, baseline)
    else:
        against_floor(bench, chosen)


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except (BenchmarkError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
