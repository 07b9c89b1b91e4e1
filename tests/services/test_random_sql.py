"""Random SQL gives DuckDB's rows, as final rows and as changes.

`tests/services/run BINARY -k random_sql -s --queries 50000` is the long run.
"""

from concurrent.futures import ThreadPoolExecutor

from random_sql import engines, generator, tables

# The queries that share one set of tables and one script.
ROUND = 100

# The rounds take these in turn for their final rows.
SETTINGS = [
    [],
    ["-D", "execution.runtime-mode=batch"],
    ["-D", "windrow.batch-size=3", "-D", "parallelism.default=3"],
    ["-D", "windrow.memory-limit=1kb"],
]


def run_round(folder, seeds):
    """How many queries DuckDB ran, and what was wrong with Windrow's answers."""
    folder.mkdir()
    number = seeds[0] // ROUND
    arrow, declarations, fill = tables.write(folder, number)
    filled = engines.windrow(folder, declarations + fill)
    assert filled.returncode == 0, filled.stderr

    duck, cases, faults = engines.duckdb_with(arrow), [], {}
    for seed in seeds:
        ours, theirs = generator.query_of(seed)
        if (rows := engines.duckdb_rows(duck, theirs)) is not None:
            cases.append((seed, ours, theirs, rows))
    queries = [ours for _, ours, _, _ in cases]
    for options in [SETTINGS[number % len(SETTINGS)], ["--changelog"]]:
        results = engines.windrow_rows(folder, declarations, queries, *options)
        for (seed, ours, theirs, expected), result in zip(cases, results, strict=True):
            if result == expected:
                continue
            # DuckDB's optimizer has faults of its own.
            if result == engines.duckdb_rows(engines.duckdb_with(arrow, optimizes=False), theirs):
                print(f"seed {seed}: DuckDB agrees only without its optimizer")
                continue
            if not isinstance(result, str):
                result = f"extra {dict(result - expected)}, missing {dict(expected - result)}"
            faults.setdefault(seed, f"seed {seed} {options}: {ours}\n    {result[:600]}")
    return len(cases), list(faults.values())


def test_random_sql_gives_the_rows_of_duckdb(tmp_path, request):
    first, count = (request.config.getoption(name) for name in ("--first-seed", "--queries"))
    starts = range(first, first + count, ROUND)
    rounds = [range(start, min(start + ROUND, first + count)) for start in starts]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda it: run_round(tmp_path / str(it[0]), it), rounds))
    compared = sum(ran for ran, _ in results)
    faults = [fault for _, found in results for fault in found]
    print(f"{compared} of {count} queries compared, {len(faults)} differ", *faults, sep="\n")
    assert compared > 0.9 * count
    assert not faults
