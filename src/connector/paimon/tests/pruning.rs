//! What a scan leaves unread, and that it still gives the right rows.

use std::sync::Arc;

use datafusion::datasource::MemTable;
use datafusion::physical_plan::displayable;

use super::*;

async fn explain(fixture: &Fixture, sql: &str) -> String {
    let context = SessionContext::new();
    let table = fixture.table().await.rows(Options::default(), None).await.unwrap();
    context.register_table("t", table).unwrap();
    let plan = context.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
    displayable(plan.as_ref()).indent(false).to_string()
}

#[track_caller]
fn assert_has(plan: String, part: &str) {
    assert!(plan.contains(part), "`{part}` is not in: {plan}");
}

#[tokio::test]
async fn a_filter_on_partitions_is_settled_by_the_scan() {
    let fixture = Fixture::with(&partitioned(&["p", "k"], &[])).await;
    fixture.insert("VALUES ('x', 1, 'a'), ('y', 2, 'b'), ('z', 3, 'c')").await;
    let plan = explain(&fixture, "SELECT v FROM t WHERE p = 'y'").await;
    assert!(!plan.contains("FilterExec"), "{plan}");
    assert_has(plan, "projection=[v], splits=1, files=1,");
}

#[tokio::test]
async fn a_filter_on_the_key_reads_one_bucket() {
    let fixture = Fixture::with(&pairs(&["k"], &[("bucket", "4")])).await;
    fixture.insert("SELECT value, 'a' FROM range(100)").await;
    assert_has(explain(&fixture, "SELECT v FROM t").await, "files=4,");
    assert_has(explain(&fixture, "SELECT v FROM t WHERE k = 50").await, "files=1,");
}

#[tokio::test]
async fn counts_and_limits_need_only_the_manifests() {
    let fixture = Fixture::with(&partitioned(&[], &[])).await;
    fixture.insert("SELECT value % 3, value, 'a' FROM range(30)").await;
    assert_has(explain(&fixture, "SELECT * FROM t LIMIT 5").await, "splits=1,");
    std::fs::remove_dir_all(fixture.table_path().join("p=1")).unwrap();
    assert_eq!(fixture.query("SELECT COUNT(*) FROM t").await, ["30"]);
    assert_eq!(fixture.query("SELECT COUNT(*) FROM t WHERE p <> '0'").await, ["20"]);
}

#[tokio::test]
async fn statistics_rule_out_files_for_each_type_but_floats() {
    let columns = [
        ("b", SqlType::Boolean),
        ("i", SqlType::SmallInt),
        ("m", SqlType::Decimal { precision: 20, scale: 2 }),
        ("s", SqlType::STRING),
        ("d", SqlType::Date),
        ("ts", SqlType::Timestamp(6)),
        ("f", SqlType::Double),
    ];
    let fixture = Fixture::with(&spec(&columns, &[], &[WRITE_ONLY])).await;
    fixture
        .insert("VALUES (false, 1, 1.5, 'ant', '1969-12-31', '1969-12-31 23:59:59.9995', 1.0)")
        .await;
    fixture.insert("VALUES (true, 2, 2.5, 'bee', '2026-01-01', '2026-01-01 00:00:00', 2.0)").await;
    for (filter, files) in [
        ("NOT b", 1),
        ("i < 2", 1),
        ("2 > i", 1),
        ("i IN (1, 7, 8, 9, 10)", 1),
        ("m = CAST(1.5 AS DECIMAL(20, 2))", 1),
        ("s LIKE 'a%'", 1),
        ("d BETWEEN DATE '1960-01-01' AND DATE '1970-01-01'", 1),
        ("ts = TIMESTAMP '1969-12-31 23:59:59.9995'", 1),
        ("f < 1.5", 2),
        ("i + i = 2", 2),
    ] {
        let sql = format!("SELECT s FROM t WHERE {filter}");
        assert_has(explain(&fixture, &sql).await, &format!("files={files},"));
        assert_eq!(fixture.query(&sql).await, ["ant"], "{filter}");
    }
}

#[tokio::test]
async fn a_null_partition_passes_neither_a_condition_nor_its_negation() {
    let definition = partitioned(&[], &[]);
    let fixture = Fixture::with(&definition).await;
    let values = "VALUES ('x', 1, 'a'), ('xy', 2, 'b'), ('z', 3, 'c'), (NULL, 4, 'd')";
    fixture.insert(values).await;
    let plain = SessionContext::new();
    let table = MemTable::try_new(definition.schema(), vec![fixture.rows(values).await]).unwrap();
    plain.register_table("t", Arc::new(table)).unwrap();
    for condition in [
        "p = 'x'",
        "p > 'x'",
        "p IS NULL",
        "p LIKE 'x%'",
        "p LIKE '_y'",
        "p IN ('x', 'a', 'b', 'c', 'd')",
        "p IN ('x', 'a', 'b', 'c', NULL)",
        "p BETWEEN 'xa' AND 'y'",
        "p LIKE '%y' OR p = 'z'",
        "p LIKE 'x%' AND k > 1",
    ] {
        for not in ["", "NOT"] {
            let sql = format!("SELECT k FROM t WHERE {not} ({condition}) ORDER BY k");
            let expected = lines(&plain.sql(&sql).await.unwrap().collect().await.unwrap());
            assert_eq!(fixture.query(&sql).await, expected, "{sql}");
        }
    }
}

#[tokio::test]
async fn statistics_in_a_former_type_rule_out_nothing() {
    let fixture = Fixture::with(&partitioned(&[], &[WRITE_ONLY])).await;
    fixture.insert("VALUES ('old', 300, 'a')").await;
    let schemas = fixture.table_path().join("schema");
    let mut schema: serde_json::Value =
        serde_json::from_slice(&std::fs::read(schemas.join("schema-0")).unwrap()).unwrap();
    (schema["id"], schema["fields"][1]["type"]) = (1.into(), "TINYINT".into());
    std::fs::write(schemas.join("schema-1"), schema.to_string()).unwrap();
    fixture.insert("VALUES ('new', 44, 'b')").await;
    fixture.insert("VALUES ('new', 45, 'c')").await;

    // Java reads the BIGINT 300 as the TINYINT 44.
    assert_eq!(fixture.query("SELECT v FROM t WHERE k = 44 ORDER BY v").await, ["a", "b"]);
    assert_has(explain(&fixture, "SELECT v FROM t WHERE k = 44 AND p = 'new'").await, "files=1,");
    let log = fixture.query_of("t$audit_log", "SELECT * FROM t WHERE k = 44 ORDER BY v").await;
    assert_eq!(log, ["+I old 44 a", "+I new 44 b"]);
}
