//! DDL, the names in queries, and settings.

use crate::sandbox::{BY_MINUTE, Sandbox};

#[test]
fn result_columns_have_flinks_names() {
    let sandbox = Sandbox::new();
    for (sql, names) in [
        (
            "SELECT id, id, 1, id AS id, (city), CAST(id AS BIGINT) FROM orders",
            "id,id0,EXPR$2,id1,city,EXPR$5",
        ),
        ("SELECT *, id + 1 FROM orders", "id,city,amount,ts,EXPR$4"),
        (
            "SELECT * FROM (SELECT id FROM orders) a JOIN (SELECT id FROM orders) b ON a.id = b.id",
            "id,id0",
        ),
        ("SELECT `EXPR$0` FROM (SELECT MAX(id) FROM orders)", "EXPR$0"),
        ("VALUES (1, 2)", "EXPR$0,EXPR$1"),
        ("SELECT N, n FROM (SELECT MAX(id), MIN(id) AS Low FROM orders) t (N, n)", "N,n"),
        ("WITH t (A) AS (SELECT id AS Id FROM orders) SELECT A FROM t", "A"),
    ] {
        assert_eq!(sandbox.csv(sql).lines().next(), Some(names), "{sql}");
    }
}

#[test]
fn null_sorts_lowest_and_fetch_limits() {
    let (sandbox, values) =
        (Sandbox::new(), "SELECT 0 AS z, n FROM (VALUES (2), (NULL), (1)) t (n)");
    assert_eq!(sandbox.csv(&format!("{values} ORDER BY n")), "z,n\n0,\n0,1\n0,2\n");
    let sql = format!("{values} ORDER BY n DESC OFFSET 1 ROW FETCH NEXT 1 ROW ONLY");
    assert_eq!(sandbox.csv(&sql), "z,n\n0,1\n");
}

#[test]
fn a_with_query_hides_a_table_only_after_its_own_definition() {
    let sql = "WITH orders AS (SELECT id FROM orders WHERE id > 4), last AS (SELECT MIN(id) AS m FROM orders)
               SELECT m FROM last";
    assert_eq!(Sandbox::new().csv(sql), "m\n5\n");
}

#[test]
fn a_view_follows_the_mode_of_its_use_and_the_database_of_its_creation() {
    let total = "SELECT SUM(n) AS n FROM default_database.v;";
    let sql = format!(
        "CREATE VIEW v (n) AS SELECT COUNT(*) {BY_MINUTE}; CREATE DATABASE other; USE other;
         {total} SET execution.runtime-mode = BATCH; {total} RESET 'execution.runtime-mode'; {total}"
    );
    assert_eq!(Sandbox::new().csv(&sql), "n\n5\nn\n6\nn\n5\n");
}

#[test]
fn a_temporary_object_hides_a_regular_one_until_it_is_dropped() {
    let count = "SELECT COUNT(*) AS n FROM orders;";
    let sql = format!(
        "CREATE TEMPORARY VIEW orders AS SELECT 1; {count} DROP TEMPORARY VIEW orders; {count}"
    );
    assert_eq!(Sandbox::new().csv(&sql), "n\n1\nn\n6\n");
}

#[test]
fn each_mention_of_a_table_has_its_own_hint() {
    let sandbox = Sandbox::new();
    sandbox.write("other.csv", "7,Rome,1,2026-01-01 00:00:00\n");
    let other = "orders /*+ OPTIONS('path' = 'other.csv') */";
    let sql =
        format!("SELECT a.id AS a, b.id AS b FROM orders a JOIN {other} b ON a.id + 1 = b.id");
    assert_eq!(sandbox.csv(&sql), "a,b\n6,7\n");
    let sql = format!("SELECT city {}", BY_MINUTE.replace("orders", other));
    assert_eq!(sandbox.csv(&sql), "city\nRome\n");
}

#[test]
fn paimon_tables_travel_in_time() {
    let sandbox = Sandbox::new();
    sandbox.csv("CREATE TABLE t (n INT); INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)");
    let sum = |table: &str| sandbox.csv(&format!("SELECT SUM(n) AS n FROM {table}"));
    assert_eq!(sum("t"), "n\n3\n");
    assert_eq!(sum("t VERSION AS OF 1"), "n\n1\n");
    assert_eq!(sum("t /*+ OPTIONS('scan.snapshot-id' = '1') */"), "n\n1\n");
    assert_eq!(sum("t FOR SYSTEM_TIME AS OF TIMESTAMP '2200-01-01 00:00:00'"), "n\n3\n");
    sandbox
        .refuses("SELECT * FROM t FOR SYSTEM_TIME AS OF TIMESTAMP '1970-01-01 00:00:01'", "'1000'");
    assert_eq!(sandbox.csv("SELECT COUNT(*) AS n FROM t$snapshots"), "n\n2\n");
    assert!(sandbox.run("SELECT * FROM t", &[]).err.starts_with("2 rows read"));
}

#[test]
fn only_paimon_tables_outlast_the_script() {
    let sandbox = Sandbox::new();
    let script = "CREATE DATABASE ads; CREATE TABLE ads.t (n INT); USE ads;
                  CREATE VIEW v AS SELECT * FROM t; SHOW TABLES; SHOW VIEWS";
    for _ in 0..2 {
        assert_eq!(sandbox.csv(script), "table name\nt\nv\nview name\nv\n");
    }
    assert_eq!(sandbox.csv("SHOW TABLES IN ads"), "table name\nt\n");
    sandbox.csv("CREATE TABLE IF NOT EXISTS ads.t (other STRING)");
    sandbox.refuses("DROP DATABASE ads", "it holds `t`");
    assert_eq!(
        sandbox.csv("DROP TABLE ads.t; DROP TABLE IF EXISTS ads.t; SHOW TABLES IN ads"),
        "table name\n"
    );
    let sql = "CREATE TABLE new.t (n INT) USING paimon; SHOW DATABASES;
               DROP DATABASE ads; DROP DATABASE new CASCADE; SHOW DATABASES";
    let listed = "database name\nads\ndefault_database\nnew\ndatabase name\ndefault_database\n";
    assert_eq!(sandbox.csv(sql), listed);
}

#[test]
fn describe_shows_a_table_as_it_was_declared() {
    let sql = "CREATE TABLE t (
                 id BIGINT CONSTRAINT pk PRIMARY KEY NOT ENFORCED COMMENT '编号',
                 tag VARCHAR(8) NOT NULL, ts TIMESTAMP(3), seen AS ts, WATERMARK FOR seen AS seen
               ) WITH ('connector' = 'kafka');
               DESCRIBE t";
    let rows = "name,type,null,key,extras,watermark,comment\nid,BIGINT,false,PRI(id),,,编号\n\
                tag,VARCHAR(8),false,,,,\nts,TIMESTAMP(3),true,,,,\nseen,TIMESTAMP(3),true,,AS ts,seen,\n";
    assert_eq!(Sandbox::new().csv(sql), rows);
}

#[test]
fn a_watermark_is_checked_in_batch_mode_too() {
    let sql = "SET 'execution.runtime-mode' = 'batch';
               CREATE TABLE t (n INT, WATERMARK FOR n AS n) WITH ('connector' = 'print')";
    Sandbox::new().refuses(sql, "TIMESTAMP");
}

#[test]
fn views_that_loop_or_multiply_are_refused() {
    let sandbox = Sandbox::new();
    let sql = "CREATE VIEW a AS SELECT 1; CREATE VIEW b AS SELECT * FROM a;
               CREATE TEMPORARY VIEW a AS SELECT * FROM b; SELECT * FROM a";
    sandbox.refuses(sql, "views are nested more than 64 deep");
    let many = |view: &str| vec![format!("SELECT * FROM {view}"); 40].join(" UNION ALL ");
    let sql = format!("CREATE VIEW a AS {}; {}", many("orders"), many("a"));
    sandbox.refuses(&sql, "more than 1000 tables");
}

#[test]
fn a_script_may_end_its_lines_with_cr_and_stray_characters_are_named() {
    let sandbox = Sandbox::new();
    sandbox.write("old.sql", "-- a comment\rSELECT 1 AS n\r");
    assert_eq!(sandbox.call(&["run", "old.sql", "--format", "csv"]).out, "n\n1\n");
    sandbox.refuses("SELECT ‘a’", "the curly quote");
    sandbox.refuses("SELECT \u{200b}1", "the invisible character U+200B");
    sandbox.refuses("SELECT 1;\0", "a NUL character");
}

#[test]
fn a_star_may_leave_out_the_database_of_its_table() {
    let sql = "CREATE DATABASE ads; CREATE VIEW ads.v AS SELECT id, city FROM orders;
        SELECT v.*, orders.id FROM ads.`v`, orders WHERE v.id = 2 AND orders.id = 1";
    assert_eq!(Sandbox::new().rows(sql), "2,Oslo,1");
}

#[test]
fn using_merges_the_keys_of_each_join_in_turn() {
    let view = |name, id| format!("CREATE VIEW {name} ({name}, id) AS VALUES ('{name}', {id});");
    let views = [view("a", 1), view("b", 2), view("c", 2)].concat();
    let joins = "FROM a FULL JOIN b USING (id) NATURAL FULL JOIN c";
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox.csv(&format!("{views} SELECT * {joins} ORDER BY id")),
        "id,a,b,c\n1,a,,\n2,,b,c\n"
    );
    assert_eq!(
        sandbox.rows(&format!("{views} SELECT id * 2, a.id, c.* {joins} WHERE id > 1")),
        "4,,c,2"
    );
    sandbox.refuses(
        &format!("{views} SELECT * FROM a JOIN b USING (a)"),
        "right side has no column `a`",
    );
}

#[test]
fn an_aggregate_of_an_aggregate_is_refused() {
    Sandbox::new().refuses("SELECT SUM(MAX(id)) FROM orders", "cannot hold another aggregate");
}
