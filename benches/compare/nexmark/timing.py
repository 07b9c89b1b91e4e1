"""Times each query in both engines, whose rows must be the same."""

import re
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import duckdb

from ..answers import Answer, saved
from ..bench import Bench
from ..engines import BenchmarkError
from ..peers import flink
from ..queries import Job
from ..table import spread
from .events import Events

TIME = "TIMESTAMP(3)"
COLUMNS = {
    "q5": f"ending {TIME}, auction BIGINT, bids BIGINT",
    "q7": f"ending {TIME}, auction BIGINT, bidder BIGINT, price BIGINT",
    "q8": f"beginning {TIME}, id BIGINT, name STRING",
    "q11": f"beginning {TIME}, ending {TIME}, bidder BIGINT, bids BIGINT",
    "q12": f"beginning {TIME}, bidder BIGINT, bids BIGINT",
}
BY_CLOCK = "q12"
# There are this share as many events as orders in a day.
SHARE = 4


def job(name: str) -> Job:
    text = Path(__file__).with_name("queries").joinpath(f"{name}.sql").read_text("utf-8")
    return Job(COLUMNS[name], re.sub("--.*", "", text))


def measure(bench: Bench) -> None:
    bench.report.table("Nexmark", "Rows", "Windrow, s", f"{flink.NAME}, s", "Flink / Windrow")
    with (
        TemporaryDirectory() as scratch,
        duckdb.connect() as connection,
        flink.started(bench.cache) as engine,
    ):
        events = Events(bench.orders.rows // SHARE, Path(scratch))
        for name in COLUMNS:
            ours, theirs = (it.way(events, job(name)) for it in (bench.windrow, engine))
            with saved(ours.save) as select:
                answer = Answer(connection, select)
                if name != BY_CLOCK:
                    answer.check(theirs.engine, theirs.save)
                elif connection.sql(select).sum("bids").fetchall() != [(events.bids,)]:
                    raise BenchmarkError(f"{name} did not count each bid once")
            times = bench.in_turns(ours.measure, theirs.measure)
            ratio = median(times[1]) / median(times[0])
            bench.report.row(name, f"{answer.rows:,}", *map(spread, times), f"{ratio:.1f}")
