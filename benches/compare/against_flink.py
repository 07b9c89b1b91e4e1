"""Windrow against Flink, which runs the same SQL on the same two files."""

import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median

import pyarrow.compute as pc
import pyarrow.parquet as pq
from duckdb import from_arrow

from .answers import Answer
from .bench import Bench
from .engines import Source, literal
from .peers import duck, flink
from .queries import Jobs, Query
from .table import spread

FORMATS = {"json": "JSON", "parquet": "Parquet"}
# Flink reads this share of the day's orders, at the same rate.
SHARE = 4


def measure(bench: Bench) -> dict[str, dict[Query, float]]:
    """Gives Flink's time over Windrow's, for each format."""
    day = bench.orders
    whole = bench.source(replace(day, rows=day.rows // SHARE, span_ms=day.span_ms // SHARE))
    jobs = Jobs(whole.orders)
    ratios: dict[str, dict[Query, float]] = {title: {} for title in FORMATS.values()}
    with (
        tempfile.TemporaryDirectory() as scratch,
        bench.duckdb(whole) as connection,
        flink.started(bench.cache) as engine,
    ):
        for format, title in FORMATS.items():
            source = in_two_files(whole, Path(scratch) / format, format)
            bench.report.table(title, "Windrow, s", f"{flink.NAME}, s", "Flink / Windrow")
            for query in bench.queries:
                answer = Answer(connection, duck.select(jobs, query))
                ways = [it.way(source, jobs.of(query)) for it in (bench.windrow, engine)]
                for way in ways:
                    answer.check(way.engine, way.save)
                ours, theirs = bench.in_turns(*(way.measure for way in ways))
                ratios[title][query] = ratio = median(theirs) / median(ours)
                bench.report.row(query.value, spread(ours), spread(theirs), f"{ratio:.1f}")
            mean = geometric_mean(ratios[title].values())
            bench.report.row("Geometric mean", "", "", f"{mean:.1f}")
    return ratios


def in_two_files(whole: Source, folder: Path, format: str) -> Source:
    """Split by user, as a keyed topic is. A user's orders then have one order in any engine."""
    folder.mkdir()
    orders = pq.read_table(whole.path)
    for half in (0, 1):
        rows = orders.filter(pc.equal(pc.bit_wise_and(orders["user_id"], 1), half))
        path = folder / f"part-{half}.{format}"
        if format == "parquet":
            # Flink fails on a dictionary of decimals in their other form, which is bytes.
            pq.write_table(rows, path, store_decimal_as_integer=True)
        else:
            from_arrow(rows).query("half", f"COPY half TO {literal(path)} (FORMAT json)")
    return Source(whole.orders, folder, format)
