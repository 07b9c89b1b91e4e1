"""The orders that the benchmark reads: the same rows on every machine, made a block at a time."""

import tempfile
from dataclasses import astuple, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

# Part of a cached file's name. Raise it with any change to the rows.
VERSION = 2

MINUTE_MS = 60_000
DAY_MS = 24 * 60 * MINUTE_MS
# The orders of a day, unless `--rows` says otherwise.
DAY_ROWS = 20_000_000
START_MS = 1_767_225_600_000  # 2026-01-01 00:00:00
DISORDER_MS = 4_000
LATENESS_MS = 90_000
MEAN_PAUSE_MS = 20_000
PRODUCTS = 100_000
REGIONS = 30
# Users beyond so many live where earlier ones do.
HOMES = 1_000_000
# PyArrow's default row group, so the file is laid out as if it had been written in one call.
BLOCK_ROWS = 1024 * 1024

TimeUnit = Literal["ms", "us"]
# A tick is one of a file's units of time.
MINUTE_TICKS: dict[TimeUnit, int] = {"ms": MINUTE_MS, "us": 1000 * MINUTE_MS}

CITIES = Path(__file__).with_name("cities.txt").read_text("utf-8").split()


@dataclass(frozen=True)
class Orders:
    """`rows` orders that arrive at an even rate over `span_ms`."""

    rows: int
    span_ms: int
    users: int = 1_000_000
    cities: int = len(CITIES)
    late_every: int = 0  # Every n-th order is stamped LATENESS_MS before it arrives; 0 for none.
    seed: int = 1
    orders_per_visit: int = 10
    hot: bool = False  # One user, in one city, places half of the orders.
    text_users: bool = False
    regions: bool = False  # A further column, which the city decides.
    null_percent: int = 0  # Of each of user_id, city and amount.
    double_amounts: bool = False

    @property
    def columns(self) -> dict[str, str]:
        """Their types in Flink's SQL."""
        return {
            "order_id": "BIGINT",
            "user_id": "STRING" if self.text_users else "BIGINT",
            "product_id": "BIGINT",
            "city": "STRING",
            "amount": "DOUBLE" if self.double_amounts else "DECIMAL(10, 2)",
            "order_time": "TIMESTAMP(3)",
        } | ({"region": "STRING"} if self.regions else {})

    @property
    def declared(self) -> str:
        """The columns, as CREATE TABLE lists them."""
        return ", ".join(f"{name} {type}" for name, type in self.columns.items())

    def quarter(self) -> "Orders":
        """At the same rate. Jobs that read text, write tables or run in Flink take so many."""
        return replace(self, rows=self.rows // 4, span_ms=self.span_ms // 4)

    def over_days(self, days: int) -> "Orders":
        """At the same rate."""
        return replace(self, rows=self.rows * days, span_ms=self.span_ms * days)

    def cached(self, folder: Path) -> Path:
        """The file of these orders in `folder`, written if it is not there."""
        fields = "-".join(str(int(field)) for field in astuple(self))
        path = folder / f"orders-v{VERSION}-{fields}.parquet"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            self.write(path)
        return path

    def write(self, path: Path) -> None:
        """Writes one Parquet file with the writer's defaults. It appears whole or not at all."""
        weights = 1 / np.arange(1, self.cities + 1)
        home_cities = np.random.default_rng(self.seed).choice(
            self.cities, min(self.users, HOMES), p=weights / weights.sum()
        )
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            unfinished = Path(scratch) / path.name
            blocks = (self._block(row, home_cities) for row in range(0, self.rows, BLOCK_ROWS))
            first = next(blocks)
            with pq.ParquetWriter(unfinished, first.schema) as writer:
                for block in chain([first], blocks):
                    writer.write_table(block)
            unfinished.replace(path)

    def _block(self, first_row: int, home_cities: NDArray[np.int64]) -> pa.Table:
        random = np.random.default_rng([self.seed, 1, first_row])
        rows = min(BLOCK_ROWS, self.rows - first_row)
        positions = np.arange(first_row, first_row + rows)
        users = self._visitors(random, rows)
        if self.hot:
            users[random.random(rows) < 0.5] = 0

        cities = home_cities[users % HOMES]
        arrivals_ms = (positions * (self.span_ms / self.rows)).astype(np.int64)
        delays_ms = random.integers(0, DISORDER_MS, rows, endpoint=True)
        if self.late_every:
            delays_ms[(positions + 1) % self.late_every == 0] = LATENESS_MS
        cents = random.lognormal(np.log(6_000), 1, rows).clip(1, 999_999).astype(np.int64)

        columns = {
            "order_id": pa.array(positions + 1),
            "user_id": pa.array(users + 1),
            "product_id": pa.array(random.integers(1, PRODUCTS, rows, endpoint=True)),
            "city": pa.array(CITIES).take(cities),
            "amount": pa.array(cents).view(pa.decimal64(10, 2)).cast(pa.decimal128(10, 2)),
            "order_time": pa.array(
                START_MS + np.maximum(arrivals_ms - delays_ms, 0), pa.timestamp("ms")
            ),
        }
        if self.text_users:
            digits = pc.utf8_lpad(columns["user_id"].cast(pa.string()), 9, "0")
            columns["user_id"] = pc.binary_join_element_wise("user", digits, "-")
        if self.double_amounts:
            columns["amount"] = pa.array(cents / 100)
        if self.regions:
            names = pa.array(f"region {number}" for number in range(REGIONS))
            columns["region"] = names.take(cities % REGIONS)
        for name in ("user_id", "city", "amount") if self.null_percent else ():
            missing = random.random(rows) < self.null_percent / 100
            columns[name] = pc.if_else(missing, None, columns[name])
        return pa.table(columns)

    def _visitors(self, random: np.random.Generator, rows: int) -> NDArray[np.int64]:
        """The user of each of `rows` consecutive orders, from visits that overlap in time."""
        # More visits than can be needed; those past the last row are cut off.
        sizes = 1 + random.poisson(self.orders_per_visit - 1, rows)
        sizes = sizes[: np.searchsorted(sizes.cumsum(), rows) + 1]
        visits = np.repeat(np.arange(len(sizes)), sizes)[:rows]
        starts_ms = random.uniform(0, rows * self.span_ms / self.rows, len(sizes))
        moments_ms = starts_ms[visits] + random.uniform(0, sizes[visits] * MEAN_PAUSE_MS)
        users = random.integers(0, self.users, len(sizes))
        return users[visits[moments_ms.argsort(kind="stable")]]


SAMPLE = Orders(rows=400, span_ms=5 * MINUTE_MS, users=1_000, cities=5, late_every=150)
