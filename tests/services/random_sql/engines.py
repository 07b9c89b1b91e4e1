"""Runs queries in both engines, and gives their rows in one form."""

import datetime
import json
import os
import subprocess
from collections import Counter
from decimal import Decimal

import duckdb

END = "end_of_query"


def canonical(value):
    if isinstance(value, bool) or value is None or isinstance(value, str):
        return value
    if isinstance(value, datetime.date):
        return value.isoformat()
    return str(Decimal(str(value)).normalize() + 0)


def duckdb_with(tables, optimizes=True):
    connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    for name, table in tables.items():
        connection.from_arrow(table).create(name)
    if not optimizes:
        connection.execute("PRAGMA disable_optimizer")
    return connection


def duckdb_rows(connection, query):
    """`None` for a query that DuckDB does not run."""
    try:
        rows = connection.execute(query).fetchall()
    except duckdb.Error:
        return None
    return Counter(tuple(map(canonical, row)) for row in rows)


def windrow(folder, statements, *options):
    (folder / "script.sql").write_text("\n".join(statements))
    command = [os.environ["WINDROW"], "run", "script.sql", "--warehouse", "warehouse"]
    command += ["--format", "json", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


def windrow_rows(folder, declarations, queries, *options):
    """For each query, the rows that it leaves or the error. An error ends a script, so the rest run
    in another."""
    results = []
    while len(results) < len(queries):
        marked = [f"{query};\nSELECT 1 AS {END};" for query in queries[len(results) :]]
        run, rows = windrow(folder, declarations + marked, *options), Counter()
        for line in run.stdout.splitlines():
            row = json.loads(line, parse_float=Decimal)
            is_removal = row.pop("op", "+I").startswith("-")
            if END in row:
                results.append(Counter({row: count for row, count in rows.items() if count}))
                rows = Counter()
                continue
            values = tuple(map(canonical, row.values()))
            if is_removal and rows[values] < 1:
                rows["taken back before it was given", values] += 1
            rows[values] += -1 if is_removal else 1
        if run.returncode:
            results.append(run.stderr[max(run.stderr.find("error:"), 0) :][:600])
    return results
