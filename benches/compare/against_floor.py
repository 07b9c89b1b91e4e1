"""Windrow against the same queries written by hand, in `benches/floor`."""

from functools import partial
from statistics import geometric_mean

from . import floor, inputs, layouts
from .bench import Bench
from .floor import FloorQuery
from .queries import Jobs, Query
from .table import typical


def measure(bench: Bench) -> None:
    if not (queries := [query for query in bench.queries if query in floor.NAMES]):
        return
    on = partial(FloorQuery, floor.binary(bench.floor))
    written = bench.source(bench.orders)
    titles = ("Input", "By hand, s", "Windrow, s", "Windrow / by hand")
    bench.report.table("Query", *titles, "Into `blackhole` / by hand")
    ratios = {
        title: [compare(bench, on(query, source), title) for query in queries]
        for title, source in (
            ("PyArrow's Parquet", written),
            ("DuckDB's Parquet", inputs.by_duckdb(written)),
        )
    }
    on_json = []
    if Query.TUMBLE in queries:
        source = inputs.in_two_text_files(bench.source(bench.orders.quarter()), layouts.JSON)
        on_json.append(compare(bench, on(Query.TUMBLE, source), "JSON"))

    bench.report.table("Windrow / by hand", "Queries", "Geometric mean", "Worst")
    for title, on_parquet in ratios.items():
        both = on_parquet + on_json
        cells = (str(len(both)), f"{geometric_mean(both):.2f}", f"{max(both):.2f}")
        bench.report.row(f"{title}, and JSON" if on_json else title, *cells)


def compare(bench: Bench, case: FloorQuery, input: str) -> float:
    """Reports one query, and gives Windrow's time over the floor's, for the same answer."""
    case.check(bench.windrow)
    runs = bench.in_turns(
        case.by_hand,
        partial(case.in_windrow, bench.windrow),
        partial(bench.windrow.measure, case.source, Jobs(case.source.orders).of(case.query)),
    )
    by_hand, summed, discarded = map(typical, runs)
    figures = (by_hand, summed, summed / by_hand, discarded / by_hand)
    bench.report.row(case.query.value, input, *(f"{it:.2f}" for it in figures))
    return summed / by_hand
