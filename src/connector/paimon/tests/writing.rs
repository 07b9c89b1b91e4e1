use arrow::compute::concat_batches;
use arrow::compute::kernels::cmp;
use datafusion::common::ScalarValue;
use datafusion::prelude::{col, lit};
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::*;
use crate::connector::{PendingCommit, SinkMode};

const SMALL_BUFFER: (&str, &str) = ("write-buffer-size", "1 kb");

#[tokio::test]
async fn the_later_row_of_a_key_wins() {
    let layouts: [&[_]; 5] = [
        &[("bucket", "1")],
        &[("bucket", "3"), SMALL_BUFFER],
        &[("bucket", "3"), ("bucket-key", "k"), ("file.compression", "snappy")],
        &[],
        &[("dynamic-bucket.target-row-num", "7"), SMALL_BUFFER],
    ];
    for options in layouts {
        let fixture = Fixture::with(&partitioned(&["p", "k"], options)).await;
        // Rows `from..to` carry their own number, and visit 60 keys in a scattered order.
        let numbers = |from, to| {
            format!("SELECT value * 7 % 2, value * 7 % 60, value FROM range({from}, {to})")
        };
        fixture.insert(&numbers(0, 45)).await;
        let mut sink = fixture.sink().await;
        assert_eq!(sink.mode(), SinkMode::Upsert { key: vec![0, 1] });
        for (from, to) in [(45, 50), (50, 200), (200, 230)] {
            fixture.write(&mut sink, &numbers(from, to)).await;
        }
        finish(&mut sink).await.unwrap();
        fixture.write(&mut sink, &numbers(230, 240)).await;
        finish(&mut sink).await.unwrap();
        fixture.insert(&numbers(240, 250)).await;

        let expected = lines(&fixture.rows(&numbers(190, 250)).await);
        let rows = fixture.query("SELECT * FROM t ORDER BY CAST(v AS INT)").await;
        assert_eq!(rows, expected, "{options:?}");
        let appends = "SELECT COUNT(*) FROM t WHERE commit_kind = 'APPEND'";
        assert_eq!(fixture.query_of("t$snapshots", appends).await, ["4"]);
    }
}

#[tokio::test]
async fn dynamic_buckets_grow_and_keep_one_index_each() {
    let options = [("dynamic-bucket.target-row-num", "100"), SMALL_BUFFER];
    let fixture = Fixture::with(&pairs(&["k"], &options)).await;
    let mut sink = fixture.sink().await;
    for from in (0..250).step_by(50) {
        fixture
            .write(&mut sink, &format!("SELECT value, 'a' FROM range({from}, {from} + 50)"))
            .await;
    }
    finish(&mut sink).await.unwrap();
    let sql = "SELECT bucket, SUM(record_count) FROM t GROUP BY bucket ORDER BY bucket";
    assert_eq!(fixture.query_of("t$files", sql).await, ["0 100", "1 100", "2 50"]);
    assert_eq!(files_under(&fixture.table_path().join("index")).len(), 3);
}

#[tokio::test]
async fn a_key_moves_between_partitions() {
    let fixture = Fixture::with(&partitioned(&["k"], &[SMALL_BUFFER])).await;
    fixture.insert("VALUES ('x', 1, 'a'), ('x', 2, 'b'), ('y', 2, 'c')").await;
    let mut sink = fixture.sink().await;
    fixture.write(&mut sink, "VALUES ('y', 1, 'd'), ('x', 2, 'e')").await;
    fixture.write(&mut sink, "VALUES ('z', 1, 'f')").await;
    finish(&mut sink).await.unwrap();
    assert_eq!(fixture.query("SELECT * FROM t ORDER BY k").await, ["z 1 f", "x 2 e"]);
}

#[tokio::test]
async fn a_sequence_field_outranks_arrival() {
    let columns = [("k", SqlType::Int), ("version", SqlType::Int), ("v", SqlType::STRING)];
    for (order, expected) in [("ascending", "1 5 tie"), ("descending", "1 2 low")] {
        let options = [("sequence.field", "version"), ("sequence.field.sort-order", order)];
        let fixture = Fixture::with(&spec(&columns, &["k"], &options)).await;
        fixture.insert("VALUES (1, 5, 'high'), (1, 2, 'low')").await;
        fixture.insert("VALUES (1, 5, 'tie')").await;
        fixture.insert("VALUES (1, 3, 'middle')").await;
        assert_eq!(fixture.query("SELECT * FROM t").await, [expected]);
    }
}

#[tokio::test]
async fn the_input_changelog_keeps_every_row() {
    let fixture =
        Fixture::with(&pairs(&["k"], &[("changelog-producer", "input"), SMALL_BUFFER])).await;
    let mut sink = fixture.sink().await;
    for _ in 0..3 {
        fixture.write(&mut sink, "SELECT value % 2, 'a' FROM range(100)").await;
    }
    finish(&mut sink).await.unwrap();
    let sql = "SELECT changelog_record_count FROM t";
    assert_eq!(fixture.query_of("t$snapshots", sql).await, ["300"]);
    assert_eq!(fixture.query("SELECT COUNT(*) FROM t").await, ["2"]);
}

#[tokio::test]
async fn an_append_table_keeps_every_row() {
    for options in [&[][..], &[("bucket", "2"), ("bucket-key", "k")]] {
        let fixture = Fixture::with(&partitioned(&[], options)).await;
        let sink = fixture.sink().await;
        assert_eq!((sink.mode(), sink.home().unwrap().has_rows), (SinkMode::Append, false));
        for _ in 0..2 {
            fixture.insert("VALUES ('../a/b', 1, 'x'), (NULL, NULL, NULL), ('', 2, '')").await;
        }
        assert!(fixture.sink().await.home().unwrap().has_rows);
        let rows =
            fixture.query("SELECT p, k, v, COUNT(*) FROM t GROUP BY p, k, v ORDER BY k").await;
        assert_eq!(rows, ["../a/b 1 x 2", " 2  2", "NULL NULL NULL 2"]);
        assert_eq!(fixture.query("SELECT DISTINCT k FROM t WHERE p = ''").await, ["2"]);
        assert!(fixture.files().iter().all(|file| file.starts_with(fixture.table_path())));
    }
}

#[tokio::test]
async fn extreme_values_come_back_unchanged() {
    use SqlType::*;
    let boxed = Box::new;
    let times = "'9999-12-31 23:59:59.999999', '1970-01-01 00:00:00', '1969-12-31 23:59:58.999999'";
    let wide = "'9999999999999999999999999999.9999999999', '-0.0000000001', '0'";
    let cases = [
        (Timestamp(0), "'9999-12-31 23:59:59', '1970-01-01 00:00:00', '0001-01-01 00:00:01'"),
        (Timestamp(3), times),
        (Timestamp(6), times),
        (Timestamp(9), "'2262-01-01 00:00:00.999999999', '1969-12-31 23:59:59.000000001'"),
        (TimestampLtz(0), times),
        (TimestampLtz(6), times),
        (Date, "'9999-12-31', '1969-12-31', '0001-01-01'"),
        (Time(0), "'23:59:59', '00:00:00'"),
        (Time(3), "'23:59:59.999', '00:00:00.001'"),
        (Decimal { precision: 38, scale: 10 }, wide),
        (Decimal { precision: 18, scale: 2 }, "'-9999999999999999.99', '0.01'"),
        (Decimal { precision: 1, scale: 0 }, "9, -9"),
        (Boolean, "true, false"),
        (TinyInt, "-128, 127"),
        (SmallInt, "-32768, 32767"),
        (BigInt, "-9223372036854775808, 9223372036854775807"),
        (Float, "'NaN', '-inf', '1e-45'"),
        (Double, "'NaN', 'inf', '-0.0'"),
        // Flink neither pads nor trims a string on its way into a table.
        (Char(3), "'', 'a', '北京北京北京北京北京北京北京北京北京😀'"),
        (Varchar(2), "'a ', 'longer'"),
        (Binary(2), "X'00', X'FFFFFF'"),
        (Varbinary(4), "X'', X'80FF'"),
        (Array(boxed(Time(0))), "['01:02:03', NULL], ['00:00:00']"),
        (Array(boxed(Array(boxed(Timestamp(0))))), "[['1969-12-31 23:59:59'], NULL]"),
        (Map(boxed(SqlType::STRING), boxed(Array(boxed(Int)))), "MAP {'a': [1, NULL], 'b': [2]}"),
        (
            Row(vec![("t".into(), TimestampLtz(0)), ("l".into(), Array(boxed(SqlType::STRING)))]),
            "{t: '1969-12-31 23:59:59', l: ['x']}",
        ),
    ];
    for (sql_type, values) in cases {
        let is_nested = matches!(sql_type, Array(_) | Map(..) | Row(_));
        let is_partition =
            !is_nested && !matches!(sql_type, Float | Double | Binary(_) | Varbinary(_));
        let columns = [("k", Int), ("v", sql_type.clone())];
        let layouts = [
            Some(spec(&columns, &[], &[])),
            Some(spec(&columns, &["k"], &[])),
            (!is_nested).then(|| spec(&columns, &["v"], &[("bucket", "2")])),
            is_partition.then(|| spec(&columns, &[], &[("partition", "v")])),
        ];
        for layout in layouts.into_iter().flatten() {
            let fixture = Fixture::with(&layout).await;
            let null = if layout.columns[1].nullable { "UNION ALL SELECT 99, NULL" } else { "" };
            let sql = format!(
                "SELECT ROW_NUMBER() OVER () AS k, v FROM (SELECT UNNEST([{values}]) AS v) \
                 {null} ORDER BY k"
            );
            let whole =
                |batches: Vec<RecordBatch>| concat_batches(&batches[0].schema(), &batches).unwrap();
            let written = whole(fixture.rows(&sql).await);
            // A keyed table merges the two copies as it reads.
            for _ in 0..=layout.primary_key.len() {
                let mut sink = fixture.sink().await;
                sink.write(written.clone()).await.unwrap();
                finish(&mut sink).await.unwrap();
            }
            let read = fixture.try_query("t", &[], "SELECT * FROM t ORDER BY k").await.unwrap();
            assert_eq!(whole(read), written, "{sql_type} in {layout:?}");
            if !is_nested && layout.primary_key != ["k"] {
                assert_filters_agree(&fixture, written.clone()).await;
            }
            if !layout.primary_key.is_empty() {
                fixture.compact().await;
                let read = fixture.try_query("t", &[], "SELECT * FROM t ORDER BY k").await.unwrap();
                assert_eq!(whole(read), written, "{sql_type} in {layout:?}, compacted");
                if !is_nested {
                    assert_filters_agree(&fixture, written).await;
                }
            }
        }
    }
}

/// Statistics and bucket hashes of the values in `v` must not prune a row that a filter keeps.
async fn assert_filters_agree(fixture: &Fixture, rows: RecordBatch) {
    let context = SessionContext::new();
    let table = fixture.table().await.rows(Options::default(), None).await;
    let stored = context.read_table(table.unwrap()).unwrap();
    let values = rows.column(1);
    for row in 0..rows.num_rows() {
        let value = ScalarValue::try_from_array(values, row).unwrap();
        let scalar = value.to_scalar().unwrap();
        for (filter, kept) in [
            (col("v").eq(lit(value.clone())), cmp::eq(values, &scalar)),
            (col("v").gt(lit(value.clone())), cmp::gt(values, &scalar)),
        ] {
            let found = stored.clone().filter(filter.clone()).unwrap().collect().await.unwrap();
            assert_eq!(lines(&found).len(), kept.unwrap().true_count(), "{filter}");
        }
    }
}

#[tokio::test]
async fn no_rows_make_no_snapshot() {
    let definition = pairs(&["k"], &[]);
    let fixture = Fixture::with(&definition).await;
    let before = fixture.files();
    let mut sink = fixture.sink().await;
    sink.write(RecordBatch::new_empty(definition.schema())).await.unwrap();
    finish(&mut sink).await.unwrap();
    assert_eq!(fixture.files(), before);
}

#[tokio::test]
async fn a_full_buffer_goes_to_files_that_abort_removes() {
    let layouts = [
        partitioned(&["p", "k"], &[SMALL_BUFFER, ("changelog-producer", "input")]),
        partitioned(&["p", "k"], &[("bucket", "2"), ("target-file-size", "1 kb")]),
        partitioned(&[], &[SMALL_BUFFER]),
    ];
    for layout in layouts {
        let fixture = Fixture::with(&layout).await;
        fixture.insert("VALUES ('0', 1, 'kept')").await;
        let before = fixture.files();
        let many = "SELECT value % 3, value, 'dropped' FROM range(500)";
        let mut sink = fixture.sink().await;
        fixture.write(&mut sink, many).await;
        sink.prepare(crate::connector::ONLY_COMMIT).await.unwrap();
        assert!(fixture.files().len() >= before.len() + 3);
        fixture.write(&mut sink, many).await;
        fixture.write(&mut sink, many).await;
        fixture.write(&mut sink, "VALUES ('9', 9, 'buffered')").await;
        assert_eq!(fixture.query("SELECT * FROM t").await, ["0 1 kept"]);
        sink.abort().await;
        assert_eq!(fixture.files(), before);
    }
}

#[tokio::test]
async fn abort_spares_what_is_committed() {
    let fixture = Fixture::with(&pairs(&["k"], &[])).await;
    let mut sink = fixture.sink().await;
    fixture.write(&mut sink, "VALUES (1, 'a')").await;
    let pending = sink.prepare(crate::connector::ONLY_COMMIT).await.unwrap();
    fixture.write(&mut sink, "VALUES (1, 'b')").await;
    sink.commit(pending).await.unwrap();
    sink.abort().await;
    assert_eq!(fixture.query("SELECT * FROM t").await, ["1 a"]);
}

#[tokio::test]
async fn a_pending_commit_outlives_its_sink() {
    let fixture = Fixture::with(&partitioned(&["p", "k"], &[])).await;
    let mut sink = fixture.sink().await;
    fixture.write(&mut sink, "VALUES ('x', 1, 'a'), ('y', 2, 'b')").await;
    let PendingCommit(bytes) = sink.prepare(crate::connector::ONLY_COMMIT).await.unwrap();
    drop(sink);

    let mut sink = fixture.sink().await;
    for length in 0..bytes.len() {
        let message = failure(sink.commit(PendingCommit(bytes[..length].to_vec())).await);
        assert!(message.ends_with("is cut short"), "{message}");
    }
    let later = PendingCommit([&[4], &bytes[1..]].concat());
    assert!(failure(sink.commit(later).await).ends_with("the unknown version 4"));
    sink.commit(PendingCommit(bytes)).await.unwrap();
    assert_eq!(fixture.query("SELECT * FROM t ORDER BY k").await, ["x 1 a", "y 2 b"]);
}

#[tokio::test]
async fn unique_columns_have_no_dictionary() {
    let without_dictionary = |path: &String| {
        let file = SerializedFileReader::new(std::fs::File::open(path).unwrap()).unwrap();
        let columns = file.metadata().row_group(0).columns().iter();
        let plain = columns.filter(|column| column.dictionary_page_offset().is_none());
        let mut names: Vec<_> = plain.map(|column| column.column_path().string()).collect();
        names.sort();
        names
    };
    let expected = ["_KEY_k", "_SEQUENCE_NUMBER", "k"];
    let fixture = Fixture::with(&pairs(&["k"], &[("bucket", "1"), WRITE_ONLY])).await;
    fixture.insert("SELECT 2 * value, 'a' FROM range(1000)").await;
    fixture.insert("SELECT 2 * value + 1, 'a' FROM range(1000)").await;
    assert_eq!(without_dictionary(&fixture.live_files().await[0]), expected);
    fixture.compact().await;
    assert_eq!(without_dictionary(&fixture.live_files().await[0]), expected);
}

#[tokio::test]
async fn rows_in_order_or_nearly_so_make_one_file_however_often_the_buffer_fills() {
    // Each buffer of the second has some keys that are below the last one's greatest.
    for (key, is_one_file) in
        [("value", true), ("value + value % 7 * 8000 % 11", true), ("8000 - value", false)]
    {
        let fixture =
            Fixture::with(&pairs(&["k"], &[("bucket", "1"), SMALL_BUFFER, WRITE_ONLY])).await;
        let mut sink = fixture.sink().await;
        for from in (0..8000).step_by(1000) {
            let sql = format!("SELECT {key} AS k, value FROM range({from}, {from} + 1000)");
            fixture.write(&mut sink, &sql).await;
        }
        finish(&mut sink).await.unwrap();
        assert_eq!(fixture.live_files().await.len() == 1, is_one_file, "{key}");
        let last = format!("SELECT {key} AS k, MAX(value) FROM range(8000) GROUP BY 1 ORDER BY 1");
        assert_eq!(
            fixture.query("SELECT * FROM t ORDER BY k").await,
            lines(&fixture.rows(&last).await)
        );
    }
}
