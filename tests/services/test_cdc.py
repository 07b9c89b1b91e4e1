"""`mysql-cdc` and `postgres-cdc`: the rows and changes that they give."""

import time

import pytest
from changes import (
    ARCHIVE,
    ID_AND_V,
    OFTEN,
    archive,
    archives,
    archiving,
    catches_up,
    prints,
    watch,
)
from databases import NAME, PASSWORD, MySql

from job import Job, query

KEYED = "id INT PRIMARY KEY, v VARCHAR(9)"


def with_row(database, columns=KEYED):
    table = database.logged_table(columns)
    database.run(f"INSERT INTO {table} (id, v) VALUES (1, 'a')")
    return table


def test_the_snapshot_is_followed_by_the_changes(followed):
    table, other = with_row(followed), with_row(followed)
    job = prints(watch(followed, table), ("+I", 1, "a"))
    followed.run(f"INSERT INTO {other} VALUES (9, 'z')")
    followed.run(f"INSERT INTO {table} VALUES (2, NULL)")
    followed.run(f"UPDATE {table} SET v = 'b' WHERE id = 2")
    followed.run(f"UPDATE {table} SET id = 3 WHERE id = 2")
    followed.run(f"DELETE FROM {table} WHERE id = 1")
    updates = [("-U", 2, None), ("+U", 2, "b"), ("-D", 2, "b"), ("+I", 3, "b")]
    prints(job, ("+I", 1, "a"), ("+I", 2, None), *updates, ("-D", 1, "a"))


def test_patterns_and_metadata(followed):
    first = with_row(followed)
    second, third = f"{first}_2", f"{first}_3"

    def create(table):
        followed.run(f"CREATE TABLE {table} (extra INT, v VARCHAR(9), id BIGINT PRIMARY KEY)")
        if followed.scheme == "postgresql":
            followed.run(f"ALTER TABLE {table} REPLICA IDENTITY FULL")
        followed.run(f"INSERT INTO {table} VALUES (0, 'b', 2)")

    create(second)
    create(f"{first}_x")
    columns = """id INT, t STRING METADATA FROM 'table_name',
                 d STRING METADATA FROM 'database_name', op_ts TIMESTAMP_LTZ(3) METADATA"""
    more = {"debezium.publication.autocreate.mode": "all_tables"}
    select = "id, t, d, op_ts > TO_TIMESTAMP_LTZ(0, 3)"
    job = watch(followed, rf"{first}(_\d)?", columns, more, select)
    snapshot = [("+I", 1, first, NAME, False), ("+I", 2, second, NAME, False)]
    prints(job, *snapshot)
    create(third)
    prints(job, *snapshot, ("+I", 2, third, NAME, True))
    if followed.scheme == "postgresql":
        followed.run(f"DROP PUBLICATION windrow_{first}_d")


def test_a_pattern_of_tables_stays_within_its_database(followed):
    table = with_row(followed)
    followed.run(f"CREATE SCHEMA {table}_too")
    followed.run(f"CREATE TABLE {table}_too.other AS SELECT * FROM {table}")
    prints(watch(followed, f"none|{table}.*"), ("+I", 1, "a"))


@pytest.mark.parametrize("key", ["v", "id, v"])
def test_a_key_sorts_by_the_operators_of_its_extension(postgres, key):
    postgres.run("CREATE EXTENSION IF NOT EXISTS citext")
    table = postgres.logged_table(f"id INT, v CITEXT, PRIMARY KEY ({key})")
    rows = [(1, "alice"), (1, "Bob"), (1, "carol"), (1, "Dan"), (2, "eve"), (2, "Zed")]
    for row in rows:
        postgres.run(f"INSERT INTO {table} VALUES (%s, %s)", *row)
    job = watch(postgres, table, "id INT, v STRING", {"scan.incremental.snapshot.chunk.size": 1})
    prints(job, *[("+I", *row) for row in rows])


def test_a_snapshot_alone_ends(followed):
    table = followed.table("a INT, b VARCHAR(9), PRIMARY KEY (b, a)")
    rows = ", ".join(f"({n % 7}, 'k''{n // 7}')" for n in range(100))
    followed.run(f"INSERT INTO {table} VALUES {rows}")
    more = {"scan.startup.mode": "snapshot", "scan.incremental.snapshot.chunk.size": 3}
    declared = f"CREATE TABLE t (a INT, b STRING) {followed.cdc(table, more)};"
    found = query(f"{declared} SELECT * FROM t")
    assert [(it["a"], it["b"]) for it in found] == followed.run(
        f"SELECT * FROM {table} ORDER BY b, a"
    )
    assert query(f"{declared} SELECT COUNT(*) AS n FROM t") == [{"n": 100}]


def test_latest_offset_has_no_snapshot(followed):
    table = with_row(followed)
    sql = archiving(followed, table, more={"scan.startup.mode": "latest-offset"})
    job = catches_up(Job(sql), followed)
    followed.run(f"INSERT INTO {table} VALUES (2, 'b')")
    archives(job, ("+I", 2, "b"))


def test_starts_in_the_binlog(mysql):
    table = mysql.table("v VARCHAR(9), id INT PRIMARY KEY")
    mysql.run(f"INSERT INTO {table} VALUES ('a', 1)")
    mysql.run(f"ALTER TABLE {table} ADD extra INT FIRST")
    time.sleep(1.1)
    mysql.run("FLUSH BINARY LOGS")
    (file, position), now_ms = mysql.log_end(), int(time.time() * 1000)
    gtids = mysql.run(
        f"SELECT @@{'gtid_executed' if isinstance(mysql, MySql) else 'gtid_binlog_pos'}"
    )
    mysql.run(f"INSERT INTO {table} VALUES (0, 'b', 2)")
    specific = "scan.startup.specific-offset"
    for mode, more in [
        ("specific-offset", {f"{specific}.file": file, f"{specific}.pos": position}),
        ("specific-offset", {f"{specific}.gtid-set": gtids[0][0]}),
        ("timestamp", {"scan.startup.timestamp-millis": now_ms}),
    ]:
        prints(watch(mysql, table, more={"scan.startup.mode": mode} | more), ("+I", 2, "b"))
    earliest = watch(mysql, table, more={"scan.startup.mode": "earliest-offset"})
    prints(earliest, ("+I", 1, "a"), ("+I", 2, "b"))


def test_committed_offset_starts_where_the_slot_is(postgres):
    table = with_row(postgres)
    committed = {"scan.startup.mode": "committed-offset"}
    watch(postgres, table, more=committed).fails(f"no usable slot `{table}`")
    archives(Job(archiving(postgres, table)), ("+I", 1, "a")).stop()
    postgres.run(f"INSERT INTO {table} VALUES (2, 'b')")
    before = postgres.slots()
    prints(watch(postgres, table, more=committed), ("+I", 2, "b"))
    assert postgres.slots()[table] == before[table]


def test_a_table_with_no_key_keeps_its_equal_rows(followed):
    table = followed.logged_table("id INT, v VARCHAR(9)")
    followed.run(f"INSERT INTO {table} VALUES (1, 'a'), (1, 'a')")
    if followed.scheme == "mysql":
        followed.run(f"INSERT INTO {table} VALUES (1, 'a')")
        followed.run(f"DELETE FROM {table} LIMIT 1")
    job = prints(watch(followed, table, "id INT, v STRING"), *[("+I", 1, "a")] * 2)
    followed.run(f"DELETE FROM {table}")
    prints(job, *[("+I", 1, "a")] * 2, *[("-D", 1, "a")] * 2)


def test_no_row_of_the_snapshot_is_late(followed):
    table = followed.logged_table("id INT PRIMARY KEY, ts DATETIME")
    rows = ", ".join(f"({n}, '2026-01-01 10:{59 - n:02}:00')" for n in range(60))
    followed.run(f"INSERT INTO {table} VALUES {rows}")
    more = {
        "scan.incremental.snapshot.chunk.size": 7,
        "scan.read-changelog-as-append-only.enabled": "true",
    }
    job = Job(f"""
        CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts) {followed.cdc(table, more)};
        SELECT MINUTE(window_start), COUNT(*)
        FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '20' MINUTE))
        GROUP BY window_start, window_end""")
    prints(job, (0, 20), (20, 20))
    followed.run(f"INSERT INTO {table} VALUES (60, '2026-01-01 11:00:00')")
    prints(job, (0, 20), (20, 20), (40, 20))


def test_a_quiet_table_can_be_idle(followed):
    busy, quiet = (followed.logged_table("id INT PRIMARY KEY, ts DATETIME") for _ in range(2))
    followed.run(f"INSERT INTO {busy} VALUES (1, '2026-01-01 10:00'), (2, '2026-01-01 11:00')")
    columns = "ts TIMESTAMP(3), WATERMARK FOR ts AS ts"
    job = Job(f"""
        CREATE TABLE a ({columns}) {followed.cdc(busy)};
        CREATE TABLE b ({columns}) {followed.cdc(quiet, {"scan.watermark.idle-timeout": "100 ms"})};
        CREATE VIEW t AS SELECT * FROM a UNION ALL SELECT * FROM b;
        SELECT HOUR(window_start), COUNT(*)
        FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR))
        GROUP BY window_start, window_end""")
    prints(job, (10, 1))


def test_a_job_names_one_table_twice_and_two_with_one_server_id(followed):
    first, second = with_row(followed), with_row(followed)
    more = {"scan.read-changelog-as-append-only.enabled": "true", "server-id": "5400-5404"}
    job = Job(f"""
        {OFTEN}
        CREATE TABLE a (id INT, v STRING) {followed.cdc(first, more)};
        CREATE TABLE b (id INT, v STRING) {followed.cdc(second, more)};
        CREATE TABLE archive (op STRING, id INT) {ARCHIVE};
        INSERT INTO archive SELECT v, id FROM a UNION ALL SELECT 'again', id FROM a
          UNION ALL SELECT 'other', id FROM b""")
    snapshot = [("a", 1), ("again", 1), ("other", 1)]
    archives(job, *snapshot)
    for table in [first, second]:
        followed.run(f"INSERT INTO {table} VALUES (2, 'b')")
    archives(job, *snapshot, ("b", 2), ("again", 2), ("other", 2))
    assert "'server-id'" in job.log and "trying again" not in job.log


def test_skipped_operations(followed):
    table = with_row(followed)
    job = prints(
        watch(followed, table, more={"debezium.skipped.operations": "d,t"}), ("+I", 1, "a")
    )
    followed.run(f"DELETE FROM {table}")
    followed.run(f"TRUNCATE {table}")
    followed.run(f"INSERT INTO {table} VALUES (2, 'b')")
    prints(job, ("+I", 1, "a"), ("+I", 2, "b"))


def test_an_xa_transaction_counts_when_it_commits(mysql):
    table = with_row(mysql)

    def prepare(number):
        with mysql.connect() as connection, connection.cursor() as cursor:
            cursor.execute(f"XA START 'x{number}'")
            cursor.execute(f"INSERT INTO {table} VALUES ({number}, 'x')")
            cursor.execute(f"XA END 'x{number}'")
            cursor.execute(f"XA PREPARE 'x{number}'")

    prepare(2)
    mysql.run("FLUSH BINARY LOGS")
    job = prints(watch(mysql, table), ("+I", 1, "a"))
    prepare(3)
    prepare(4)
    mysql.run(f"INSERT INTO {table} VALUES (5, 'b')")
    for statement in ["XA ROLLBACK 'x3'", "XA COMMIT 'x4'", "XA COMMIT 'x2'"]:
        mysql.run(statement)
    prints(job, ("+I", 1, "a"), ("+I", 5, "b"), ("+I", 4, "x"), ("+I", 2, "x"))


def test_a_compressed_binlog(mysql):
    table, long = mysql.table("id INT PRIMARY KEY, v TEXT"), "long " * 200
    mysql.run(f"INSERT INTO {table} VALUES (1, 'a')")
    job = prints(watch(mysql, table), ("+I", 1, "a"))
    name = "binlog_transaction_compression" if isinstance(mysql, MySql) else "log_bin_compress"
    mysql.run(f"SET GLOBAL {name} = ON")
    try:
        mysql.run(f"ALTER TABLE {table} ADD extra INT COMMENT '{long}' FIRST")
        mysql.run(f"UPDATE {table} SET v = '{long}'")
    finally:
        mysql.run(f"SET GLOBAL {name} = OFF")
    mysql.run(f"DELETE FROM {table}")
    prints(job, ("+I", 1, "a"), ("-U", 1, "a"), ("+U", 1, long), ("-D", 1, long))


@pytest.mark.parametrize("mode", ["all", "upsert"])
def test_an_unchanged_large_value_is_kept(postgres, mode):
    create = postgres.table if mode == "upsert" else postgres.logged_table
    table, large = create("id INT PRIMARY KEY, n INT, v TEXT"), "large " * 5000
    postgres.run(f"ALTER TABLE {table} ALTER v SET STORAGE EXTERNAL")
    postgres.run(f"INSERT INTO {table} VALUES (1, 0, '{large}')")
    columns = f"n INT, {ID_AND_V}"
    job = watch(postgres, table, columns, {"changelog-mode": mode}, "id, n, CHAR_LENGTH(v)")
    changes = [("+I", 1, 0, len(large))]
    prints(job, *changes)
    for statement, *more in [
        ("SET n = 1", ("-U", 1, 0, len(large)), ("+U", 1, 1, len(large))),
        ("SET id = 2", ("-D", 1, 1, len(large)), ("+I", 2, 1, len(large))),
        ("SET v = NULL", ("-U", 2, 1, len(large)), ("+U", 2, 1, None)),
    ]:
        postgres.run(f"UPDATE {table} {statement}")
        changes += more
        prints(job, *changes)


def test_a_partitioned_table_is_read_as_one(postgres):
    table = f"{postgres.table('id INT')}_p"
    postgres.run(f"CREATE TABLE {table} ({KEYED}) PARTITION BY RANGE (id)")
    for name, bounds in [("low", "(0) TO (10)"), ("high", "(10) TO (20)")]:
        postgres.run(f"CREATE TABLE {table}_{name} PARTITION OF {table} FOR VALUES FROM {bounds}")
    postgres.run(f"INSERT INTO {table} VALUES (1, 'a')")
    for name in ["", "_high", "_low"]:
        watch(postgres, f"{table}.*").fails(f'"{table}{name}" REPLICA IDENTITY FULL')
        postgres.run(f"ALTER TABLE {table}{name} REPLICA IDENTITY FULL")
    job = prints(watch(postgres, f"{table}.*"), ("+I", 1, "a"))
    postgres.run(f"UPDATE {table} SET id = 11")
    postgres.run(f"CREATE TABLE new_{table} PARTITION OF {table} DEFAULT")
    postgres.run(f"ALTER TABLE new_{table} REPLICA IDENTITY FULL")
    postgres.run(f"INSERT INTO {table} VALUES (21, 'b')")
    prints(job, ("+I", 1, "a"), ("-D", 1, "a"), ("+I", 11, "a"), ("+I", 21, "b"))
    postgres.run(f"TRUNCATE {table}_high")
    job.fails(f".{table}` was truncated")
    job = prints(watch(postgres, table), ("+I", 21, "b"))
    postgres.run(f"DROP TABLE {table}_low")
    job.fails("a partition of", "was dropped")


def test_a_drained_job_has_all_the_changes_so_far(followed):
    table = with_row(followed)
    job = archives(Job(archiving(followed, table), "--drain"), ("+I", 1, "a"))
    followed.run(f"INSERT INTO {table} VALUES (2, 'b')")
    assert "ended for good" in job.stop().log
    assert sorted(archive()) == [("+I", 1, "a"), ("+I", 2, "b")]


def test_the_rights_in_the_manual_are_enough(followed):
    table = with_row(followed)
    more = {"username": (user := followed.user_who_may("SELECT", table))}
    if followed.scheme == "mysql":
        watch(followed, table, more=more).fails("privilege")
        followed.run(f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}")
    else:
        watch(followed, table, more=more).fails("replication")
        followed.run(f"ALTER USER {user} REPLICATION")
        mend = f'CREATE PUBLICATION "windrow_{table}" FOR TABLE ONLY "public"."{table}"'
        watch(followed, table, more=more).fails("permission denied", mend)
        followed.run(mend)
    job = archives(Job(archiving(followed, table, more=more)), ("+I", 1, "a"))
    followed.run(f"DELETE FROM {table}")
    archives(job, ("+I", 1, "a"), ("-D", 1, "a"))


def test_tls_is_checked_and_no_password_is_shown(followed):
    table = with_row(followed)
    mode, issuer = {
        "mysql": ({"jdbc.properties.sslMode": "VERIFY_IDENTITY"}, "jdbc.properties.serverSslCert"),
        "postgresql": (
            {"debezium.database.sslmode": "verify-full"},
            "debezium.database.sslrootcert",
        ),
    }[followed.scheme]
    assert PASSWORD not in watch(followed, table, more=mode).fails("certificate")
    assert "wrong-one" not in watch(followed, table, more={"password": "wrong-one"}).fails("tester")
    job = watch(followed, table, more=mode | {issuer: followed.certificate})
    prints(job, ("+I", 1, "a"))
    followed.run(f"DELETE FROM {table}")
    prints(job, ("+I", 1, "a"), ("-D", 1, "a"))
