use arrow::compute::concat_batches;

use super::*;
use crate::connector::{Sink, SinkMode};
use crate::types::SqlType::*;

const FORMATS: [&str; 4] = ["parquet", "arrow", "json", "csv"];

/// Rows for `table`, given as JSON lines.
async fn batch(table: &TableSpec, json: &str) -> RecordBatch {
    let folder = folder_with(&[("rows", json)]);
    let as_json =
        TableSpec { columns: table.columns.clone(), ..super::table(&folder, "json", &[]) };
    all_rows(&as_json).await
}

async fn all_rows(table: &TableSpec) -> RecordBatch {
    let batches = decode(table, &whole(table)).await.unwrap();
    concat_batches(&table.schema(), batches.iter().map(|batch| &batch.rows)).unwrap()
}

async fn written(table: &TableSpec, json: &str) -> Box<dyn Sink> {
    let mut sink = sink(table.clone(), "UTC").await.unwrap();
    sink.write(batch(table, json).await).await.unwrap();
    sink
}

async fn insert(table: &TableSpec, json: &str) {
    let mut sink = written(table, json).await;
    let pending = sink.prepare(crate::connector::ONLY_COMMIT).await.unwrap();
    sink.commit(pending).await.unwrap();
}

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

#[tokio::test]
async fn every_type_reads_back_equal() {
    let json = r##"
        {"s":"# 北, \"a\"\r\n\\ ","b":true,"i8":-128,"i16":1,"i32":2,"i64":9223372036854775807,"f":1e-40,"d":0.1,"n":"-9999999999999999999999999999.9999999999","y":"AP8=","day":"0001-01-01","t0":"23:59:59","t3":"00:00:00.001","ts0":"9999-12-31 23:59:59","ts3":"1969-12-31 23:59:59.999","ts9":"2026-01-01 00:00:00.000000001","ltz":"2026-01-01 00:00:00.000001+08:00","a":["x,y",null,""],"r":{"n":null,"at":"2026-01-01 00:00:00"},"m":{"1":[{"s":"x"},null],"2":null}}
        {"s":"","f":"NaN","d":"-Infinity","y":"","a":[],"m":{}}
        {}"##;
    let deep = Map(Int.into(), Array(Row(vec![("s".into(), STRING)]).into()).into());
    let columns = [
        ("s", STRING),
        ("b", Boolean),
        ("i8", TinyInt),
        ("i16", SmallInt),
        ("i32", Int),
        ("i64", BigInt),
        ("f", Float),
        ("d", Double),
        ("n", Decimal { precision: 38, scale: 10 }),
        ("y", Varbinary(9)),
        ("day", Date),
        ("t0", Time(0)),
        ("t3", Time(3)),
        ("ts0", Timestamp(0)),
        ("ts3", Timestamp(3)),
        ("ts9", Timestamp(9)),
        ("ltz", TimestampLtz(6)),
        ("a", Array(STRING.into())),
        ("r", Row(vec![("n".into(), Int), ("at".into(), Timestamp(0))])),
        ("m", deep),
    ];
    for format in FORMATS {
        let folder = TempDir::new().unwrap();
        let mut table = table(&folder, format, &columns);
        if format == "csv" {
            assert_says(
                sink(table.clone(), "UTC").await.err().unwrap(),
                "CSV cannot hold the column `m`",
            );
            table.columns.pop();
            table.options.insert("csv.null-literal", r"\N", None);
            table.options.insert("csv.allow-comments", "true", None);
        }
        insert(&table, json).await;
        assert_eq!(all_rows(&table).await, batch(&table, json).await, "{format}");
    }
}

#[tokio::test]
async fn a_csv_row_of_nulls_is_not_lost() {
    let folder = TempDir::new().unwrap();
    let table = table(&folder, "csv", &[("n", Int)]);
    insert(&table, "{}\n{\"n\":1}").await;
    assert_eq!(rows(&table).await, ["NULL", "1"]);
}

#[tokio::test]
async fn partitions_read_back_from_escaped_folders() {
    let json = r#"{"_k":"../a b=%北","n":1,"at":"2026-01-01 00:00:00"}
        {"n":2,"at":"2026-01-01 00:00:00"}"#;
    for format in FORMATS {
        let folder = TempDir::new().unwrap();
        let mut table = table(&folder, format, &[("at", Timestamp(0)), ("n", Int), ("_k", STRING)]);
        table.partition_keys = vec!["_k".into(), "at".into()];
        table.options.insert("sink.partition-commit.policy.kind", "success-file", None);
        insert(&table, json).await;
        assert_eq!(names_in(&folder), ["%5Fk=..%2Fa b%3D%25北", "%5Fk=__DEFAULT_PARTITION__"]);
        let leaf = folder.path().join("%5Fk=__DEFAULT_PARTITION__/at=2026-01-01 00%3A00%3A00");
        assert_eq!(names_in(leaf)[0], "_SUCCESS");
        assert_eq!(
            rows(&table).await,
            ["2026-01-01 00:00:00|1|../a b=%北", "2026-01-01 00:00:00|2|NULL"]
        );
    }
}

#[tokio::test]
async fn files_roll_by_size_and_keep_their_order() {
    let json: String = (0..5000).map(|n| format!("{{\"n\":{n}}}\n")).collect();
    for format in FORMATS {
        let folder = TempDir::new().unwrap();
        let mut table = table(&folder, format, &[("n", BigInt)]);
        table.options.insert("sink.rolling-policy.file-size", "8 kb", None);
        insert(&table, &json).await;
        let count = names_in(&folder).len();
        assert!((3..12).contains(&count), "{count} files of {format}");
        assert_eq!(all_rows(&table).await, batch(&table, &json).await);
    }
}

#[tokio::test]
async fn rows_show_at_commit_and_only_once() {
    let folder = TempDir::new().unwrap();
    let table = table(folder.path().join("out"), "json", &[("n", Int)]);
    let mut first = written(&table, r#"{"n":1}"#).await;
    let pending = first.prepare(crate::connector::ONLY_COMMIT).await.unwrap();
    assert!(rows(&table).await.is_empty());
    let second = sink(table.clone(), "UTC").await.unwrap();
    assert_eq!((second.mode(), second.home().unwrap().has_rows), (SinkMode::Append, false));

    first.commit(pending.clone()).await.unwrap();
    first.commit(pending).await.unwrap();
    first.abort().await;
    assert_eq!(rows(&table).await, ["1"]);
    assert!(sink(table, "UTC").await.unwrap().home().unwrap().has_rows);
}

#[tokio::test]
async fn abort_and_drop_leave_nothing() {
    for format in FORMATS {
        let folder = TempDir::new().unwrap();
        let table = table(folder.path().join("new/out"), format, &[("n", Int)]);
        drop(written(&table, r#"{"n":1}"#).await);
        assert!(names_in(&folder).is_empty());

        let mut sink = written(&table, r#"{"n":1}"#).await;
        sink.prepare(crate::connector::ONLY_COMMIT).await.unwrap();
        sink.abort().await;
        assert!(names_in(&folder).is_empty());
    }
}

#[tokio::test]
async fn a_failed_commit_takes_back_what_it_published() {
    let folder = TempDir::new().unwrap();
    let mut table = table(&folder, "csv", &[("k", Int), ("n", Int)]);
    table.partition_keys = vec!["k".into()];
    let mut sink = written(&table, "{\"k\":1,\"n\":1}\n{\"k\":2,\"n\":2}").await;
    let pending = sink.prepare(crate::connector::ONLY_COMMIT).await.unwrap();
    fs::remove_file(folder.path().join(&names_in(&folder)[1])).unwrap();

    assert_says(sink.commit(pending).await.unwrap_err(), "k=2");
    assert!(rows(&table).await.is_empty());
    sink.abort().await;
    assert!(names_in(&folder).is_empty());
}

#[tokio::test]
async fn what_csv_would_garble_is_refused() {
    let folder = TempDir::new().unwrap();
    let mut table = table(&folder, "csv", &[("a", Array(STRING.into()))]);
    table.options.insert("csv.disable-quote-character", "true", None);
    for (json, words) in [(r#"{"a":["x;y"]}"#, "several elements"), (r#"{"a":["x,y"]}"#, "quotes")]
    {
        let prepared = written(&table, json).await.prepare(crate::connector::ONLY_COMMIT).await;
        assert_says(prepared.unwrap_err(), words);
    }
}
