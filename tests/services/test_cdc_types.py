"""Each type reads as expected, and the same from the snapshot as from the log."""

from decimal import Decimal

from changes import watch
from databases import MySql

# The stored type, the declared one, a literal, and what is printed.
MYSQL = [
    ("TINYINT", "TINYINT", "-128", -128),
    ("TINYINT UNSIGNED", "SMALLINT", "255", 255),
    ("SMALLINT UNSIGNED ZEROFILL", "INT", "65535", 65535),
    ("MEDIUMINT", "INT", "-8388608", -8388608),
    ("MEDIUMINT UNSIGNED", "INT", "16777215", 16777215),
    ("INT UNSIGNED", "BIGINT", "4294967295", 4294967295),
    ("BIGINT", "BIGINT", "-9223372036854775808", -(1 << 63)),
    ("BIGINT UNSIGNED", "DECIMAL(20, 0)", "18446744073709551615", (1 << 64) - 1),
    ("TINYINT(1)", "BOOLEAN", "2", True),
    ("BIT(1)", "BOOLEAN", "0", False),
    ("BIT(12)", "BYTES", "0x102", "AgE="),
    ("BIT(64)", "DECIMAL(20, 0)", "0xFFFFFFFFFFFFFFFE", (1 << 64) - 2),
    ("FLOAT", "FLOAT", "1.2345678", Decimal("1.2345678")),
    ("DOUBLE", "DOUBLE", "0.1234567890123456", Decimal("0.1234567890123456")),
    ("DECIMAL(10, 2)", "DECIMAL(10, 2)", "-0.5", Decimal("-0.50")),
    ("DECIMAL(12, 3) ZEROFILL", "STRING", "7", "7.000"),
    ("DECIMAL(65, 30)", "STRING", "-1000000000.000000001", "-1000000000.000000001" + "0" * 21),
    ("DECIMAL(20, 0)", "STRING", "0", "0"),
    ("YEAR", "INT", "2155", 2155),
    ("YEAR", "INT", "0", 0),
    ("DATE", "DATE", "'1000-01-01'", "1000-01-01"),
    ("DATE", "DATE", "'0000-00-00'", None),
    ("DATE NOT NULL", "DATE", "'2026-00-00'", "1970-01-01"),
    ("TIME(3)", "TIME(3)", "'23:59:58.123'", "23:59:58.123"),
    ("TIME(2)", "STRING", "'-838:00:01.25'", "-838:00:01.25"),
    ("TIME(6)", "STRING", "'-00:00:00.000001'", "-00:00:00.000001"),
    ("DATETIME", "TIMESTAMP(0)", "'2026-01-01'", "2026-01-01 00:00:00"),
    ("DATETIME(6)", "TIMESTAMP(6)", "'9999-12-31 23:59:59.999999'", "9999-12-31 23:59:59.999999"),
    ("DATETIME(1)", "STRING", "'1969-01-01 01:02:03.4'", "1969-01-01 01:02:03.4"),
    ("DATETIME", "TIMESTAMP(0)", "'0000-00-00'", None),
    ("DATETIME", "TIMESTAMP_LTZ(0)", "'2026-01-01 08:00:00'", "2026-01-01 00:00:00"),
    ("TIMESTAMP(3) NULL", "TIMESTAMP(3)", "'2026-01-01 00:00:00.12'", "2026-01-01 08:00:00.120"),
    ("TIMESTAMP NULL", "TIMESTAMP_LTZ(0)", "'2026-01-01 00:00:00'", "2026-01-01 00:00:00"),
    ("TIMESTAMP NULL", "TIMESTAMP(0)", "'0000-00-00'", None),
    ("CHAR(5)", "STRING", "'a  '", "a"),
    ("CHAR(200)", "STRING", "'长😀'", "长😀"),
    ("VARCHAR(300)", "STRING", "'a '", "a "),
    ("VARCHAR(9) CHARACTER SET latin1", "STRING", "'é€'", "é€"),
    ("VARCHAR(9) CHARACTER SET gbk", "STRING", "'订单'", "订单"),
    ("CHAR(9) CHARACTER SET utf16", "STRING", "'Ġ😀 '", "Ġ😀"),
    ("TEXT CHARACTER SET utf32", "STRING", "'😀'", "😀"),
    ("LONGTEXT", "STRING", "''", ""),
    ("BINARY(4)", "BYTES", "0x0100", "AQAAAA=="),
    ("VARBINARY(4)", "BYTES", "0xFF00", "/wA="),
    ("MEDIUMBLOB", "BYTES", "0x00", "AA=="),
    (r"ENUM('a', 'it''s, \\ 好')", "STRING", "2", "it's, \\ 好"),
    ("ENUM('a')", "STRING", "'none'", ""),
    ("SET('a', 'b', 'c')", "ARRAY<STRING>", "'c,a'", ["a", "c"]),
    ("SET('a', 'b', 'c')", "STRING", "'c,a'", "a,c"),
    ("SET('a')", "ARRAY<STRING>", "''", []),
    ("POINT", "STRING", "POINT(1, 2.5)", '{"coordinates":[1,2.5],"type":"Point","srid":0}'),
]
ONLY_MARIADB = [
    ("JSON", "STRING", """'{"b": 1, "a": []}'""", '{"b": 1, "a": []}'),
    (
        "UUID",
        "STRING",
        *["'123e4567-e89b-12d3-a456-426614174000'", "123e4567-e89b-12d3-a456-426614174000"],
    ),
    (
        "UUID",
        "STRING",
        *["'f81d4fae-7dec-41d0-a765-00a0c91e6bf6'", "f81d4fae-7dec-41d0-a765-00a0c91e6bf6"],
    ),
    ("INET6", "STRING", "'2001:db8:0:1:1:1:1:0'", "2001:db8:0:1:1:1:1:0"),
    ("INET4", "STRING", "'10.0.0.0'", "10.0.0.0"),
    ("TEXT UNIQUE", "STRING", "NULL", None),
]
ONLY_MYSQL = [
    (
        "JSON",
        "STRING",
        r"""'{"bb": [1, 1.0, 1e15, 0.00001, 1e300, null], "c": "é \\"\\n\\u001f", "a": {}}'""",
        r'{"a":{},"c":"é \"\n\u001f","bb":[1,1.0,1000000000000000.0,1e-5,1e300,null]}',
    ),
    (
        "JSON",
        "STRING",
        "JSON_ARRAY(1.50, DATE '2026-01-02', TIMESTAMP '2026-01-02 3:4:5', TIME '1:2:3', 0xCA)",
        '[1.50,"2026-01-02","2026-01-02 03:04:05.000000","01:02:03.000000","base64:type15:yg=="]',
    ),
    ("INT AS (id * 0 + 7) VIRTUAL", "INT", "DEFAULT", 7),
]
POSTGRES = [
    ("SMALLINT", "SMALLINT", "-32768", -32768),
    ("BIGINT", "BIGINT", "9223372036854775807", (1 << 63) - 1),
    ("REAL", "FLOAT", "1.2345678", Decimal("1.2345678")),
    ("DOUBLE PRECISION", "DOUBLE", "0.1234567890123456", Decimal("0.1234567890123456")),
    ("NUMERIC(10, 2)", "DECIMAL(10, 2)", "-0.5", Decimal("-0.50")),
    ("NUMERIC", "DECIMAL(38, 3)", "1.2345", Decimal("1.235")),
    ("NUMERIC", "STRING", "'NaN'", "NaN"),
    ("BOOLEAN", "BOOLEAN", "FALSE", False),
    ("DATE", "DATE", "'2026-01-02'", "2026-01-02"),
    ("TIME(3)", "TIME(3)", "'23:59:58.123'", "23:59:58.123"),
    ("TIMESTAMP", "TIMESTAMP(6)", "'1969-01-02 03:04:05.000006'", "1969-01-02 03:04:05.000006"),
    ("TIMESTAMPTZ", "TIMESTAMP_LTZ(0)", "'2026-01-01 08:00:00+08'", "2026-01-01 00:00:00"),
    ("TIMESTAMPTZ", "TIMESTAMP(0)", "'2026-01-01 08:00:00+08'", "2026-01-01 00:00:00"),
    ("INTERVAL", "STRING", "'26 hours'", "26:00:00"),
    ("CHAR(3)", "STRING", "'a'", "a  "),
    ("TEXT", "STRING", "'长😀'", "长😀"),
    ("TEXT", "STRING", "''", ""),
    ("BYTEA", "BYTES", r"'\x00ff'", "AP8="),
    (
        "UUID",
        "STRING",
        "'123E4567E89B12D3A456426614174000'",
        "123e4567-e89b-12d3-a456-426614174000",
    ),
    ("JSONB", "STRING", """'{"b":1,"a":[]}'""", '{"a": [], "b": 1}'),
    ("INET", "STRING", "'10.0.0.1'", "10.0.0.1"),
    ("mood", "STRING", "'glad'", "glad"),
    ("flag", "BOOLEAN", "TRUE", True),
    ("INT[]", "ARRAY<INT>", "'[0:1]={1,NULL}'", [1, None]),
    ("INT[]", "ARRAY<ARRAY<BIGINT>>", "'{{1,2},{3,4}}'", [[1, 2], [3, 4]]),
    (
        "TEXT[]",
        "ARRAY<STRING>",
        r"""ARRAY['', 'NULL', NULL, '{a,"\}']""",
        ["", "NULL", None, '{a,"\\}'],
    ),
    ("BOOLEAN[]", "ARRAY<BOOLEAN>", "'{t,f}'", [True, False]),
    ("DATE[]", "ARRAY<DATE>", "'{}'", []),
    ("INT[]", "ARRAY<INT>", "NULL", None),
]


def check(database, types, more=None):
    names = [f"c{at}" for at in range(len(types))]
    stored, declared, literals, expected = zip(*types, strict=True)

    def columns(of):
        return ", ".join(f"{name} {it}" for name, it in zip(names, of, strict=True))

    table = database.logged_table(f"id INT PRIMARY KEY, {columns(stored)}")
    database.run(f"INSERT INTO {table} VALUES (1, {', '.join(literals)})")
    job = watch(database, table, columns(declared), more)
    job.until(lambda: job.lines)
    database.run(f"INSERT INTO {table} VALUES (2, {', '.join(literals)})")
    database.run(f"DELETE FROM {table} WHERE id = 1")
    job.until(lambda: len(job.lines) == 3)
    for row in job.rows:
        wrong = [
            (it, row[name]) for name, it in zip(names, types, strict=True) if row[name] != it[3]
        ]
        assert not wrong
    # No value of a column that is not in use may stand in the way.
    last = watch(database, table, f"{names[-1]} {declared[-1]}", more)
    last.until(lambda: last.lines)
    database.run(f"DELETE FROM {table}")
    last.until(lambda: len(last.lines) == 2)
    assert [row[names[-1]] for row in last.rows] == [expected[-1]] * 2


def test_the_types_of_mysql(mysql):
    own = ONLY_MYSQL if isinstance(mysql, MySql) else ONLY_MARIADB
    check(mysql, own + MYSQL, {"server-time-zone": "Asia/Shanghai"})


def test_the_types_of_postgres(postgres):
    postgres.run("CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN flag AS BOOLEAN")
    check(postgres, POSTGRES)


def test_a_zone_is_asked_for_where_it_matters(mysql):
    table = mysql.table("id INT PRIMARY KEY, ts TIMESTAMP NULL")
    mysql.run(f"INSERT INTO {table} VALUES (1, '2026-01-01 00:00:00')")
    shanghai, ends = (
        "SET 'table.local-time-zone' = 'Asia/Shanghai';",
        {"scan.startup.mode": "snapshot"},
    )
    watch(mysql, table, "ts TIMESTAMP(0)", ends, settings=shanghai).fails(
        "'server-time-zone'", "`ts`"
    )
    instant = watch(mysql, table, "ts TIMESTAMP_LTZ(0)", ends, "CAST(ts AS STRING) AS ts", shanghai)
    assert instant.ends().rows == [{"ts": "2026-01-01 08:00:00"}]


def test_a_value_that_does_not_fit_is_named(followed):
    table = followed.logged_table("id INT PRIMARY KEY, n INT")
    followed.run(f"INSERT INTO {table} VALUES (1, 300)")
    watch(followed, table, "n TINYINT").fails(table, "`n`", "300")
    watch(followed, table, "m INT").fails("has no column `m`", "id, n")
    watch(followed, f"{table}_not").fails("no table", "regular expressions")
