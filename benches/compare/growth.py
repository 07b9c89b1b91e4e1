"""Jobs whose time or memory is apt to outgrow their input: each at one size and at ten times that.

Their rows are shuffled, or have one key, or are far more than the memory limit. DuckDB writes them.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb

from .engines import BLACKHOLE, files, literal

PARTITIONS = 3_000
TOP = 10_000
COLUMNS = 500
SMALL_TABLE_ROWS = 1_000
BATCH = "SET 'execution.runtime-mode' = 'batch';"
# Longer than any input, so that no row is late.
WATERMARK = ", WATERMARK FOR ts AS ts - INTERVAL '999' DAY(3)"
ROW = "id BIGINT, k BIGINT, v BIGINT, name STRING, ts TIMESTAMP(3)"
PAIR = "a BIGINT, b BIGINT"


@dataclass(frozen=True)
class Case:
    """One job."""

    name: str
    # The smaller of its two sizes.
    size: int
    # Writes the input of a size into a folder, and gives the script. That may write to `out` there.
    prepare: Callable[[Path, int], str]
    unit: str = "rows"


def events(folder: Path, name: str, rows: int, format: str = "parquet", more: str = "") -> str:
    """Declares a table with a row for each second, shuffled. `more` follows its columns."""
    path = folder / f"{name}.{format}"
    select = f"""
        SELECT i AS id, i % {SMALL_TABLE_ROWS} AS k, (hash(i, 1) % 1000000007)::BIGINT AS v,
            'customer ' || i AS name, TIMESTAMP '2026-01-01' + to_seconds(i) AS ts
        FROM range({rows}) t (i) ORDER BY hash(i)"""
    copy(select, path)
    return f"CREATE TABLE {name} ({ROW}{more}) WITH ({files(path, format)});"


def copy(select: str, path: Path) -> None:
    options = "(HEADER false)" if path.suffix == ".csv" else ""
    with duckdb.connect() as connection:
        connection.execute(f"COPY ({select}) TO {literal(path)} {options}")


def discard(columns: str, select: str) -> str:
    return f"CREATE TABLE sink ({columns}) WITH ({BLACKHOLE}); INSERT INTO sink {select};"


def windows(function: str, intervals: str, folder: Path, rows: int) -> str:
    select = f"""
        SELECT COUNT(*), SUM(v) FROM TABLE({function}(TABLE t, DESCRIPTOR(ts), {intervals}))
        GROUP BY window_start, window_end, MOD(k, 10)"""
    return BATCH + events(folder, "t", rows) + discard(PAIR, select)


def sessions(folder: Path, rows: int) -> str:
    """Every row is a session, and all are open until the end."""
    select = """
        SELECT COUNT(*), SUM(v) FROM TABLE(SESSION(TABLE t, DESCRIPTOR(ts), INTERVAL '0.5' SECOND))
        GROUP BY window_start, window_end"""
    return events(folder, "t", rows, more=WATERMARK) + discard(PAIR, select)


def interval_join(mode: str, folder: Path, rows: int) -> str:
    """All rows have one key, and each has three partners."""
    select = """
        SELECT a.id, b.id FROM t a JOIN t b ON a.k / 1000000 = b.k / 1000000
        AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '2' SECOND"""
    return mode + events(folder, "t", rows, more=WATERMARK) + discard(PAIR, select)


def top_n(second: str, key: str | None, folder: Path, rows: int) -> str:
    """Gives `id` and the column `second`: as final rows, or into a table with the primary `key`."""
    select = f"""
        SELECT id, {second} FROM (SELECT *, ROW_NUMBER() OVER (ORDER BY v DESC) AS place FROM t)
        WHERE place <= {TOP}"""
    # With no watermark it would be a sort.
    table = events(folder, "t", rows, more=WATERMARK)
    if key is None:
        return f"{table} {select};"
    return f"""{table}
        SET 'execution.checkpointing.interval' = '1 h';
        CREATE TABLE best (id BIGINT, {second} BIGINT, PRIMARY KEY ({key}) NOT ENFORCED);
        INSERT INTO best {select};"""


def percentile(folder: Path, rows: int) -> str:
    select = "SELECT id, PERCENTILE(v, 0.5) OVER (ORDER BY ts) FROM t"
    return events(folder, "t", rows, more=WATERMARK) + discard("a BIGINT, b DOUBLE", select)


def sort(folder: Path, rows: int) -> str:
    """It prints the rows, since a sink may be given them in any order."""
    return f"{BATCH} {events(folder, 't', rows)} SELECT * FROM t ORDER BY v;"


def join_small(kind: str, folder: Path, rows: int) -> str:
    tables = events(folder, "big", rows, "csv") + events(folder, "small", SMALL_TABLE_ROWS, "csv")
    select = f"SELECT big.name, small.name FROM big {kind} small ON big.k = small.id"
    return BATCH + tables + discard("a STRING, b STRING", select)


def join_big(folder: Path, rows: int) -> str:
    tables = events(folder, "a", rows) + events(folder, "b", rows)
    select = "SELECT a.name, b.name FROM a JOIN b ON a.id = b.id"
    return BATCH + tables + discard("a STRING, b STRING", select)


def first_five(folder: Path, rows: int, columns: int = COLUMNS) -> str:
    values = ", ".join(f"(hash(i, {n}) % 1000000)::INT AS c{n}" for n in range(columns))
    copy(f"SELECT {values} FROM range({rows}) t (i)", folder / "wide.parquet")
    return f"SELECT * FROM {literal(folder / 'wide.parquet')} ORDER BY c0 LIMIT 5;"


def subqueries(folder: Path, depth: int) -> str:
    select = "SELECT MAX(id) FROM t"
    for _ in range(depth):
        select = f"SELECT MAX(id) FROM t WHERE id < ({select})"
    return f"{BATCH} {events(folder, 't', SMALL_TABLE_ROWS)} {select};"


def ids_for_keys(folder: Path, rows: int) -> str:
    path = folder / "ids.json"
    lines = (json.dumps({"id": n, "scores": {f"user{n:07}": n % 100}}) for n in range(rows))
    path.write_text("\n".join(lines), "utf-8")
    return f"SELECT COUNT(*) FROM {literal(path)};"


def partitioned(format: str | None, key: str, folder: Path, rows: int) -> str:
    """Into files of `format`, or with none into a Paimon table, which may have a primary `key`."""
    options = f"WITH ({files(folder / 'out', format)})" if format else ""
    key = f", PRIMARY KEY ({key}) NOT ENFORCED" if key else ""
    return f"""{events(folder, "t", rows)}
        CREATE TABLE parts ({ROW}, p BIGINT{key}) PARTITIONED BY (p) {options};
        INSERT INTO parts SELECT *, MOD(id, {PARTITIONS}) FROM t;"""


MINUTE, TEN_MINUTES, DAY = "INTERVAL '1' MINUTE", "INTERVAL '10' MINUTE", "INTERVAL '1' DAY"
WINDOWS = {
    "TUMBLE 1 day": ("TUMBLE", DAY),
    "TUMBLE 1 min": ("TUMBLE", MINUTE),
    "TUMBLE 1 s": ("TUMBLE", "INTERVAL '1' SECOND"),
    "HOP 1 min / 10 min": ("HOP", f"{MINUTE}, {TEN_MINUTES}"),
    "CUMULATE 1 min / 10 min": ("CUMULATE", f"{MINUTE}, {TEN_MINUTES}"),
}
TOP_N = {
    "final rows": ("v", None),
    "final rows with their ranks": ("place", None),
    "into a table by id": ("v", "id"),
    "into a table by rank": ("place", "place"),
}
SINKS = {
    "Parquet files": ("parquet", ""),
    "JSON files": ("json", ""),
    "Paimon": (None, ""),
    "Paimon, with a primary key": (None, "p, id"),
    "Paimon, with a key that may move": (None, "id"),
}
CASES = [
    *(
        Case(f"{name} in batch mode, shuffled", 200_000, partial(windows, *how))
        for name, how in WINDOWS.items()
    ),
    Case("SESSION of one key, shuffled", 40_000, sessions),
    Case("Interval join of one key, shuffled", 20_000, partial(interval_join, "")),
    Case("Interval join in batch mode", 20_000, partial(interval_join, BATCH)),
    *(Case(f"Top {TOP:,}, {name}", 20_000, partial(top_n, *how)) for name, how in TOP_N.items()),
    Case("PERCENTILE in OVER", 2_000, percentile),
    Case("ORDER BY", 1_000_000, sort),
    Case("big JOIN small, over CSV", 1_000_000, partial(join_small, "JOIN")),
    Case("big LEFT JOIN small, over CSV", 1_000_000, partial(join_small, "LEFT JOIN")),
    Case("big JOIN big", 1_000_000, join_big),
    Case(f"ORDER BY … LIMIT 5 over {COLUMNS} columns", 5_000, first_five),
    Case(
        "ORDER BY … LIMIT 5 over more columns",
        COLUMNS // 10,
        lambda folder, columns: first_five(folder, SMALL_TABLE_ROWS, columns),
        "columns",
    ),
    Case("Nested scalar subqueries", 2, subqueries, "levels"),
    Case("Inferring JSON with ids for keys", 2_000, ids_for_keys),
    *(
        Case(f"{PARTITIONS:,} partitions in {name}", 80_000, partial(partitioned, *how))
        for name, how in SINKS.items()
    ),
]


def cases_like(text: str) -> list[Case]:
    return [case for case in CASES if text.lower() in case.name.lower()]
