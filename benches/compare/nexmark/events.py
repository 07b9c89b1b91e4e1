"""People, their auctions and their bids, in Nexmark's proportions and sizes. The seed is fixed."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from numpy.typing import NDArray

from ..engines import files

# Of every 50 events, one is a person, three are auctions, and the rest are bids.
ROUND, AUCTIONS = 50, 3
START_MS = 1_767_225_600_000
PER_SECOND = 10_000
ACTIVE_PEOPLE, OPEN_AUCTIONS, HOT_EVERY = 1000, 100, 100
# An auction lasts, in the mean, until OPEN_AUCTIONS more have been opened.
MEAN_AUCTION_MS = OPEN_AUCTIONS * ROUND * 1000 // (AUCTIONS * PER_SECOND)
FIRST_CATEGORY, CATEGORIES = 10, 5
STATES = ["AZ", "CA", "ID", "OR", "WA", "WY"]
CITIES, HOT_CHANNELS, CHANNELS = 10, 4, 10_000
# The filler that brings a person to about 200 bytes, an auction to 500 and a bid to 100.
FILLER_LETTERS = {"person": 140, "auction": 390, "bid": 68}

COLUMNS = {
    "person": (
        "id BIGINT, name STRING, city STRING, `state` STRING, joined TIMESTAMP(3), extra STRING",
        "joined",
    ),
    "auction": (
        """id BIGINT, item STRING, description STRING, first_bid BIGINT, reserve BIGINT,
        opened TIMESTAMP(3), expires TIMESTAMP(3), seller BIGINT, category BIGINT, extra STRING""",
        "opened",
    ),
    "bid": (
        """auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING,
        placed TIMESTAMP(3), extra STRING, seen AS PROCTIME()""",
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

    def times(numbers: Numbers, later_ms: Numbers | int = 0) -> pa.Array:
        return pa.array(START_MS + numbers * 1000 // PER_SECOND + later_ms, pa.timestamp("ms"))

    def recent(newest: Numbers, among: int, hot_share: float) -> Numbers:
        """Some go to one that is hot for a while, and the rest to any of the latest."""
        others = np.maximum(0, newest - random.integers(0, among, len(newest)))
        return np.where(random.random(len(newest)) < hot_share, newest - newest % HOT_EVERY, others)

    def prices(count: int) -> Numbers:
        return (10 ** random.uniform(2, 8, count)).astype(np.int64)

    def texts(count: int, mean_letters: int) -> pa.Array:
        lengths = random.integers(mean_letters * 4 // 5, mean_letters * 6 // 5 + 1, count)
        offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
        letters = random.integers(ord("a"), ord("z") + 1, offsets[-1], dtype=np.uint8)
        return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(letters))

    def choices(values: pa.Array, count: int) -> pa.Array:
        return pc.take(values, random.integers(0, len(values), count))

    is_hot = random.random(len(bids)) < 0.5
    channels = random.integers(0, np.where(is_hot, HOT_CHANNELS, CHANNELS))
    first_bids = prices(len(auctions))
    columns = {
        "person": {
            "id": people // ROUND,
            "name": texts(len(people), 12),
            "city": choices(texts(CITIES, 9), len(people)),
            "state": choices(pa.array(STATES), len(people)),
            "joined": times(people),
        },
        "auction": {
            "id": np.arange(len(auctions)),
            "item": texts(len(auctions), 11),
            "description": texts(len(auctions), 50),
            "first_bid": first_bids,
            "reserve": first_bids + prices(len(auctions)),
            "opened": times(auctions),
            "expires": times(auctions, 1 + random.integers(0, 2 * MEAN_AUCTION_MS, len(auctions))),
            "seller": recent(auctions // ROUND, ACTIVE_PEOPLE, 0.75),
            "category": FIRST_CATEGORY + random.integers(0, CATEGORIES, len(auctions)),
        },
        "bid": {
            "auction": recent((bids // ROUND + 1) * AUCTIONS - 1, OPEN_AUCTIONS, 0.5),
            "bidder": recent(bids // ROUND, ACTIVE_PEOPLE, 0.75),
            "price": prices(len(bids)),
            "channel": pc.take(texts(CHANNELS, 10), channels),
            "url": pc.take(texts(CHANNELS, 65), channels),
            "placed": times(bids),
        },
    }
    tables = {name: pa.table(each) for name, each in columns.items()}
    return {
        name: rows.append_column("extra", texts(len(rows), FILLER_LETTERS[name]))
        for name, rows in tables.items()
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
                path = folder / name / f"part-{half}.parquet"
                pyarrow.parquet.write_table(rows[half::2], path, row_group_size=1 << 17)

    def declared(self, further_options: str = "") -> str:
        return "".join(
            f"""
            CREATE TABLE {name} ({columns}, WATERMARK FOR {time} AS {time} - INTERVAL '4' SECOND)
            WITH ({files(self._folder / name)}{further_options});"""
            for name, (columns, time) in COLUMNS.items()
        )
