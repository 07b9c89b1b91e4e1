"""Windrow against the same queries written by hand, in `benches/floor`."""

import subprocess
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from .bench import Bench
from .engines import BenchmarkError, Cost, Source, build, cost_of, literal
from .queries import Job, Jobs, Query
from .table import typical

# The floor's name for each query.
NAMES = {
    Query.TUMBLE: "tumble_city",
    Query.USERS: "tumble_user",
    Query.SESSION: "session_user",
    Query.ROWS: "over_rows",
    Query.RANGE: "over_range",
}
# The floor's `over_range` takes two orders of one user at one time for no peers.
RANGE_TOLERANCE = Decimal("0.0001")


def measure(bench: Bench) -> None:
    floor, written = str(build("--package", "floor")), bench.source(bench.orders)
    titles = ("Written by", "By hand, s", "Into `blackhole` / by hand", "Under a SUM / by hand")
    bench.report.table("Query", *titles)
    for writer, source in (("PyArrow", written), ("DuckDB", rewritten(bench, written))):
        for query in (query for query in bench.queries if query in NAMES):
            job, by_hand = Jobs(source.orders).of(query), (floor, NAMES[query], str(source.path))
            summed = source.declared() + total_of(job)
            check(bench, query, summed, by_hand)
            measures: list[Callable[[], Cost]] = [
                partial(cost_of, *by_hand),
                partial(bench.windrow.measure, source, job),
                partial(bench.windrow.run, summed),
            ]
            least, *ours = map(typical, bench.in_turns(*(partial(warm, it) for it in measures)))
            ratios = (f"{seconds / least:.2f}" for seconds in ours)
            bench.report.row(query.value, writer, f"{least:.2f}", *ratios)


def warm(measure: Callable[[], Cost]) -> Cost:
    """The second of two runs.

    A virtual machine hands idle memory back to its host, and takes up to twenty times as long to
    touch it again. That cost would fall on whichever run follows a smaller one.
    """
    measure()
    return measure()


def rewritten(bench: Bench, source: Source) -> Source:
    """The same orders, as DuckDB writes them by default."""
    path = source.path.with_suffix(".duckdb.parquet")
    if not path.exists():
        partial_path = path.with_suffix(".partial")
        with bench.duckdb(source) as connection:
            rows = f"FROM read_parquet({literal(source.path)})"
            connection.execute("SET preserve_insertion_order = true")
            connection.execute(f"COPY ({rows}) TO {literal(partial_path)} (FORMAT parquet)")
        partial_path.rename(path)
    return replace(source, path=path)


def total_of(job: Job) -> str:
    """What the floor prints: the number of results, and the sum of their amounts and counts."""
    names = [column.split()[0] for column in job.columns.replace(", 2)", ")").split(", ")]
    value = "order_cnt + total_amount" if "order_cnt" in names else "amount"
    return f"SELECT COUNT(*), SUM({value}) FROM ({job.select}) AS results ({', '.join(names)});"


def check(bench: Bench, query: Query, summed: str, by_hand: tuple[str, ...]) -> None:
    """This also warms the page cache."""
    with TemporaryDirectory() as warehouse:
        command = [*bench.windrow.command(summed, Path(warehouse)), "--format=csv"]
        printed = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    rows, total = printed.stdout.split()[-1].split(",")
    floor_rows, floor_cents = subprocess.check_output(by_hand, encoding="utf-8").split()
    error = abs(100 * Decimal(total) / Decimal(floor_cents) - 1)
    if rows != floor_rows or error > (RANGE_TOLERANCE if query is Query.RANGE else 0):
        raise BenchmarkError(
            f"{query.value}: Windrow has {rows} rows that sum to {total}, "
            f"and the floor {floor_rows} that sum to {floor_cents} cents"
        )
