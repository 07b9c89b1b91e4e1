"""The same orders in other files. Each is written once, and kept beside the orders in the cache."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .engines import Source, literal
from .layouts import Layout
from .orders import PRODUCTS

CATEGORIES = 50


def cached(source: Source, suffix: str, write: Callable[[Path], object]) -> Path:
    """The file or folder that `write` makes from these orders. It appears whole or not at all."""
    path = source.path.with_suffix(suffix)
    if not path.exists():
        with TemporaryDirectory(dir=path.parent) as scratch:
            write(Path(scratch) / path.name)
            (Path(scratch) / path.name).rename(path)
    return path


def copy_with_duckdb(select: str, path: Path, options: str, orders: pa.Table | None = None) -> None:
    """The rows keep their order. `select` may read `orders`, if they are given."""
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        if orders is not None:
            connection.register("orders", orders)
        connection.execute(f"COPY ({select}) TO {literal(path)} ({options})")


def by_duckdb(source: Source) -> Source:
    """In one Parquet file with DuckDB's defaults, where times are in microseconds."""

    def write(path: Path) -> None:
        copy_with_duckdb(f"FROM read_parquet({literal(source.path)})", path, "FORMAT parquet")

    return replace(source, path=cached(source, ".duckdb.parquet", write), time_unit="us")


def in_arrow(source: Source) -> Source:
    """In one Arrow IPC file with PyArrow's defaults: no compression, and batches of 65,536 rows."""

    def write(path: Path) -> None:
        orders = pq.ParquetFile(source.path)
        with pa.ipc.new_file(path, orders.schema_arrow) as writer:
            for batch in orders.iter_batches():
                writer.write_batch(batch)

    return Source(source.orders, cached(source, ".arrow", write), "arrow")


def products(source: Source) -> Path:
    """A Parquet file with the category of each product that these orders can name."""

    def write(path: Path) -> None:
        ids = np.random.default_rng(source.orders.seed).permutation(PRODUCTS) + 1
        categories = [f"category {id % CATEGORIES}" for id in ids]
        pq.write_table(pa.table({"product_id": ids, "category": categories}), path)

    return cached(source, ".products.parquet", write)


def halves(source: Source, folder: Path, format: str) -> Iterator[tuple[pa.Table, Path]]:
    """The rows of each of two files in a new folder, with the path that the file is to have.

    They are split by user, as a keyed topic is. A user's orders then have one order in any engine.
    """
    folder.mkdir()
    orders = pq.read_table(source.path)
    for half in (0, 1):
        rows = orders.filter(pc.equal(pc.bit_wise_and(orders["user_id"], 1), half))
        yield rows, folder / f"part-{half}.{format}"


def in_two_parquet_files(source: Source) -> Source:
    def write(folder: Path) -> None:
        for rows, path in halves(source, folder, "parquet"):
            # Flink fails on a dictionary of decimals in their other form, which is bytes.
            pq.write_table(rows, path, store_decimal_as_integer=True)

    return replace(source, path=cached(source, ".parquet-halves", write))


def in_two_text_files(source: Source, layout: Layout) -> Source:
    def write(folder: Path) -> None:
        for rows, path in halves(source, folder, layout.format):
            copy_with_duckdb(layout.select, path, layout.copy_options, rows)

    folder = cached(source, f".{layout.fingerprint}.{layout.format}-halves", write)
    return Source(source.orders, folder, layout.format, layout.columns)
