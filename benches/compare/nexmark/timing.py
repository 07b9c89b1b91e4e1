"""Times each query in both engines, whose rows must be the same."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

import duckdb

from ..answers import Answer, saved
from ..bench import Bench, fastest
from ..engines import BLACKHOLE, BenchmarkError, Way, Windrow, files, insert
from ..paimon import Table
from ..peers import flink
from ..queries import Job
from ..table import spread
from .events import Events

TIME = "TIMESTAMP(3)"
AUCTION = f"""item STRING, description STRING, first_bid BIGINT, reserve BIGINT, opened {TIME},
    expires {TIME}, seller BIGINT, category BIGINT, extra STRING"""
BID = "auction BIGINT, bidder BIGINT, price BIGINT"


@dataclass(frozen=True)
class Query:
    columns: str
    # Whether it has a regular join. Windrow runs that in another way on files that end.
    has_regular_join: bool = False
    # If its rows update, the column by which they do.
    key: str = ""


QUERIES = {
    "q3": Query("name STRING, city STRING, `state` STRING, id BIGINT", True),
    "q4": Query("category BIGINT, price BIGINT", True, "category"),
    "q5": Query(f"ending {TIME}, auction BIGINT, bids BIGINT"),
    "q7": Query(f"{BID}, placed {TIME}, extra STRING", True),
    "q8": Query(f"beginning {TIME}, id BIGINT, name STRING"),
    "q9": Query(f"id BIGINT, {AUCTION}, {BID}, placed {TIME}, bid_extra STRING", True, "id"),
    "q11": Query(f"beginning {TIME}, ending {TIME}, bidder BIGINT, bids BIGINT"),
    "q12": Query(f"beginning {TIME}, bidder BIGINT, bids BIGINT"),
    "q20": Query(
        f"{BID}, channel STRING, url STRING, placed {TIME}, bid_extra STRING, {AUCTION}", True
    ),
}
BY_CLOCK = "q12"
# There are this share as many events as orders in a day.
SHARE = 4
# The suite's own settings for Flink. The faster of with and without is taken.
MINI_BATCH = """SET 'table.exec.mini-batch.enabled' = 'true';
    SET 'table.exec.mini-batch.allow-latency' = '2s'; SET 'table.exec.mini-batch.size' = '50000';"""
FOLLOWED = ", 'source.monitor-interval' = '1 h'"


def job(name: str) -> Job:
    text = Path(__file__).with_name("queries").joinpath(f"{name}.sql").read_text("utf-8")
    return Job(QUERIES[name].columns, re.sub("--.*", "", text))


def measure(bench: Bench) -> None:
    if not (chosen := bench.among(QUERIES)):
        return
    times = (f"{flink.NAME}, s", "Windrow, s", "Flink / Windrow")
    bench.report.table("Nexmark", "Rows", *times, "Followed, s", "Flink / followed")
    with TemporaryDirectory() as scratch, flink.started(bench.cache) as engine:
        events = Events(bench.orders.rows // SHARE, Path(scratch))
        for name in chosen:
            compare(bench, engine, Contest(name, events, bench.windrow, Path(scratch)))


@dataclass(frozen=True)
class Contest:
    """One query, and the ways in which the engines run it."""

    name: str
    events: Events
    windrow: Windrow
    scratch: Path

    def way(self, engine: str, run: flink.Runner, tables: str, csv: str = "") -> Way:
        """A result that updates is saved through a Paimon table, and any other as files."""
        query, key = job(self.name), QUERIES[self.name].key

        def save(folder: Path) -> None:
            if key:
                table = Table(query, key, Path(mkdtemp(dir=self.scratch)) / "totals")
                run(tables + table.writing())
                table.save(self.windrow, folder)
            else:
                run(tables + insert(query, files(folder, "csv") + csv if csv else files(folder)))

        return Way(engine, partial(run, tables + insert(query, BLACKHOLE)), save)

    def ours(self) -> list[Way]:
        def ending(script: str) -> float:
            return self.windrow.run(script).seconds

        def followed(script: str) -> float:
            return self.windrow.run_until_drained(script).seconds

        ways = [self.way("Windrow", ending, self.events.declared())]
        if QUERIES[self.name].has_regular_join:
            ways.append(self.way("Windrow, followed,", followed, self.events.declared(FOLLOWED)))
        return ways

    def theirs(self, engine: flink.Flink) -> Way:
        tables = self.events.declared(flink.READ_PARQUET)
        ways = [
            self.way(flink.NAME, engine.run, settings + tables, flink.WRITE_CSV)
            for settings in ("", MINI_BATCH)
        ]
        return fastest(ways)[0] if QUERIES[self.name].has_regular_join else ways[0]


def compare(bench: Bench, engine: flink.Flink, contest: Contest) -> None:
    theirs, ours = contest.theirs(engine), contest.ours()
    with duckdb.connect() as connection, saved(ours[0].save) as select:
        answer = Answer(connection, select)
        if contest.name != BY_CLOCK:
            for other in (theirs, *ours[1:]):
                answer.check(f"{contest.name}: {other.engine}", other.save)
        elif connection.sql(select).sum("bids").fetchall() != [(contest.events.bids,)]:
            raise BenchmarkError(f"{contest.name} did not count each bid once")
    their_times, *our_times = bench.in_turns(theirs.measure, *(way.measure for way in ours))
    cells = [spread(their_times), "", "", "", ""]
    for at, times in enumerate(our_times):
        cells[1 + 2 * at : 3 + 2 * at] = spread(times), f"{median(their_times) / median(times):.1f}"
    bench.report.row(contest.name, f"{answer.rows:,}", *cells)
