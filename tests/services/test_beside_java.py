"""Windrow shares tables with Java Paimon, and both find the same rows in them."""

import json
import random
import shutil
import urllib.request
import uuid
from pathlib import Path

import pytest
from java import java, old_java, windrow_reads
from seaweed import BUCKET

from job import Job, column, query

FOLDER = Path("warehouse/db.db/t")
COLUMNS = "k INT PRIMARY KEY NOT ENFORCED, n INT, v STRING"
SUM = ["merge-engine=aggregation", "fields.n.aggregate-function=sum"]
SUM_OR_DELETE = [*SUM, "aggregation.remove-record-on-delete=true"]
PARTIAL = ["merge-engine=partial-update", "partial-update.remove-record-on-delete=true"]

# So many rows that a compaction of a few more leaves their file alone.
BALLAST = [f"+I,{k},{k},{uuid.UUID(int=k * 7**40 % 2**128)}" for k in range(100, 3000)]


def java_creates(*options, columns=COLUMNS, partitions=""):
    query(f"CREATE TABLE db.model ({columns}) USING paimon {partitions}")
    java("imitate", "db.model", "db.t", *options)


def both_read(table="db.t"):
    rows = java("read", table)
    assert windrow_reads(table) == rows
    return rows


def by_key(rows):
    return {int(row[1:].split()[0]): row for row in rows}


def edit_schema(edit):
    """Changes the table as an engine would that checks nothing."""
    path = max((FOLDER / "schema").glob("schema-*"))
    schema = json.loads(path.read_text())
    edit(schema)
    path.write_text(json.dumps(schema))


def inserts(keys):
    return "".join(f"INSERT INTO db.t VALUES ({k}, 1, 'w');" for k in keys)


def levels():
    return column("SELECT DISTINCT level FROM db.`t$files` ORDER BY 1")


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        (["bucket=2"], ["-D", "-U"]),
        (["dynamic-bucket.target-row-num=2000", "sequence.field=n"], ["-D"]),
        (["bucket=1", *PARTIAL], ["-D"]),
        (["bucket=1", *SUM], ["-D", "-U"]),
        (SUM_OR_DELETE, ["-D", "-U"]),
    ],
    ids=["deduplicate", "sequence-field", "partial-update", "aggregation", "aggregation-deletes"],
)
def test_they_take_turns_at_each_merge_engine(options, kinds):
    """Each turn of Windrow's is also checked against a twin table, which nobody compacts."""
    chance = random.Random(14)
    java_creates(*options)
    java("write", "db.t", *BALLAST)
    java("compact", "db.t")
    rows, twin = both_read(), FOLDER.with_name("twin")

    def some_rows():
        keys = chance.sample([*range(6), 100, 2999], chance.randint(1, 4))
        return [(k, chance.randint(1, 50), chance.choice(["a", "b", "null"])) for k in keys]

    def values(rows):
        return ", ".join(f"({k}, {n}, NULLIF('{v}', 'null'))" for k, n, v in rows)

    for turn in range(14):
        if turn % 2 == 0:
            for _ in range(chance.randint(1, 3)):
                given = [(chance.choice(["+I", *kinds]), *row) for row in some_rows()]
                java("write", "db.t", *(",".join(map(str, row)) for row in given))
            if turn == 6:
                java("compact", "db.t")
        elif turn in (5, 13):
            query("CALL sys.compact('db.t')")
            assert java("read", "db.t") == rows == java("read", "db.t$ro"), turn
        else:
            shutil.rmtree(twin, ignore_errors=True)
            shutil.copytree(FOLDER, twin)
            batches = [values(some_rows()) for _ in range(chance.randint(2, 5))]
            targets = ["db.t", "db.twin /*+ OPTIONS('write-only' = 'true') */"]
            query(";".join(f"INSERT INTO {to} VALUES {it}" for to in targets for it in batches))
            assert java("read", "db.t") == java("read", "db.twin"), turn
        rows = both_read()
    some = [row for key, row in by_key(rows).items() if key < 10]
    assert windrow_reads("db.t WHERE k < 10") == some
    assert column("SELECT COUNT(*) FROM db.t") == [len(rows)]


@pytest.mark.parametrize(
    ("options", "changes", "expected"),
    [
        (SUM, ["-U,1,30,null"], "(1 70 a)"),
        (SUM, ["-U,1,30,null", "-D,1,5,a"], "(1 65 null)"),
        (SUM_OR_DELETE, ["-D,1,100,a"], None),
        (PARTIAL, ["-D,1,100,a"], None),
        (PARTIAL, ["-D,1,null,null", "+I,1,7,null"], "(1 7 null)"),
    ],
)
def test_our_compaction_keeps_javas_retractions(options, changes, expected):
    java_creates("bucket=1", *options)
    java("write", "db.t", "+I,1,100,a", *BALLAST)
    java("compact", "db.t")
    for change in changes:
        java("write", "db.t", change)
    for n in [100, 70]:
        found = windrow_reads(f"db.t WHERE n = {n} AND k < 100")
        assert found == [row for row in [expected] if row and row.startswith(f"(1 {n} ")]
    for statement in [inserts([0, 2, 0, 2]), "CALL sys.compact('db.t')"]:
        query(statement)
        assert by_key(both_read()).get(1) == expected
        assert 0 not in column("SELECT level FROM db.`t$files` WHERE record_count > 1")


@pytest.mark.parametrize("options", [SUM, SUM_OR_DELETE, PARTIAL], ids=["sum", "delete", "partial"])
def test_retractions_of_rows_that_never_were(options):
    java_creates("bucket=1", "write-only=true", *options)
    java("write", "db.t", "-D,1,30,a", "-D,2,1,b", "+I,3,3,c")
    java("write", "db.t", "-D,1,5,a")
    rows = both_read()
    assert rows == (["(1 -35 null)"] if options == SUM else []) + ["(3 3 c)"]
    assert windrow_reads("db.`t$audit_log`") == java("read", "db.t$audit_log")
    query("CALL sys.compact('db.t')")
    assert both_read() == rows


def test_a_retraction_outlasts_a_compaction_in_several_passes():
    java_creates("bucket=1", "write-only=true", *SUM)
    java("write", "db.t", "-U,1,30,null", "+I,2,1,a")
    for _ in range(66):
        java("write", "db.t", "+I,0,1,a", "+I,2,1,a")
    java("write", "db.t", "+I,1,100,a")
    query("CALL sys.compact('db.t')")
    assert both_read() == ["(0 66 a)", "(1 70 a)", "(2 67 a)"] and levels() == [5]


@pytest.mark.parametrize("more", [[], ["sequence.field=v"]])
def test_the_totals_of_a_lookup_compaction_are_not_added_twice(more):
    columns = "k INT, n INT, v STRING, p INT, PRIMARY KEY (k, p) NOT ENFORCED"
    options = ["bucket=1", "changelog-producer=lookup", *SUM, *more]
    java_creates(*options, columns=columns, partitions="PARTITIONED BY (p)")
    java("write", "db.t", "+I,1,100,b,0", "+I,1,1,b,1", *(f"{row},0" for row in BALLAST))
    for change in ["+I,1,10,a,0", "+I,1,2,a,0", "+I,1,5,c,0"]:
        java("write", "db.t", change)
    assert len(levels()) > 1
    assert "(1 117 c 0)" in both_read()
    assert windrow_reads("db.t WHERE p = 0 AND n = 117 AND k < 9") == ["(1 117 c 0)"]
    assert windrow_reads("db.t WHERE p > 0") == ["(1 1 b 1)"]


@pytest.mark.parametrize(
    ("option", "row"),
    [("merge-engine=first-row", "(1 44 a)"), ("deletion-vectors.enabled=true", "(1 45 b)")],
)
def test_tables_that_are_read_unmerged_are_cast_alike(option, row):
    java_creates("bucket=1", option)
    java("write", "db.t", "+I,1,300,a", *BALLAST)
    java("write", "db.t", "+I,1,301,b", "+I,2,2,b")
    both_read()
    query("CREATE TABLE db.types (tiny TINYINT) USING paimon")
    java("retype", "db.t", "db.types", "n=tiny")
    assert row in both_read()
    query(inserts([100, 3000]))
    assert {row, "(3000 1 w)"} <= set(both_read())


@pytest.mark.parametrize("statement", ["INSERT", "CALL"])
def test_a_table_that_the_first_release_compacted_is_mended(statement):
    shutil.copytree(Path(__file__).parents[1] / "released/warehouse-1/warehouse", "warehouse")
    assert java("read", "db.fixed$ro") == []
    rows = java("read", "db.fixed")
    if statement == "INSERT":
        query("INSERT INTO db.fixed (dt, k) VALUES (DATE '2026-01-09', 9)")
    else:
        query("CALL sys.compact('db.fixed')")
    optimized = java("read", "db.fixed$ro")
    assert len(optimized) >= 2 and set(optimized) <= set(rows) <= set(java("read", "db.fixed"))
    assert column("SELECT MAX(level) FROM db.`fixed$files`") == [5]


@pytest.mark.parametrize(
    ("option", "top"),
    [("bucket=1", 5), ("num-sorted-run.compaction-trigger=3", 3), ("num-levels=10", 9)],
)
def test_our_top_level_is_javas(option, top):
    java_creates(option)
    query(inserts([1, 1]) + "CALL sys.compact(`table` => 'db.t', options => 'num-levels=3')")
    assert levels() == [top] and java("read", "db.t$ro") == ["(1 1 w)"]


@pytest.mark.parametrize(
    ("buckets", "cause"),
    [("bucket=-1", "a second bucket"), ("bucket=1", "later values would lose")],
)
def test_keys_are_left_to_a_streaming_writer_until_it_stops(buckets, cause):
    columns = "k INT, n INT, p STRING, PRIMARY KEY (k, p) NOT ENFORCED"
    java_creates(buckets, columns=columns, partitions="PARTITIONED BY (p)")
    java("stream", "db.t", "+I,1,1,today")
    query("INSERT INTO db.t VALUES (1, 1, 'past'); INSERT INTO db.t VALUES (2, 2, 'past')")
    ours = "INSERT INTO db.t {} VALUES (2, 2, 'today')"
    Job(ours.format("")).fails("streaming writer", cause, "'windrow.takeover-snapshot' = '1'")
    Job("CALL sys.compact('db.t')").fails("streaming writer", "its commits would fail")
    java("stream", "db.t", "+I,2,3,today")
    assert both_read() == ["(1 1 past)", "(1 1 today)", "(2 2 past)", "(2 3 today)"]

    takeover = "/*+ OPTIONS('windrow.takeover-snapshot' = '{}') */"
    Job(ours.format(takeover.format(1))).fails(cause)
    query(ours.format(takeover.format(column("SELECT MAX(snapshot_id) FROM db.`t$snapshots`")[0])))
    assert "(2 2 today)" in both_read() and java("orphans", "db.t") == ["0"]


@pytest.mark.parametrize("how", ["end", "an hour passes"])
def test_a_streaming_writer_does_not_count_for_ever(how):
    java_creates("bucket=1")
    java("stream", "db.t", "+I,1,1,j")
    if how == "end":
        java("end", "db.t", "+I,1,2,j")
    else:
        path = FOLDER / "snapshot/snapshot-1"
        snapshot = json.loads(path.read_text())
        path.write_text(json.dumps({**snapshot, "timeMillis": snapshot["timeMillis"] - 3_601_000}))
    query(inserts([1]))
    assert both_read() == ["(1 1 w)"]


def test_both_append_at_once_and_java_compacts():
    java_creates("bucket=1", "bucket-key=k", columns="k INT, n INT, v STRING")
    for turn in range(3):
        for _ in range(3):
            java("stream", "db.t", f"+I,{turn},1,j")
        log = Job(inserts(range(5))).ends().log
    assert "its commits would fail" in log
    Job("INSERT OVERWRITE db.t VALUES (1, 1, 'w')").fails("streaming writer")
    java("end", "db.t", "+I,9,1,j")
    assert len(both_read()) == 25


def test_we_compact_for_a_streaming_writer_that_only_writes():
    java_creates("bucket=1", "write-only=true", *SUM)
    for _ in range(3):
        java("stream", "db.t", "+I,1,5,j")
        java("stream", "db.t", "-U,1,2,null")
        query("CALL sys.compact('db.t')")
    assert both_read() == ["(1 9 j)"] and levels() == [5]


def test_on_s3_nothing_is_committed_beside_a_streaming_writer(s3):
    java_creates(columns="k INT, n INT, v STRING")
    java("stream", "db.t", "+I,1,1,j")
    warehouse, direct = uuid.uuid4(), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for path in filter(Path.is_file, FOLDER.rglob("*")):
        url = f"{s3.bucket_url}{warehouse}/{path.relative_to('warehouse')}"
        direct.open(urllib.request.Request(url, path.read_bytes(), method="PUT")).close()
    there, insert = ("--warehouse", f"s3://{BUCKET}/{warehouse}"), inserts([2])
    Job(s3.settings() + insert, *there).fails("streaming writer", "on S3 it can replace")
    takeover = "ALTER TABLE db.t SET ('windrow.takeover-snapshot' = '1');"
    job = Job(f"{s3.settings()} {takeover} {insert} SELECT k FROM db.t ORDER BY k", *there)
    assert job.ends().rows == [{"k": 1}, {"k": 2}]


def test_every_option_of_javas_is_known():
    java_creates()
    keys = java("options", "db.t")
    assert len(keys) > 300
    # Unknown options are named together, before any value is looked at.
    options = dict.fromkeys([*keys, "made-up"], "false")
    edit_schema(lambda schema: schema["options"].update(options))
    Job("CALL sys.compact('db.t')").fails("does not know: 'made-up'\n")


def test_tuning_passes_and_an_unknown_option_stops_only_writers():
    tuning = ["sink.parallelism=4", "snapshot.expire.execution-mode=async", "scan.mode=latest"]
    java_creates("bucket=1", "owner=ops", "file-index.bloom-filter.columns=v", *tuning)
    query(inserts([1]))
    edit_schema(lambda schema: schema["options"].update({"rows.mirror": "true"}))
    for statement in [inserts([2]), "CALL sys.compact('db.t')"]:
        Job(statement).fails("does not know: 'rows.mirror'", "'windrow.ignored-options'")
    assert both_read() == ["(1 1 w)"] == windrow_reads("db.t VERSION AS OF 1")
    query("ALTER TABLE db.t SET ('windrow.ignored-options' = 'rows.mirror');" + inserts([2]))
    assert both_read() == ["(1 1 w)", "(2 1 w)"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("sequence.snapshot-ordering", "true"),
        ("scan.fallback-branch", "other"),
        ("scan.snapshot-id", "1"),
    ],
)
def test_an_option_that_changes_rows_is_refused_by_name(key, value):
    java_creates()
    java("write", "db.t", "+I,1,1,j")
    edit_schema(lambda schema: schema["options"].update({key: value}))
    for statement in ["SELECT * FROM db.t", "SELECT * FROM db.`t$audit_log`", inserts([2])]:
        Job(statement).fails(f"'{key}' = '{value}' is not supported")
    assert key in column("SELECT `key` FROM db.`t$options`")


def test_a_follower_heeds_the_options_of_the_table():
    java_creates("scan.mode=latest", "consumer-id=flink", columns="k INT, n INT, v STRING")
    java("write", "db.t", "+I,1,1,j")
    follow = "SELECT k FROM db.t /*+ OPTIONS({}) */"
    Job(follow.format("'scan.mode' = 'latest'")).fails("'consumer-id' = 'flink' is not supported")
    job = Job(follow.format("'consumer-id' = 'ours', 'continuous.discovery-interval' = '50 ms'"))
    job.until(lambda: java("write", "db.t", "+I,2,1,j") or job.rows)
    assert job.rows[0] == {"k": 2}


def test_a_default_value_stops_writers():
    java_creates()
    java("default", "db.t", "n", "7")
    java("write", "db.t", "+I,1,null,j")
    Job("INSERT INTO db.t (k) VALUES (2)").fails("column `n` has the defaultValue 7")
    assert both_read() == ["(1 7 j)"]


# The old type, values in it, and new types.
TYPE_CHANGES = [
    (
        "BIGINT",
        ["300", "-129", "5000000001"],
        ["TINYINT", "INT", "FLOAT", "DECIMAL(20, 2)", "VARCHAR(2)", "BOOLEAN", "TIMESTAMP(3)"],
    ),
    ("INT", ["7", "-70000", "0"], ["BIGINT", "SMALLINT", "DOUBLE", "CHAR(3)"]),
    (
        "DOUBLE",
        ["1.005", "-1e10", "2.5e-5"],
        ["SMALLINT", "INT", "BIGINT", "FLOAT", "DECIMAL(20, 2)", "STRING"],
    ),
    ("FLOAT", ["0.1", "-2.5", "1e10"], ["DOUBLE", "DECIMAL(30, 12)", "STRING"]),
    (
        "DECIMAL(12, 3)",
        ["1.995", "-0.005", "70000.500"],
        ["SMALLINT", "DOUBLE", "DECIMAL(12, 2)", "DECIMAL(30, 3)", "STRING"],
    ),
    ("BOOLEAN", ["true", "false", "true"], ["INT", "DECIMAL(3, 1)", "CHAR(6)"]),
    ("STRING", ["12.9", "-3", "007"], ["INT", "DOUBLE", "DECIMAL(5, 0)", "CHAR(3)", "BINARY(3)"]),
    ("STRING", ["2026-01-02", "1969-12-31", "2026-02-28"], ["DATE", "TIMESTAMP(3)", "VARCHAR(4)"]),
    ("STRING", ["yes", "0", "TRUE"], ["BOOLEAN"]),
    ("DATE", ["2026-01-02", "1969-12-31", "1970-01-01"], ["STRING", "TIMESTAMP(6)"]),
    ("TIME(3)", ["10:00:00.120", "00:00:00", "23:59:59.999"], ["STRING"]),
    (
        "TIMESTAMP(6)",
        ["2026-01-02 10:00:00.987654", "1969-12-31 23:59:58.123456", "2026-01-02 00:00:00"],
        [*(f"TIMESTAMP({it})" for it in [0, 2, 3, 4, 9]), "DATE", "STRING", "BIGINT"],
    ),
]


@pytest.mark.parametrize("key", ["", "PRIMARY KEY NOT ENFORCED"])
def test_a_changed_type_is_cast_as_java_casts_it(key):
    changes = [(old, values, new) for old, values, news in TYPE_CHANGES for new in news]
    old, new = (", ".join(f"c{at} {it[side]}" for at, it in enumerate(changes)) for side in [0, 2])
    java_creates("write-only=true", columns=f"k INT {key}, {old}")
    for row in range(3):
        java("write", "db.t", f"+I,{row},{','.join(values[row] for _, values, _ in changes)}")
    java("write", "db.t", "+I,0" + ",null" * len(changes), "+I,3" + ",null" * len(changes))
    java("write", "db.t", f"+I,0,{','.join(values[0] for _, values, _ in changes)}")
    query(f"CREATE TABLE db.copy (k INT, {new}) USING paimon")
    java("retype", "db.t", "db.copy", *(f"c{at}=c{at}" for at in range(len(changes))))

    expected = java("read", "db.t")
    assert expected[0].startswith("(0 44 300 300.0 300.00 30 true 1970-01-01T00:05 ")
    query("INSERT INTO db.copy SELECT * FROM db.t")
    assert java("read", "db.copy") == expected
    assert set(column("SELECT k FROM db.t WHERE c0 = 44 AND c7 = 7")) == {0}
    assert column("SELECT k FROM db.t WHERE c7 < -5") == [1]
    query("CALL sys.compact('db.t')")
    assert column("SELECT schema_id FROM db.`t$files`") == [1]
    assert java("read", "db.t") == expected


def test_a_changed_type_is_cast_before_it_is_merged_and_inside_other_types():
    query("""
        CREATE TABLE db.t (
          k INT PRIMARY KEY NOT ENFORCED, n DOUBLE, r ROW<a INT, b INT>, l ARRAY<INT>,
          m MAP<STRING, INT>, ts TIMESTAMP(3)
        ) USING paimon TBLPROPERTIES (
          'merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum');
        CREATE TABLE db.types (tiny TINYINT, instant TIMESTAMP_LTZ(3), short DECIMAL(1))
        USING paimon;
        INSERT INTO db.t (k, n, r, l, m) VALUES (1, 1.75, ROW(1, 300), ARRAY[300], MAP['a', 300]);
        INSERT INTO db.t (k, n) VALUES (1, 2.75);
    """)
    java("retype", "db.t", "db.types", "n=tiny", "r/b=tiny", "l/element=tiny", "m/value=tiny")
    assert java("read", "db.t") == ["(1 3 (1 44) (44) ((a) (44)) null)"]
    expected = {"k": 1, "n": 3, "r": {"a": 1, "b": 44}, "l": [44], "m": {"a": 44}, "ts": None}
    assert query("SELECT * FROM db.t") == [expected]

    java("retype", "db.t", "db.types", "ts=instant")
    for statement in ["SELECT ts FROM db.t", "CALL sys.compact('db.t')"]:
        Job(statement).fails("column `ts`", "time zone")
    java("retype", "db.t", "db.types", "l/element=short")
    Job("SELECT l FROM db.t").fails(
        "column `l`", "INT to DECIMAL(1, 0)", '"300" cannot be converted'
    )
    assert column("SELECT k FROM db.t") == [1]


@pytest.mark.parametrize(
    "options",
    [
        ["primary-key=k", "bucket=1", "changelog-producer=input"],
        ["primary-key=k", "bucket=1", "fields.default-aggregate-function=max", SUM[0]],
        ["primary-key=k", "metadata.stats-mode=none"],
        ["bucket=1", "bucket-key=k", "metadata.stats-mode=none"],
    ],
    ids=["fixed", "aggregation", "dynamic", "append"],
)
def test_paimon_0_9_still_reads_its_table(options):
    old_java("create", "db.t", *options)
    if "bucket=1" in options:
        old_java("insert", "db.t", 1, "old")
    for statement in [
        "INSERT INTO db.t VALUES (1, 'young', 2), (2, 'young', 3), (2, 'young', 3)",
        "INSERT INTO db.t VALUES (3, 'young', 4); CALL sys.compact('db.t')",
    ]:
        query(statement)
        rows = old_java("read", "db.t")
        assert "(1 young 2)" in rows and rows == both_read()
        assert set(old_java("find", "db.t", 3)) == {"(2 young 3)"}


def test_a_table_keeps_the_defaults_of_its_release():
    java_creates("file.format=parquet")
    edit_schema(lambda schema: schema.update(version=1))
    query(inserts([1]))
    java("write", "db.t", "+I,1,2,j")
    assert both_read() == ["(1 2 j)"] and not (FOLDER / "index").exists()
    edit_schema(lambda schema: schema.update(version=2, options={}))
    Job(inserts([2])).fails("'file.format' = 'orc' is not supported")
