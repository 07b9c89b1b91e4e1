"""What stops a job that follows a database, what does not, and what it leaves in the server."""

import shutil
import subprocess
from contextlib import closing

import pytest
from changes import CONTINUE, ID_AND_V, OFTEN, archives, archiving, catches_up, prints, watch
from databases import running
from server import wait_for

from job import Job

FIRST, SECOND = ("+I", 1, "a"), ("+I", 2, "b")


def started(database, columns="id INT PRIMARY KEY, v VARCHAR(9)"):
    """A table with one row, and a job that has committed it."""
    table = database.logged_table(columns)
    database.run(f"INSERT INTO {table} (id, v) VALUES (1, 'a')")
    return table, archives(Job(archiving(database, table)), FIRST)


def goes_on_if_told(database, table):
    job = Job(archiving(database, table, more=CONTINUE))
    job.says("'windrow.on-data-loss' says to")
    catches_up(job, database)
    database.run(f"INSERT INTO {table} (id, v) VALUES (2, 'b')")
    archives(job, FIRST, SECOND).stop()
    database.run(f"DELETE FROM {table} WHERE id = 2")
    archives(Job(archiving(database, table)), FIRST, SECOND, ("-D", 2, "b"))


def test_a_truncate_stops_the_job(followed):
    table, job = started(followed)
    followed.run(f"TRUNCATE TABLE {table}")
    job.fails(f".{table}` was truncated", "'windrow.on-data-loss' = 'continue'", "--fresh")
    goes_on_if_told(followed, table)


def test_a_change_to_a_column_in_use_stops_the_job(followed):
    table, job = started(followed)
    change = "MODIFY v" if followed.scheme == "mysql" else "ALTER v TYPE"
    followed.run(f"ALTER TABLE {table} {change} VARCHAR(20)")
    job.fails("column `v`", "changed", "'windrow.on-data-loss' = 'continue'")
    goes_on_if_told(followed, table)


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE {0} ALTER id TYPE INT USING id * 100",
        "ALTER TYPE {0}_v RENAME VALUE 'a' TO 'z'",
    ],
)
def test_values_that_change_within_their_type_stop_the_job(postgres, change):
    table = postgres.logged_table("id INT PRIMARY KEY")
    postgres.run(f"CREATE TYPE {table}_v AS ENUM ('a')")
    postgres.run(f"ALTER TABLE {table} ADD v {table}_v DEFAULT 'a'")
    postgres.run(f"ALTER TABLE {table} ALTER v DROP DEFAULT")
    postgres.run(f"INSERT INTO {table} VALUES (1, 'a')")
    archives(Job(archiving(postgres, table)), FIRST).stop()
    postgres.run(f"ALTER TYPE {table}_v ADD VALUE 'b'")
    postgres.run(f"INSERT INTO {table} VALUES (2, 'b')")
    postgres.run(f"VACUUM FULL {table}")
    archives(Job(archiving(postgres, table)), FIRST, SECOND).stop()
    postgres.run(f"ALTER TABLE {table} ALTER v SET NOT NULL")
    postgres.run(f"DELETE FROM {table} WHERE id = 2")
    archives(Job(archiving(postgres, table)), FIRST, SECOND, ("-D", 2, "b")).stop()
    postgres.run(change.format(table))
    Job(archiving(postgres, table)).fails("the column `", "changed, since")


def test_a_table_that_is_renamed_into_the_pattern_stops_the_job(followed):
    table, other = (followed.logged_table("id INT PRIMARY KEY, v TEXT") for _ in range(2))
    followed.run(f"INSERT INTO {table} VALUES (1, 'a')")
    followed.run(f"INSERT INTO {other} VALUES (9, 'lost')")
    more = {"table-name": f"{table}(_2)?", "debezium.publication.autocreate.mode": "all_tables"}
    job = archives(Job(archiving(followed, table, more=more)), FIRST)
    try:
        followed.run(f"ALTER TABLE {other} RENAME TO {table}_2")
        job.fails("renamed", f"{table}_2`")
        followed.run(f"INSERT INTO {table}_2 VALUES (2, 'b')")
        archives(Job(archiving(followed, table, more=more | CONTINUE)), FIRST, SECOND).stop()
        followed.run(f"DELETE FROM {table}_2 WHERE id = 2")
        archives(Job(archiving(followed, table, more=more)), FIRST, SECOND, ("-D", 2, "b"))
    finally:
        if followed.scheme == "postgresql":
            followed.run(f"DROP PUBLICATION windrow_{table}")


def test_an_update_whose_large_value_is_gone_is_not_taken_for_a_delete(postgres):
    table, large = postgres.table("id INT PRIMARY KEY, n INT, v TEXT"), "large " * 5000
    postgres.run(f"ALTER TABLE {table} ALTER v SET STORAGE EXTERNAL")
    postgres.run(f"INSERT INTO {table} VALUES (1, 0, '{large}')")
    sql = archiving(postgres, table, ID_AND_V, {"changelog-mode": "upsert"})
    sql = sql.replace(f"(op STRING, {ID_AND_V})", "(op STRING, id INT, v STRING)")
    archives(Job(sql), ("+I", 1, large)).stop()
    postgres.run(f"UPDATE {table} SET n = 1; DELETE FROM {table}")
    Job(sql).fails("lacks a large value of an update", "REPLICA IDENTITY FULL")


def test_a_server_that_was_restored_stops_the_job(postgres):
    table, job = started(postgres)
    job.stop()
    backup = postgres.data.with_name("backup")
    postgres.shut_down()
    subprocess.run(["cp", "--archive", postgres.data, backup], check=True)
    postgres.start()
    postgres.run(f"CREATE TABLE {table}_n AS SELECT generate_series(1, 100000)")
    catches_up(Job(archiving(postgres, table)), postgres).stop()
    postgres.shut_down()
    shutil.rmtree(postgres.data)
    backup.rename(postgres.data)
    postgres.start()
    Job(archiving(postgres, table)).fails("log ends before the job's position", "--fresh")


def test_a_replica_that_logs_nothing_is_refused(mysql):
    with running(type(mysql)) as replica:
        replica.command = [*replica.command, "--server-id=2", "--log-slave-updates=OFF"]
        replica.restart()
        table = replica.table("id INT PRIMARY KEY, v TEXT")
        replica.run(f"INSERT INTO {table} VALUES (1, 'a')")
        prints(watch(replica, table), FIRST).kill()
        replica.replicate(mysql)
        watch(replica, table).fails("the server is a replica", "--log-slave-updates")
        replica.run("STOP REPLICA")
        prints(watch(replica, table), FIRST)


def test_a_dropped_column_must_leave_the_query(followed):
    table, job = started(followed)
    followed.run(f"ALTER TABLE {table} DROP COLUMN v")
    job.fails("column `v`", "was dropped or renamed", "take it out of the query")
    followed.run(f"INSERT INTO {table} VALUES (2)")
    without = archiving(followed, table).replace("SELECT * FROM t", "SELECT op, id, 'b' FROM t")
    archives(Job(without), FIRST, SECOND)


def test_a_dropped_table_stops_the_job(followed):
    table, job = started(followed)
    followed.run(f"DROP TABLE {table}")
    job.fails(f".{table}` was dropped", "--fresh")


def test_other_columns_may_change_while_the_job_is_away(followed):
    table, job = started(followed, "k SERIAL PRIMARY KEY, x INT, id INT, y INT, v VARCHAR(9)")
    followed.run(f"INSERT INTO {table} (id, v) VALUES (2, 'b')")
    archives(job, FIRST, SECOND).stop()
    changes = ["DROP COLUMN x", "ADD z TEXT", "RENAME COLUMN y TO x"]
    changes += {
        "mysql": ["ADD w INT FIRST, MODIFY z BLOB AFTER id", "MODIFY k INT AUTO_INCREMENT"],
        "postgresql": ["ALTER x TYPE TEXT", "ALTER k TYPE BIGINT"],
    }[followed.scheme]
    for number, change in enumerate(changes, 3):
        followed.run(f"ALTER TABLE {table} {change}")
        followed.run(f"INSERT INTO {table} (id, v) VALUES ({number}, 'c')")
    later = [("+I", number, "c") for number in range(3, 8)]
    archives(Job(archiving(followed, table)), FIRST, SECOND, *later)


def test_a_purged_binlog_stops_the_job(mysql):
    table, job = started(mysql)
    job.stop()
    lost, _ = mysql.log_end()
    mysql.run(f"INSERT INTO {table} VALUES (9, 'lost')")
    purge(mysql)
    Job(archiving(mysql, table)).fails(f"{lost} was purged", "binlog_expire_logs_seconds")
    goes_on_if_told(mysql, table)


def purge(mysql):
    """Starts a new binlog file, and removes all others."""

    def is_purged():
        mysql.run(f"PURGE BINARY LOGS TO '{mysql.log_end()[0]}'")
        return len(mysql.run("SHOW BINARY LOGS")) == 1

    mysql.run("FLUSH BINARY LOGS")
    wait_for(is_purged, lambda: "the binlog is in use")


def test_a_quiet_table_keeps_up_with_the_binlog(mysql):
    table, job = started(mysql)
    purge(mysql)
    catches_up(job, mysql).kill()
    mysql.run(f"INSERT INTO {table} VALUES (2, 'b')")
    archives(Job(archiving(mysql, table)), FIRST, SECOND)


@pytest.mark.parametrize(
    "variable, value, words",
    [
        ("binlog_row_image", "MINIMAL", "lacks the whole row"),
        ("binlog_format", "STATEMENT", "and not its rows"),
    ],
)
def test_a_binlog_without_whole_rows_stops_the_job(mysql, variable, value, words):
    table, job = started(mysql)
    with closing(mysql.connect()) as connection, connection.cursor() as cursor:
        cursor.execute(f"SET SESSION {variable} = '{value}'")
        cursor.execute(f"UPDATE {table} SET v = 'b' WHERE id = 1")
        job.fails(words, f"SET GLOBAL {variable}")
        ((usual,),) = mysql.run(f"SELECT @@global.{variable}")
        cursor.execute(f"SET GLOBAL {variable} = '{value}'")
        try:
            watch(mysql, table).fails(
                f"{variable} is {value}", f"SET GLOBAL {variable} = '{usual}'"
            )
        finally:
            cursor.execute(f"SET GLOBAL {variable} = '{usual}'")


def test_a_cascade_that_the_binlog_lacks_is_refused(mysql):
    parent = mysql.table("id INT PRIMARY KEY")
    key = f"FOREIGN KEY (id) REFERENCES {parent} (id) ON DELETE CASCADE"
    table = mysql.table(f"id INT PRIMARY KEY, v TEXT, {key}")
    watch(mysql, table).fails("foreign key that acts ON DELETE", "'windrow.on-data-loss'")


def test_a_cascade_of_updates_is_refused_if_its_column_is_read(mysql):
    parent = mysql.table("id INT PRIMARY KEY")
    key = f"REFERENCES {parent} (id) ON UPDATE CASCADE"
    table = mysql.table(f"id INT PRIMARY KEY, v TEXT, FOREIGN KEY (id) {key}")
    watch(mysql, table).fails("foreign key that acts ON UPDATE")
    table = mysql.table(f"id INT PRIMARY KEY, v TEXT, unread INT, FOREIGN KEY (unread) {key}")
    mysql.run(f"INSERT INTO {table} VALUES (1, 'a', NULL)")
    prints(watch(mysql, table), ("+I", 1, "a"))


@pytest.mark.parametrize("is_one_transaction", [False, True])
def test_a_partition_that_is_attached_with_rows_stops_the_job(postgres, is_one_transaction):
    table = f"{postgres.table('id INT')}_p"
    postgres.run(f"CREATE TABLE {table} (id INT PRIMARY KEY, v TEXT) PARTITION BY LIST (id)")
    postgres.run(f"ALTER TABLE {table} REPLICA IDENTITY FULL")

    def attach(key, is_filled_first):
        part = f"{table}_{key}"
        last = [
            f"ALTER TABLE {table} ATTACH PARTITION {part} FOR VALUES IN ({key})",
            f"INSERT INTO {part} VALUES ({key}, 'a')",
        ]
        statements = [
            f"CREATE TABLE {part} (LIKE {table})",
            f"ALTER TABLE {part} REPLICA IDENTITY FULL",
            *(reversed(last) if is_filled_first else last),
        ]
        for statement in [";".join(statements)] if is_one_transaction else statements:
            postgres.run(statement)

    attach(1, True)
    job = prints(watch(postgres, table), ("+I", 1, "a"))
    attach(2, False)
    prints(job, ("+I", 1, "a"), ("+I", 2, "a"))
    attach(3, True)
    job.fails("a partition was attached", "rows that it came with")


def test_a_replica_identity_that_is_not_full_stops_the_job(postgres):
    table, job = started(postgres)
    mend = f'ALTER TABLE "public"."{table}" REPLICA IDENTITY FULL'
    postgres.run(f"ALTER TABLE {table} REPLICA IDENTITY DEFAULT")
    postgres.run(f"UPDATE {table} SET v = 'b'")
    job.fails("lacks the old row", mend)
    watch(postgres, table).fails("lacks the old row", mend, "'changelog-mode' = 'upsert'")


def test_a_dropped_slot_stops_the_job(postgres):
    table, job = started(postgres)
    job.stop()
    postgres.drop_slots()
    postgres.run(f"INSERT INTO {table} VALUES (9, 'lost')")
    Job(archiving(postgres, table)).fails(f"slot `{table}` was dropped", "--fresh")
    postgres.run(f"SELECT pg_create_logical_replication_slot('{table}', 'pgoutput')")
    Job(archiving(postgres, table)).fails("is past the job's position")
    goes_on_if_told(postgres, table)


def test_a_table_that_leaves_the_publication_stops_the_job(postgres):
    table, job = started(postgres)
    job.stop()
    postgres.run(f"ALTER PUBLICATION windrow_{table} DROP TABLE {table}")
    Job(archiving(postgres, table)).fails(f"does not send the changes to `public.{table}`")


def test_a_slot_moves_only_with_checkpoints_and_also_for_a_quiet_table(postgres):
    table, job = started(postgres)
    other = postgres.table("n INT")
    postgres.run(f"INSERT INTO {other} VALUES (1)")
    end = postgres.log_end()
    job.until(lambda: postgres.slots()[table] >= end)
    job.stop()
    end = postgres.log_end()
    postgres.run(f"INSERT INTO {table} VALUES (2, 'b')")
    rarely = "SET 'execution.checkpointing.interval' = '1 h';"
    job = Job(archiving(postgres, table, settings=rarely))
    received = f"SELECT 1 FROM pg_stat_replication WHERE write_lsn - '0/0' >= {postgres.log_end()}"
    job.until(lambda: postgres.run(received))
    assert postgres.slots()[table] <= end
    # Nor does the server wait for that checkpoint when it shuts down.
    postgres.shut_down()
    postgres.start()
    job.kill()
    archives(Job(archiving(postgres, table)), FIRST, SECOND)


def test_a_query_leaves_no_slot(postgres):
    table = postgres.logged_table("id INT PRIMARY KEY, v TEXT")
    postgres.run(f"INSERT INTO {table} VALUES (1, 'a')")
    jobs = [prints(watch(postgres, table), FIRST) for _ in range(2)]
    assert len(postgres.slots()) == 2
    for job in jobs:
        job.kill()
    wait_for(lambda: not postgres.slots(), postgres.slots)


def test_two_tables_cannot_share_a_slot(postgres):
    first, second = (postgres.logged_table("id INT PRIMARY KEY") for _ in range(2))
    more = {"slot.name": "shared", "scan.read-changelog-as-append-only.enabled": "true"}
    Job(f"""
        {OFTEN}
        CREATE TABLE a (id INT) {postgres.cdc(first, more)};
        CREATE TABLE b (id INT) {postgres.cdc(second, more)};
        CREATE TABLE archive (id INT);
        INSERT INTO archive SELECT * FROM a UNION ALL SELECT * FROM b""").fails(
        "slot `shared` is in use", "a 'slot.name' of its own"
    )


def test_a_job_goes_on_at_another_address_but_not_in_other_tables(followed):
    table, job = started(followed)
    job.stop()
    followed.run(f"INSERT INTO {table} VALUES (2, 'b')")
    moved = Job(archiving(followed, table, more={"hostname": "localhost"}))
    archives(moved, FIRST, SECOND).stop()
    other = archiving(followed, table, more={"table-name": f"{table}|more"})
    Job(other).fails("--fresh")
