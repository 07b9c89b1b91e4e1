"""What large state costs: to checkpoint, and beyond the memory limit."""

import re
import subprocess
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from .answers import Answer, saved
from .bench import Bench
from .engines import BenchmarkError, Source, Windrow, files, insert
from .paimon import Table
from .queries import Job, Jobs, cumulate, session
from .table import peak_megabytes, typical

INTERVAL = "execution.checkpointing.interval"
CHECKPOINTED_DAYS = 3
# For a day of 20 million orders. Fewer have a lower limit.
LIMIT_BYTES_PER_ORDER = (512 << 20) / 20_000_000
# With a smaller limit, the process itself is too much of it.
CHECKED_LIMIT_BYTES = 512 << 20
MAX_PEAK_SHARE = 1.5
GROUP_BY = "GROUP BY user"


def by_user(jobs: Jobs) -> dict[str, tuple[Job, float]]:
    """Each with the new users that make its state over five times the limit, as days of orders."""
    return {
        "CUMULATE 6 h / 1 day by user": (jobs.count_and_sum("user_id", cumulate(360)), 1.5),
        "CUMULATE 1 h / 1 day, distinct users": (jobs.visitors(cumulate(60)), 2.5),
        "SESSION 1 day by user": (jobs.count_and_sum("user_id", session("user_id", 1440)), 0.75),
        "OVER 10 rows by user": (jobs.over("SUM", "user_id", "ROWS 10 PRECEDING"), 0.75),
        GROUP_BY: (jobs.group_by("user_id"), 1.5),
    }


def checkpoints(bench: Bench) -> None:
    """Against an interval that never passes, since setting one can change the plan."""
    source = bench.source(bench.orders.over_days(CHECKPOINTED_DAYS))
    engines = [bench.windrow.set(INTERVAL, interval) for interval in ("1 d", "1 s")]
    bench.report.table("Checkpoints", "With none, s", "Every second, s", "Throughput kept")
    for name, (job, _) in by_user(Jobs(source.orders)).items():
        saves = [partial(save_final_rows, it, source, job, name == GROUP_BY) for it in engines]
        with duckdb.connect() as connection, saved(saves[0]) as select:
            Answer(connection, select).check(f"{name}, with checkpoints", saves[1])
        runs = bench.in_turns(*(partial(it.measure, source, job) for it in engines))
        none, often = map(typical, runs)
        bench.report.row(name, f"{none:.2f}", f"{often:.2f}", f"{none / often:.0%}")


def save_final_rows(windrow: Windrow, source: Source, job: Job, updates: bool, to: Path) -> None:
    """A result that updates goes to the files by way of a table."""
    if not updates:
        windrow.save(source, job, to)
        return
    with TemporaryDirectory() as scratch:
        table = Table(job, "user_id", Path(scratch) / "totals")
        windrow.run(source.declared() + table.writing())
        table.save(windrow, to)


def beyond_memory(bench: Bench) -> None:
    if not (chosen := bench.among(by_user(Jobs(bench.orders)))):
        return
    limit_bytes = round(LIMIT_BYTES_PER_ORDER * bench.orders.rows)
    limited = bench.windrow.set("windrow.memory-limit", limit_bytes)
    titles = ("Orders", "State", "Peak with no limit, MB", "Peak / limit", "Seconds", "Speed kept")
    bench.report.table(f"A limit of {limit_bytes / 2**20:.0f} MB", *titles)
    too_large = []
    for name, (job, share) in chosen.items():
        rows = round(share * bench.orders.rows)
        source = bench.source(replace(bench.orders, rows=rows, users=2**40, orders_per_visit=1))
        engines = (bench.windrow, limited)
        free, bound = bench.in_turns(*(partial(it.measure, source, job) for it in engines))

        unlimited = bench.windrow.in_batch_mode() if name == GROUP_BY else bench.windrow
        save = partial(unlimited.save, source, job)
        with duckdb.connect() as connection, saved(save) as select:
            resume = partial(save_after_kill, limited, source, job, name == GROUP_BY)
            Answer(connection, select).check(f"{name}, on disk and restored", resume)

        state = re.search("with up to (.*) of state", free[0].log)
        peak_share = peak_megabytes(bound) * 1e6 / limit_bytes
        if peak_share > MAX_PEAK_SHARE and limit_bytes >= CHECKED_LIMIT_BYTES:
            too_large.append(name)
        bench.report.row(
            name,
            f"{rows:,}",
            state[1] if state else "",
            f"{peak_megabytes(free):,.0f}",
            f"{peak_share:.2f}",
            f"{typical(bound):.1f}",
            f"{typical(free) / typical(bound):.0%}",
        )
    if too_large:
        raise BenchmarkError(f"over {MAX_PEAK_SHARE} times the limit: {'; '.join(too_large)}")


def save_after_kill(windrow: Windrow, source: Source, job: Job, updates: bool, to: Path) -> None:
    """Kills the job once it has taken checkpoints of state on disk, and runs it again."""
    script = source.declared() + insert(job, files(to))
    if updates:
        script = f"""{source.declared()}
            CREATE TABLE IF NOT EXISTS totals ({job.columns}, PRIMARY KEY (user_id) NOT ENFORCED)
            WITH ('bucket' = '4');
            INSERT INTO totals {job.select};
            RESET '{INTERVAL}';
            {insert(replace(job, select="SELECT * FROM totals"), files(to))}"""
    with TemporaryDirectory() as warehouse:
        command = windrow.set(INTERVAL, "200 ms").command(script, Path(warehouse))
        with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as process:
            assert process.stderr
            if not any("goes to disk" in line for line in process.stderr):
                raise BenchmarkError("the state never went to disk")
            # The first of them may have been under way already.
            newest = partial(newest_checkpoint, Path(warehouse) if updates else to)
            wanted = newest() + 2
            while process.poll() is None and newest() < wanted:
                time.sleep(0.01)
            if process.poll() is not None:
                raise BenchmarkError(f"the job ended before its kill:\n{process.stderr.read()}")
            process.kill()
        command = windrow.set(INTERVAL, "10 s").command(script, Path(warehouse))
        again = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    if again.returncode != 0 or f"{source.orders.rows:,} rows read" in again.stderr:
        raise BenchmarkError(f"the job did not go on from its checkpoint:\n{again.stderr}")


def newest_checkpoint(sink: Path) -> int:
    """Checkpoints are kept with the table that the job writes, which is somewhere in `sink`."""
    names = (path.name for path in sink.glob("**/.checkpoints/*/checkpoint-*[0-9]"))
    return max((int(name.removeprefix("checkpoint-")) for name in names), default=0)
