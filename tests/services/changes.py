"""Following a database's tables, and writing to them meanwhile."""

import itertools
import json
import random
import re
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pymysql

from job import Job

OFTEN = "SET 'execution.checkpointing.interval' = '50 ms';"
CONTINUE = {"windrow.on-data-loss": "continue"}
ARCHIVE = "WITH ('connector' = 'filesystem', 'path' = 'archive', 'format' = 'json')"
ID_AND_V = "id INT, v STRING, PRIMARY KEY (id) NOT ENFORCED"


def watch(database, table, columns=ID_AND_V, more=None, select="*", settings=""):
    """A query that prints each change."""
    declared = f"CREATE TABLE t ({columns}) {database.cdc(table, more)}"
    return Job(f"{settings} {declared}; SELECT {select} FROM t")


def prints(job, *changes):
    """Waits for these rows, and no others."""
    job.until(lambda: len(job.lines) >= len(changes))
    printed = [tuple(row.values()) for row in job.rows]
    assert printed == list(changes), f"{printed}\n{job.log}"
    return job


def archiving(database, table, columns="id INT, v STRING", more=None, settings=OFTEN):
    """A job that keeps each change as a row of `archive`, so that a repeated one shows."""
    more = {"scan.read-changelog-as-append-only.enabled": "true"} | (more or {})
    return f"""
        {settings}
        CREATE TABLE t (op STRING METADATA FROM 'row_kind' VIRTUAL, {columns})
          {database.cdc(table, more)};
        CREATE TABLE archive (op STRING, {columns}) {ARCHIVE};
        INSERT INTO archive SELECT * FROM t"""


def archive():
    lines = [line for path in Path("archive").glob("part-*") for line in path.open()]
    return [tuple(json.loads(line).values()) for line in lines]


def archives(job, *changes):
    """Waits for these rows, in any order, and no others."""
    job.until(lambda: len(archive()) >= len(changes))
    assert sorted(archive()) == sorted(changes), f"{archive()}\n{job.log}"
    return job


def checkpoints():
    """The bytes of all the checkpoints, in which a position is plain JSON."""
    with suppress(FileNotFoundError):
        return b"".join(path.read_bytes() for path in Path().rglob("checkpoint-*"))
    return b""


def catches_up(job, database):
    """Waits for a checkpoint that is past all that the log has now."""
    end = database.log_end()
    if database.scheme == "mysql":
        end = int(end[0].split(".")[1]) << 32 | end[1]
    place = re.compile(rb'"log":{"at":(\d+)')
    job.until(lambda: any(int(at) >= end for at in place.findall(checkpoints())))
    return job


def replayed():
    """The rows that the archive leaves. No row may be added twice, or taken back unless added."""
    changes = archive()
    added = Counter(row[1:] for row in changes if row[0] in ("+I", "+U"))
    removed = Counter(row[1:] for row in changes if row[0] in ("-U", "-D"))
    assert not [row for row, count in added.items() if count > 1]
    assert not removed - added
    return set(added - removed)


class Writers:
    """Threads that commit `write(cursor, random, serials)` again and again, through outages."""

    def __init__(self, database, write, threads=2, pause_s=0.002):
        self.database, self.write, self.pause_s = database, write, pause_s
        self.serials, self.commits = itertools.count(1_000_000), 0
        self.is_over = threading.Event()
        self.threads = [threading.Thread(target=self._run, args=[it]) for it in range(threads)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.is_over.set()
        for thread in self.threads:
            thread.join()

    def commit_more(self, job, count=50):
        goal = self.commits + count
        job.until(lambda: self.commits >= goal)

    def _run(self, seed):
        chance = random.Random(seed)
        while not self.is_over.wait(0.05):
            # A clash of keys or a deadlock ends the connection too, and with it the transaction.
            with (
                suppress(psycopg.Error, pymysql.Error),
                closing(self.database.connect()) as connection,
                connection.cursor() as cursor,
            ):
                while not self.is_over.is_set():
                    cursor.execute("BEGIN")
                    self.write(cursor, chance, self.serials)
                    cursor.execute("ROLLBACK" if chance.random() < 0.05 else "COMMIT")
                    self.commits += 1
                    time.sleep(self.pause_s)
