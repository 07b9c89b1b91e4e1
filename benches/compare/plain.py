"""Batch queries with no windows: Windrow in batch mode against DuckDB."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median

from . import inputs
from .answers import Answer
from .bench import Bench, fastest
from .engines import Source, files, literal
from .peers import duck, polar
from .queries import Jobs
from .table import spread

SCAN, SORT = "Filter and sum", "ORDER BY amount"


@dataclass(frozen=True)
class WithProducts:
    """The tables `orders` and `products`."""

    orders: Source
    products: Path
    format: str = "parquet"

    def declared(self, further_options: str = "") -> str:
        return f"""{self.orders.declared(further_options)}
            CREATE TABLE products (product_id BIGINT, category STRING)
            WITH ({files(self.products)}{further_options});"""


def measure(bench: Bench) -> None:
    jobs = Jobs(bench.orders)
    chosen = bench.among(
        {
            SCAN: jobs.filter_and_sum(),
            "GROUP BY user": jobs.group_by("user_id"),
            "JOIN with products, by category": jobs.by_category(),
            SORT: jobs.sort(skipped_rows=1),
        }
    )
    if not chosen:
        return
    source, windrow = bench.source(bench.orders), bench.windrow.in_batch_mode()
    tables = WithProducts(source, inputs.products(source))
    titles = (f"{name}, s" for name in ("Windrow", duck.NAME, polar.NAME))
    bench.report.table("In batch mode", *titles, "Windrow / DuckDB")
    with bench.duckdb(source) as connection:
        connection.execute(f"CREATE VIEW products AS FROM read_parquet({literal(tables.products)})")
        for name, job in chosen.items():
            # An INSERT is free to ignore an ORDER BY. A SELECT is not, so DuckDB needs no offset.
            select = jobs.sort().select if name == SORT else job.select
            ways = [windrow.way(tables, job), duck.way(connection, source, select)]
            if name == SCAN:
                ways.append(fastest(polar.filter_and_sum(source))[0])
            answer = Answer(connection, job.select)
            for way in (ways[0], *ways[2:]):
                answer.check(way.engine, way.save)
            if name == SORT:
                # Answers are compared as sets, so only an offset tells how the rows were ordered.
                half = jobs.sort(skipped_rows=bench.orders.rows // 2)
                Answer(connection, half.select).check("Windrow", windrow.way(tables, half).save)

            ours, duckdb, *polars = bench.in_turns(*(way.measure for way in ways))
            times = (spread(ours), spread(duckdb), spread(polars[0]) if polars else "")
            bench.report.row(name, *times, f"{median(ours) / median(duckdb):.2f}")
