"""Checking an engine's answer, row for row, against one that DuckDB holds."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import duckdb

from .engines import BenchmarkError

# The most rows that a check holds in a hash table at once.
COMPARED_ROWS = 4_000_000


class Answer:
    """The right rows of one query. A connection holds one answer at a time."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, select: str) -> None:
        self._connection = connection
        execute = connection.execute
        execute(f"CREATE OR REPLACE TEMP TABLE right_rows AS {select}")
        [(self.rows,)] = execute("SELECT count(*) FROM right_rows").fetchall()
        # Sums of DOUBLE differ in their last digits, and are compared to the cent.
        self._types = [
            "DECIMAL(38, 2)" if type == "DOUBLE" else type
            for _, type, *_ in execute("DESCRIBE right_rows").fetchall()
        ]

    def check(self, name: str, save: Callable[[Path], object]) -> None:
        """Fails unless `save` writes exactly these rows into the folder that it is given."""
        with tempfile.TemporaryDirectory() as folder:
            save(Path(folder))
            files = [str(path) for path in Path(folder).rglob("[!._]*") if path.is_file()]
            if not files:
                raise BenchmarkError(f"{name} wrote no result")
            if files[0].endswith(".parquet"):
                given = self._connection.read_parquet(files)
            else:
                given = self._connection.read_csv(files, header=False, all_varchar=True)
            given.create_view("given_rows")
            if differences := self._differences():
                raise BenchmarkError("\n".join([f"{name} gives another answer", *differences]))

    def _differences(self) -> list[str]:
        columns = ", ".join(f"#{n}::{type} AS c{n}" for n, type in enumerate(self._types, 1))
        # Equal rows hash alike, so the results can be compared one share at a time.
        shares = self.rows // COMPARED_ROWS + 1
        for share in range(shares):
            rows = self._connection.execute(f"""
                SELECT if(sum(side) > 0, 'extra', 'missing'), * EXCLUDE (side)
                FROM (SELECT 1 AS side, {columns} FROM given_rows
                    UNION ALL SELECT -1, {columns} FROM right_rows)
                WHERE hash(*COLUMNS(* EXCLUDE (side))) % {shares} = {share}
                GROUP BY ALL HAVING sum(side) <> 0 ORDER BY 2, 3 LIMIT 10""").fetchall()
            if rows:
                return [f"  {side}: {', '.join(map(str, row))}" for side, *row in rows]
        return []
