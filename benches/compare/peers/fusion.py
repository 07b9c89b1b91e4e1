"""Stock DataFusion, with the queries sliced as they are for DuckDB."""

import math
import os

import datafusion

from ..engines import Source, Way, seconds_of
from ..orders import MINUTE_TICKS, TimeUnit
from ..queries import Query
from . import mapped

NAME = f"DataFusion {datafusion.__version__}"

TICKS = "arrow_cast(order_time, 'Int64')"
UNITS = {"ms": "Millisecond", "us": "Microsecond"}


class Selects:
    """The queries, for a file whose times have this unit. They never convert an order's time."""

    def __init__(self, unit: TimeUnit) -> None:
        self.unit, self.minute = unit, MINUTE_TICKS[unit]

    def of(self, query: Query) -> str:
        return {
            Query.TUMBLE: self.tumble("city", 1),
            Query.HOP: self.spread(5, "number", "number + 12", "range(slice - 11, slice + 1)"),
            Query.CUMULATE: self.spread(
                15, "number / 96 * 96", "number + 1", "range(slice, (slice / 96 + 1) * 96)"
            ),
            Query.USERS: self.tumble("user_id", 10),
            Query.DISTINCT: self.distinct(),
            Query.SESSION: self.session(),
            Query.ROWS: over("order_time, order_id", "ROWS 10"),
            Query.RANGE: over(TICKS, f"RANGE {15 * self.minute}"),
        }[query]

    def timestamp(self, ticks: str) -> str:
        return f"arrow_cast({ticks}, 'Timestamp({UNITS[self.unit]}, None)')"

    def bounds(self, first_slice: str, end_slice: str, minutes: int) -> str:
        width = minutes * self.minute
        start, end = (self.timestamp(f"({it}) * {width}") for it in (first_slice, end_slice))
        return f"{start} AS window_start, {end} AS window_end"

    def slices(self, key: str, minutes: int) -> str:
        return f"""
            SELECT {TICKS} / {minutes * self.minute} AS slice, {key},
                count(*) AS n, sum(amount) AS total
            FROM orders GROUP BY 1, 2"""

    def tumble(self, key: str, minutes: int) -> str:
        window = self.bounds("slice", "slice + 1", minutes)
        return f"SELECT {window}, {key}, n, total FROM ({self.slices(key, minutes)})"

    def spread(self, minutes: int, first_slice: str, end_slice: str, windows: str) -> str:
        """Adds each slice by city to the windows that the list `windows` numbers."""
        return f"""
            SELECT {self.bounds(first_slice, end_slice, minutes)}, city, n, total
            FROM (
                SELECT number, city, sum(n) AS n, sum(total) AS total
                FROM (SELECT unnest({windows}) AS number, city, n, total
                    FROM ({self.slices("city", minutes)}))
                GROUP BY number, city)"""

    def distinct(self) -> str:
        return f"""
            WITH seen AS (
                SELECT DISTINCT {TICKS} / {5 * self.minute} AS slice, city, user_id FROM orders),
            fresh AS (
                SELECT slice, city, greatest(slice - 11, lag(slice) OVER visits + 1) AS since
                FROM seen WINDOW visits AS (PARTITION BY city, user_id ORDER BY slice)),
            windows AS (
                SELECT unnest(range(since, slice + 1)) AS number, city, n
                FROM (SELECT since, slice, city, count(*) AS n FROM fresh GROUP BY 1, 2, 3))
            SELECT {self.bounds("number", "number + 12", 5)}, city, sum(n) AS n
            FROM windows GROUP BY number, city"""

    def session(self) -> str:
        gap = 10 * self.minute
        return f"""
            WITH slices AS (
                SELECT user_id, min(ticks) AS opens, max(ticks) AS latest,
                    count(*) AS n, sum(amount) AS total
                FROM (SELECT user_id, amount, {TICKS} AS ticks FROM orders)
                GROUP BY user_id, ticks / {gap}),
            marked AS (
                SELECT *,
                    CASE WHEN opens > lag(latest) OVER by_key + {gap} THEN 1 ELSE 0 END AS gaps
                FROM slices WINDOW by_key AS (PARTITION BY user_id ORDER BY opens)),
            numbered AS (
                SELECT *, sum(gaps) OVER so_far AS number FROM marked
                WINDOW so_far AS (PARTITION BY user_id ORDER BY opens ROWS UNBOUNDED PRECEDING))
            SELECT {self.timestamp("min(opens)")} AS window_start,
                {self.timestamp(f"max(latest) + {gap}")} AS window_end,
                user_id, sum(n) AS n, sum(total) AS total
            FROM numbered GROUP BY user_id, number"""


def over(order: str, frame: str) -> str:
    return f"""
        SELECT order_id,
            sum(amount) OVER (PARTITION BY user_id ORDER BY {order} {frame} PRECEDING) AS total
        FROM orders"""


def way(source: Source, query: Query) -> Way:
    context, sql = datafusion.SessionContext(), Selects(source.time_unit).of(query)
    if source.format == "parquet":
        context.register_parquet("orders", source.path)

    def plan(statement: str) -> datafusion.DataFrame:
        if source.format == "arrow":
            # DataFusion's own reader of such files takes several times as long.
            batches, cores = mapped.table(source.path).to_batches(), os.cpu_count() or 1
            share = math.ceil(len(batches) / cores)
            parts = [batches[at : at + share] for at in range(0, len(batches), share)]
            context.deregister_table("orders")
            context.register_record_batches("orders", parts)
        return context.sql(statement)

    return Way(
        NAME,
        lambda: seconds_of(lambda: plan(f"EXPLAIN ANALYZE {sql}").collect()),
        lambda folder: plan(sql).write_parquet(folder / "rows.parquet"),
    )
