"""Checking an engine's answer against the right one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from .engines import BenchmarkError, literal


def is_data(path: Path, folder: Path) -> bool:
    """A sink hides its checkpoints and markers, or their folders, by a leading `.` or `_`."""
    return path.is_file() and not any(name[0] in "._" for name in path.relative_to(folder).parts)


@contextmanager
def saved(save: Callable[[Path], object]) -> Iterator[str]:
    """A SELECT of the rows that `save` writes, as Parquet, JSON or CSV, into a folder."""
    with TemporaryDirectory() as folder:
        save(Path(folder))
        files = [path for path in Path(folder).rglob("*") if is_data(path, Path(folder))]
        if not files:
            raise BenchmarkError("an engine wrote no result")
        paths = f"[{', '.join(map(literal, files))}]"
        if files[0].suffix == ".parquet":
            yield f"FROM read_parquet({paths})"
        elif files[0].suffix == ".json":
            yield f"FROM read_json({paths}, format = 'newline_delimited')"
        else:
            yield f"FROM read_csv({paths}, header = false, all_varchar = true)"


class Answer:
    """The right rows of one query, as their count and the sum of their 64-bit hashes."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, select: str) -> None:
        self._connection, self._select = connection, select
        # Sums of DOUBLE differ in their last digits, and are compared to the cent.
        self._columns = ", ".join(
            f"#{n}::{'DECIMAL(38, 2)' if type == 'DOUBLE' else type}"
            for n, (_, type, *_) in enumerate(self._run(f"DESCRIBE {select}"), 1)
        )
        self._digest = self._digest_of(select)
        self.rows = self._digest[0]

    def check(self, name: str, save: Callable[[Path], object]) -> None:
        """Fails unless `save` writes exactly these rows into the folder that it is given."""
        with saved(save) as select:
            if self._digest_of(select) == self._digest:
                return
            given, right = (f"SELECT {self._columns} FROM ({it})" for it in (select, self._select))
            lines = [f"{name} gives another answer"]
            for side, rows, others in (("extra", given, right), ("missing", right, given)):
                differences = self._run(f"{rows} EXCEPT ALL {others} ORDER BY ALL LIMIT 5")
                lines += [f"  {side}: {', '.join(map(str, row))}" for row in differences]
            raise BenchmarkError("\n".join(lines))

    def _digest_of(self, select: str) -> tuple[object, ...]:
        [digest] = self._run(f"SELECT count(*), sum(hash(hash({self._columns}))) FROM ({select})")
        return digest

    def _run(self, sql: str) -> list[tuple[object, ...]]:
        return self._connection.execute(sql).fetchall()
