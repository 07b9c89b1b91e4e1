"""Apache Flink, in one warm JVM on this machine."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..engines import BLACKHOLE, BenchmarkError, Tables, Way, fetch_jars, files, insert
from ..paimon import Table
from ..queries import Job

VERSION = "2.3.0"
NAME = f"Flink {VERSION}"

SETTINGS = {
    "parallelism.default": str(os.cpu_count()),
    "pipeline.object-reuse": "true",
    "state.backend.type": "hashmap",
    "table.exec.sink.upsert-materialize": "NONE",
    "table.local-time-zone": "UTC",
    "taskmanager.memory.managed.size": "1 gb",
    "jobmanager.bind-host": "127.0.0.1",
    "taskmanager.bind-host": "127.0.0.1",
    "rest.bind-address": "127.0.0.1",
}
JVM = ["-Xms8g", "-Xmx8g", "-XX:+UseParallelGC", "-Dfile.encoding=UTF-8", "-Dlog4j2.level=OFF"]
# By default Flink takes a stored timestamp for microseconds, in the JVM's zone.
READ_PARQUET = ", 'parquet.timestamp.time.unit' = 'millis', 'parquet.utc-timezone' = 'true'"
# Large fetches and polls. Unlike Windrow, it checks no checksums.
READ_KAFKA = """, 'properties.max.poll.records' = '10000',
    'properties.max.partition.fetch.bytes' = '8388608', 'properties.receive.buffer.bytes' = '-1',
    'properties.check.crcs' = 'false'"""
# A buffer holds all of a bucket's rows, so none is spilled, and there is nothing to compact.
WRITE_PAIMON = ", 'write-buffer-size' = '1 gb'"
WRITE_CSV = ", 'csv.write-bigdecimal-in-scientific-notation' = 'false'"

# Runs a script, and gives the seconds that its job took.
Runner = Callable[[str], float]


class Flink:
    """A running `FlinkTimer.java`."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def run(self, script: str) -> float:
        """The seconds that the job of the last statement ran."""
        assert self._process.stdin and self._process.stdout
        print(script.replace("\n", " ").strip("; "), file=self._process.stdin, flush=True)
        if not (milliseconds := self._process.stdout.readline()):
            raise BenchmarkError("Flink failed")
        return int(milliseconds) / 1000

    def save_table(self, table: Table, folder: Path) -> None:
        """Copies the rows of a Paimon table to CSV files in `folder`."""
        copying = table.copying(files(folder, "csv") + WRITE_CSV)
        self.run(f"SET 'execution.runtime-mode' = 'batch'; {copying}")

    def way(self, source: Tables, job: Job) -> Way:
        table = source.declared(READ_PARQUET if source.format == "parquet" else "")
        return Way(
            NAME,
            lambda: self.run(table + insert(job, BLACKHOLE)),
            lambda folder: self.run(table + insert(job, files(folder, "csv") + WRITE_CSV)),
        )


@contextmanager
def started(cache: Path) -> Iterator[Flink]:
    """Fetches Flink, its Parquet format and its connectors into `cache`, and starts it."""
    home = cache.parent / f"flink-{VERSION}"
    if not (home / "pyflink/lib").is_dir():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*pip, home, f"apache-flink-libraries=={VERSION}"], check=True)
    poms = ("flink-parquet", Path(__file__).with_name("flink-connectors.xml"))
    folders = [home / "pyflink/lib", *(fetch_jars(cache, pom) for pom in poms)]

    jars = os.pathsep.join(f"{folder}/*" for folder in folders)
    timer = str(Path(__file__).with_name("FlinkTimer.java"))
    settings = (f"{key}={value}" for key, value in SETTINGS.items())
    command = ["java", *JVM, "-cp", jars, timer, *settings]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8") as process:
        try:
            yield Flink(process)
        finally:
            process.terminate()
