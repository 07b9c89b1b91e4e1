//! The columns and the values of the system tables.

use paimon::table::BranchManager;

use super::*;
use crate::connector::paimon::log::Consumer;
use crate::types::type_name;

const SYSTEM_TABLES: [&str; 12] = [
    "audit_log",
    "branches",
    "buckets",
    "consumers",
    "files",
    "manifests",
    "options",
    "partitions",
    "schemas",
    "snapshots",
    "table_indexes",
    "tags",
];

async fn select(fixture: &Fixture, system: &str, columns: &str) -> Vec<String> {
    let sql = format!("SELECT {columns} FROM t");
    let mut rows = fixture.query_of(&format!("t${system}"), &sql).await;
    rows.sort();
    rows
}

#[tokio::test]
async fn system_tables_have_the_columns_of_java_paimon() {
    let fixture = Fixture::with(&pairs(&["k"], &[])).await;
    let mut listing = String::new();
    for system in SYSTEM_TABLES {
        let table = fixture.table().await.system_table(system, Options::default()).unwrap();
        listing += &format!("${system}\n");
        for field in table.schema().fields() {
            listing += &format!("  {} {}\n", field.name(), type_name(field.data_type()));
        }
        let rows = select(&fixture, system, "*").await;
        assert!(rows.is_empty() || ["options", "schemas"].contains(&system), "{system}");
    }
    insta::assert_snapshot!(listing);
}

#[tokio::test]
async fn system_tables_describe_the_table() {
    let fixture = Fixture::with(&partitioned(&["p", "k"], &[("bucket", "-1")])).await;
    fixture.insert("VALUES ('x', 1, 'a'), ('x', 2, NULL)").await;
    fixture.insert("VALUES ('y', 1, 'c')").await;
    let handle = fixture.table().await.handle;
    let first = handle.snapshot(1).await.unwrap().unwrap();
    handle.table.tag_manager().create("monday", &first).await.unwrap();
    let branches =
        BranchManager::new(handle.table.file_io().clone(), handle.table.location().into());
    branches.create_branch("trial").await.unwrap();
    let consumer = Consumer { next_snapshot: 2, ..Consumer::default() };
    handle.put_consumer("report", &consumer).await.unwrap();

    let cases: [(_, _, &[_]); 13] = [
        ("audit_log", "*", &["+I x 1 a", "+I x 2 NULL", "+I y 1 c"]),
        ("branches", "branch_name", &["trial"]),
        ("buckets", "partition, bucket, record_count, file_count", &["{x} 0 2 1", "{y} 0 1 1"]),
        ("consumers", "*", &["report 2"]),
        (
            "files",
            "partition, file_format, min_key, max_key, file_source, write_cols",
            &["{x} parquet [1] [2] APPEND NULL", "{y} parquet [1] [1] APPEND NULL"],
        ),
        ("files", "null_value_counts", &["{k=0, p=0, v=0}", "{k=0, p=0, v=1}"]),
        ("manifests", "num_added_files, min_partition_stats", &["1 {x}", "1 {y}"]),
        ("options", "*", &["bucket -1"]),
        ("partitions", "partition, record_count, done", &["p=x 2 false", "p=y 1 false"]),
        ("schemas", "schema_id, primary_keys, options", &[r#"0 ["p","k"] {"bucket":"-1"}"#]),
        (
            "snapshots",
            "snapshot_id, commit_kind, total_record_count",
            &["1 APPEND 2", "2 APPEND 3"],
        ),
        (
            "table_indexes",
            "partition, index_type, row_count, dv_ranges",
            &["{x} HASH 2 NULL", "{y} HASH 1 NULL"],
        ),
        ("tags", "tag_name, snapshot_id, record_count, time_retained", &["monday 1 2 NULL"]),
    ];
    for (system, columns, expected) in cases {
        assert_eq!(select(&fixture, system, columns).await, expected, "{system}");
    }
}

#[tokio::test]
async fn statistics_are_spelled_as_in_java() {
    let columns = [
        ("b", SqlType::Boolean),
        ("d", SqlType::Date),
        ("f", SqlType::Double),
        ("h", SqlType::Time(3)),
        ("m", SqlType::Decimal { precision: 5, scale: 2 }),
        ("s", SqlType::STRING),
        ("ts", SqlType::Timestamp(6)),
    ];
    let fixture = Fixture::with(&spec(&columns, &[], &[])).await;
    let row = "true, '1969-12-31', 1e10, '01:02:03.5', -0.05, NULL, '1969-12-31 23:59:59.9995'";
    fixture.insert(&format!("VALUES ({row})")).await;
    assert_eq!(
        select(&fixture, "files", "partition, min_key, min_value_stats").await,
        ["{} NULL {b=true, d=1969-12-31, f=1.0E10, h=01:02:03.5, m=-0.05, s=null, \
          ts=1969-12-31 23:59:59.999500}"]
    );
}

#[tokio::test]
async fn files_of_an_earlier_schema_keep_the_kinds_of_their_records() {
    let fixture = Fixture::with(&pairs(&["k"], &[WRITE_ONLY, ("bucket", "1")])).await;
    fixture.insert("VALUES (1, '7'), (2, '8')").await;
    fixture.alter("comment", "another schema");
    assert_eq!(select(&fixture, "audit_log", "*").await, ["+I 1 7", "+I 2 8"]);

    // A file that needs a cast is merged with one whose schema differs only in its id.
    let schemas = fixture.table_path().join("schema");
    let mut schema: serde_json::Value =
        serde_json::from_slice(&std::fs::read(schemas.join("schema-1")).unwrap()).unwrap();
    (schema["id"], schema["fields"][1]["type"]) = (2.into(), "INT".into());
    std::fs::write(schemas.join("schema-2"), schema.to_string()).unwrap();
    fixture.insert("VALUES (2, 9)").await;
    schema["id"] = 3.into();
    std::fs::write(schemas.join("schema-3"), schema.to_string()).unwrap();
    assert_eq!(fixture.query("SELECT * FROM t").await, ["1 7", "2 9"]);
}

#[tokio::test]
async fn a_wrong_use_of_a_system_table_is_refused() {
    let fixture = Fixture::with(&pairs(&[], &[])).await;
    assert_eq!(
        failure(fixture.try_query("t$snapshot", &[], "SELECT 1").await),
        "there is no system table `db.t$snapshot` = did you mean `t$snapshots`?"
    );
    assert_eq!(
        failure(fixture.try_query("t$files", &[("scan.snapshot-id", "1")], "SELECT 1").await),
        "'scan.snapshot-id' is not an option of system tables"
    );
    fixture.alter("query-auth.enabled", "true");
    let message = failure(fixture.try_query("t$files", &[], "SELECT 1").await);
    assert!(message.contains("'query-auth.enabled' = 'true' is not supported"), "{message}");
}
