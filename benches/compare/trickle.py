"""How soon a slow stream is answered while the job's state is far beyond its memory limit."""

import bisect
import os
import re
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .bench import Bench
from .engines import BenchmarkError, Source, Windrow
from .orders import DAY_MS, DISORDER_MS, START_MS
from .queries import session
from .state import LIMIT_BYTES_PER_ORDER

FILES_A_SECOND = 10
FILE_ROWS = 100
SECONDS = 30
DELAY_MS = 5_000
# The trickle begins a day after the first order, so that it closes the first sessions.
FIRST_MS = START_MS + DAY_MS + 2 * DELAY_MS
PATIENCE_S = 600


def queries(backlog_rows: int) -> dict[str, tuple[str, int]]:
    """Each gives one time, and is due once an order is so many milliseconds later than that."""
    is_new = f"order_id >= {backlog_rows}"
    return {
        "GROUP BY user": (
            f"""SELECT MAX(order_time) FROM orders GROUP BY user_id
            HAVING MAX(order_id) >= {backlog_rows} AND SUM(amount) > 0""",
            0,
        ),
        "Last order of each user": (
            f"""SELECT order_time FROM (
                SELECT *, ROW_NUMBER() OVER (PARTITION BY user_id ORDER BY order_time DESC) AS place
                FROM orders
            ) WHERE place = 1 AND {is_new}""",
            0,
        ),
        "OVER 10 rows by user": (
            f"""SELECT order_time FROM (
                SELECT order_id, order_time, SUM(amount)
                    OVER (PARTITION BY user_id ORDER BY order_time ROWS 10 PRECEDING) AS total
                FROM orders
            ) WHERE {is_new} AND total > 0""",
            DELAY_MS,
        ),
        "SESSION 1 day by user": (
            f"""SELECT window_end FROM TABLE({session("user_id", 1440)})
            GROUP BY window_start, window_end, user_id HAVING SUM(amount) > 0""",
            DELAY_MS,
        ),
    }


def measure(bench: Bench) -> None:
    if not (chosen := bench.among(queries(bench.orders.rows))):
        return
    limit_bytes = round(LIMIT_BYTES_PER_ORDER * bench.orders.rows)
    limited = bench.windrow.set("windrow.memory-limit", limit_bytes)
    span_ms = DAY_MS - DISORDER_MS
    source = bench.source(replace(bench.orders, span_ms=span_ms, users=2**40, orders_per_visit=1))
    title = f"{FILES_A_SECOND * FILE_ROWS:,} rows a second, limit {limit_bytes / 2**20:.0f} MB"
    bench.report.table(title, "State", "Results", "Median, ms", "Slowest, ms", "Peak / limit")
    for name, (select, wait_ms) in chosen.items():
        latencies_s, peak_bytes, log = run(limited, source, select, wait_ms)
        state = re.search("with up to (.*) of state", log)
        bench.report.row(
            name,
            state[1] if state else "",
            f"{len(latencies_s):,}",
            f"{1000 * statistics.median(latencies_s):,.0f}",
            f"{1000 * max(latencies_s):,.0f}",
            f"{peak_bytes / limit_bytes:.2f}",
        )


def run(
    windrow: Windrow, source: Source, select: str, wait_ms: int
) -> tuple[list[float], int, str]:
    """The latency of each result, the peak resident bytes, and the log."""
    with TemporaryDirectory() as scratch, ThreadPoolExecutor() as threads:
        folder, log = Path(scratch, "orders"), Path(scratch, "log")
        folder.mkdir()
        (folder / "0.parquet").symlink_to(source.path)
        table = replace(source, path=folder).declared(", 'source.monitor-interval' = '10 ms'")
        script = f"""{table}
            CREATE TABLE shown (due TIMESTAMP(3)) WITH ('connector' = 'print');
            INSERT INTO shown {select}"""
        command = windrow.command(script, Path(scratch, "warehouse"))
        with (
            log.open("w") as errors,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as job,
        ):
            assert job.stdout
            results: list[tuple[float, str]] = []
            reading = threads.submit(read_results, job.stdout, results)
            try:
                sent = send_orders(source.path, folder, job, results)
                status = Path(f"/proc/{job.pid}/status").read_text()
            finally:
                job.terminate()
            reading.result()
        if job.returncode != 0 or "goes to disk" not in log.read_text():
            raise BenchmarkError(f"the job failed, or never spilled:\n{log.read_text()}")
        peak_bytes = 1024 * int(status.split("VmHWM:")[1].split()[0])
        return latencies(sent, results, wait_ms), peak_bytes, log.read_text()


def read_results(output: IO[str], results: list[tuple[float, str]]) -> None:
    for line in output:
        if line.startswith("+"):
            results.append((time.perf_counter(), line))


def send_orders(
    backlog: Path, folder: Path, job: subprocess.Popen[str], results: list[tuple[float, str]]
) -> list[tuple[int, float]]:
    """Repeats old orders with new times. Gives the last time of each file, and when it came."""
    random, stored = np.random.default_rng(1), pq.ParquetFile(backlog)
    files, rows = 1 + FILES_A_SECOND * SECONDS, stored.metadata.num_rows
    groups = map(stored.read_row_group, range(stored.num_row_groups))
    old = pa.concat_tables(it.take(random.integers(0, len(it), files * FILE_ROWS)) for it in groups)
    old = old.take(random.permutation(len(old)))

    def deliver(number: int, times_ms: list[int]) -> tuple[int, float]:
        orders = old.slice(number * FILE_ROWS, FILE_ROWS)
        ids = pa.array(range(rows + 1 + number * FILE_ROWS, rows + 1 + (number + 1) * FILE_ROWS))
        orders = orders.set_column(0, "order_id", ids)
        orders = orders.set_column(5, "order_time", pa.array(times_ms, pa.timestamp("ms")))
        pq.write_table(orders, folder.with_name("draft"))
        # The source waits a moment for a file that has just changed, in case it is not yet whole.
        os.utime(folder.with_name("draft"), (time.time() - 60,) * 2)
        folder.with_name("draft").rename(folder / f"1-{number:05}.parquet")
        return times_ms[-1], time.perf_counter()

    # A result from before this file's orders shows that the job is through the backlog.
    deliver(0, [FIRST_MS - DELAY_MS] * (FILE_ROWS - 1) + [FIRST_MS])
    deadline = time.perf_counter() + PATIENCE_S
    while not any(time_in(line) < FIRST_MS - DELAY_MS for _, line in results):
        if job.poll() is not None or time.perf_counter() > deadline:
            raise BenchmarkError("the job gave no result")
        time.sleep(0.01)
    began, sent = time.perf_counter(), []
    for number in range(1, files):
        time.sleep(max(0, began + number / FILES_A_SECOND - time.perf_counter()))
        first_ms = FIRST_MS + 1 + (number - 1) * FILE_ROWS
        sent.append(deliver(number, list(range(first_ms, first_ms + FILE_ROWS))))
    # A result that takes longer than this would be missed, so wait until none comes any more.
    while results[-1][0] > time.perf_counter() - 10:
        time.sleep(1)
    return sent


def time_in(result: str) -> int:
    """The time in a printed row, in milliseconds."""
    shown = result.split("[")[1].split("]")[0].replace(" ", "T")
    return int(np.datetime64(shown, "ms").astype(np.int64))


def latencies(
    sent: list[tuple[int, float]], results: list[tuple[float, str]], wait_ms: int
) -> list[float]:
    """For each result, the seconds since the file that made it due."""
    times_ms, seconds, answered = [last_ms for last_ms, _ in sent], [], set()
    for printed, line in results:
        if (due_ms := time_in(line) + wait_ms) > FIRST_MS:
            file = min(bisect.bisect_left(times_ms, due_ms), len(sent) - 1)
            seconds.append(printed - sent[file][1])
            answered.add(file)
    if max(answered, default=0) < len(sent) - 1 - FILES_A_SECOND:
        raise BenchmarkError("the last orders were never answered")
    return seconds
