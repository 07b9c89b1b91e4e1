//! Input past a stated limit is refused with that limit.

use crate::sandbox::Sandbox;

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(", ")
}

#[test]
fn statements_that_would_multiply() {
    let sandbox = Sandbox::new();
    let doubling = |n| format!("t{} AS (SELECT * FROM t{n} UNION ALL SELECT * FROM t{n})", n + 1);
    let sql = |depth| {
        format!("WITH t0 AS (SELECT 1), {} SELECT COUNT(*) FROM t{depth}", list(depth, doubling))
    };
    assert_eq!(sandbox.rows(&sql(4)), "16");
    sandbox.refuses(&sql(60), "more than 1000 SELECTs");
    let cube =
        format!("SELECT 1 FROM orders GROUP BY CUBE ({})", list(70, |n| format!("id + {n}")));
    sandbox.refuses(&cube, "more than 4096 grouping sets");
}

#[test]
fn expressions_that_would_multiply() {
    let sandbox = Sandbox::new();
    let nested = |pattern: &str, depth| {
        let expr = (0..depth).fold("id".to_owned(), |inner, _| pattern.replace('?', &inner));
        format!("SELECT {expr} FROM orders WHERE id = 2")
    };
    for pattern in [
        "NULLIF(?, 1)",
        "IF(? BETWEEN 1 AND 2, 2, 0)",
        "IF(? BETWEEN SYMMETRIC 2 AND 1, 2, 0)",
        "CASE ? WHEN 1 THEN 1 WHEN 2 THEN 2 END",
        "CASE ? WHEN 0, 1 THEN 1 WHEN 2 THEN 2 END",
    ] {
        assert_eq!(sandbox.rows(&nested(pattern, 3)), "2");
        sandbox.refuses(&nested(pattern, 25), "more than 100000 terms");
    }

    let view = |n| format!("CREATE VIEW v{} AS SELECT GREATEST(id, id) AS id FROM v{n};", n + 1);
    let views: String = (0..40).map(view).collect();
    let views = format!("CREATE VIEW v0 AS SELECT id FROM orders; {views}");
    assert_eq!(sandbox.rows(&format!("{views} SELECT MAX(id) FROM v40")), "6");
    sandbox.refuses(&format!("{views} SELECT * FROM v40 WHERE id > 1"), "more than 100000 terms");
}

#[test]
fn columns() {
    let sandbox = Sandbox::new();
    sandbox.refuses(&format!("SELECT {}", list(4097, |n| n.to_string())), "more than 4096 columns");
    let wide = format!("CREATE TABLE t ({})", list(4097, |n| format!("c{n} INT")));
    sandbox.refuses(&wide, "more than 4096 columns");
}

#[test]
fn windows_of_a_row() {
    let hop = "HOP(TABLE orders, DESCRIPTOR(ts), INTERVAL '0.001' SECOND, INTERVAL '1' DAY)";
    Sandbox::new().refuses(&format!("SELECT * FROM TABLE({hop})"), "over 10000000 windows");
}

#[test]
fn records() {
    let sandbox = Sandbox::new();
    sandbox
        .write("deep.json", format!("{{\"a\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000)));
    sandbox.write("long.json", format!("{{\"a\": \"{}\"}}", "x".repeat(18 << 20)));
    for (file, words) in [("deep", "nested more than 1000 deep"), ("long", "longer than 16 MiB")] {
        sandbox.refuses(&format!("SELECT * FROM '{file}.json'"), words);
    }
}

/// A type of `depth` times `pattern`, in which `?` stands for the next level.
fn nested_type(pattern: &str, depth: usize) -> String {
    (0..depth).fold("INT".to_owned(), |inner, _| pattern.replace('?', &inner))
}

/// Each kind of nesting, and the levels that it counts as.
const NESTINGS: [(&str, usize); 3] = [("ROW<a ?>", 1), ("ARRAY<?>", 1), ("MAP<INT, ?>", 2)];

#[test]
fn the_nesting_of_a_paimon_column() {
    for (pattern, levels) in NESTINGS {
        let sandbox = Sandbox::new();
        let [deepest, deeper] = [0, 1].map(|more| nested_type(pattern, 40 / levels + more));
        sandbox.csv(&format!(
            "CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, v {deepest}); INSERT INTO t (id) VALUES (1)"
        ));
        for sql in [
            format!("CREATE TABLE u (w {deeper})"),
            format!("CREATE TABLE u AS SELECT CAST(NULL AS {deeper}) AS w"),
            format!("ALTER TABLE t ADD w {deeper}"),
        ] {
            sandbox.refuses(&sql, "deep, and a Paimon table allows at most 40");
        }
        assert_eq!(sandbox.rows("SELECT * FROM t"), "1,");
        sandbox.refuses("DROP TABLE u", "there is no table `u`");
    }
}

#[test]
fn a_paimon_table_whose_schema_is_too_deep_to_read_can_be_dropped() {
    for (database, drop) in [("a", "DROP TABLE a.t"), ("b", "DROP DATABASE b CASCADE")] {
        let sandbox = Sandbox::new();
        sandbox.csv(&format!("CREATE DATABASE {database}; CREATE TABLE {database}.t (v INT)"));
        let table = format!("warehouse/{database}.db/t");
        let schema = format!("{table}/schema/schema-0");
        let row =
            nested_type(r#"{"type": "ROW", "fields": [{"id": 1, "name": "a", "type": ?}]}"#, 45);
        let json = std::fs::read_to_string(sandbox.path(&schema)).unwrap();
        sandbox.write(&schema, json.replace("\"INT\"", &row.replace("INT", "\"INT\"")));
        sandbox.refuses(&format!("SELECT * FROM {database}.t"), "recursion limit");
        sandbox.csv(drop);
        assert!(!sandbox.path(&table).exists());
    }
}

#[test]
fn the_nesting_of_a_column_in_a_file() {
    for format in ["parquet", "arrow"] {
        for (pattern, levels) in NESTINGS {
            let sandbox = Sandbox::new();
            let insert = |depth| {
                format!(
                    "CREATE TABLE t (id INT, v {})
                     WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = '{format}');
                     INSERT INTO t (id) VALUES (1); SELECT * FROM t",
                    nested_type(pattern, depth)
                )
            };
            sandbox.refuses(&insert(60 / levels + 1), &format!("'{format}' allows at most 60"));
            assert_eq!(sandbox.rows(&insert(60 / levels)), "1,");
        }
    }
}
