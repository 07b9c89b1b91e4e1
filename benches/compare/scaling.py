"""Windrow against itself: with more threads, more rows, other data and longer frames."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from . import growth
from .answers import Answer, saved
from .bench import Bench
from .engines import REPOSITORY, BenchmarkError, Cost, Source
from .orders import DAY_ROWS, SAMPLE, Orders
from .peers import duck
from .queries import Jobs, Query, hop
from .table import peak_megabytes, typical

MORE_ROWS = 10
LONGER_FRAMES = 100
MEMORY_LIMIT = "256 mb"
TIME_LIMIT_S = 120


def check_all(bench: Bench, source: Source) -> None:
    jobs = Jobs(source.orders)
    with bench.duckdb(source) as connection:
        for query in bench.queries:
            job = jobs.of(query)
            if not source.orders.late_every:
                bench.check(Answer(connection, duck.select(jobs, query)), source, job)
                continue
            # Batch SQL has no late rows. Other threads and steps must give the same answer.
            other = bench.windrow.set("parallelism.default", 1).set("windrow.batch-size", 50_000)
            with saved(partial(other.save, source, job)) as select:
                bench.check(Answer(connection, select), source, job)


def threads(bench: Bench) -> None:
    sources = [bench.source(replace(bench.orders, hot=hot)) for hot in (False, True)]
    for source in sources:
        check_all(bench, source)
    bench.report.table("One core's time / two cores'", "Even", "One key has half the rows")
    for query in bench.queries:
        cells = []
        for source in sources:
            job = Jobs(source.orders).of(query)
            engines = (replace(bench.windrow, cores=count) for count in (1, 2))
            one, two = bench.in_turns(*(partial(it.measure, source, job) for it in engines))
            cells.append(f"{typical(one) / typical(two):.2f}")
        bench.report.row(query.value, *cells)


def rows(bench: Bench) -> None:
    if bench.queries:
        more_days(bench)
    if cases := growth.cases_like(bench.only):
        larger_inputs(bench, cases)


def more_days(bench: Bench) -> None:
    day = bench.orders
    sources = [bench.source(day), bench.source(day.over_days(MORE_ROWS))]
    bench.report.table(f"{MORE_ROWS} days against one", "Time", "Peak memory", "One day's, MB")
    for query in bench.queries:
        job = Jobs(day).of(query)
        few, many = bench.in_turns(*(partial(bench.windrow.measure, it, job) for it in sources))
        time, peak = typical(many) / typical(few), peak_megabytes(few)
        memory = peak_megabytes(many) / peak
        bench.report.row(query.value, f"{time:.1f}", f"{memory:.2f}", f"{peak:.0f}")


def larger_inputs(bench: Bench, cases: list[growth.Case]) -> None:
    """A job that fails or takes too long says so in its row. Fewer orders a day mean fewer rows."""
    titles = ("Size", "Processor, s", f"With {MORE_ROWS} times the size", "Ratio", "Its peak, MB")
    bench.report.table(f"With a limit of {MEMORY_LIMIT}", *titles)
    for case in cases:
        size = case.size
        if case.unit == "rows":
            size = max(1, size * bench.orders.rows // DAY_ROWS)
        cells, seconds = [f"{size:,} {case.unit}"], []
        try:
            for factor in (1, MORE_ROWS):
                costs = costs_of(bench, case, factor * size)
                seconds.append(median(cost.processor_seconds for cost in costs))
                cells.append(f"{seconds[-1]:.2f}")
            cells += [f"{seconds[1] / seconds[0]:.1f}", f"{peak_megabytes(costs):,.0f}"]
        except BenchmarkError as error:
            lines = str(error).splitlines()
            cause = next((line for line in lines if line.startswith("error: ")), lines[0])
            cells.append(cause[:100].replace("|", "/"))
        bench.report.row(case.name, *cells, *[""] * (len(titles) - len(cells)))


def costs_of(bench: Bench, case: growth.Case, size: int) -> list[Cost]:
    windrow = bench.windrow.set("windrow.memory-limit", MEMORY_LIMIT)
    windrow, costs = replace(windrow, time_limit_s=TIME_LIMIT_S), []
    with TemporaryDirectory() as folder:
        script = case.prepare(Path(folder), size)
        for _ in range(bench.runs):
            costs.append(windrow.run(script, "--format=csv"))
            shutil.rmtree(Path(folder) / "out", ignore_errors=True)
    return costs


def tiny(bench: Bench) -> None:
    source = Source(SAMPLE, REPOSITORY / "data/orders.parquet")
    job = Jobs(SAMPLE).of(Query.TUMBLE)
    [costs] = replace(bench, runs=10 * bench.runs).in_turns(
        partial(bench.windrow.measure, source, job)
    )
    bench.report.say(f"\nA job of {SAMPLE.rows} orders takes {typical(costs) * 1000:.0f} ms.")


def variants(bench: Bench) -> None:
    day = bench.orders
    kinds: dict[str, Orders] = {
        "Other seed": replace(day, seed=2),
        "Text user ids": replace(day, text_users=True),
        "Two-column keys": replace(day, regions=True),
        "5% NULL": replace(day, null_percent=5),
        "DOUBLE": replace(day, double_amounts=True),
        "1% late": replace(day, late_every=100),
    }
    sources = [bench.source(orders) for orders in (day, *kinds.values())]
    for source in sources[1:]:
        check_all(bench, source)
    bench.report.table("Time against the usual orders", *kinds)
    for query in bench.queries:
        usual, *others = bench.in_turns(
            *(partial(bench.windrow.measure, it, Jobs(it.orders).of(query)) for it in sources)
        )
        bench.report.row(query.value, *(f"{typical(it) / typical(usual):.2f}" for it in others))


def frames(bench: Bench) -> None:
    """Keyed by city, so that the frames fill."""
    source, jobs = bench.source(bench.orders), Jobs(bench.orders)
    sizes = (1, LONGER_FRAMES)
    by_rows = [f"ROWS {10 * size - 1} PRECEDING" for size in sizes]
    by_range = [f"RANGE INTERVAL '{size}' MINUTE(3) PRECEDING" for size in sizes]
    pairs = {
        f"{function} over {name}": [jobs.over(function, "city", frame) for frame in pair]
        for name, pair in (("10 rows", by_rows), ("1 min", by_range))
        for function in ("SUM", "MAX")
    } | {
        "HOP 1 min / 2 min": [jobs.count_and_sum("city", hop(1, 2 * size)) for size in sizes],
        "The same, distinct users": [jobs.visitors(hop(1, 2 * size)) for size in sizes],
    }
    bench.report.table("Frame", "Seconds", f"Time with {LONGER_FRAMES} times the length")
    for name, pair in pairs.items():
        short, long = bench.in_turns(*(partial(bench.windrow.measure, source, it) for it in pair))
        bench.report.row(name, f"{typical(short):.2f}", f"{typical(long) / typical(short):.2f}")
