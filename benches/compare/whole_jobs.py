"""Windrow against Flink on whole jobs: from Kafka or Parquet into a Paimon table."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from . import inputs, kafka
from .answers import Answer
from .bench import Bench
from .engines import Source, Windrow
from .paimon import Table
from .peers import duck, flink
from .queries import Jobs, Query
from .table import spread


@dataclass(frozen=True)
class WholeJob:
    query: Query
    from_kafka: bool
    # The aim for Flink's time over Windrow's.
    target: int


JOBS = {
    "Kafka JSON, TUMBLE by city": WholeJob(Query.TUMBLE, from_kafka=True, target=6),
    "Kafka JSON, TUMBLE by user": WholeJob(Query.USERS, from_kafka=True, target=6),
    "Parquet, TUMBLE by city": WholeJob(Query.TUMBLE, from_kafka=False, target=15),
    "Parquet, TUMBLE by user": WholeJob(Query.USERS, from_kafka=False, target=12),
    "Parquet, OVER, every row written": WholeJob(Query.ROWS, from_kafka=False, target=18),
}


@dataclass(frozen=True)
class Run:
    """One run of a job."""

    table: Table
    seconds: float
    # These two are measured only for Windrow: its own processor time, and the broker's meanwhile.
    processor_seconds: float = 0
    broker_seconds: float = 0


def measure(bench: Bench) -> None:
    if not (chosen := bench.among(JOBS)):
        return
    whole = bench.source(bench.orders.quarter())
    titles = (f"{flink.NAME}, s", "Windrow, s", "Flink / Windrow", "Target")
    bench.report.table("Job", *titles, "Windrow's processor, s", "The broker's, s")
    ratios = {}
    with flink.started(bench.cache) as engine:
        if from_kafka := {name: job for name, job in chosen.items() if job.from_kafka}:
            with kafka.started(bench.cache) as broker:
                topic = kafka.Topic(broker, "orders", whole.orders)
                topic.create()
                topic.fill(whole)
                for name, job in from_kafka.items():
                    ratios[name] = compare(bench, engine, name, job, whole, topic)
        for name, job in chosen.items():
            if not job.from_kafka:
                source = inputs.in_two_parquet_files(whole)
                ratios[name] = compare(bench, engine, name, job, whole, source)
    bench.report.panel("as Flink, on whole jobs into Paimon", ratios)


def compare(
    bench: Bench,
    engine: flink.Flink,
    name: str,
    job: WholeJob,
    whole: Source,
    source: Source | kafka.Topic,
) -> float:
    """Reports one job, and gives Flink's time over Windrow's. `source` has the rows of `whole`."""
    jobs = Jobs(whole.orders)
    with TemporaryDirectory() as scratch, bench.duckdb(whole) as connection:
        fresh = partial(Table.fresh, jobs, job.query, Path(scratch))
        our_runs, their_runs = bench.in_turns(
            lambda: in_windrow(bench.windrow, source, fresh()),
            lambda: in_flink(engine, source, fresh()),
        )
        answer = Answer(connection, duck.select(jobs, job.query))
        for writer, runs in (("Windrow", our_runs), (flink.NAME, their_runs)):
            for run in runs:
                answer.check(f"{name}: {writer}", partial(run.table.save, bench.windrow))
        # Windrow's reader alone could hide a fault of its writer.
        read_by_flink = partial(engine.save_table, our_runs[-1].table)
        answer.check(f"{name}: Windrow's table, as Flink reads it,", read_by_flink)

    ours, theirs = ([run.seconds for run in runs] for runs in (our_runs, their_runs))
    ratio = median(theirs) / median(ours)
    processor = median(run.processor_seconds for run in our_runs)
    broker = f"{median(run.broker_seconds for run in our_runs):.2f}" if job.from_kafka else ""
    cells = (spread(theirs), spread(ours), f"{ratio:.1f}", str(job.target), f"{processor:.2f}")
    bench.report.row(name, *cells, broker)
    return ratio


def in_windrow(windrow: Windrow, source: Source | kafka.Topic, table: Table) -> Run:
    def broker_seconds() -> float:
        return kafka.processor_seconds(source.broker) if isinstance(source, kafka.Topic) else 0

    before = broker_seconds()
    cost = windrow.run(source.declared() + table.writing())
    return Run(table, cost.seconds, cost.processor_seconds, broker_seconds() - before)


def in_flink(engine: flink.Flink, source: Source | kafka.Topic, table: Table) -> Run:
    if isinstance(source, kafka.Topic):
        # Flink's connector parses every declared column, whether the query reads it or not.
        columns = source.orders.columns.items()
        read = (f"{name} {type}" for name, type in columns if name in table.job.select)
        orders = replace(source, columns=", ".join(read)).declared(flink.READ_KAFKA)
    else:
        orders = source.declared(flink.READ_PARQUET)
    return Run(table, engine.run(orders + table.writing(flink.WRITE_PAIMON)))
