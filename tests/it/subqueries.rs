//! Subqueries. `tests/conformance/cases/traps` has Flink's answers to more, and
//! `tests/services/test_random_sql.py` compares random ones with DuckDB.

use crate::sandbox::Sandbox;

const TABLES: &str = "
    CREATE VIEW a AS SELECT * FROM (VALUES (1, 1), (2, 2), (3, CAST(NULL AS INT)), (4, 9)) t (id, x);
    CREATE VIEW b AS SELECT * FROM (VALUES (1, 1), (1, 4), (2, CAST(NULL AS INT))) t (id, y);";

#[track_caller]
pub fn rows(select: &str) -> String {
    Sandbox::new().rows(&format!("{TABLES} {select}"))
}

/// The values of `expr` for the rows of `a`.
#[track_caller]
fn values(expr: &str) -> String {
    let select = format!("SELECT COALESCE(CAST({expr} AS STRING), 'null') FROM a ORDER BY id");
    rows(&select).to_lowercase()
}

#[test]
fn an_empty_group_has_the_results_of_no_rows() {
    assert_eq!(values("(SELECT COUNT(*) FROM b WHERE b.id = a.id)"), "2 1 0 0");
    assert_eq!(values("(SELECT COALESCE(SUM(y), -1) FROM b WHERE b.id = a.id)"), "5 -1 -1 -1");
    assert_eq!(values("(SELECT AVG(y) * 2 FROM b WHERE b.id < a.id)"), "null 4 4 4");
    assert_eq!(
        values("(SELECT COUNT(*) FROM b WHERE b.id = a.id HAVING COUNT(*) < 2)"),
        "null 1 0 0"
    );
}

#[test]
fn in_and_exists_are_values() {
    assert_eq!(values("x IN (SELECT y FROM b)"), "true null null null");
    assert_eq!(values("x NOT IN (SELECT y FROM b WHERE b.id = a.id)"), "false null true true");
    assert_eq!(values("x NOT IN (SELECT y FROM b WHERE b.id < a.id)"), "true true null null");
    assert_eq!(values("EXISTS (SELECT 1 FROM b WHERE y > x)"), "true true false false");
    assert_eq!(values("x IN ((SELECT MAX(id) FROM b), 1)"), "true true null false");
    assert_eq!(values("x NOT IN ((SELECT MAX(id) FROM b) + 7, 1)"), "false true null false");
    assert_eq!(values("x IN ((SELECT id FROM b) UNION (SELECT 9))"), "true true null true");
}

#[test]
fn in_compares_several_columns_one_by_one() {
    assert_eq!(values("(id, x) IN (SELECT id, y FROM b)"), "true null false false");
    assert_eq!(
        values("(x, id) NOT IN (SELECT y, id FROM b WHERE b.id < 2)"),
        "false true true true"
    );
}

#[test]
fn a_limit_counts_for_each_outer_row() {
    let expr = "(SELECT y FROM b WHERE b.id <= a.id AND y < x ORDER BY y DESC LIMIT 1)";
    assert_eq!(values(expr), "null 1 null 4");
}

#[test]
fn a_value_of_several_rows_is_an_error_only_where_it_is_used() {
    assert_eq!(
        values("CASE WHEN id > 1 THEN (SELECT b.id FROM b WHERE b.id = a.id) END"),
        "null 2 null null"
    );
    let select = "SELECT (SELECT y FROM b WHERE b.id = a.id) FROM a";
    Sandbox::new().refuses(&format!("{TABLES} {select}"), "stands for a value has 2 rows");
}

#[test]
fn subqueries_nest_deep() {
    let lower = |inner, _| format!("SELECT MAX(n) FROM t WHERE n < ({inner})");
    let select = (0..25).fold("SELECT MAX(n) FROM t".to_owned(), lower);
    let sandbox = Sandbox::new();
    sandbox.write("n.csv", String::from_iter((1..=100).map(|n| format!("{n}\n"))));
    let ddl = "CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = 'n.csv', 'format' = 'csv')";
    assert_eq!(sandbox.rows(&format!("{ddl}; {select}")), "75");
}

#[test]
fn keys_of_different_types_compare_as_with_equals() {
    assert_eq!(values("id IN (SELECT CAST(y AS DOUBLE) / 2 FROM b)"), "null true null null");
    assert_eq!(values("id IN (SELECT y * 0.75 FROM b WHERE y > 0)"), "false false true false");
    let using = "SELECT id FROM a JOIN (SELECT CAST(y AS DOUBLE) / 2 AS id FROM b) c USING (id)";
    assert_eq!(rows(using), "2.0");
    let select = "SELECT * FROM a WHERE id IN (SELECT CAST(y AS STRING) FROM b)";
    Sandbox::new().refuses(&format!("{TABLES} {select}"), "cannot compare INT with STRING");
}

#[test]
fn order_by_reads_a_column_that_is_not_selected() {
    let select =
        "SELECT x FROM a ORDER BY (SELECT COUNT(*) FROM b WHERE b.id = a.id), x DESC LIMIT 1";
    assert_eq!(rows(select), "9");
}

#[test]
fn a_union_in_a_subquery_may_have_an_empty_side() {
    let union = "SELECT y FROM b WHERE FALSE AND x = 1 UNION SELECT 1";
    assert_eq!(values(&format!("EXISTS ({union})")), "true true true true");
}

#[test]
fn a_merged_key_has_a_bare_name_in_where() {
    let joined = "SELECT COUNT(*) FROM a FULL JOIN b USING (id)";
    assert_eq!(rows(&format!("{joined} WHERE id IS NOT NULL AND id IN (SELECT x FROM a)")), "3");
}
