"""A job that is killed again and again, while its table changes, gives each change once."""

import pytest
from changes import (
    ARCHIVE,
    OFTEN,
    Writers,
    archive,
    archives,
    archiving,
    catches_up,
    checkpoints,
    replayed,
)

from job import Job

ROWS = 3000

# The stored key, the declared one, and the key of a number. Only the server knows how the texts
# sort: by a collation that ignores case and accents.
KEYS = {
    "number": ("BIGINT", "BIGINT", lambda n: n * 7 - 5000),
    "text": ("VARCHAR(9) COLLATE {}", "STRING", lambda n: f"{'aBéD_z'[n % 6]}{n}"),
}
COLLATIONS = {"mysql": "utf8mb4_unicode_ci", "postgresql": '"und-x-icu"'}


@pytest.mark.parametrize("kind", KEYS)
def test_kills_during_the_snapshot_and_the_log(followed, kind):
    stored, declared, key = KEYS[kind]
    stored = stored.format(COLLATIONS[followed.scheme])
    table = followed.logged_table(f"part INT, k {stored}, version BIGINT, PRIMARY KEY (part, k)")
    values = [value for n in range(ROWS) for value in (n % 3, key(n), n)]
    followed.run(f"INSERT INTO {table} VALUES {', '.join(['(%s, %s, %s)'] * ROWS)}", *values)

    def write(cursor, chance, serials):
        # Each version of a row is unlike all others.
        for _ in range(chance.randint(1, 4)):
            old, new = ((n % 3, key(n)) for n in chance.sample(range(ROWS + 300), 2))
            version, action = next(serials), chance.random()
            has_key = "WHERE part = %s AND k = %s"
            if action < 0.4:
                cursor.execute(f"UPDATE {table} SET version = {version} {has_key}", old)
                continue
            cursor.execute(f"DELETE FROM {table} {has_key}", new)
            if action < 0.6:
                moved = f"UPDATE {table} SET part = %s, k = %s, version = {version} {has_key}"
                cursor.execute(moved, new + old)
            elif action < 0.9:
                cursor.execute(f"INSERT INTO {table} VALUES (%s, %s, {version})", new)

    # Small steps let a checkpoint fall anywhere, as between the rows of an update.
    settings = f"{OFTEN} SET 'windrow.batch-size' = '3';"
    more = {"scan.incremental.snapshot.chunk.size": 1}
    sql = archiving(followed, table, f"part INT, k {declared}, version BIGINT", more, settings)
    with Writers(followed, write) as writers:
        commits_more(Job(sql)).kill()
        job = commits_more(Job(sql))
        followed.restart()
        assert {row[0] for row in archive()} == {"+I"}, "the snapshot has ended too soon"
        commits_more(job).kill()
        for _ in range(3):
            commits_more(Job(sql)).kill()
        job = Job(sql)
        job.until(lambda: "+U" in {row[0] for row in archive()})
        for life in range(6):
            job.kill()
            job = commits_more(Job(sql))
            if life == 3:
                followed.restart()
            writers.commit_more(job)
    catches_up(job, followed).stop()
    assert replayed() == set(followed.run(f"SELECT * FROM {table}"))


@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
def test_a_commit_that_is_logged_but_not_yet_seen_is_read_once(mysql, key):
    """MySQL's view is opened in that moment, and what it looks up gives no sign of it."""
    table = mysql.table(f"id INT {key}, v TEXT, unread INT")
    rows = [(1, "a")] + [(n, "b") for n in range(10, 3000) if key]
    values = ", ".join(f"({n}, '{v}', 0)" for n, v in rows)
    mysql.run(f"INSERT INTO {table} VALUES {values}")

    def write(cursor, _, serials):
        cursor.execute(f"INSERT INTO {table} VALUES ({next(serials) if key else 1}, 'a', 0)")
        cursor.execute(f"UPDATE {table} SET unread = unread + 1 WHERE v = 'b'")

    with Writers(mysql, write, threads=1, pause_s=0) as writers:
        job = Job(archiving(mysql, table, more={"connect.max-retries": 100}))
        writers.commit_more(job, 100)
    job.until(archive)
    mysql.run(f"INSERT INTO {table} VALUES (0, 'last', 0)")
    job.until(lambda: ("+I", 0, "last") in archive())
    added = [row[1:] for row in archive() if row[0] == "+I"]
    assert sorted(added) == sorted(mysql.run(f"SELECT id, v FROM {table}"))


def test_a_snapshot_with_no_key_goes_on_only_if_its_rows_are_the_same(followed):
    table = followed.logged_table("id INT, v VARCHAR(9)")
    rows = [(n, "broken" if n == 550 else str(n)) for n in range(600)]
    followed.run(f"INSERT INTO {table} VALUES {', '.join(map(repr, rows))}")
    # A commit for each step keeps the snapshot from outrunning the checkpoints.
    each_step = {"sink.delivery-guarantee": "at-least-once", "sink.buffer-flush.max-rows": 1}
    pace = followed.options(followed.table("v VARCHAR(9)"), more=each_step)
    settings = f"""
        SET 'execution.checkpointing.interval' = '1 ms'; SET 'windrow.batch-size' = '7';
        CREATE TABLE pace (v STRING) {pace};"""
    tables = archiving(followed, table, settings=settings).split("INSERT INTO")[0]
    sql = f"""{tables} EXECUTE STATEMENT SET BEGIN
        INSERT INTO archive SELECT op, CAST(v AS INT), v FROM t; INSERT INTO pace SELECT v FROM t;
        END"""
    Job(sql).fails("broken")
    assert archive()
    followed.run(f"UPDATE {table} SET v = '550' WHERE v = 'broken'")
    followed.run(f"INSERT INTO {table} VALUES (600, '600')")
    catches_up(Job(sql), followed).stop()
    assert sorted(archive()) == [("+I", n, str(n)) for n in range(601)]
    followed.run(f"UPDATE {table} SET v = 'broken' WHERE id = 550")
    Job(sql, "--fresh").fails("broken")
    followed.run(f"DELETE FROM {table} WHERE id = 1")
    Job(sql).fails("have changed since", "a primary key", "--fresh")


def test_the_watermark_of_a_snapshot_outlasts_a_kill(followed):
    table = followed.logged_table("id INT PRIMARY KEY, ts DATETIME")
    # Only the first row can close the window of the others.
    rows = [(n, f"2026-01-01 {10 if n else 11}:00:00") for n in range(ROWS)]
    followed.run(f"INSERT INTO {table} VALUES {', '.join(map(repr, rows))}")
    sql = f"""
        {OFTEN}
        CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
          {followed.cdc(table, {"scan.incremental.snapshot.chunk.size": 2})};
        CREATE TABLE archive (n BIGINT) {ARCHIVE};
        INSERT INTO archive SELECT COUNT(*)
        FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR))
        GROUP BY window_start, window_end"""
    job = Job(sql)
    job.until(lambda: b'"AfterKey"' in checkpoints())
    job.kill()
    assert not archive(), "the snapshot has ended too soon"
    archives(Job(sql), (ROWS - 1,))


def commits_more(job):
    before = len(archive())
    job.until(lambda: len(archive()) > before)
    return job
