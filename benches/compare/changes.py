"""Windrow against Flink on a table's changes: from a topic of Debezium's JSON into a key table."""

from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

from . import kafka
from .answers import Answer
from .bench import Bench
from .engines import literal
from .paimon import Table
from .peers import flink
from .queries import Job
from .table import spread

COLUMNS = """order_id BIGINT, user_id BIGINT, product_id BIGINT, city STRING, amount DECIMAL(10, 2),
    order_time TIMESTAMP(3), status STRING"""
# An order's next change comes so many orders after its last.
LAG_ORDERS = 20_000
IS_PAID, IS_DELETED = "order_id % 3 > 0", "order_id % 30 = 0"

# One query for each kind of change, over `orders`. The envelope is that of Debezium for MySQL.
MESSAGES = f"""
    WITH versions AS (
        SELECT order_id, struct_pack(*COLUMNS(*), status := 'NEW') AS placed,
            struct_pack(*COLUMNS(*), status := 'PAID') AS paid, epoch_ms(order_time) AS ms
        FROM orders
    ), changes AS (
        SELECT order_id AS turn, order_id, ms, 'c' AS op, NULL AS before, placed AS after
        FROM versions
        UNION ALL SELECT order_id + {LAG_ORDERS}, order_id, ms, 'u', placed, paid
        FROM versions WHERE {IS_PAID}
        UNION ALL SELECT order_id + {LAG_ORDERS}, order_id, ms, 'd', placed, NULL
        FROM versions WHERE {IS_DELETED}
    )
    SELECT to_json({{'order_id': order_id}}), to_json({{
        'before': before, 'after': after,
        'source': {{
            'version': '3.3.0.Final', 'connector': 'mysql', 'name': 'shop', 'ts_ms': ms,
            'snapshot': 'false', 'db': 'shop', 'table': 'orders', 'server_id': 1,
            'file': 'binlog.000001', 'pos': turn * 400, 'row': 0
        }},
        'op': op, 'ts_ms': ms, 'transaction': NULL
    }})
    FROM changes ORDER BY turn"""
FINAL_ROWS = f"""
    SELECT *, CASE WHEN {IS_PAID} THEN 'PAID' ELSE 'NEW' END FROM orders WHERE NOT {IS_DELETED}"""


def measure(bench: Bench) -> None:
    whole = bench.source(bench.orders.quarter())
    # With their updates, half as many orders make about as many messages.
    first_half = f"""CREATE TEMPORARY VIEW orders AS
        SELECT order_id, user_id, product_id, city, amount, order_time
        FROM read_parquet({literal(whole.path)}) WHERE order_id < {whole.orders.rows // 2}"""
    with (
        TemporaryDirectory() as scratch,
        bench.duckdb(whole) as connection,
        flink.started(bench.cache) as engine,
        kafka.started(bench.cache) as broker,
    ):
        connection.execute(first_half)
        broker.create_topic("changes", kafka.PARTITIONS, {})
        count = kafka.send(broker, "changes", connection.execute(MESSAGES))

        def run(run_script: flink.Runner, reading: str, writing: str) -> tuple[Table, float]:
            path = Path(mkdtemp(dir=scratch)) / "totals"
            table = Table(Job(COLUMNS, "SELECT * FROM changes"), "order_id", path)
            source = f"""
                CREATE TABLE changes ({COLUMNS}, PRIMARY KEY (order_id) NOT ENFORCED) WITH (
                    'connector' = 'kafka', 'topic' = 'changes', 'format' = 'debezium-json',
                    'properties.bootstrap.servers' = '{broker.address}',
                    {reading}
                );"""
            return table, run_script(source + table.writing(writing))

        def drain(script: str) -> float:
            return bench.windrow.run_until_drained(script).seconds

        ours, followed, theirs = bench.in_turns(
            lambda: run(lambda script: bench.windrow.run(script).seconds, kafka.WHOLE_TOPIC, ""),
            lambda: run(drain, "'scan.startup.mode' = 'earliest-offset'", ""),
            lambda: run(engine.run, kafka.WHOLE_TOPIC + flink.READ_KAFKA, flink.WRITE_PAIMON),
        )
        answer = Answer(connection, FINAL_ROWS)
        for writer, runs in (("Windrow", ours + followed), (flink.NAME, theirs)):
            for table, _ in runs:
                answer.check(writer, partial(table.save, bench.windrow))
        read_by_flink = partial(engine.save_table, ours[-1][0])
        answer.check("Windrow's table, as Flink reads it,", read_by_flink)

    their_times = [seconds for _, seconds in theirs]
    cells = [spread(their_times)]
    for runs in (ours, followed):
        times = [seconds for _, seconds in runs]
        cells += [spread(times), f"{median(their_times) / median(times):.1f}"]
    heads = (f"{flink.NAME}, s", "Windrow, s", "Flink / Windrow", "Followed, s", "Flink / followed")
    bench.report.table("Job", "Messages", *heads)
    bench.report.row("Debezium JSON from Kafka into a key table", f"{count:,}", *cells)
