"""Building Windrow, and running a job in it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from .orders import Orders, TimeUnit
from .queries import Job

REPOSITORY = Path(__file__).parents[2]
BLACKHOLE = "'connector' = 'blackhole'"


class BenchmarkError(Exception):
    """A reason why there are no figures."""


@dataclass(frozen=True)
class Cost:
    """What one process took."""

    seconds: float
    processor_seconds: float
    peak_bytes: int
    # Its standard error.
    log: str


@dataclass(frozen=True)
class Way:
    """One way in which an engine can answer a query."""

    engine: str
    # Computes every row of the result, and gives the seconds that took.
    measure: Callable[[], float]
    # Writes the result into a folder, as Parquet or CSV files.
    save: Callable[[Path], object]


def seconds_of(work: Callable[[], object]) -> float:
    """Freeing the result is not in that time."""
    started = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - started
    del result
    return seconds


def literal(path: Path) -> str:
    """A path as an SQL string."""
    return "'" + str(path).replace("'", "''") + "'"


def build(*target: str) -> Path:
    """Builds a program for release, and asks Cargo where it is."""
    command = ["cargo", "build", "--release", "--locked", "--all-features", *target]
    command += ["--message-format", "json-render-diagnostics"]
    try:
        build = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BenchmarkError(f"cannot build Windrow: {error}") from error
    messages = map(json.loads, build.stdout.splitlines())
    return Path(next(message["executable"] for message in messages if message.get("executable")))


def fetch_jars(cache: Path, pom: str | Path) -> Path:
    """The folder in `cache` with the jars that a POM names. `tests/services/fetch` fills it."""
    subprocess.run([REPOSITORY / "tests/services/fetch", cache, pom], check=True)
    return cache / Path(pom).stem


def files(path: Path, format: str = "parquet") -> str:
    return f"'connector' = 'filesystem', 'path' = {literal(path)}, 'format' = '{format}'"


def insert(job: Job, sink_options: str) -> str:
    return f"""
        CREATE TABLE result_rows ({job.columns}) WITH ({sink_options});
        INSERT INTO result_rows {job.select};"""


def orders_table(columns: str, options: str) -> str:
    return f"""
        CREATE TABLE orders (
            {columns}, WATERMARK FOR order_time AS order_time - INTERVAL '5' SECOND
        ) WITH ({options});"""


class Tables(Protocol):
    """What a job reads."""

    @property
    def format(self) -> str: ...

    def declared(self, further_options: str = "") -> str: ...


@dataclass(frozen=True)
class Source:
    """Orders in a file, or in a folder of files."""

    orders: Orders
    path: Path
    format: str = "parquet"
    # In Flink's SQL, if the files have other columns than the orders' own.
    columns: str = ""
    # That of `order_time`, in Parquet and Arrow.
    time_unit: TimeUnit = "ms"

    def declared(self, further_options: str = "") -> str:
        options = files(self.path, self.format) + further_options
        return orders_table(self.columns or self.orders.declared, options)


@dataclass(frozen=True)
class Windrow:
    """The `windrow` binary. Every run is a new process, with no settings but these."""

    binary: Path
    settings: str = ""
    # How many of the cores it may use, or 0 for all.
    cores: int = 0
    # When a run is given up, or 0 for never.
    time_limit_s: int = 0

    def set(self, key: str, value: object) -> "Windrow":
        quoted = str(value).replace("'", "''")
        return replace(self, settings=f"{self.settings}SET '{key}' = '{quoted}';")

    def in_batch_mode(self) -> "Windrow":
        return self.set("execution.runtime-mode", "batch")

    def measure(self, source: Tables, job: Job) -> Cost:
        """Computes every row of the result and keeps none."""
        return self.run(source.declared() + insert(job, BLACKHOLE))

    def save(self, source: Tables, job: Job, folder: Path) -> Cost:
        """Writes the result to Parquet files in `folder`."""
        return self.run(source.declared() + insert(job, files(folder)))

    def way(self, source: Tables, job: Job) -> Way:
        return Way(
            "Windrow",
            lambda: self.measure(source, job).seconds,
            lambda folder: self.save(source, job, folder),
        )

    def command(self, script: str, warehouse: Path) -> list[str]:
        return [str(self.binary), "run", f"--warehouse={warehouse}", "-e", self.settings + script]

    def run(self, script: str, *options: str) -> Cost:
        """With an empty warehouse."""
        with tempfile.TemporaryDirectory() as warehouse:
            command = [*self.command(script, Path(warehouse)), *options]
            return cost_of(*command, cores=self.cores, time_limit_s=self.time_limit_s)

    def run_until_drained(self, script: str) -> Cost:
        """Starts a job that never ends and drains it at once. Its one checkpoint is its last."""
        return self.set("execution.checkpointing.interval", "1 h").run(script, "--drain")


def cost_of(*command: str, cores: int = 0, time_limit_s: int = 0) -> Cost:
    measure = [sys.executable, "-I", str(Path(__file__).with_name("measure.py"))]
    measure += [str(cores), str(time_limit_s)]
    run = subprocess.run([*measure, *command], capture_output=True, encoding="utf-8", check=False)
    if run.returncode != 0:
        raise BenchmarkError(f"{command[0]} failed:\n{run.stderr}")
    seconds, processor_seconds, peak_bytes = run.stdout.split()
    return Cost(float(seconds), float(processor_seconds), int(peak_bytes), run.stderr)


def processor_seconds_of(pid: int) -> float:
    """The user and system time of a running process, so far."""
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
