//! `ALTER TABLE`, `SHOW CREATE TABLE`, `CREATE TABLE … AS` and `INSERT OVERWRITE`.

use crate::sandbox::{BY_MINUTE, Sandbox};

fn shown(sandbox: &Sandbox, table: &str) -> String {
    let run = sandbox.run(&format!("SHOW CREATE TABLE {table}"), &["--format", "json"]);
    let row: serde_json::Value = serde_json::from_str(&run.out).expect(&run.err);
    row["result"].as_str().unwrap().to_owned()
}

#[test]
fn show_create_table_gives_a_statement_that_creates_it() {
    let expected = "\
CREATE TABLE `default_catalog`.`default_database`.`t` (
  `a``b` INT NOT NULL COMMENT 'it''s',
  `twice` AS `a``b` * 2 COMMENT 'computed',
  `ts` TIMESTAMP(3) NOT NULL,
  `r` ROW<`x y` ARRAY<STRING>>,
  WATERMARK FOR `ts` AS ts - INTERVAL '5' SECOND,
  PRIMARY KEY (`a``b`, `ts`) NOT ENFORCED
)
COMMENT '订单'
PARTITIONED BY (`a``b`)
WITH (
  'bucket' = '2'
)";
    let sandbox = Sandbox::new();
    sandbox.csv(&format!("{expected}; {expected}"));
    assert_eq!(shown(&sandbox, "t"), expected);
    assert!(shown(&sandbox, "orders").contains("'connector' = 'filesystem',\n  'format' = 'csv'"));
    let stored = sandbox
        .rows("SELECT `key`, `value` FROM `t$options` WHERE `key` LIKE 'schema.%' ORDER BY `key`");
    assert_eq!(
        stored,
        "schema.1.comment,computed schema.1.data-type,INT schema.1.expr,`a``b` * 2 \
         schema.1.name,twice schema.watermark.0.rowtime,ts \
         schema.watermark.0.strategy.data-type,TIMESTAMP(3) \
         schema.watermark.0.strategy.expr,ts - INTERVAL '5' SECOND"
    );
    let batch = "SET 'execution.runtime-mode' = 'batch';
        INSERT INTO t (`a``b`, ts) VALUES (4, TIMESTAMP '2026-01-01 00:00:00'); SELECT twice FROM t";
    assert_eq!(sandbox.rows(batch), "8");
}

#[test]
fn added_columns_are_null_in_older_rows() {
    for key in ["", "PRIMARY KEY NOT ENFORCED"] {
        let sandbox = Sandbox::new();
        sandbox.csv(&format!(
            "CREATE TABLE t (k INT {key}, next AS k + 1); INSERT INTO t VALUES (1);
             ALTER TABLE t ADD COLUMN v STRING COMMENT 'new'; INSERT INTO t VALUES (2, 'b');
             ALTER TABLE t ADD (loud AS UPPER(v), tags ARRAY<INT>); INSERT INTO t VALUES (3, 'c', ARRAY[1])"
        ));
        let expected = "1,2,,, 2,3,b,B, 3,4,c,C,[1]";
        assert_eq!(sandbox.rows("SELECT * FROM t ORDER BY k"), expected);
        sandbox.csv("CALL sys.compact('t')");
        assert_eq!(sandbox.rows("SELECT * FROM t ORDER BY k"), expected);
        assert_eq!(sandbox.rows("SELECT k FROM t WHERE v IS NULL OR v = 'c' ORDER BY k"), "1 3");
        assert_eq!(
            sandbox.rows("SELECT k, next FROM t /*+ OPTIONS('scan.snapshot-id' = '1') */"),
            "1,2"
        );
    }
}

#[test]
fn options_change_unless_rows_depend_on_them() {
    let sandbox = Sandbox::new();
    sandbox.csv(
        "CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED, v INT) WITH ('bucket' = '1', 'write-only' = 'true');
         INSERT INTO t VALUES (1, 1), (2, 2), (3, 3); ALTER TABLE IF EXISTS other SET ('a' = 'b');
         ALTER TABLE t SET ('snapshot.time-retained' = '1 d'); ALTER TABLE t RESET ('write-only')",
    );
    assert_eq!(
        sandbox.rows("SELECT * FROM `t$options` ORDER BY `key`"),
        "bucket,1 snapshot.time-retained,1 d"
    );
    for (alter, words) in [
        ("SET ('merge-engine' = 'aggregation')", "'merge-engine' says how rows are stored"),
        ("SET ('bucket' = '-1')", "'bucket' says how rows are stored"),
        ("RESET ('bucket')", "'bucket' says how rows are stored"),
        ("SET ('deletion-vectors.enabled' = 'true')", "says how rows are stored"),
        ("SET ('snapshot.time-retaind' = '1 d')", "is not an option"),
        ("RESET ('write-onyl')", "is not an option"),
        ("SET ('schema.5.expr' = '1')", "stores a computed column"),
        ("ADD v STRING", "already has a column `v`"),
        ("ADD w INT NOT NULL", "cannot be NOT NULL"),
        ("ADD w INT FIRST", "FIRST is not supported"),
        ("ADD w AS nothing + 1", "nothing"),
        ("DROP v", "DROP is not supported"),
    ] {
        sandbox.refuses(&format!("ALTER TABLE t {alter}"), words);
    }
    assert_eq!(sandbox.rows("SELECT COUNT(*) FROM `t$schemas`"), "3");
    sandbox.refuses(
        "INSERT INTO t /*+ OPTIONS('bucket' = '2') */ VALUES (1, 1)",
        "belongs to the table",
    );

    sandbox.refuses(
        "ALTER TABLE t SET ('bucket' = '3'); INSERT INTO t VALUES (1, 9)",
        "rows in 1 buckets",
    );
    let rescaled = "INSERT OVERWRITE t SELECT * FROM t; INSERT INTO t VALUES (1, 9), (3, 9);
                    SELECT * FROM t ORDER BY k";
    assert_eq!(sandbox.rows(rescaled), "1,9 2,2 3,9");
}

#[test]
fn a_table_of_the_session_can_be_altered_too() {
    let sandbox = Sandbox::new();
    sandbox.write("more.csv", "9,Rome,1.00,2026-01-01 00:00:00\n");
    let sql =
        "ALTER TABLE orders SET ('path' = 'more.csv'); ALTER TABLE orders ADD loud AS UPPER(city);
               SELECT loud FROM orders";
    assert_eq!(sandbox.rows(sql), "ROME");
}

#[test]
fn create_table_as_takes_the_columns_of_its_query() {
    let sandbox = Sandbox::new();
    let job = format!(
        "CREATE TABLE stats (note STRING, n INT, PRIMARY KEY (window_start, city) NOT ENFORCED)
         PARTITIONED BY (city) WITH ('bucket' = '1')
         AS SELECT window_start, city, COUNT(*) AS n, SUM(amount) AS total {BY_MINUTE};"
    );
    sandbox.csv(&job.repeat(2));
    assert_eq!(
        sandbox.rows("SELECT note, city, n, total FROM stats ORDER BY total"),
        ",Oslo,1,2.00 ,Oslo,2,10.00 ,上海,2,14.75"
    );
    assert!(
        shown(&sandbox, "stats")
            .contains("`city` STRING NOT NULL,\n  `n` INT,\n  `total` DECIMAL(38, 2)")
    );
    // The latest event time that the job read.
    assert_eq!(sandbox.rows("SELECT DISTINCT watermark FROM `stats$snapshots`"), "1767225700000");

    sandbox.refuses(
        "CREATE TABLE bad AS SELECT city, COUNT(*) FROM orders GROUP BY city",
        "only appends",
    );
    assert_eq!(sandbox.rows("SHOW TABLES"), "orders stats");
}

#[test]
fn an_overwrite_replaces_partitions_in_one_snapshot() {
    for key in ["", ", PRIMARY KEY (d, k) NOT ENFORCED"] {
        let sandbox = Sandbox::new();
        sandbox.csv(&format!(
            "CREATE TABLE t (d INT, k INT{key}) PARTITIONED BY (d);
             INSERT INTO t VALUES (1, 1), (1, 2), (2, 1), (3, 1)"
        ));
        let fixed = "INSERT OVERWRITE t /*+ OPTIONS('dynamic-partition-overwrite' = 'false') */";
        let nothing = "FROM orders WHERE id < 0";
        let steps = [
            ("INSERT OVERWRITE t VALUES (1, 7), (4, 7)".to_owned(), "1,7 2,1 3,1 4,7"),
            ("INSERT OVERWRITE t PARTITION (d = 2) VALUES (8)".to_owned(), "1,7 2,8 3,1 4,7"),
            (format!("INSERT OVERWRITE t SELECT id, id {nothing}"), "1,7 2,8 3,1 4,7"),
            (format!("{fixed} PARTITION (d = 3) SELECT id {nothing}"), "1,7 2,8 4,7"),
            (
                format!(
                    "SET 'execution.checkpointing.interval' = '1 ms'; {fixed} SELECT 5, id FROM orders WHERE id = 1"
                ),
                "5,1",
            ),
            ("INSERT INTO t VALUES (1, 1)".to_owned(), "1,1 5,1"),
        ];
        for (sql, expected) in steps {
            assert_eq!(
                sandbox.rows(&format!("{sql}; SELECT * FROM t ORDER BY d, k")),
                expected,
                "{sql}"
            );
        }
        let kinds = sandbox
            .rows("SELECT commit_kind, total_record_count FROM `t$snapshots` ORDER BY snapshot_id");
        assert_eq!(kinds, "APPEND,4 OVERWRITE,4 OVERWRITE,4 OVERWRITE,3 OVERWRITE,1 APPEND,2");
        assert_eq!(sandbox.rows("SELECT COUNT(*) FROM `t$consumers`"), "0");
    }
}

#[test]
fn what_a_table_cannot_take_is_refused() {
    let sandbox = Sandbox::new();
    let endless = "CREATE TABLE g (n INT) WITH ('connector' = 'datagen'); CREATE TABLE t (n INT);";
    sandbox.refuses(
        &format!("{endless} INSERT OVERWRITE t SELECT * FROM g"),
        "needs a query that ends",
    );
    sandbox.refuses("INSERT OVERWRITE orders SELECT * FROM orders", "needs a Paimon table");
    let sums = "CREATE TABLE sums (city STRING PRIMARY KEY NOT ENFORCED, n BIGINT)
                WITH ('merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'max');";
    sandbox.refuses(
        &format!("{sums} INSERT INTO sums SELECT city, COUNT(*) FROM orders GROUP BY city"),
        "cannot take one back",
    );
    let windows = format!(
        "{} INSERT INTO sums SELECT city, COUNT(*) {BY_MINUTE}; SELECT * FROM sums ORDER BY n",
        format_args!("DROP TABLE sums; {}", sums.replace("'max'", "'sum'"))
    );
    assert_eq!(sandbox.rows(&windows), "上海,2 Oslo,3");
}
