"""Windrow against Flink, which runs the same SQL on the same two files."""

from statistics import geometric_mean, median

from . import inputs, layouts
from .answers import Answer
from .bench import Bench
from .peers import duck, flink
from .queries import Jobs
from .table import spread


def measure(bench: Bench) -> None:
    whole = bench.source(bench.orders.quarter())
    jobs = Jobs(whole.orders)
    sources = {
        "JSON": inputs.in_two_text_files(whole, layouts.JSON),
        "Parquet": inputs.in_two_parquet_files(whole),
    }
    with bench.duckdb(whole) as connection, flink.started(bench.cache) as engine:
        for title, source in sources.items():
            bench.report.table(title, "Windrow, s", f"{flink.NAME}, s", "Flink / Windrow")
            ratios = {}
            for query in bench.queries:
                answer = Answer(connection, duck.select(jobs, query))
                ways = [it.way(source, jobs.of(query)) for it in (bench.windrow, engine)]
                for way in ways:
                    answer.check(way.engine, way.save)
                ours, theirs = bench.in_turns(*(way.measure for way in ways))
                ratios[query.value] = ratio = median(theirs) / median(ours)
                bench.report.row(query.value, spread(ours), spread(theirs), f"{ratio:.1f}")
            bench.report.row("Geometric mean", "", "", f"{geometric_mean(ratios.values()):.1f}")
            if source.format == "json":
                bench.report.panel("as Flink,\non JSON files", ratios)
