use super::*;

#[tokio::test]
async fn reading_creates_nothing() {
    let fixture = Fixture::empty();
    let warehouse = &fixture.warehouse;
    assert!(!warehouse.database_exists("db").await.unwrap());
    assert!(warehouse.list_databases().await.unwrap().is_empty());
    assert!(warehouse.list_tables("db").await.unwrap().is_empty());
    assert!(warehouse.table("db", "t").await.unwrap().is_none());
    warehouse.drop_table("db", "t").await.unwrap();
    warehouse.drop_database("db").await.unwrap();
    assert_eq!(std::fs::read_dir(fixture.folder.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_location_is_a_local_folder() {
    assert_eq!(
        failure(warehouse_at("hdfs://host/wh")),
        "cannot keep tables in 'hdfs://host/wh': hdfs:// is not supported = give a local folder, \
         or s3://bucket/folder"
    );
    let folder = TempDir::new().unwrap();
    let path = folder.path().to_str().unwrap();
    let by_path = warehouse_at(&format!("{path}/x/../仓库 #1/")).unwrap();
    by_path.create_table("db", "t", &pairs(&[], &[])).await.unwrap();
    assert_eq!(files_under(folder.path()), [folder.path().join("仓库 #1/db.db/t/schema/schema-0")]);
    let by_url = warehouse_at(&format!("file://{path}/仓库%20%231")).unwrap();
    assert_eq!(by_url.list_tables("db").await.unwrap(), ["t"]);

    let file = warehouse_at(&format!("{path}/仓库 #1/db.db/t/schema/schema-0")).unwrap();
    let message = failure(file.create_database("x").await);
    assert!(message.contains("schema-0/x.db': Not a directory"), "{message}");
}

#[tokio::test]
async fn names_stay_inside_the_warehouse() {
    let fixture = Fixture::with(&pairs(&[], &[])).await;
    let (warehouse, before) = (&fixture.warehouse, fixture.files());
    let long = "x".repeat(253);
    for name in ["", ".", "..", "../db.db/t", "a/b", "a\\b", "t$files", "t ", "a\nb", &long] {
        let table = failure(warehouse.create_table("db", name, &pairs(&[], &[])).await);
        assert!(table.contains("cannot name a Paimon table"), "{table}");
        let database = failure(warehouse.create_database(name).await);
        assert!(database.contains("cannot name a Paimon database"), "{database}");
        assert!(warehouse.table("db", name).await.unwrap().is_none());
        warehouse.drop_table("db", name).await.unwrap();
        warehouse.drop_database(name).await.unwrap();
    }
    assert_eq!(fixture.files(), before);

    warehouse.create_table("数据 库", "100% a.b?", &pairs(&[], &[])).await.unwrap();
    assert_eq!(warehouse.list_databases().await.unwrap(), ["db", "数据 库"]);
    assert_eq!(warehouse.list_tables("数据 库").await.unwrap(), ["100% a.b?"]);
}

#[tokio::test]
async fn a_dropped_table_leaves_nothing_to_its_successor() {
    let fixture = Fixture::with(&pairs(&["k"], &[])).await;
    fixture.insert("VALUES (1, 'a')").await;
    fixture.warehouse.drop_table("db", "t").await.unwrap();
    assert!(fixture.files().is_empty());
    fixture.warehouse.create_table("db", "t", &pairs(&[], &[])).await.unwrap();
    assert!(fixture.query("SELECT * FROM t").await.is_empty());
    fixture.warehouse.drop_database("db").await.unwrap();
    assert!(fixture.files().is_empty());
    assert!(fixture.warehouse.list_databases().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_definition_comes_back_as_it_was_given() {
    use SqlType::*;
    let nested = Row(vec![
        ("a b".into(), Array(Box::new(Row(vec![("x".into(), Varchar(7))])))),
        ("m".into(), Map(Box::new(Char(2)), Box::new(TimestampLtz(9)))),
    ]);
    let decimal = Decimal { precision: 38, scale: 38 };
    let mut all = vec![Int, Date, Boolean, TinyInt, SmallInt, BigInt, Float, Double, decimal];
    all.extend([Char(255), Varchar(1), SqlType::STRING, Binary(3), Varbinary(9), nested]);
    all.extend((0..=9).flat_map(|digits| [Time(digits), Timestamp(digits), TimestampLtz(digits)]));
    let names: Vec<_> = (0..all.len()).map(|index| format!("c{index}")).collect();
    let columns: Vec<_> = names.iter().map(String::as_str).zip(all).collect();
    let mut given = spec(&columns, &["c1", "c0"], &[("bucket", "3"), ("write-only", "true")]);
    given.partition_keys = vec!["c1".into()];
    given.comment = Some("订单 \"by\" day".into());
    given.columns[2].nullable = false;
    given.columns[3].comment = Some("a note".into());

    let fixture = Fixture::with(&given).await;
    let stored = fixture.table().await.spec().unwrap();
    assert_eq!(stored.columns, given.columns);
    assert_eq!(stored.primary_key, given.primary_key);
    assert_eq!(stored.partition_keys, given.partition_keys);
    assert_eq!(stored.comment, given.comment);
    assert!(stored.options.iter().eq(given.options.iter()));
    fixture.warehouse.create_table("db", "t", &given).await.unwrap();
}

#[tokio::test]
async fn creating_again_passes_or_names_the_difference() {
    let fixture = Fixture::with(&pairs(&["k"], &[])).await;
    let before = fixture.files();
    let commented = TableSpec { comment: Some("new".into()), ..pairs(&["k"], &[]) };
    for same in [commented, pairs(&["k"], &[("bucket", "-1")]), pairs(&[], &[("primary-key", "k")])]
    {
        fixture.warehouse.create_table("db", "t", &same).await.unwrap();
    }
    let (k, v) = (("k", SqlType::BigInt), ("v", SqlType::STRING));
    let cases = [
        (
            spec(&[k.clone(), ("v", SqlType::Varchar(5))], &["k"], &[]),
            "column `v` is STRING in the table and VARCHAR(5) here",
        ),
        (
            spec(&[k.clone(), ("w", SqlType::Int)], &["k"], &[]),
            "column `v` is STRING in the table and absent here; \
             column `w` is absent in the table and INT here",
        ),
        (
            spec(&[v, k], &["k"], &[]),
            "the order of the columns is (k, v) in the table and (v, k) here",
        ),
        (
            pairs(&[], &[]),
            "column `k` is BIGINT NOT NULL in the table and BIGINT here; \
             the primary key is (k) in the table and absent here",
        ),
        (
            pairs(&["k"], &[("partition", "v")]),
            "the partition key is absent in the table and (v) here",
        ),
        (pairs(&["k"], &[("bucket", "2")]), "'bucket' is '-1' in the table and '2' here"),
    ];
    for (other, difference) in cases {
        let error = fixture.warehouse.create_table("db", "t", &other).await.unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("`db.t` exists with another definition: {difference}")
        );
    }
    assert_eq!(fixture.files(), before);
}

#[tokio::test]
async fn what_would_not_work_is_refused_before_anything_is_written() {
    let keyed = |key, value| pairs(&["k"], &[(key, value)]);
    let float = spec(&[("f", SqlType::Float), ("v", SqlType::Int)], &[], &[("partition", "f")]);
    let cases = [
        (keyed("buckets", "2"), "did you mean 'bucket'?"),
        (keyed("bucket", "0"), "'bucket' must be a positive number, or -1"),
        (keyed("bucket", "-2"), "'bucket' = '-2' is not supported: postponed rows"),
        (pairs(&[], &[("merge-engine", "first-row")]), "needs a primary key"),
        (keyed("merge-engine", "dedup"), "must be 'deduplicate' or"),
        (pairs(&[], &[("deletion-vectors.enabled", "TRUE")]), "only if it has a primary key"),
        (pairs(&[], &[("changelog-producer", "lookup")]), "without primary keys"),
        (
            pairs(&["k"], &[("changelog-producer", "full-compaction"), ("force-lookup", "true")]),
            "cannot go with a lookup compaction",
        ),
        (keyed("rowkind.field", "k"), "`k` must be a string"),
        (keyed("rowkind.field", "op"), "names `op`, which is no column"),
        (keyed("partial-update.remove-record-on-delete", "true"), "= 'partial-update'"),
        (partitioned(&["k"], &[("ignore-delete", "true")]), "must include the partition keys"),
        (keyed("fields.v.aggregate-function", "max"), "aggregat"),
        (keyed("fields.v.aggregate-function", "collect"), "the functions are sum, min"),
        (keyed("fields.v.sequence-group", "k"), "needs 'merge-engine' = 'partial-update'"),
        (pairs(&[], &[("merge-engine", "partial-update")]), "needs a primary key"),
        (
            pairs(&[], &[("snapshot.num-retained.min", "3"), ("snapshot.num-retained.max", "2")]),
            "is 3, which is more than",
        ),
        (keyed("file.format", "orc"), "Windrow writes only 'parquet'"),
        (keyed("file.compression", "zip"), "must be 'zstd' or"),
        (keyed("target-file-size", "big"), "must be a size"),
        (keyed("snapshot.time-retained", "1 week"), "must be a duration"),
        (keyed("sequence.field", "nope"), "'nope' can not be found"),
        (keyed("bucket-key", "k"), "needs a fixed number of buckets"),
        (pairs(&[], &[("bucket", "2")]), "needs a 'bucket-key'"),
        (pairs(&[], &[("sequence.field", "k")]), "needs a primary key"),
        (
            partitioned(&["k"], &[("deletion-vectors.enabled", "true")]),
            "must include the partition",
        ),
        (partitioned(&["k"], &[("bucket", "2")]), "must include the partition keys"),
        (float, "`f` cannot be a partition key, because it is FLOAT"),
        (spec(&[("c", SqlType::Char(256))], &[], &[]), "column `c`: "),
        (spec(&[("_VALUE_KIND", SqlType::Int)], &[], &[]), "reserved"),
    ];
    let fixture = Fixture::empty();
    for (spec, expected) in cases {
        let message = failure(fixture.warehouse.create_table("db", "t", &spec).await);
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(std::fs::read_dir(fixture.folder.path()).unwrap().count(), 0);

    let harmless = [("deletion-vectors.enabled", "false"), ("snapshot.time-retained", "2 days")];
    fixture.warehouse.create_table("db", "t", &pairs(&["k"], &harmless)).await.unwrap();
}

#[tokio::test]
async fn another_engines_options_are_checked_before_writing() {
    let fixture = Fixture::with(&pairs(&["k"], &[("bucket", "2")])).await;
    fixture.alter("owner", "analytics");
    fixture.insert("VALUES (1, 'a')").await;

    fixture.alter("tag.automatic-creation", "watermark");
    let message = failure(fixture.table().await.sink(None).await);
    assert!(message.starts_with("cannot write to `db.t`: 'tag.automatic-creation'"), "{message}");

    fixture.alter("bucket", "5");
    let mut sink = fixture.sink().await;
    fixture.write(&mut sink, "VALUES (1, 'b')").await;
    let message = failure(finish(&mut sink).await);
    assert!(message.contains("'bucket' is 5, but the table has rows in 2 buckets"), "{message}");
    assert_eq!(fixture.query("SELECT * FROM t").await, ["1 a"]);
}
