"""Windrow against DuckDB, Polars and DataFusion, on one file of Parquet or Arrow."""

from statistics import geometric_mean, median

from . import inputs
from .answers import Answer
from .bench import Bench, fastest
from .engines import Source
from .peers import duck, fusion, polar
from .queries import Jobs, Query
from .table import spread

PEERS = (duck.NAME, polar.NAME, fusion.NAME)
# A peer whose trial takes so many times the best peer's cannot be the fastest. It is not run again.
OUTPACED = 2


def measure(bench: Bench) -> None:
    written = bench.source(bench.orders)
    # Each with its name in the chart, if it is shown there.
    sources = {
        "PyArrow's Parquet": (written, "Parquet"),
        "DuckDB's Parquet": (inputs.by_duckdb(written), ""),
        "Arrow IPC": (inputs.in_arrow(written), "Arrow"),
    }
    titles = [f"{name}, s" for name in ("Windrow", *PEERS)]
    for title, (source, charted) in sources.items():
        bench.report.table(title, *titles, "Fastest / Windrow")
        ratios = {query.value: compare(bench, source, written, query) for query in bench.queries}
        for name, summary in (("Geometric mean", geometric_mean), ("Least", min)):
            bench.report.row(name, *[""] * len(titles), f"{summary(ratios.values()):.2f}")
        if charted:
            bench.report.panel(f"as the fastest batch engine,\non {charted}", ratios)


def compare(bench: Bench, source: Source, written: Source, query: Query) -> float:
    """Reports one query, and gives the fastest peer's time over Windrow's.

    The right answer comes from `written`, which has the same orders as `source`.
    """
    jobs = Jobs(source.orders)
    select, windrow = duck.select(jobs, query), bench.windrow.way(source, jobs.of(query))
    with bench.duckdb(written) as connection, bench.duckdb(source) as peer_connection:
        trials = [
            fastest([duck.way(peer_connection, source, select)]),
            fastest(polar.ways(source, query)),
            fastest([fusion.way(source, query)]),
        ]
        answer = Answer(connection, select)
        for way in (windrow, *(peer for peer, _ in trials)):
            answer.check(way.engine, way.save)

        theirs = {peer.engine: seconds for peer, seconds in trials}
        rivals = [peer for peer, seconds in trials if seconds < OUTPACED * min(theirs.values())]
        ours, *runs = bench.in_turns(windrow.measure, *(peer.measure for peer in rivals))
    theirs |= {peer.engine: median(seconds) for peer, seconds in zip(rivals, runs, strict=True)}
    ratio = min(theirs.values()) / median(ours)
    times = (f"{theirs[name]:.2f}" for name in PEERS)
    bench.report.row(query.value, spread(ours), *times, f"{ratio:.2f}")
    return ratio
