"""Windrow against DuckDB, Polars and DataFusion, on one Parquet file."""

from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

from .answers import Answer
from .bench import Bench
from .engines import REPOSITORY, Source, Way, Windrow, files, literal
from .peers import duck, fusion, polar
from .queries import Jobs, Query
from .table import spread

PEERS = (duck.NAME, polar.NAME, fusion.NAME)


def measure(bench: Bench) -> dict[Query, float]:
    """Gives the fastest peer's time over Windrow's."""
    source, jobs = bench.source(bench.orders), Jobs(bench.orders)
    titles = (f"{name}, s" for name in ("Windrow", *PEERS))
    bench.report.table("Query", *titles, "Fastest / Windrow")
    ratios = {}
    with bench.duckdb(source) as connection:
        context = fusion.connect(source.path)
        for query in bench.queries:
            job = jobs.of(query)
            answer = Answer(connection, duck.select(jobs, query))
            bench.check(answer, source, job)
            peers = [
                fastest(duck.ways(connection, jobs, query)),
                fastest(polar.ways(source.path, query)),
                fastest(fusion.ways(context, query)),
            ]
            for peer in peers:
                answer.check(peer.engine, peer.save)

            ours, *theirs = bench.in_turns(
                bench.windrow.way(source, job).measure,
                *(peer.measure for peer in peers),
            )
            ratios[query] = min(map(median, theirs)) / median(ours)
            times = (f"{median(seconds):.2f}" for seconds in theirs)
            bench.report.row(query.value, spread(ours), *times, f"{ratios[query]:.2f}")
        mean = f"{geometric_mean(ratios.values()):.2f}"
        bench.report.row("Geometric mean", *[""] * (1 + len(PEERS)), mean)

        if Query.TUMBLE in bench.queries:
            answer = Answer(connection, duck.select(jobs, Query.TUMBLE))
            answer.check("The main job", partial(save_main_job, bench.windrow, source))
            [costs] = bench.in_turns(lambda: bench.windrow.run(main_job(source)).seconds)
            bench.report.say(f"\nThe main job, into Paimon, takes {spread(costs)} s.")
    return ratios


def fastest(ways: list[Way]) -> Way:
    """Trying them warms the engine up too."""
    return min(ways, key=lambda way: min(way.measure(), way.measure()))


def main_job(source: Source) -> str:
    """Up to its commit."""
    script = (REPOSITORY / "data/city_minute_stats.sql").read_text("utf-8")
    script = script[: script.rindex("SELECT * FROM")]
    return script.replace("'data/orders.parquet'", literal(source.path))


def save_main_job(windrow: Windrow, source: Source, folder: Path) -> None:
    columns = Jobs(source.orders).of(Query.TUMBLE).columns
    windrow.run(f"""{main_job(source)}
        CREATE TABLE result_rows ({columns}) WITH ({files(folder)});
        INSERT INTO result_rows SELECT * FROM ads.city_minute_stats;""")
