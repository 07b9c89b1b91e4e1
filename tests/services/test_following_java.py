"""Windrow follows the tables that Java Paimon writes, and has Java's rows after each commit."""

import json
import random
import uuid
from collections import Counter
from pathlib import Path

import pytest
from java import as_java_prints, java

from job import Job, query

COLUMNS = "k INT PRIMARY KEY NOT ENFORCED, n INT, v STRING"
LOOKUP = "changelog-producer=lookup"
VECTORS = "deletion-vectors.enabled=true"
SUM = ["merge-engine=aggregation", "fields.n.aggregate-function=sum"]
PARTIAL = ["merge-engine=partial-update", "partial-update.remove-record-on-delete=true"]
ALL_KINDS = ["+I", "+U", "-U", "-D"]
FOLLOW = "SELECT * FROM db.t /*+ OPTIONS('scan.mode' = 'latest-full') */"

# So many rows that a compaction of a few more leaves their file alone.
BALLAST = [f"+I,{k},{k},{uuid.UUID(int=k * 7**40 % 2**128)}" for k in range(100, 1500)]


def java_creates(*options):
    query(f"CREATE TABLE db.model ({COLUMNS}) USING paimon")
    java("imitate", "db.model", "db.t", "continuous.discovery-interval=20 ms", *options)


def rows_of(job):
    """What the job's changes add up to. Each retraction must take back a row that it gave."""
    rows = Counter()
    for change in job.rows:
        kind = change.pop("op", "+I")
        row = f"({' '.join(map(as_java_prints, change.values()))})"
        rows[row] += 1 if kind.startswith("+") else -1
        assert rows[row] in (0, 1), f"{kind} {row}"
    return sorted(rows.elements())


def until_it_has_javas_rows(job):
    expected = java("read", "db.t")
    job.until(lambda: rows_of(job) == expected)


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        (["bucket=2"], ALL_KINDS),
        (["bucket=2", "changelog-producer=input"], ALL_KINDS),
        (["dynamic-bucket.target-row-num=1000", LOOKUP], ALL_KINDS),
        (["bucket=1", "changelog-producer=full-compaction"], ALL_KINDS),
        (["bucket=1", VECTORS, LOOKUP], ALL_KINDS),
        (["bucket=1", VECTORS], ALL_KINDS),
        (["bucket=1", "sequence.field=n"], ALL_KINDS),
        (["bucket=1", "sequence.field=n", VECTORS], ALL_KINDS),
        (["bucket=1", *SUM], ALL_KINDS),
        (["bucket=1", *SUM, LOOKUP], ALL_KINDS),
        (["bucket=1", *SUM, VECTORS], ["+I"]),
        (["bucket=1", *PARTIAL, LOOKUP], ["+I", "+U", "-D"]),
        (["bucket=1", "merge-engine=first-row", LOOKUP], ["+I"]),
    ],
    ids=lambda values: "+".join(it.split("=")[-1] for it in values if "=" in it) or None,
)
def test_each_changelog_producer_and_merge_engine(options, kinds):
    chance = random.Random(18)
    java_creates(*options)
    java("write", "db.t", *BALLAST)
    job = Job(FOLLOW)
    for turn in range(10):
        until_it_has_javas_rows(job)
        keys = chance.choices([*range(5), 100, 1499], k=chance.randint(1, 6))
        values = [(k, chance.randint(1, 200), chance.choice(["a", "b", "null"])) for k in keys]
        java("write", "db.t", *(",".join(map(str, [chance.choice(kinds), *it])) for it in values))
        if turn == 6:
            java("compact", "db.t")
    late = Job(FOLLOW)
    for follower in [job, late]:
        until_it_has_javas_rows(follower)
        follower.kill()
    if "merge-engine=first-row" in options:
        assert all("op" not in row for row in job.rows)


def test_our_changes_are_those_in_javas_changelog():
    java_creates("bucket=1", LOOKUP)
    java("write", "db.t", "+I,1,1,a", "+I,2,2,a")
    expected, job = java("changelog", "db.t"), Job(FOLLOW)
    until_it_has_javas_rows(job)
    for commit in [["+I,1,1,a", "-D,2,0,null", "-D,3,3,a", "+U,4,4,b"], ["+I,4,5,b", "+I,2,6,c"]]:
        java("write", "db.t", *commit)
        expected += java("changelog", "db.t")
    assert len(expected) == 9
    job.until(lambda: len(job.rows) >= len(expected))
    found = [f"{row.pop('op')} ({' '.join(map(as_java_prints, row.values()))})" for row in job.rows]
    assert found == [line.split(" ", 1)[1] for line in expected]


def test_a_job_keeps_its_columns_and_stops_when_one_is_dropped():
    java_creates("bucket=1", LOOKUP)
    java("write", "db.t", "+I,1,1,a")
    job = Job(FOLLOW)
    until_it_has_javas_rows(job)
    query("ALTER TABLE db.t ADD more INT")
    java("write", "db.t", "+I,1,2,b,7")
    job.until(lambda: rows_of(job) == ["(1 2 b)"])

    folder = Path("warehouse/db.db/t/schema")
    schema = json.loads((folder / "schema-1").read_text())
    schema["id"], schema["fields"] = 2, [it for it in schema["fields"] if it["name"] != "v"]
    (folder / "schema-2").write_text(json.dumps(schema))
    java("write", "db.t", "+I,1,3,8")
    job.fails("`v` has been dropped since the job began")


def test_a_lookup_sees_javas_changes_behind_deletion_vectors():
    java_creates("bucket=1", VECTORS)
    java("write", "db.t", "+I,1,1,a", *BALLAST)
    job = Job(
        """CREATE TABLE visits (k INT, pt AS PROCTIME()) WITH ('connector' = 'datagen',
             'rows-per-second' = '50', 'fields.k.min' = '1', 'fields.k.max' = '1');
           SELECT t.v FROM visits LEFT JOIN db.t FOR SYSTEM_TIME AS OF pt ON visits.k = t.k"""
    )
    for change, before in [
        ("+U,1,1,b", "a"),
        ("-D,1,1,b", "b"),
        ("+I,1,1,c", None),
        ("+I,2,2,d", "c"),
    ]:
        job.until(lambda before=before: job.rows[-1:] == [{"v": before}])
        java("write", "db.t", change)
