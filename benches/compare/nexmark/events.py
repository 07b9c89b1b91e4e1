"""People, their auctions and their bids, in Nexmark's proportions. The seed is fixed."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray

from ..engines import files

# Of every 50 events, one is a person, three are auctions, and the rest are bids.
ROUND, AUCTIONS = 50, 3
START_MS = 1_767_225_600_000
PER_SECOND = 10_000
# Each event is stamped up to this long before it arrives, which the watermark allows for.
DISORDER_MS = 3000
ACTIVE_PEOPLE, OPEN_AUCTIONS, HOT_EVERY = 1000, 100, 100

COLUMNS = {
    "person": ("id BIGINT, name STRING, joined TIMESTAMP(3)", "joined"),
    "auction": ("id BIGINT, seller BIGINT, opened TIMESTAMP(3)", "opened"),
    "bid": (
        "auction BIGINT, bidder BIGINT, price BIGINT, placed TIMESTAMP(3), seen AS PROCTIME()",
        "placed",
    ),
}

Numbers = NDArray[np.int64]


def generate(events: int) -> dict[str, pa.Table]:
    random = np.random.default_rng(2026)
    every = np.arange(events, dtype=np.int64)
    turn = every % ROUND
    people, auctions = every[turn == 0], every[(turn > 0) & (turn <= AUCTIONS)]
    bids = every[turn > AUCTIONS]

    def times(numbers: Numbers) -> pa.Array:
        early_ms = random.integers(0, DISORDER_MS, len(numbers))
        return pa.array(START_MS + numbers * 1000 // PER_SECOND - early_ms, pa.timestamp("ms"))

    def recent(newest: Numbers, among: int, hot_share: float) -> Numbers:
        """Some go to one that is hot for a while, and the rest to any of the latest."""
        others = np.maximum(0, newest - random.integers(0, among, len(newest)))
        return np.where(random.random(len(newest)) < hot_share, newest - newest % HOT_EVERY, others)

    ids = people // ROUND
    return {
        "person": pa.table(
            {"id": ids, "name": [f"user {each}" for each in ids], "joined": times(people)}
        ),
        "auction": pa.table(
            {
                "id": np.arange(len(auctions)),
                "seller": recent(auctions // ROUND, ACTIVE_PEOPLE, 0.75),
                "opened": times(auctions),
            }
        ),
        "bid": pa.table(
            {
                "auction": recent((bids // ROUND + 1) * AUCTIONS - 1, OPEN_AUCTIONS, 0.5),
                "bidder": recent(bids // ROUND, ACTIVE_PEOPLE, 0.75),
                "price": (10 ** random.uniform(2, 8, len(bids))).astype(np.int64),
                "placed": times(bids),
            }
        ),
    }


class Events:
    """The three tables, each as two Parquet files that take its rows in turns."""

    format = "parquet"

    def __init__(self, count: int, folder: Path) -> None:
        tables = generate(count)
        self._folder, self.bids = folder, len(tables["bid"])
        for name, rows in tables.items():
            (folder / name).mkdir()
            for half in (0, 1):
                pyarrow.parquet.write_table(rows[half::2], folder / name / f"part-{half}.parquet")

    def declared(self, further_options: str = "") -> str:
        return "".join(
            f"""
            CREATE TABLE {name} ({columns}, WATERMARK FOR {time} AS {time} - INTERVAL '4' SECOND)
            WITH ({files(self._folder / name)}{further_options});"""
            for name, (columns, time) in COLUMNS.items()
        )
