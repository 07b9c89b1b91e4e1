"""Polars, with the queries sliced by hand. Each form is tried in both of its engines."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import polars as pl
from polars import col

from ..engines import Source, Way, seconds_of
from ..orders import MINUTE_TICKS, PRODUCTS, TimeUnit
from ..queries import Query
from . import mapped

NAME = f"Polars {pl.__version__}"

Engine = Literal["streaming", "in-memory"]
ENGINES: tuple[Engine, ...] = ("streaming", "in-memory")

TICKS = col("order_time").cast(pl.Int64)
SUMS = (col("n").sum(), col("total").sum())
SAME_USER = col("user_id") == col("user_id").shift()
BY_USER = (Query.USERS, Query.SESSION, Query.ROWS, Query.RANGE)
# Enough bits for days of microseconds, with a user's id above them.
TIME_BITS = 40


def spread(parts: pl.LazyFrame, first: pl.Expr, end: pl.Expr) -> pl.LazyFrame:
    """A row for each window that a part belongs to, with the window's `number`."""
    return parts.with_columns(number=pl.int_ranges(first, end)).explode("number")


class Forms:
    """The queries, for orders whose times have this unit. They never convert an order's time."""

    def __init__(self, orders: pl.LazyFrame, unit: TimeUnit) -> None:
        self.orders, self.time, self.minute = orders, pl.Datetime(unit), MINUTE_TICKS[unit]

    def slice_of_order(self, minutes: int) -> pl.Expr:
        return (TICKS // (minutes * self.minute)).alias("slice")

    def bounds(self, first_slice: pl.Expr, end_slice: pl.Expr, minutes: int) -> list[pl.Expr]:
        return [
            (number * minutes * self.minute).cast(self.time).alias(name)
            for number, name in ((first_slice, "window_start"), (end_slice, "window_end"))
        ]

    def slices(self, key: str, minutes: int) -> pl.LazyFrame:
        by_slice = self.orders.group_by(self.slice_of_order(minutes), key)
        return by_slice.agg(n=pl.len(), total=col("amount").sum())

    def tumble(self, key: str, minutes: int) -> pl.LazyFrame:
        window = self.bounds(col("slice"), col("slice") + 1, minutes)
        return self.slices(key, minutes).select(*window, key, "n", "total")

    def hop(self) -> pl.LazyFrame:
        parts = spread(self.slices("city", 5), col("slice") - 11, col("slice") + 1)
        window = self.bounds(col("number"), col("number") + 12, 5)
        return parts.group_by("number", "city").agg(SUMS).select(*window, "city", "n", "total")

    def cumulate(self) -> pl.LazyFrame:
        parts = spread(self.slices("city", 15), col("slice"), (col("slice") // 96 + 1) * 96)
        window = self.bounds(col("number") // 96 * 96, col("number") + 1, 15)
        return parts.group_by("number", "city").agg(SUMS).select(*window, "city", "n", "total")

    def distinct(self) -> pl.LazyFrame:
        seen = self.orders.select("user_id", "city", self.slice_of_order(5)).unique()
        again = SAME_USER & (col("city") == col("city").shift())
        since = pl.max_horizontal(col("slice") - 11, pl.when(again).then(col("slice").shift() + 1))
        fresh = seen.sort("user_id", "city", "slice").with_columns(since=since)
        counts = fresh.group_by("since", "slice", "city").agg(n=pl.len())
        windows = spread(counts, col("since"), col("slice") + 1).group_by("number", "city")
        window = self.bounds(col("number"), col("number") + 12, 5)
        return windows.agg(col("n").sum()).select(*window, "city", "n")

    def session(self) -> pl.LazyFrame:
        gap = 10 * self.minute
        parts = self.orders.group_by("user_id", self.slice_of_order(10)).agg(
            opens=TICKS.min(), latest=TICKS.max(), n=pl.len(), total=col("amount").sum()
        )
        goes_on = (SAME_USER & (col("opens") <= col("latest").shift() + gap)).fill_null(False)
        numbered = parts.sort("user_id", "opens").with_columns(number=(~goes_on).cum_sum())
        sessions = numbered.group_by("number").agg(
            col("opens").min(), col("latest").max() + gap, col("user_id").first(), *SUMS
        )
        return sessions.select(col("opens", "latest").cast(self.time), "user_id", "n", "total")

    def by_user_and_time(self) -> pl.LazyFrame:
        """With a `place` that orders by both, and the sum of all amounts `so_far` in that order."""
        place = col("user_id") * 2**TIME_BITS + (TICKS - TICKS.min())
        rows = self.orders.select("order_id", "user_id", "amount", place=place)
        so_far = col("amount").cast(pl.Decimal(38, 2)).cum_sum()
        return rows.sort("place", maintain_order=True).with_columns(so_far=so_far)

    def last_rows(self) -> pl.LazyFrame:
        """The difference of two running sums."""
        before = col("so_far") - col("amount")
        before_user = pl.when(SAME_USER).then(None).otherwise(before).forward_fill()
        full = col("user_id") == col("user_id").shift(10)
        before_frame = pl.when(full).then(before.shift(10)).otherwise(before_user)
        return self.by_user_and_time().select("order_id", total=col("so_far") - before_frame)

    def last_minutes(self) -> pl.LazyFrame:
        """Likewise, with the frame's ends found by binary search."""
        first = col("place").search_sorted(col("place") - 15 * self.minute, side="left")
        last = col("place").search_sorted(col("place"), side="right") - 1
        total = col("so_far").gather(last) - (col("so_far") - col("amount")).gather(first)
        return self.by_user_and_time().select("order_id", total=total)

    def last_minutes_rolling(self) -> pl.LazyFrame:
        cents = col("amount").to_physical().cast(pl.Int64)
        total = cents.rolling_sum_by("place", f"{15 * self.minute}i", closed="both")
        return self.by_user_and_time().select("order_id", total=total.cast(pl.Decimal(38, 2)) / 100)


FORMS: dict[Query, list[Callable[[Forms], pl.LazyFrame]]] = {
    Query.TUMBLE: [partial(Forms.tumble, key="city", minutes=1)],
    Query.HOP: [Forms.hop],
    Query.CUMULATE: [Forms.cumulate],
    Query.USERS: [partial(Forms.tumble, key="user_id", minutes=10)],
    Query.DISTINCT: [Forms.distinct],
    Query.SESSION: [Forms.session],
    Query.ROWS: [Forms.last_rows],
    Query.RANGE: [Forms.last_minutes, Forms.last_minutes_rolling],
}


def scans(source: Source, query: Query) -> list[Callable[[], pl.LazyFrame]]:
    """The ways to read the orders."""

    def from_mapped() -> pl.LazyFrame:
        # Polars converts the text that it is given, even if the query does not read it.
        unread = ["city"] if query in BY_USER else []
        rows = pl.from_arrow(mapped.table(source.path).drop_columns(unread), rechunk=False)
        assert isinstance(rows, pl.DataFrame)
        return rows.lazy()

    if source.format == "parquet":
        return [partial(pl.scan_parquet, source.path)]
    return [partial(pl.scan_ipc, source.path), from_mapped]


def filter_and_sum(source: Source) -> list[Way]:
    def plan() -> pl.LazyFrame:
        kept = pl.scan_parquet(source.path).filter(col("product_id") <= PRODUCTS // 2)
        return kept.select(col("amount").sum())

    return in_both_engines(plan)


def in_both_engines(plan: Callable[[], pl.LazyFrame]) -> list[Way]:
    def way(engine: Engine) -> Way:
        return Way(
            NAME,
            lambda: seconds_of(lambda: plan().collect(engine=engine)),
            lambda folder: plan().collect(engine=engine).write_parquet(folder / "rows.parquet"),
        )

    return [way(engine) for engine in ENGINES]


def ways(source: Source, query: Query) -> list[Way]:
    def plan(
        form: Callable[[Forms], pl.LazyFrame], scan: Callable[[], pl.LazyFrame]
    ) -> pl.LazyFrame:
        return form(Forms(scan(), source.time_unit))

    plans = (partial(plan, form, scan) for form in FORMS[query] for scan in scans(source, query))
    return [way for it in plans for way in in_both_engines(it)]
