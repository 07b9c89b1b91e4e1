"""DuckDB, with each query sliced by hand. Its answers are also those that all others must give."""

from pathlib import Path

import duckdb

from ..engines import Source, Way, literal, seconds_of
from ..queries import Jobs, Query
from . import mapped

NAME = f"DuckDB {duckdb.__version__}"


def slice_of_order(minutes: int) -> str:
    """Integer division is faster in DuckDB than `time_bucket`."""
    return f"(epoch_us(order_time) // {minutes * 60_000_000})::INT"


def slices(key: str, minutes: int) -> str:
    """The one pass over the rows."""
    return f"""
        SELECT {slice_of_order(minutes)} AS slice, {key}, count(*) AS n, sum(amount) AS total
        FROM orders GROUP BY ALL"""


def bounds(first_slice: str, end_slice: str, minutes: int) -> str:
    return ", ".join(
        f"make_timestamp(({number})::BIGINT * {minutes * 60_000_000})"
        for number in (first_slice, end_slice)
    )


def tumble(key: str, minutes: int) -> str:
    window = bounds("slice", "slice + 1", minutes)
    return f"SELECT {window}, {key}, n, total FROM ({slices(key, minutes)})"


def hop(key: str) -> str:
    """Each slice goes to its twelve windows, which beats a sliding frame."""
    return f"""
        SELECT {bounds("first", "first + 12", 5)}, {key}, n, total
        FROM (
            SELECT slice - back AS first, {key}, sum(n)::BIGINT AS n, sum(total) AS total
            FROM ({slices(key, 5)}), range(12) AS windows(back)
            GROUP BY ALL)"""


def cumulate(key: str, minutes: int) -> str:
    """A running sum over each key's steps, from its first order to the end of the day."""
    steps = 24 * 60 // minutes
    own = ", ".join(f"steps.{name}" for name in key.split(", "))
    same = " AND ".join(f"steps.{it} IS NOT DISTINCT FROM slices.{it}" for it in key.split(", "))
    return f"""
        WITH slices AS MATERIALIZED ({slices(key, minutes)}),
        steps AS (
            SELECT {key}, slice // {steps} AS day,
                unnest(range(min(slice), (day + 1) * {steps})) AS step
            FROM slices GROUP BY {key}, day)
        SELECT {bounds(f"day * {steps}", "step + 1", minutes)}, {own},
            (sum(n) OVER so_far)::BIGINT, sum(total) OVER so_far
        FROM steps LEFT JOIN slices ON step = slice AND {same}
        WINDOW so_far AS (PARTITION BY {own}, day ORDER BY step ROWS UNBOUNDED PRECEDING)"""


def distinct(key: str) -> str:
    """A user's slice counts in the windows that do not hold the one before it.

    That beats COUNT(DISTINCT), both by window and over a sliding frame.
    """
    return f"""
        WITH seen AS (SELECT DISTINCT {slice_of_order(5)} AS slice, {key}, user_id FROM orders),
        fresh AS (
            SELECT slice, {key}, user_id, greatest(slice - 11, lag(slice) OVER visits + 1) AS since
            FROM seen WINDOW visits AS (PARTITION BY {key}, user_id ORDER BY slice)),
        windows AS (
            SELECT unnest(range(since, slice + 1)) AS first, {key}, n
            FROM (SELECT since, slice, {key}, count(user_id) AS n FROM fresh GROUP BY ALL))
        SELECT {bounds("first", "first + 12", 5)}, {key}, sum(n)::BIGINT
        FROM windows GROUP BY first, {key}"""


def session(key: str, minutes: int) -> str:
    """No gap fits inside a slice, so slices are sorted and joined up, not rows."""
    gap = f"INTERVAL {minutes} MINUTE"
    return f"""
        WITH slices AS (
            SELECT {key}, min(order_time) AS opens, max(order_time) AS latest,
                count(*) AS n, sum(amount) AS total
            FROM orders GROUP BY {key}, {slice_of_order(minutes)}),
        marked AS (
            SELECT *, opens > lag(latest) OVER by_key + {gap} AS after_gap
            FROM slices WINDOW by_key AS (PARTITION BY {key} ORDER BY opens)),
        numbered AS (
            SELECT *, sum(coalesce(after_gap, false)::INT) OVER so_far AS session FROM marked
            WINDOW so_far AS (PARTITION BY {key} ORDER BY opens ROWS UNBOUNDED PRECEDING))
        SELECT min(opens), max(latest) + {gap}, {key}, sum(n)::BIGINT, sum(total)
        FROM numbered GROUP BY {key}, session"""


def over(key: str, order: str, frame: str) -> str:
    return f"""
        SELECT order_id, sum(amount) OVER (PARTITION BY {key} ORDER BY {order} {frame} PRECEDING)
        FROM orders"""


def last_rows(key: str) -> str:
    """Equal times go by their place in the file, which is the order of `order_id`."""
    return over(key, "order_time, order_id", "ROWS 10")


def select(jobs: Jobs, query: Query) -> str:
    return {
        Query.TUMBLE: tumble(jobs.city, 1),
        Query.HOP: hop(jobs.city),
        Query.CUMULATE: cumulate(jobs.city, 15),
        Query.USERS: tumble(jobs.user, 10),
        Query.DISTINCT: distinct(jobs.city),
        Query.SESSION: session(jobs.user, 10),
        Query.ROWS: last_rows(jobs.user),
        # A range of integers is faster than one of timestamps.
        Query.RANGE: over(jobs.user, "epoch_us(order_time)", "RANGE 900000000"),
    }[query]


def connect(source: Source, scratch: Path) -> duckdb.DuckDBPyConnection:
    """With the view `orders`, if they are in a Parquet file."""
    config = {"preserve_insertion_order": "false", "temp_directory": str(scratch / "spill")}
    connection = duckdb.connect(config={**config})
    connection.execute("SET enable_progress_bar = false")
    if source.format == "parquet":
        connection.execute(f"CREATE VIEW orders AS FROM read_parquet({literal(source.path)})")
    return connection


def way(connection: duckdb.DuckDBPyConnection, source: Source, sql: str) -> Way:
    """For a SELECT from `orders`, on a connection to `source`. Each run maps an Arrow file anew."""

    def run(statement: str) -> object:
        if source.format == "arrow":
            connection.register("orders", mapped.table(source.path))
        return connection.execute(statement).fetchall()

    return Way(
        NAME,
        # This keeps no row, and is no slower than filling a temporary table.
        lambda: seconds_of(lambda: run(f"EXPLAIN ANALYZE {sql}")),
        lambda folder: run(f"COPY ({sql}) TO {literal(folder / 'rows.parquet')}"),
    )
