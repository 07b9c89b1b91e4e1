"""A backfill on one and on two executors, against the same job in one process."""

import os
import re
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq

from .answers import Answer
from .bench import Bench
from .engines import BenchmarkError, Cost, Source, Windrow, cost_of, files
from .peers import duck
from .queries import PRIMARY_KEYS, Job, Jobs
from .table import typical

HOST = "127.0.0.1"
TASKS = 4
FILES = 8
JOIN_S = 1


def measure(bench: Bench) -> None:
    """Each executor has one core, as has the single process that they are compared with."""
    whole, jobs = bench.source(bench.orders), Jobs(bench.orders)
    titles = ("One core, s", "Two cores, s", "One executor, s", "Two executors, s", "Shuffled, MB")
    with (
        TemporaryDirectory() as scratch,
        bench.duckdb(whole) as connection,
        started(bench.windrow, 1, Path(scratch)) as one,
        started(bench.windrow, 2, Path(scratch)) as two,
    ):
        source = in_files(whole, Path(scratch) / "orders")
        bench.report.table("Into Paimon", *titles)
        for query in (query for query in bench.queries if query in PRIMARY_KEYS):
            job = jobs.of(query)
            run = partial(backfill, bench.windrow, source, job, PRIMARY_KEYS[query])
            Answer(connection, duck.select(jobs, query)).check("The cluster", partial(run, two, 0))
            ways = (partial(run, *way) for way in [("", 1), ("", 2), (one, 0), (two, 0)])
            runs = bench.in_turns(*ways)
            shuffled = re.search(r"shuffled ([\d,]+) bytes", runs[-1][0].log)
            if not shuffled:
                raise BenchmarkError("the job did not run on the cluster")
            megabytes = int(shuffled[1].replace(",", "")) / 1e6
            bench.report.row(
                query.value, *(f"{typical(it):.2f}" for it in runs), f"{megabytes:.0f}"
            )


def in_files(whole: Source, folder: Path) -> Source:
    """By user, so that a user's orders keep their order."""
    folder.mkdir()
    orders = pq.read_table(whole.path)
    shares = orders["user_id"].to_numpy() % FILES
    for share in range(FILES):
        pq.write_table(orders.filter(shares == share), folder / f"part-{share}.parquet")
    return Source(whole.orders, folder)


def backfill(
    windrow: Windrow,
    source: Source,
    job: Job,
    key: str,
    scheduler: str,
    cores: int,
    copy: Path | None = None,
) -> Cost:
    """Writes a new table. Its rows are then copied to files in `copy`, if that is given."""
    script = f"""{source.declared()}
        CREATE TABLE totals ({job.columns}, PRIMARY KEY ({key}) NOT ENFORCED)
        WITH ('bucket' = '{TASKS}');
        INSERT INTO totals {job.select};"""
    with TemporaryDirectory() as warehouse:
        command = windrow.command(script, Path(warehouse))
        if scheduler:
            command += [f"--cluster={scheduler}", f"-Dparallelism.default={TASKS}"]
        cost = cost_of(*command, cores=cores)
        if copy:
            script = f"""CREATE TABLE copied ({job.columns}) WITH ({files(copy)});
                INSERT INTO copied SELECT * FROM totals"""
            cost_of(*windrow.command(script, Path(warehouse)))
        return cost


@contextmanager
def started(windrow: Windrow, executors: int, scratch: Path) -> Iterator[str]:
    """Gives the scheduler's address."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    cores = sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:

        def start(*command: str | Path) -> subprocess.Popen[bytes]:
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        scheduler = start(windrow.binary, "cluster", "scheduler", f"--port={port}")
        while not listens(port):
            if scheduler.poll() is not None:
                raise BenchmarkError("no scheduler: is the binary built with --features ballista?")
            time.sleep(0.01)
        executor = ["cluster", "executor", f"--scheduler={HOST}:{port}", f"-Dio.tmp.dirs={scratch}"]
        held = [("taskset", "--cpu-list", str(core)) for core in cores[:executors]]
        processes = [start(*on_core, windrow.binary, *executor) for on_core in held]
        time.sleep(JOIN_S)
        if len(processes) < executors or any(it.poll() is not None for it in processes):
            raise BenchmarkError(f"cannot start {executors} executors, each on a core of its own")
        yield f"{HOST}:{port}"


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
