use std::sync::Arc;

use datafusion::datasource::MemTable;

use super::*;

#[tokio::test]
async fn filters_and_counts_see_only_the_latest_row_of_a_key() {
    let columns = [
        ("p", SqlType::STRING),
        ("k", SqlType::BigInt),
        ("v", SqlType::STRING),
        ("n", SqlType::Int),
        ("at", SqlType::Timestamp(3)),
    ];
    let round = |keys: &str, n: &str| {
        format!(
            "SELECT value % 3, value, 'v' || ({n}), {n} AS n, to_timestamp_millis(({n}) * 1000) \
             FROM range(60) WHERE {keys}"
        )
    };
    let latest =
        "CASE WHEN value % 5 = 0 THEN NULL WHEN value >= 30 THEN value + 100 ELSE value END";
    let queries = [
        "SELECT COUNT(*) FROM t",
        "SELECT COUNT(n), MIN(n), MAX(n), MAX(v) FROM t",
        "SELECT COUNT(*) FROM t WHERE p = '1'",
        "SELECT COUNT(*) FROM (SELECT * FROM t LIMIT 55)",
        "SELECT COUNT(*) FROM (SELECT * FROM t WHERE n < 40 LIMIT 20)",
        "SELECT v, k FROM t WHERE n < 40",
        "SELECT k FROM t WHERE n IS NULL",
        "SELECT k FROM t WHERE n IS NOT NULL AND k > 50",
        "SELECT k FROM t WHERE v = 'v31' OR v = 'v132'",
        "SELECT k FROM t WHERE v LIKE 'v3%'",
        "SELECT k FROM t WHERE v NOT IN ('v1', 'v2', 'v3', 'v131')",
        "SELECT k FROM t WHERE n + 1 < 40",
        "SELECT n FROM t WHERE k = 31",
        "SELECT n FROM t WHERE k IN (1, 31, 35, 59, 99) AND p <> '2'",
        "SELECT k FROM t WHERE p = '0' OR n BETWEEN 28 AND 45",
        "SELECT k FROM t WHERE at < TIMESTAMP '1970-01-01 00:00:40'",
    ];
    for options in [&[("bucket", "4")][..], &[("partition", "p")]] {
        let definition = spec(&columns, &["p", "k"], options);
        let fixture = Fixture::with(&definition).await;
        fixture.insert(&round("true", "value")).await;
        fixture.insert(&round("value >= 30 OR value % 5 = 0", latest)).await;
        let plain = SessionContext::new();
        let rows = vec![fixture.rows(&round("true", latest)).await];
        let table = MemTable::try_new(definition.schema(), rows).unwrap();
        plain.register_table("t", Arc::new(table)).unwrap();
        for sql in queries {
            let mut expected = lines(&plain.sql(sql).await.unwrap().collect().await.unwrap());
            let mut actual = fixture.query(sql).await;
            expected.sort();
            actual.sort();
            assert!(!expected.is_empty(), "{sql}");
            assert_eq!(actual, expected, "{sql}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_come_in_the_same_order_on_every_run() {
    let mut orders = Vec::new();
    for threads in [1, 2, 3, 16] {
        let fixture = Fixture::with(&partitioned(&["p", "k"], &[("bucket", "4")])).await;
        fixture.insert("SELECT value % 5, value, 'a' FROM range(400)").await;
        fixture.insert("SELECT value % 5, value, 'b' FROM range(300, 500)").await;
        let context =
            SessionContext::new_with_config(SessionConfig::new().with_target_partitions(threads));
        let table = fixture.table().await.rows(Options::default(), None).await;
        orders.push(lines(&context.read_table(table.unwrap()).unwrap().collect().await.unwrap()));
    }
    assert_eq!(orders[0].len(), 500);
    assert!(orders.iter().all(|order| *order == orders[0]));
}

#[tokio::test]
async fn time_travel_reads_an_earlier_snapshot() {
    let fixture = Fixture::with(&pairs(&["k"], &[])).await;
    fixture.insert("VALUES (1, 'first')").await;
    let table = fixture.table().await.handle.table;
    let first = table.snapshot_manager().get_snapshot(1).await.unwrap();
    table.tag_manager().create("monday", &first).await.unwrap();
    while chrono::Utc::now().timestamp_millis() <= first.time_millis() as i64 {
        tokio::task::yield_now().await;
    }
    fixture.insert("VALUES (1, 'second')").await;

    let at = async |options: &[(&str, &str)]| {
        fixture.try_query("t", options, "SELECT v FROM t").await.map(|rows| lines(&rows))
    };
    let millis = first.time_millis().to_string();
    for selector in [
        ("scan.snapshot-id", "1"),
        ("scan.timestamp-millis", &millis),
        ("scan.tag-name", "monday"),
        ("scan.version", "monday"),
    ] {
        assert_eq!(at(&[selector]).await.unwrap(), ["first"]);
    }
    assert_eq!(at(&[]).await.unwrap(), ["second"]);
    assert_eq!(
        failure(at(&[("scan.snapshot-id", "9")]).await),
        "cannot read `db.t` at 'scan.snapshot-id' = '9': Snapshot 9 does not exist. \
         = `t$snapshots` lists the table's snapshots"
    );
    let wrong: [(&[_], _); 5] = [
        (&[("scan.timestamp-millis", "5")], "No snapshot found"),
        (&[("scan.tag-name", "friday")], "`t$tags` lists"),
        (&[("scan.tag-name", "../snapshot/snapshot-1")], "Invalid tag name"),
        (&[("scan.snapshot", "1")], "did you mean 'scan.snapshot-id'?"),
        (&[("scan.snapshot-id", "1"), ("scan.tag-name", "monday")], "not both"),
    ];
    for (options, expected) in wrong {
        let message = failure(at(options).await);
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn a_missing_data_file_is_named() {
    let fixture = Fixture::with(&pairs(&[], &[])).await;
    fixture.insert("VALUES (1, 'a')").await;
    let file = files_under(&fixture.table_path().join("bucket-0")).remove(0);
    std::fs::remove_file(&file).unwrap();
    let message = failure(fixture.try_query("t", &[], "SELECT * FROM t").await);
    assert!(message.starts_with("cannot read `db.t`: "), "{message}");
    assert!(message.contains(file.file_name().unwrap().to_str().unwrap()), "{message}");
}
