"""The queries of `benches/floor`, which are written by hand, and Windrow's form of each."""

import subprocess
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

from .engines import BenchmarkError, Cost, Source, Windrow, build, cost_of
from .queries import Jobs, Query

# The floor's name for each query. It runs all on Parquet, and TUMBLE on two JSON files too.
NAMES = {
    Query.TUMBLE: "tumble_city",
    Query.USERS: "tumble_user",
    Query.SESSION: "session_user",
    Query.ROWS: "over_rows",
    Query.RANGE: "over_range",
}
# The floor's `over_range` takes two orders of one user at one time for no peers.
RANGE_TOLERANCE = Decimal("0.0001")


def binary(given: Path | None) -> Path:
    return (given or build("--package", "floor")).resolve(strict=True)


@dataclass(frozen=True)
class FloorQuery:
    """One of the floor's queries on one input."""

    floor: Path
    query: Query
    source: Source

    def by_hand(self) -> Cost:
        return cost_of(*self._command())

    def in_windrow(self, windrow: Windrow) -> Cost:
        return windrow.run(self._summed())

    def check(self, windrow: Windrow) -> None:
        """Fails unless both give the same two numbers."""
        with TemporaryDirectory() as warehouse:
            command = [*windrow.command(self._summed(), Path(warehouse)), "--format=csv"]
            printed = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
        rows, total = printed.stdout.split()[-1].split(",")
        floor_rows, floor_cents = subprocess.check_output(self._command(), text=True).split()
        error = abs(100 * Decimal(total) / Decimal(floor_cents) - 1)
        if rows != floor_rows or error > (RANGE_TOLERANCE if self.query is Query.RANGE else 0):
            raise BenchmarkError(
                f"{self.query.value}: Windrow has {rows} rows that sum to {total}, "
                f"and the floor {floor_rows} that sum to {floor_cents} cents"
            )

    def _command(self) -> list[str]:
        return [str(self.floor), NAMES[self.query], str(self.source.path)]

    def _summed(self) -> str:
        """What the floor prints: the number of results, and the sum of their amounts and counts."""
        job = Jobs(self.source.orders).of(self.query)
        names = [column.split()[0] for column in job.columns.replace(", 2)", ")").split(", ")]
        value = "order_cnt + total_amount" if "order_cnt" in names else "amount"
        return f"""{self.source.declared()}
            SELECT COUNT(*), SUM({value}) FROM ({job.select}) AS results ({", ".join(names)});"""
