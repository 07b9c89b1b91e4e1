"""What a format costs: to read each layout of JSON and CSV, and to write files and a topic."""

from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from . import inputs, kafka, layouts
from .answers import Answer
from .bench import Bench
from .engines import Cost, Source, files, insert
from .peers import duck
from .queries import Jobs, Query
from .table import spread

LAYOUTS = {
    f"Reading {layout.title}": layout
    for layout in (
        layouts.JSON,
        layouts.NESTED_JSON,
        layouts.SHUFFLED_JSON,
        layouts.WIDE_JSON,
        layouts.CSV,
        layouts.QUOTED_CSV,
    )
}
KAFKA = "kafka"
SINKS = {
    "Writing Parquet files": "parquet",
    "Writing JSON files": "json",
    "Writing CSV files": "csv",
    "Writing JSON to Kafka": KAFKA,
}


def measure(bench: Bench) -> None:
    if chosen_layouts := bench.among(LAYOUTS):
        reading(bench, chosen_layouts)
    if chosen_sinks := bench.among(SINKS):
        writing(bench, chosen_sinks)


def reading(bench: Bench, chosen: dict[str, layouts.Layout]) -> None:
    whole = bench.source(bench.orders.quarter())
    jobs, rows = Jobs(whole.orders), whole.orders.rows
    job = jobs.of(Query.TUMBLE)
    sources = {name: inputs.in_two_text_files(whole, layout) for name, layout in chosen.items()}
    with bench.duckdb(whole) as connection:
        answer = Answer(connection, duck.select(jobs, Query.TUMBLE))
        for name, source in sources.items():
            answer.check(name, partial(bench.windrow.save, source, job))
    runs = bench.in_turns(*(partial(bench.windrow.measure, it, job) for it in sources.values()))
    bench.report.table(Query.TUMBLE.value, "Seconds", "Processor, ns a line", "Bytes a line")
    for (name, source), costs in zip(sources.items(), runs, strict=True):
        size = sum(file.stat().st_size for file in source.path.iterdir())
        bench.report.row(name, *figures(costs, rows), f"{size / rows:.0f}")


def writing(bench: Bench, chosen: dict[str, str]) -> None:
    source = bench.source(bench.orders.quarter())
    bench.report.table("Every order, from Parquet", "Seconds", "Processor, ns a row")
    with bench.duckdb(source) as connection:
        answer = Answer(connection, Jobs(source.orders).copy().select)
        for name, sink in chosen.items():
            if sink == KAFKA:
                costs = into_topics(bench, source, answer)
            else:
                costs = into_files(bench, source, answer, sink)
            bench.report.row(name, *figures(costs, source.orders.rows))


def copy(bench: Bench, source: Source, sink_options: str) -> Cost:
    return bench.windrow.run(source.declared() + insert(Jobs(source.orders).copy(), sink_options))


def into_files(bench: Bench, source: Source, answer: Answer, format: str) -> list[Cost]:
    def into_new_folder() -> Cost:
        with TemporaryDirectory() as folder:
            return copy(bench, source, files(Path(folder), format))

    answer.check(f"Writing {format}", lambda folder: copy(bench, source, files(folder, format)))
    return bench.in_turns(into_new_folder)[0]


def into_topics(bench: Bench, source: Source, answer: Answer) -> list[Cost]:
    """The messages of one run are read back, and those of every run are counted."""
    with kafka.started(bench.cache) as broker:
        topics = (kafka.Topic(broker, f"copy-{number}", source.orders) for number in count())

        def into_new_topic(read_back_to: Path | None = None) -> Cost:
            topic = next(topics)
            topic.create()
            cost = copy(bench, source, topic.options)
            topic.check_length()
            if read_back_to:
                topic.save(read_back_to)
            topic.delete()
            return cost

        answer.check("Writing to Kafka", into_new_topic)
        return bench.in_turns(into_new_topic)[0]


def figures(costs: list[Cost], rows: int) -> tuple[str, str]:
    processor_ns = 1e9 * median(cost.processor_seconds for cost in costs) / rows
    return spread([cost.seconds for cost in costs]), f"{processor_ns:.0f}"
