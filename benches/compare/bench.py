"""What every measure is given."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import duckdb

from .answers import Answer
from .engines import Source, Way, Windrow
from .orders import Orders
from .peers import duck
from .queries import Job, Query
from .table import Report

T = TypeVar("T")


@dataclass(frozen=True)
class Bench:
    """The binary, the orders of one day, and how much to measure."""

    windrow: Windrow
    orders: Orders
    queries: list[Query]
    runs: int
    cache: Path
    report: Report
    # What the name of each job that is measured must contain.
    only: str
    # The hand-written queries of `benches/floor`, unless they are to be built.
    floor: Path | None

    def source(self, orders: Orders) -> Source:
        print(f"Preparing {orders.rows:,} orders", file=sys.stderr)
        return Source(orders, orders.cached(self.cache / "orders"))

    @contextmanager
    def duckdb(self, source: Source) -> Iterator[duckdb.DuckDBPyConnection]:
        with (
            tempfile.TemporaryDirectory() as scratch,
            duck.connect(source, Path(scratch)) as connection,
        ):
            yield connection

    def check(self, answer: Answer, source: Source, job: Job) -> None:
        """This also warms the page cache."""
        answer.check("Windrow", lambda folder: self.windrow.save(source, job, folder))

    def among(self, jobs: dict[str, T]) -> dict[str, T]:
        """Those whose names `--only` picks."""
        return {name: job for name, job in jobs.items() if self.only.lower() in name.lower()}

    def in_turns(self, *measures: Callable[[], T]) -> list[list[T]]:
        """The runs of each. They alternate, so that a slow spell of the machine hits all alike."""
        turns = [[warm(measure) for measure in measures] for _ in range(self.runs)]
        return [list(runs) for runs in zip(*turns, strict=True)]


def fastest(ways: list[Way]) -> tuple[Way, float]:
    """The way that is fastest in one trial of each, and its seconds there."""
    return min(((way, warm(way.measure)) for way in ways), key=lambda trial: trial[1])


def warm(measure: Callable[[], T]) -> T:
    """The second of two runs.

    A virtual machine hands idle memory back to its host, and takes up to twenty times as long to
    touch it again. That cost would fall on whichever run follows another program.
    """
    measure()
    return measure()
