"""Topics of changes: Debezium's, Canal's and Maxwell's messages, and reading `upsert-kafka`."""

import json
import os
import random
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest
from test_keys import TYPED, TYPED_ROWS, texts
from topic import Topic

from job import Job, query

FORMATS = ["debezium-json", "canal-json", "maxwell-json"]


def message(name, old, new):
    """The message of one change. A row that is not there is None."""
    kind = "update" if old and new else "insert" if new else "delete"
    if name == "debezium-json":
        op = {"insert": "c", "update": "u", "delete": "d"}[kind]
        return {"before": old, "after": new, "source": {"table": "t"}, "op": op}
    changed = None
    if old and new:
        changed = {key: old.get(key) for key in old | new if old.get(key) != new.get(key)}
    if name == "maxwell-json":
        return {"table": "t", "type": kind, "data": new or old, "old": changed}
    return {"data": [new or old], "old": [changed], "table": "t", "type": kind.upper()}


def life_of(name, rows):
    """One row that is inserted, takes each of these values, and is deleted."""
    return [message(name, old, new) for old, new in zip([None, *rows], [*rows, None], strict=True)]


OTHER_OPTIONS = {
    "timestamp-format.standard": "ISO-8601",
    "encode.ignore-null-fields": "true",
    "encode.decimal-as-plain-number": "true",
}
ISO_ROWS = [{"d": "100", "ts": "2020-01-02T10:00:00.12"}, {"lt": "2020-01-02T10:00:00Z"}]
CASES = [
    (name, *case)
    for name in FORMATS
    for case in [
        ({}, TYPED, TYPED_ROWS),
        ({}, "s STRING", texts()[:40]),
        (OTHER_OPTIONS, TYPED, ISO_ROWS),
    ]
]


@pytest.fixture(scope="module")
def flink_messages():
    requests = []
    for name, options, columns, rows in CASES:
        messages = [json.dumps(it) for it in life_of(name, rows)]
        requests.append(
            {"format": name, "options": options, "columns": columns, "messages": messages}
        )
    jars = Path(os.environ["KAFKA_JARS"]).with_name("flink-formats")
    command = ["java", "-cp", f"{jars}/*", Path(__file__).with_name("FlinkChanges.java")]
    lines = "\n".join(map(json.dumps, requests))
    java = subprocess.run(command, input=lines, capture_output=True, text=True)
    assert java.returncode == 0, java.stderr
    return [[bytes.fromhex(it) for it in line.split(",")] for line in java.stdout.splitlines()]


@pytest.mark.parametrize("case", range(len(CASES)))
def test_changes_are_read_and_written_as_flink_does(broker, flink_messages, case):
    name, options, columns, rows = CASES[case]
    source, sink = Topic(broker), Topic(broker, partitions=3)
    source.send(*life_of(name, rows), None)
    options = {"format": name} | {f"{name}.{key}": value for key, value in options.items()}
    Job(f"""
        CREATE TABLE source ({columns}) {source.bounded(**options)};
        CREATE TABLE sink ({columns}) {sink.options(**options)};
        INSERT INTO sink SELECT * FROM source""").ends()
    written = sink.messages()
    assert [it.value() for it in written] == flink_messages[case]
    # With no key, only one partition can keep them in order.
    assert {it.partition() for it in written} == {0}


def test_a_change_has_the_metadata_of_its_message_and_of_its_format(topic):
    topic.send(message("canal-json", None, {"n": "1"}), key=b'{"k":7}')
    options = topic.bounded(
        format=None,
        value__format="canal-json",
        key__format="json",
        key__fields="k",
        value__fields_include="EXCEPT_KEY",
    )
    columns = """origin STRING METADATA FROM 'value.table', k INT,
        place BIGINT METADATA FROM 'offset', n INT"""
    rows = query(f"CREATE TABLE t ({columns}) {options}; SELECT * FROM t")
    assert rows == [{"origin": "t", "k": 7, "place": 0, "n": 1}]


def test_a_bad_change_names_its_offset_or_is_passed_over(topic):
    rows = [{"id": 1, "n": 1}, {"id": 1, "n": None}, {"id": 1, "n": 3}]
    topic.send(*life_of("debezium-json", rows)[:-1], {"after": {"id": 2, "n": 2}, "op": "u"})

    def script(columns, **more):
        options = topic.bounded(format="debezium-json", **more)
        return f"CREATE TABLE t (id INT, {columns}) {options}; SELECT * FROM t"

    Job(script("n INT")).fails("offset 3", "REPLICA IDENTITY FULL")
    lenient = {"debezium-json.ignore-parse-errors": "true"}
    job = Job(script("n INT NOT NULL", **lenient), "--changelog").ends()
    assert [(row["op"], row["n"]) for row in job.rows] == [("+I", 1), ("-D", 1), ("+I", 3)]
    assert "3 rejected" in job.log


@pytest.mark.parametrize(
    ("more", "key", "value"),
    [
        ({}, '{{"k_id":{id}}}', '{{"k_id":{id},"s":"{s}"}}'),
        (
            {"value__fields_include": "EXCEPT_KEY", "key__fields_prefix": "k_"},
            '{{"id":{id}}}',
            '{{"s":"{s}"}}',
        ),
        (
            {"value__fields_include": "EXCEPT_KEY", "key__format": "csv", "value__format": "raw"},
            "{id}",
            "{s}",
        ),
    ],
)
def test_an_upsert_topic_is_each_key_s_last_value(topic, more, key, value):
    for number, text in [(1, "a"), (2, "b"), (1, "c"), (2, None), (9, None), (3, "d")]:
        sent = text and value.format(id=number, s=text)
        topic.send(sent, key=key.format(id=number))

    def changes(**end):
        options = topic.upsert(**more, **end)
        job = Job(
            f"""CREATE TABLE t (k_id INT, s STRING NOT NULL, place BIGINT METADATA FROM 'offset',
                  PRIMARY KEY (k_id) NOT ENFORCED) {options};
                SELECT * FROM t""",
            "--changelog",
        )
        return ["{op} {k_id} {s} {place}".format(**row) for row in job.ends().rows]

    expected = ["+I 1 a 0", "+I 2 b 1", "-U 1 a 0", "+U 1 c 2", "-D 2 b 1", "+I 3 d 5"]
    assert changes(scan__bounded__mode="latest-offset") == expected
    offsets = {"scan__bounded__specific_offsets": "partition:0,offset:2"}
    assert changes(scan__bounded__mode="specific-offsets", **offsets) == expected[:2]


def test_a_tombstone_needs_no_event_time(topic):
    for number, second in [(1, 10), (2, 20), (1, None), (3, 70)]:
        value = second and {"id": number, "s": second}
        topic.send(value, key=json.dumps({"id": number}))
    rows = query(f"""
        CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, s INT, ts AS TO_TIMESTAMP_LTZ(s, 0),
          WATERMARK FOR ts AS ts) {topic.upsert(scan__bounded__mode="latest-offset")};
        SELECT SUM(id) AS ids FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
        GROUP BY window_start, window_end""")
    assert rows == [{"ids": 2}, {"ids": 3}]


def test_changes_pass_through_three_topics_once_despite_kills(broker):
    """Debezium → a key table and `upsert-kafka` → sums as Canal's messages → a key table."""
    seed = int(os.environ.get("SEED", random.randrange(1 << 32)))
    print(f"SEED={seed}")
    chance = random.Random(seed)
    changes, upserts, sums = Topic(broker, 3), Topic(broker, 2), Topic(broker, 2)
    order = "id INT PRIMARY KEY NOT ENFORCED, city STRING, cents BIGINT"
    total = "city STRING PRIMARY KEY NOT ENFORCED, cents BIGINT"
    canal = sums.exactly_once(format="canal-json", key__format="json", key__fields="city")
    Job(f"CREATE TABLE mirror ({order}); CREATE TABLE totals ({total})").ends()
    sql = f"""
        SET 'execution.checkpointing.interval' = '150 ms';
        CREATE TABLE changes ({order}) {changes.options(format="debezium-json")};
        CREATE TABLE upserts ({order}) {upserts.upsert()};
        CREATE TABLE sums ({total}) {canal};
        EXECUTE STATEMENT SET BEGIN
          INSERT INTO mirror SELECT * FROM changes;
          INSERT INTO upserts SELECT * FROM changes;
        END;
        INSERT INTO sums SELECT city, SUM(cents) FROM upserts GROUP BY city;
        -- A change that came twice would count twice here.
        INSERT INTO totals SELECT city, SUM(cents) FROM sums GROUP BY city"""
    orders = {}

    def change_some():
        by_partition = [[], [], []]
        for number in chance.choices(range(60), k=150):
            old = orders.pop(number, None)
            if not old or chance.random() < 0.8:
                city, cents = chance.choice("abcde"), chance.randrange(1000)
                orders[number] = {"id": number, "city": city, "cents": cents}
            by_partition[number % 3].append(message("debezium-json", old, orders.get(number)))
            by_partition[number % 3].extend([] if number in orders else [None])
        for partition, messages in enumerate(by_partition):
            changes.send(*messages, partition=partition)

    def has_caught_up():
        cents = Counter()
        for row in orders.values():
            cents[row["city"]] += row["cents"]
        totals = [{"city": city, "cents": cents[city]} for city in sorted(cents)]
        mirror = [orders[number] for number in sorted(orders)]
        return (
            query("SELECT * FROM totals ORDER BY city; SELECT * FROM mirror ORDER BY id")
            == totals + mirror
        )

    for life in range(6):
        job = Job(sql, "-D", f"parallelism.default={chance.randint(1, 4)}")
        change_some()
        if life % 2:
            job.until(has_caught_up)
            change_some()
        time.sleep(chance.uniform(0, 1))
        assert job.process.poll() is None, job.log
        job.kill()
    job = Job(sql)
    change_some()
    job.until(has_caught_up)
    job.stop()
