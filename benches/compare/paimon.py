"""A query's result in a Paimon table with a primary key. Windrow and Flink take the same SQL."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from .engines import Windrow, files, insert, literal
from .queries import PRIMARY_KEYS, Job, Jobs, Query

BUCKETS = 2


@dataclass(frozen=True)
class Table:
    """The table that one run of `job` writes. That run creates it."""

    job: Job
    key: str
    path: Path

    @staticmethod
    def fresh(jobs: Jobs, query: Query, scratch: Path) -> "Table":
        return Table(jobs.of(query), PRIMARY_KEYS[query], Path(mkdtemp(dir=scratch)) / "totals")

    def writing(self, further_options: str = "") -> str:
        """The statements that fill it from the table `orders`."""
        options = f", 'auto-create' = 'true', 'bucket' = '{BUCKETS}'{further_options}"
        return f"{self._declared(options)} INSERT INTO totals {self.job.select};"

    def copying(self, sink_options: str) -> str:
        """The statements that copy its rows to another table. They are for batch mode."""
        return self._declared() + insert(
            Job(self.job.columns, "SELECT * FROM totals"), sink_options
        )

    def save(self, windrow: Windrow, folder: Path) -> None:
        """Copies its rows to Parquet files in `folder`."""
        windrow.in_batch_mode().run(self.copying(files(folder)))

    def _declared(self, further_options: str = "") -> str:
        return f"""
            CREATE TEMPORARY TABLE totals (
                {self.job.columns}, PRIMARY KEY ({self.key}) NOT ENFORCED
            ) WITH ('connector' = 'paimon', 'path' = {literal(self.path)}{further_options});"""
