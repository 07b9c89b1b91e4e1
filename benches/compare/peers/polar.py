"""Polars, with the queries sliced by hand. Each form is tried in both of its engines."""

import time
from functools import partial
from pathlib import Path
from typing import Literal

import polars as pl
from polars import col

from ..engines import Way
from ..queries import Query

NAME = f"Polars {pl.__version__}"

Engine = Literal["streaming", "in-memory"]
ENGINES: tuple[Engine, ...] = ("streaming", "in-memory")

MS = col("order_time").cast(pl.Int64)
SUMS = (col("n").sum(), col("total").sum())
SAME_USER = col("user_id") == col("user_id").shift()


def slice_of_order(minutes: int) -> pl.Expr:
    return (MS // (minutes * 60_000)).alias("slice")


def bounds(first_slice: pl.Expr, end_slice: pl.Expr, minutes: int) -> list[pl.Expr]:
    return [
        (number * minutes * 60_000).cast(pl.Datetime("ms")).alias(name)
        for number, name in ((first_slice, "window_start"), (end_slice, "window_end"))
    ]


def slices(orders: pl.LazyFrame, key: str, minutes: int) -> pl.LazyFrame:
    by_slice = orders.group_by(slice_of_order(minutes), key)
    return by_slice.agg(n=pl.len(), total=col("amount").sum())


def spread(parts: pl.LazyFrame, first: pl.Expr, end: pl.Expr) -> pl.LazyFrame:
    """A row for each window that a part belongs to, with the window's `number`."""
    return parts.with_columns(number=pl.int_ranges(first, end)).explode("number")


def tumble(orders: pl.LazyFrame, key: str, minutes: int) -> pl.LazyFrame:
    window = bounds(col("slice"), col("slice") + 1, minutes)
    return slices(orders, key, minutes).select(*window, key, "n", "total")


def hop(orders: pl.LazyFrame) -> pl.LazyFrame:
    parts = spread(slices(orders, "city", 5), col("slice") - 11, col("slice") + 1)
    window = bounds(col("number"), col("number") + 12, 5)
    return parts.group_by("number", "city").agg(SUMS).select(*window, "city", "n", "total")


def cumulate(orders: pl.LazyFrame) -> pl.LazyFrame:
    parts = spread(slices(orders, "city", 15), col("slice"), (col("slice") // 96 + 1) * 96)
    window = bounds(col("number") // 96 * 96, col("number") + 1, 15)
    return parts.group_by("number", "city").agg(SUMS).select(*window, "city", "n", "total")


def distinct(orders: pl.LazyFrame) -> pl.LazyFrame:
    seen = orders.select("user_id", "city", slice_of_order(5)).unique()
    again = SAME_USER & (col("city") == col("city").shift())
    since = pl.max_horizontal(col("slice") - 11, pl.when(again).then(col("slice").shift() + 1))
    fresh = seen.sort("user_id", "city", "slice").with_columns(since=since)
    counts = fresh.group_by("since", "slice", "city").agg(n=pl.len())
    windows = spread(counts, col("since"), col("slice") + 1).group_by("number", "city")
    window = bounds(col("number"), col("number") + 12, 5)
    return windows.agg(col("n").sum()).select(*window, "city", "n")


def session(orders: pl.LazyFrame) -> pl.LazyFrame:
    gap_ms = 600_000
    parts = orders.group_by("user_id", slice_of_order(10)).agg(
        opens=MS.min(), latest=MS.max(), n=pl.len(), total=col("amount").sum()
    )
    goes_on = (SAME_USER & (col("opens") <= col("latest").shift() + gap_ms)).fill_null(False)
    numbered = parts.sort("user_id", "opens").with_columns(number=(~goes_on).cum_sum())
    sessions = numbered.group_by("number").agg(
        col("opens").min(), col("latest").max() + gap_ms, col("user_id").first(), *SUMS
    )
    return sessions.select(col("opens", "latest").cast(pl.Datetime("ms")), "user_id", "n", "total")


def by_user_and_time(orders: pl.LazyFrame) -> pl.LazyFrame:
    """With a `place` that orders by both, and the sum of all amounts `so_far` in that order."""
    place = col("user_id") * 2**36 + (MS - MS.min())
    rows = orders.select("order_id", "user_id", "amount", place=place)
    so_far = col("amount").cast(pl.Decimal(38, 2)).cum_sum()
    return rows.sort("place", maintain_order=True).with_columns(so_far=so_far)


def last_rows(orders: pl.LazyFrame) -> pl.LazyFrame:
    """The difference of two running sums."""
    before = col("so_far") - col("amount")
    before_user = pl.when(SAME_USER).then(None).otherwise(before).forward_fill()
    full = col("user_id") == col("user_id").shift(10)
    before_frame = pl.when(full).then(before.shift(10)).otherwise(before_user)
    return by_user_and_time(orders).select("order_id", total=col("so_far") - before_frame)


def last_minutes(orders: pl.LazyFrame) -> pl.LazyFrame:
    """Likewise, with the frame's ends found by binary search."""
    first = col("place").search_sorted(col("place") - 900_000, side="left")
    last = col("place").search_sorted(col("place"), side="right") - 1
    total = col("so_far").gather(last) - (col("so_far") - col("amount")).gather(first)
    return by_user_and_time(orders).select("order_id", total=total)


def last_minutes_rolling(orders: pl.LazyFrame) -> pl.LazyFrame:
    cents = col("amount").to_physical().cast(pl.Int64)
    total = cents.rolling_sum_by("place", "900000i", closed="both").cast(pl.Decimal(38, 2)) / 100
    return by_user_and_time(orders).select("order_id", total=total)


def ways(file: Path, query: Query) -> list[Way]:
    def measure(form: pl.LazyFrame, engine: Engine) -> float:
        started = time.perf_counter()
        rows = form.collect(engine=engine)
        seconds = time.perf_counter() - started
        del rows
        return seconds

    def save(form: pl.LazyFrame, engine: Engine, folder: Path) -> None:
        form.collect(engine=engine).write_parquet(folder / "rows.parquet")

    orders = pl.scan_parquet(file)
    forms = {
        Query.TUMBLE: [tumble(orders, "city", 1)],
        Query.HOP: [hop(orders)],
        Query.CUMULATE: [cumulate(orders)],
        Query.USERS: [tumble(orders, "user_id", 10)],
        Query.DISTINCT: [distinct(orders)],
        Query.SESSION: [session(orders)],
        Query.ROWS: [last_rows(orders)],
        Query.RANGE: [last_minutes(orders), last_minutes_rolling(orders)],
    }[query]
    return [
        Way(NAME, partial(measure, form, engine), partial(save, form, engine))
        for form in forms
        for engine in ENGINES
    ]
