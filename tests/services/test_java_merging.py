"""Java Paimon reads and follows the tables that Windrow merges, and they take turns to write."""

import random
import time
import uuid
from pathlib import Path

import pytest
from java import as_java_prints, java, windrow_reads

from job import Job, column, query

COLUMNS = "k INT PRIMARY KEY NOT ENFORCED, n INT, v STRING, g INT, op STRING"
SUM = ["merge-engine=aggregation", "fields.n.aggregate-function=sum"]
PARTIAL = ["merge-engine=partial-update"]
GROUP = [*PARTIAL, "fields.g.sequence-group=n,v", "fields.n.aggregate-function=sum"]
LOOKUP, FULL = "changelog-producer=lookup", "changelog-producer=full-compaction"
VECTORS = "deletion-vectors.enabled=true"

# So many rows that a compaction of a few more leaves their file alone.
BALLAST = [("+I", k, k, str(uuid.UUID(int=k * 7**40 % 2**128)), 1) for k in range(1500)]


def create(options, table="db.t"):
    """Each row of the table states its own kind."""
    pairs = [it.split("=") for it in ["rowkind.field=op", "bucket=1", *options]]
    stated = ", ".join(f"'{key}' = '{value}'" for key, value in dict(pairs).items())
    query(f"CREATE TABLE {table} ({COLUMNS}) USING paimon TBLPROPERTIES ({stated})")


def insert(rows, table="db.t"):
    def sql(value, of):
        return f"CAST({'NULL' if value is None else repr(value)} AS {of})"

    values = [
        f"({k}, {sql(n, 'INT')}, {sql(v, 'STRING')}, {sql(g, 'INT')}, '{op}')"
        for op, k, n, v, g in rows
    ]
    return f"INSERT INTO {table} VALUES {', '.join(values)};"


def java_writes(rows, table="db.t"):
    lines = [[op, *values, op] for op, *values in rows]
    java("write", table, *(",".join(map(as_java_prints, line)) for line in lines))


def both_read(table="db.t"):
    rows = java("read", table)
    assert windrow_reads(table) == rows
    return rows


class Follower:
    """Java's streaming read, which takes only changes that fit the rows that it has."""

    def __init__(self):
        self.rows = {}

    def changes(self):
        return [line.split(" ", 2)[1:] for line in java("changelog", "db.t")]

    def catch_up(self):
        for kind, row in self.changes():
            key = row.split()[0]
            if kind in ("-U", "-D"):
                assert self.rows.pop(key) == row
            else:
                assert key not in self.rows
                self.rows[key] = row
        return sorted(self.rows.values())


@pytest.mark.parametrize(
    "options",
    [
        [LOOKUP],
        [LOOKUP, VECTORS, "sequence.field=g", "bucket=-1"],
        [VECTORS, "deletion-vectors.bitmap64=true"],
        [FULL, "changelog-producer.row-deduplicate=true"],
        [LOOKUP, *SUM],
        [LOOKUP, VECTORS, *SUM, "aggregation.remove-record-on-delete=true"],
        [FULL, *PARTIAL, "partial-update.remove-record-on-delete=true"],
        [LOOKUP, *GROUP],
        [LOOKUP, "merge-engine=first-row", "ignore-delete=true"],
    ],
    ids=lambda options: "+".join(it.split("=")[it[-4:] != "true"] for it in options),
)
def test_they_take_turns_and_java_follows(options):
    chance, follower = random.Random(18), Follower()
    create(options)
    java_writes(BALLAST)
    java("compact", "db.t")

    def some_rows():
        rows = []
        for k in chance.choices([0, 1, 2, 700, 1499, 1500], k=4):
            for op in chance.choice([["+I"], ["+I"], ["-U", "+U"], ["-D"]]):
                value = chance.choice(["a", "b", None])
                rows.append((op, k, chance.randint(1, 9), value, chance.randint(1, 5)))
        return rows

    for turn in range(8):
        if turn in (1, 4, 7):
            java_writes(some_rows())
            if FULL in options or turn == 4:
                java("compact", "db.t")
        else:
            query("".join(insert(some_rows()) for _ in range(3)))
            assert 0 not in column("SELECT level FROM db.`t$files`")
        if turn == 6:
            query("CALL sys.compact('db.t')")
        rows = both_read()
        if LOOKUP in options or FULL in options:
            assert follower.catch_up() == rows, turn
    query("CALL sys.expire_snapshots('db.t', 1)")
    assert java("read", "db.t") == rows and java("orphans", "db.t") == ["0"]
    assert column("SELECT COUNT(*) FROM db.t") == [len(rows)]


def functions(*names):
    """For the columns n, v and g, in that order."""
    named = zip("nvg", names, strict=False)
    return [f"fields.{it}.aggregate-function={name}" for it, name in named if name]


IGNORED = [f"fields.{it}.ignore-retract=true" for it in "nvg"]


@pytest.mark.parametrize(
    "options",
    [
        [SUM[0], *functions("sum", "last_non_null_value", "last_value")],
        [SUM[0], *functions("min", "listagg", "first_value"), *IGNORED],
        [SUM[0], *functions("first_non_null_value", "listagg", "max"), *IGNORED]
        + ["fields.v.distinct=true", "fields.v.list-agg-delimiter=|"],
        GROUP,
        [*GROUP, *functions("max", "last_non_null_value"), "fields.n.ignore-retract=true"],
        # The crate writes the files of a table with this index.
        [*SUM, "file-index.bloom-filter.columns=v"],
    ],
    ids=["retracting", "ignoring", "distinct", "group", "group-functions", "file-index"],
)
def test_one_commit_gives_what_java_makes_of_a_commit_for_each_change(options):
    """Java's own buffer folds some changes wrongly, so it gets a key's changes one at a time."""
    chance, keys = random.Random(18), range(60)
    query(f"CREATE TABLE db.model ({COLUMNS}) USING paimon")
    for table in ["db.t", "db.twin"]:
        java(
            "imitate",
            "db.model",
            table,
            "rowkind.field=op",
            "bucket=1",
            "write-only=true",
            *options,
        )

    def change(k, turn):
        op = chance.choice(["+I", "+U", "-U", "-D"]) if turn else "+I"
        n, v = chance.choice([None, 1, 2, 7]), chance.choice([None, "a", "b|a", " "])
        # Where the order of values matters, the sequence must not fall.
        return (op, k, n, v, turn if "max" in str(options) else chance.randint(1, 4))

    turns = [[change(k, turn) for k in keys] for turn in range(5)]
    for rows in turns:
        java_writes(rows, "db.twin")
    query(insert(turns[0]) + insert([row for rows in turns[1:] for row in rows]))
    expected = both_read("db.twin")
    assert both_read() == expected
    query("CALL sys.compact('db.t'); CALL sys.compact('db.twin')")
    assert both_read() == expected == both_read("db.twin")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([LOOKUP], "-U 1 1,+U 1 1,-U 2 2,+U 2 5,-D 3 3,+I 4 4"),
        ([FULL, "changelog-producer.row-deduplicate=true"], "-U 2 2,+U 2 5,-D 3 3,+I 4 4"),
        (
            [LOOKUP, "changelog-producer.row-deduplicate=true"]
            + ["changelog-producer.row-deduplicate-ignore-fields=n,op"],
            "-D 3 3,+I 4 4",
        ),
        (
            [LOOKUP, "changelog-producer.ignore-update-before=true"]
            + ["changelog-producer.ignore-delete=true"],
            "+U 1 1,+U 2 5,+I 4 4",
        ),
        (["changelog-producer=input"], "+I 1 1,-U 2 2,+U 2 5,-D 3 3,+I 4 4"),
    ],
    ids=["lookup", "row-deduplicate", "ignore-fields", "ignore-retractions", "input"],
)
def test_java_follows_each_producer(options, expected):
    create(options)
    follower = Follower()
    query(insert([("+I", k, k, "a", 1) for k in [1, 2, 3]]))
    assert len(follower.catch_up()) == 3
    changes = [("+I", 1, 1), ("-U", 2, 2), ("+U", 2, 5), ("-D", 3, 3), ("+I", 4, 4)]
    query(insert([(*it, "a", 1) for it in changes]))
    found = [" ".join([kind, *row[1:].split()[:2]]) for kind, row in follower.changes()]
    assert ",".join(found) == expected


@pytest.mark.parametrize("more", [[], [LOOKUP]], ids=["plain", "lookup"])
def test_a_function_that_only_java_writes_is_read_alike(more):
    query(f"CREATE TABLE db.model ({COLUMNS}) USING paimon")
    options = [SUM[0], "bucket=1", *functions("product", None, "sum"), *more]
    java("imitate", "db.model", "db.t", *options)
    java_writes(BALLAST)
    java_writes([("+I", 2, 3, "a", 1), ("+I", 3, None, "a", 1)])
    for is_write_only in ["false", "true"]:
        java("set", "db.t", "write-only", is_write_only)
        java_writes([("+I", 2, 5, "b", 1), ("-U", 4, 2, None, 1)])
    rows = both_read()
    assert "(2 150 b 4 +I)" in rows and any(row.startswith("(4 1 ") for row in rows)


def test_sums_outgrow_their_types_alike():
    query("""
        CREATE TABLE db.t (k INT PRIMARY KEY NOT ENFORCED, a DECIMAL(5, 2), b DECIMAL(20),
          c TINYINT)
        USING paimon TBLPROPERTIES (
          'merge-engine' = 'aggregation', 'fields.default-aggregate-function' = 'sum');
    """)
    for _ in range(2):
        java("write", "db.t", f"+I,1,999.00,{'9' * 20},100")
    assert both_read() == ["(1 1998.00 null -56)"]
    query("CALL sys.compact('db.t')")
    assert both_read() == ["(1 1998.00 null -56)"]


@pytest.mark.parametrize("options", [[LOOKUP, VECTORS], [FULL, "full-compaction.delta-commits=3"]])
def test_a_job_that_is_killed_gives_java_each_change_once(options):
    create([*SUM, "bucket=2", *options])
    script = """
        SET 'execution.checkpointing.interval' = '50 ms';
        CREATE TABLE numbers (n INT) WITH ('connector' = 'filesystem', 'path' = 'in',
          'format' = 'csv', 'source.monitor-interval' = '20 ms');
        INSERT INTO db.t (k, n, op) SELECT MOD(n, 7), n, '+I' FROM numbers;
    """
    follower, folder = Follower(), Path("in")
    folder.mkdir()

    def add_file():
        Path("next").write_text("".join(f"{n}\n" for n in range(21)))
        Path("next").rename(folder / f"{uuid.uuid4()}.csv")

    def snapshots():
        return len(list(Path("warehouse/db.db/t/snapshot").glob("snapshot-*")))

    # The first new snapshot is mostly an APPEND, so the kill comes before or within its compaction.
    for more in [1, 2, 1, 3]:
        job, wanted = Job(script), snapshots() + more
        while (seen := snapshots()) < wanted:
            add_file()
            while snapshots() == seen:
                assert job.process.poll() is None, job.log
                time.sleep(0.001)
        job.kill()
        follower.catch_up()
    add_file()
    count, job = len(list(folder.iterdir())), Job(script)
    expected = [f"({k} {(3 * k + 21) * count} null null +I)" for k in range(7)]
    job.until(lambda: windrow_reads("db.t") == expected)
    job.stop()
    assert follower.catch_up() == expected == both_read()


def test_javas_functions_of_arrays_and_maps_are_read_alike():
    columns = "k INT PRIMARY KEY NOT ENFORCED, n ARRAY<INT>, v MAP<STRING, INT>"
    query(f"CREATE TABLE db.given ({columns}) USING paimon")
    java("imitate", "db.given", "db.t", SUM[0], *functions("collect", "merge_map"))
    for k, n in [(1, 5), (2, 6), (1, 7)]:
        query(f"INSERT OVERWRITE db.given VALUES ({k}, ARRAY[{n}], MAP['a', {n}])")
        java("insert", "db.t", "db.given")
    assert java("read", "db.t") == ["(1 (5 7) ((a) (7)))", "(2 (6) ((a) (6)))"]
    expected = [{"k": 1, "n": [5, 7], "v": {"a": 7}}, {"k": 2, "n": [6], "v": {"a": 6}}]
    assert query("SELECT * FROM db.t ORDER BY k") == expected
