"""Each measure prints one line."""

import json
import subprocess
import threading
import time
from datetime import datetime
from itertools import islice
from statistics import median, quantiles

from compare.engines import BenchmarkError, processor_seconds_of

from . import load
from .job import PAIMON, PRINT, Bench

LIVE_RATE = 10_000
WINDOWS = 300
IDLE_S = 60


def output_of(command: list[str]) -> str:
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        raise BenchmarkError(f"{command[0]} failed:\n{run.stderr}")
    return run.stdout


def printed_latency(bench: Bench) -> None:
    """To the last row of each window. The first windows, in which the job starts, do not count."""
    printed: dict[str, float] = {}
    with bench.running("printed", PRINT) as job:

        def listen() -> None:
            for line in job.out:
                printed[line.removeprefix("+I[").split(",")[0]] = time.time()

        threading.Thread(target=listen, daemon=True).start()
        closed = list(islice(load.minutes(bench.broker, "printed", LIVE_RATE, 0.2), WINDOWS + 10))
        time.sleep(1)
    starts = sorted(printed, key=datetime.fromisoformat)
    delays = [1000 * (printed[start] - at) for start, at in zip(starts, closed, strict=True)][10:]
    p99 = quantiles(delays, n=100, method="inclusive")[98]
    print(f"To a printed row: median {median(delays):.0f} ms, p99 {p99:.0f}, max {max(delays):.0f}")


def committed_latency(bench: Bench) -> None:
    """To the snapshot with each window's rows, at the default interval of 5 s."""
    with bench.running("committed", PAIMON) as job:
        closed = list(islice(load.minutes(bench.broker, "committed", LIVE_RATE, 0.2), WINDOWS))
        time.sleep(7)
    delays: list[float] = []
    snapshots = job.warehouse.glob("*/stats/snapshot/snapshot-*")
    for snapshot in sorted(snapshots, key=lambda path: path.stat().st_ctime):
        hint = f"/*+ OPTIONS('scan.snapshot-id' = '{json.loads(snapshot.read_text())['id']}') */"
        query = f"SELECT COUNT(DISTINCT window_start) FROM stats {hint}"
        read = [str(bench.windrow), "run", "--format", "csv", "--warehouse", str(job.warehouse)]
        windows = int(output_of([*read, "-e", query]).split()[-1])
        delays += [snapshot.stat().st_ctime - at for at in closed[len(delays) : windows]]
    if len(delays) != WINDOWS:
        raise BenchmarkError(f"the table has {len(delays)} windows of {WINDOWS}")
    print(f"To a Paimon snapshot: median {median(delays):.2f} s, max {max(delays):.2f}")


def idle(bench: Bench) -> None:
    with bench.running("idle", PAIMON) as job:
        list(islice(load.minutes(bench.broker, "idle", LIVE_RATE, 1), 3))
        time.sleep(10)
        before = processor_seconds_of(job.pid)
        time.sleep(IDLE_S)
        print(f"Idle: {100 * (processor_seconds_of(job.pid) - before) / IDLE_S:.2f}% of a core")


def memory(bench: Bench, minutes: int) -> None:
    with bench.running("memory", PAIMON) as job:
        seconds = islice(load.minutes(bench.broker, "memory", LIVE_RATE, 1), 60 * minutes)
        sizes = [job.resident_megabytes() for _ in seconds]
    by_minute = (f"{median(sizes[at : at + 60]):.0f}" for at in range(0, len(sizes), 60))
    print(f"Resident MB, the median of each minute: {' '.join(by_minute)}; max {max(sizes):.0f}")
