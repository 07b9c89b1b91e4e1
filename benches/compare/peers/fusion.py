"""Stock DataFusion, with the queries sliced as they are for DuckDB."""

import time
from functools import partial
from pathlib import Path

import datafusion

from ..engines import Way
from ..queries import Query

NAME = f"DataFusion {datafusion.__version__}"

MS = "arrow_cast(order_time, 'Int64')"


def timestamp(ms: str) -> str:
    return f"arrow_cast({ms}, 'Timestamp(Millisecond, None)')"


def bounds(first_slice: str, end_slice: str, minutes: int) -> str:
    start, end = (timestamp(f"({it}) * {minutes * 60_000}") for it in (first_slice, end_slice))
    return f"{start} AS window_start, {end} AS window_end"


def slices(key: str, minutes: int) -> str:
    return f"""
        SELECT {MS} / {minutes * 60_000} AS slice, {key}, count(*) AS n, sum(amount) AS total
        FROM orders GROUP BY 1, 2"""


def tumble(key: str, minutes: int) -> str:
    window = bounds("slice", "slice + 1", minutes)
    return f"SELECT {window}, {key}, n, total FROM ({slices(key, minutes)})"


def spread(minutes: int, first_slice: str, end_slice: str, windows: str) -> str:
    """Adds each slice by city to the windows that the list `windows` numbers."""
    return f"""
        SELECT {bounds(first_slice, end_slice, minutes)}, city, n, total
        FROM (
            SELECT number, city, sum(n) AS n, sum(total) AS total
            FROM (SELECT unnest({windows}) AS number, city, n, total
                FROM ({slices("city", minutes)}))
            GROUP BY number, city)"""


def over(order: str, frame: str) -> str:
    return f"""
        SELECT order_id,
            sum(amount) OVER (PARTITION BY user_id ORDER BY {order} {frame} PRECEDING) AS total
        FROM orders"""


SELECTS = {
    Query.TUMBLE: tumble("city", 1),
    Query.HOP: spread(5, "number", "number + 12", "range(slice - 11, slice + 1)"),
    Query.CUMULATE: spread(
        15, "number / 96 * 96", "number + 1", "range(slice, (slice / 96 + 1) * 96)"
    ),
    Query.USERS: tumble("user_id", 10),
    Query.DISTINCT: f"""
        WITH seen AS (SELECT DISTINCT {MS} / 300000 AS slice, city, user_id FROM orders),
        fresh AS (
            SELECT slice, city, greatest(slice - 11, lag(slice) OVER visits + 1) AS since
            FROM seen WINDOW visits AS (PARTITION BY city, user_id ORDER BY slice)),
        windows AS (
            SELECT unnest(range(since, slice + 1)) AS number, city, n
            FROM (SELECT since, slice, city, count(*) AS n FROM fresh GROUP BY 1, 2, 3))
        SELECT {bounds("number", "number + 12", 5)}, city, sum(n) AS n
        FROM windows GROUP BY number, city""",
    Query.SESSION: f"""
        WITH slices AS (
            SELECT user_id, min(ms) AS opens, max(ms) AS latest, count(*) AS n, sum(amount) AS total
            FROM (SELECT user_id, amount, {MS} AS ms FROM orders) GROUP BY user_id, ms / 600000),
        marked AS (
            SELECT *, CASE WHEN opens > lag(latest) OVER by_key + 600000 THEN 1 ELSE 0 END AS gaps
            FROM slices WINDOW by_key AS (PARTITION BY user_id ORDER BY opens)),
        numbered AS (
            SELECT *, sum(gaps) OVER so_far AS number FROM marked
            WINDOW so_far AS (PARTITION BY user_id ORDER BY opens ROWS UNBOUNDED PRECEDING))
        SELECT {timestamp("min(opens)")} AS window_start,
            {timestamp("max(latest) + 600000")} AS window_end,
            user_id, sum(n) AS n, sum(total) AS total
        FROM numbered GROUP BY user_id, number""",
    Query.ROWS: over("order_time, order_id", "ROWS 10"),
    Query.RANGE: over(MS, "RANGE 900000"),
}


def connect(orders: Path) -> datafusion.SessionContext:
    context = datafusion.SessionContext()
    context.register_parquet("orders", orders)
    return context


def ways(context: datafusion.SessionContext, query: Query) -> list[Way]:
    def measure(sql: str) -> float:
        started = time.perf_counter()
        context.sql(f"EXPLAIN ANALYZE {sql}").collect()
        return time.perf_counter() - started

    def save(sql: str, folder: Path) -> None:
        context.sql(sql).write_parquet(folder / "rows.parquet")

    return [Way(NAME, partial(measure, SELECTS[query]), partial(save, SELECTS[query]))]
