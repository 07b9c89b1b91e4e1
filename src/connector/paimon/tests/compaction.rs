use arrow::array::Int8Array;
use windrow_udtf::Change;

use super::*;

async fn delete(fixture: &Fixture, sql: &str) {
    let (mut sink, rows) = (fixture.sink().await, fixture.rows(sql).await.remove(0));
    let changes = Int8Array::from_value(Change::Delete as i8, rows.num_rows());
    sink.write_changes(rows, changes).await.unwrap();
    finish(&mut sink).await.unwrap();
}

#[tokio::test]
async fn a_table_of_another_engine_may_ignore_deletes() {
    for (ignores, expected) in [("true", &["1 a", "2 a"][..]), ("false", &["2 a"])] {
        let fixture = Fixture::with(&pairs(&["k"], &[("bucket", "1")])).await;
        let schema = fixture.table_path().join("schema/schema-0");
        let mut stored: serde_json::Value =
            serde_json::from_slice(&std::fs::read(&schema).unwrap()).unwrap();
        stored["options"]["ignore-delete"] = ignores.into();
        std::fs::write(schema, stored.to_string()).unwrap();
        fixture.insert("VALUES (1, 'a'), (2, 'a')").await;
        delete(&fixture, "VALUES (1, 'a')").await;
        assert_eq!(fixture.query("SELECT * FROM t ORDER BY k").await, expected);
    }
}

#[tokio::test]
async fn a_writer_keeps_its_files_and_manifests_few() {
    for (key, bucket) in [(&["k"][..], "2"), (&["k"], "-1"), (&[], "-1")] {
        let options = [("bucket", bucket), ("manifest.merge-min-count", "8")];
        let fixture = Fixture::with(&pairs(key, &options)).await;
        let mut sink = fixture.sink().await;
        for commit in 0..40 {
            fixture
                .write(&mut sink, &format!("SELECT value * 40 + {commit}, 'a' FROM range(6)"))
                .await;
            finish(&mut sink).await.unwrap();
        }
        let expected = lines(&fixture.rows("SELECT value, 'a' FROM range(240)").await);
        assert_eq!(fixture.query("SELECT * FROM t ORDER BY k").await, expected);
        let crowded = "SELECT bucket FROM t GROUP BY bucket HAVING COUNT(*) > 10";
        assert!(fixture.query_of("t$files", crowded).await.is_empty());
        assert!(fixture.query_of("t$manifests", "SELECT * FROM t").await.len() < 8);
        let kinds = "SELECT commit_kind, SUM(delta_record_count) FROM t GROUP BY 1 ORDER BY 1";
        assert_eq!(fixture.query_of("t$snapshots", kinds).await, ["APPEND 240", "COMPACT 0"]);
        assert_eq!(fixture.remove_orphans().await, 0);
    }
}

#[tokio::test]
async fn write_only_leaves_it_to_the_procedure() {
    let fixture = Fixture::with(&partitioned(&["p", "k"], &[WRITE_ONLY, ("bucket", "1")])).await;
    for commit in 0..9 {
        fixture.insert(&format!("VALUES ('x', 1, '{commit}'), ('y', {commit}, 'b')")).await;
    }
    assert_eq!(fixture.live_files().await.len(), 18);
    let x = vec![("p".to_owned(), fixture.rows("VALUES ('x', 0, '')").await[0].column(0).clone())];
    fixture.table().await.compact(&[x], Effort::Full).await.unwrap();
    assert_eq!(fixture.live_files().await.len(), 10);
    fixture.compact().await;
    let files = fixture.live_files().await;
    assert_eq!(files.len(), 2);
    assert_eq!(
        fixture.query("SELECT p, COUNT(*), MAX(v) FROM t GROUP BY p ORDER BY p").await,
        ["x 1 8", "y 9 b"]
    );
    fixture.compact().await;
    assert_eq!(fixture.live_files().await, files);
}

#[tokio::test]
async fn old_windows_stay_in_their_files() {
    let fixture = Fixture::with(&pairs(&["k"], &[("bucket", "1")])).await;
    fixture.insert("SELECT value, 'old' FROM range(10000)").await;
    let old = fixture.live_files().await.remove(0);
    for window in 10000..10030 {
        fixture.insert(&format!("VALUES ({window}, 'new'), ({window} + 1, 'early')")).await;
    }
    let files = fixture.live_files().await;
    assert!(files.contains(&old) && files.len() < 8, "{files:?}");
    assert_eq!(fixture.query("SELECT COUNT(*) FROM t WHERE v = 'new'").await, ["30"]);
}

#[tokio::test]
async fn a_row_that_was_prepared_before_a_compaction_still_wins() {
    let fixture = Fixture::with(&pairs(&["k"], &[("bucket", "1")])).await;
    fixture.insert("SELECT value, 'a' FROM range(100)").await;
    fixture.insert("SELECT value, 'b' FROM range(100)").await;
    let mut sink = fixture.sink().await;
    fixture.write(&mut sink, "VALUES (99, 'last')").await;
    let pending = sink.prepare(1).await.unwrap();
    fixture.compact().await;
    sink.commit(pending).await.unwrap();
    assert_eq!(fixture.query("SELECT v FROM t WHERE k >= 98").await, ["b", "last"]);
}

#[tokio::test]
async fn deletes_go_once_they_hide_nothing() {
    let columns = [("k", SqlType::Int), ("version", SqlType::Int)];
    for (options, records, late) in
        [(&[][..], "1", &["1 4", "2 5"][..]), (&[("sequence.field", "version")], "2", &["2 5"])]
    {
        let fixture = Fixture::with(&spec(&columns, &["k"], options)).await;
        fixture.insert("VALUES (1, 5), (2, 5)").await;
        delete(&fixture, "VALUES (1, 6)").await;
        fixture.compact().await;
        assert_eq!(fixture.query_of("t$files", "SELECT record_count FROM t").await, [records]);
        assert_eq!(fixture.query("SELECT * FROM t").await, ["2 5"]);
        fixture.insert("VALUES (1, 4)").await;
        assert_eq!(fixture.query("SELECT * FROM t").await, late);
    }
}

#[tokio::test]
async fn large_results_are_cut_into_files_that_filters_can_skip() {
    let options = [("bucket", "1"), ("target-file-size", "64 kb"), WRITE_ONLY];
    let fixture = Fixture::with(&pairs(&["k"], &options)).await;
    for start in 0..2 {
        fixture
            .insert(&format!(
                "SELECT value, MD5(CAST(value AS STRING)) FROM range({start}, 40000, 2)"
            ))
            .await;
    }
    fixture.compact().await;
    let sql = "SELECT COUNT(*) > 2, SUM(record_count), COUNT(DISTINCT min_key) = COUNT(*) FROM t";
    assert_eq!(fixture.query_of("t$files", sql).await, ["true 40000 true"]);
    for k in [0, 8191, 8192, 39999] {
        assert_eq!(fixture.query(&format!("SELECT k FROM t WHERE k = {k}")).await, [k.to_string()]);
    }
}

#[tokio::test]
async fn an_append_table_keeps_its_order() {
    let fixture = Fixture::with(&pairs(&[], &[])).await;
    for commit in (0..30).rev() {
        fixture.insert(&format!("SELECT {commit}, 'a' FROM range({commit} % 3 + 1)")).await;
    }
    let expected: Vec<_> = (0..30).rev().flat_map(|k| vec![k.to_string(); k % 3 + 1]).collect();
    assert_eq!(fixture.query("SELECT k FROM t").await, expected);
    fixture.compact().await;
    assert_eq!(fixture.query("SELECT k FROM t").await, expected);
    assert_eq!(fixture.live_files().await.len(), 1);
}

#[tokio::test]
async fn merge_engines_give_the_same_rows_however_they_are_compacted() {
    let rows =
        ["NULL, NULL, NULL", "3, 'x', true", "9, NULL, false", "1, 'y', true", "NULL, NULL, NULL"];
    let cases = [
        ("partial-update", "", "n", "1"),
        ("partial-update", "", "s", "y"),
        ("aggregation", "sum", "n", "13"),
        ("aggregation", "min", "n", "1"),
        ("aggregation", "max", "n", "9"),
        ("aggregation", "first_value", "n", "NULL"),
        ("aggregation", "first_non_null_value", "n", "3"),
        ("aggregation", "last_value", "n", "NULL"),
        ("aggregation", "last_non_null_value", "n", "1"),
        ("aggregation", "listagg", "s", "x,y"),
        ("aggregation", "bool_and", "b", "false"),
        ("aggregation", "bool_or", "b", "true"),
    ];
    let columns =
        [("k", SqlType::Int), ("n", SqlType::Int), ("s", SqlType::STRING), ("b", SqlType::Boolean)];
    for (engine, function, column, expected) in cases {
        let key = format!("fields.{column}.aggregate-function");
        let options = [("merge-engine", engine), (&key, function)];
        let options = &options[..if function.is_empty() { 1 } else { 2 }];
        for compacts_after in [1, 2, 4, 9] {
            let fixture = Fixture::with(&spec(&columns, &["k"], options)).await;
            for (at, row) in rows.iter().enumerate().take(4) {
                fixture.insert(&format!("VALUES (1, {row})")).await;
                if at == compacts_after {
                    fixture.compact().await;
                }
            }
            let mut sink = fixture
                .table()
                .await
                .tuned(&to_options(&[WRITE_ONLY]))
                .unwrap()
                .sink(None)
                .await
                .unwrap();
            fixture.write(&mut sink, &format!("VALUES (1, {})", rows[4])).await;
            finish(&mut sink).await.unwrap();
            if compacts_after == 4 {
                fixture.compact().await;
            }
            let found = fixture.query(&format!("SELECT {column} FROM t")).await;
            assert_eq!(found, [expected], "{engine} {function}, compacted after {compacts_after}");
        }
    }
}

#[tokio::test]
async fn a_damaged_file_fails_the_compaction_and_not_the_job() {
    let fixture = Fixture::with(&pairs(&["k"], &[("bucket", "1")])).await;
    fixture.insert("VALUES (1, 'a')").await;
    let damaged = files_under(&fixture.table_path().join("bucket-0")).remove(0);
    let whole = std::fs::read(&damaged).unwrap();
    std::fs::write(&damaged, vec![0; whole.len()]).unwrap();
    for _ in 0..15 {
        fixture.insert("VALUES (1, 'b')").await;
    }
    let message = failure(fixture.table().await.compact(&[], Effort::Full).await);
    assert!(message.starts_with("cannot compact `db.t`: "), "{message}");
    assert_eq!(fixture.remove_orphans().await, 0);
    std::fs::write(&damaged, whole).unwrap();
    fixture.insert("VALUES (1, 'c')").await;
    assert_eq!(fixture.live_files().await.len(), 1);
    assert_eq!(fixture.query("SELECT v FROM t").await, ["c"]);
}

#[tokio::test]
async fn deletes_are_merged_with_older_rows_only_if_their_keys_come_back() {
    let options = [
        ("merge-engine", "partial-update"),
        ("partial-update.remove-record-on-delete", "true"),
        ("rowkind.field", "op"),
    ];
    let columns = [("k", SqlType::BigInt), ("v", SqlType::BigInt), ("op", SqlType::STRING)];
    let fixture = Fixture::with(&spec(&columns, &["k"], &options)).await;
    fixture
        .insert("SELECT value, value * 2654435761 % 1000003, '+I' FROM generate_series(1, 20000)")
        .await;
    fixture.compact().await;
    let large = fixture.live_files().await.remove(0);
    for (back, rows) in [(100, "19995 19995"), (1, "19996 19995")] {
        fixture.insert(&format!("VALUES ({back}, NULL, '+I')")).await;
        for key in 2..=5 {
            fixture.insert(&format!("VALUES ({key}, 0, '+I'), ({key}, 0, '-D')")).await;
        }
        if back == 100 {
            fixture.insert("VALUES (1, 0, '-D')").await;
        }
        assert_eq!(fixture.live_files().await.contains(&large), back == 100);
        assert_eq!(fixture.query("SELECT COUNT(*), COUNT(v) FROM t").await, [rows]);
    }
}
