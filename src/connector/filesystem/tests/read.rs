use ::parquet::arrow::ArrowWriter;
use ::parquet::data_type::{FixedLenByteArrayType, Int96, Int96Type};
use ::parquet::file::properties::{WriterProperties, WriterVersion};
use ::parquet::file::writer::SerializedFileWriter;
use ::parquet::schema::parser::parse_message_type;
use arrow::array::{
    ArrayRef, DictionaryArray, Int16Array, Int64Array, ListArray, NullArray, StringArray,
    StringViewArray,
};
use arrow::datatypes::{DataType, Field, Int8Type, Schema};
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use futures::{StreamExt, stream};

use super::*;
use crate::types::SqlType::*;

fn cities(names: [&str; 3]) -> RecordBatch {
    let city: DictionaryArray<Int8Type> = names.into_iter().collect();
    let columns: [(_, ArrayRef); 3] = [
        ("extra", Arc::new(StringArray::from(vec!["x"; 3]))),
        ("City", Arc::new(city)),
        ("n", Arc::new(Int16Array::from(vec![Some(1), None, Some(300)]))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// A Parquet file with two rows in a group.
fn parquet_file(rows: &RecordBatch) -> Vec<u8> {
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(2)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties)).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap()
}

/// The same rows as Parquet, as a compressed Arrow file and as an Arrow stream.
fn typed_files(rows: &RecordBatch) -> [(&'static str, Vec<u8>); 3] {
    let lz4 = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME));
    let mut file =
        FileWriter::try_new_with_options(Vec::new(), &rows.schema(), lz4.unwrap()).unwrap();
    let mut stream = StreamWriter::try_new(Vec::new(), &rows.schema()).unwrap();
    for part in [rows.slice(0, 2), rows.slice(2, 1)] {
        file.write(&part).unwrap();
        stream.write(&part).unwrap();
    }
    let (file, stream) = (file.into_inner().unwrap(), stream.into_inner().unwrap());
    [("parquet", parquet_file(rows)), ("arrow", file), ("arrow", stream)]
}

#[tokio::test]
async fn paths_name_files_folders_and_globs() {
    let folder = folder_with(&[
        ("b.csv", "1"),
        ("a 100% #1 北京.csv", "2"),
        ("a%20b.txt", "3"),
        ("x[1]/c[2].csv", "4"),
        ("x[1]/deep/d.csv", "5"),
        ("_SUCCESS", "6"),
        (".b.csv.crc", "7"),
        ("_temporary/e.csv", "8"),
    ]);
    let root = folder.path().display();
    for (path, expected) in [
        (format!("{root}"), "2 3 1 4 5"),
        (format!("file://{root}/a%20b.txt"), "3"),
        (format!("{root}/*.csv"), "2 1"),
        (format!("{root}/**/*.csv"), "2 1 4 5"),
        (format!("{root}/x[1]/c[2].csv"), "4"),
        (format!("{root}/x[1]/../x[1]/*.csv"), "4"),
        (format!("{root}/x*"), "4 5"),
        (format!("{root}/{{b,z}}.csv"), "1"),
        (format!("{root}/_SUCCESS"), "6"),
    ] {
        assert_eq!(rows(&table(&path, "csv", &[("n", Int)])).await.join(" "), expected, "{path}");
    }
    fs::write(folder.path().join("orders#1"), "9").unwrap();
    for (path, words) in [
        (format!("{root}/none.csv"), "none.csv does not exist"),
        (format!("{root}/*.json"), "no file matches"),
        (format!("{root}"), "orders#1 = rename it"),
        ("hdfs://cluster/orders".into(), "hdfs:// paths are not supported"),
    ] {
        assert_says(failure(&table(path, "csv", &[("n", Int)])).await, words);
    }
}

#[tokio::test]
async fn folders_give_columns() {
    let folder = folder_with(&[
        ("day=2026-01-02/city=a%2Fb/1.csv", "1"),
        ("day=2026-01-03/city=__HIVE_DEFAULT_PARTITION__/1.csv", "2"),
        ("day=2026-01-04/city=Oslo/1.csv", "2026-01-04,3,Oslo"),
    ]);
    let columns = [("day", Date), ("n", Int), ("city", STRING)];
    let mut orders = table(&folder, "csv", &columns);
    assert_eq!(rows(&orders).await, ["2026-01-02|1|a/b", "2026-01-03|2|NULL", "2026-01-04|3|Oslo"]);
    orders.columns[0].sql_type = Int;
    assert_says(failure(&orders).await, "1.csv: column `day`: '2026-01-02' cannot be read as INT");

    let mut one_day = table(folder.path().join("day=2026-01-02"), "csv", &columns);
    one_day.partition_keys = vec!["day".into()];
    assert_eq!(rows(&one_day).await, ["2026-01-02|1|a/b"]);
    one_day.partition_keys = vec!["n".into()];
    assert_says(failure(&one_day).await, "is in no folder `n=…`");
}

#[tokio::test]
async fn nothing_is_opened_until_it_is_polled() {
    let folder = folder_with(&[("a.csv", "1")]);
    let table = table(&folder, "csv", &[("n", Int)]);
    let pieces = partitions(&table, &whole(&table)).await.unwrap()[0].read();
    fs::write(folder.path().join("a.csv"), "2").unwrap();
    let batches: Vec<_> = pieces.try_flatten().try_collect().await.unwrap();
    assert_eq!(lines(&batches[0].rows), ["2"]);
}

#[tokio::test]
async fn text_may_be_compressed_or_utf16() {
    let text = "\u{FEFF}n,city\r\n1,北京\r\n";
    let mut files = vec![("utf16.csv", text.encode_utf16().flat_map(u16::to_le_bytes).collect())];
    for (name, codec) in [
        ("a.csv.gz", FileCompressionType::GZIP),
        ("a.csv.zst", FileCompressionType::ZSTD),
        ("a.csv.bz2", FileCompressionType::BZIP2),
        ("a.csv.xz", FileCompressionType::XZ),
    ] {
        let packed = codec.convert_to_compress_stream(stream::iter([Ok(text.into())]).boxed());
        files.push((name, packed.unwrap().try_collect::<Vec<_>>().await.unwrap().concat()));
    }
    let columns = [("n", Int), ("city", STRING)];
    assert_eq!(rows(&table(folder_with(&files).path(), "csv", &columns)).await, ["1|北京"; 5]);
    for (name, bytes) in &files[1..] {
        let folder = folder_with(&[(name, &bytes[..bytes.len() - 3])]);
        assert_says(failure(&table(&folder, "csv", &columns)).await, &format!("{name} is cut off"));
    }
}

#[tokio::test]
async fn lines_are_counted_across_blocks() {
    // Each row takes two lines, and the text several blocks.
    let note = format!("\"{}\r\n\"", "x".repeat(1000));
    let body: String = (0..3000).map(|n| format!("{n},{note}\r\n")).collect();
    let text = format!("n,note\r\n{body},last\r\n");
    let folder = folder_with(&[("a.csv", &text)]);
    let mut table = table(&folder, "csv", &[("n", Int), ("note", STRING)]);

    let batches = decode(&table, &whole(&table)).await.unwrap();
    assert!(batches.len() > 2);
    assert_eq!(batches.iter().map(|batch| batch.rows.num_rows()).sum::<usize>(), 3001);
    assert_eq!(batches.iter().map(|batch| batch.stored_bytes).sum::<u64>(), text.len() as u64);
    let file = &partitions(&table, &whole(&table)).await.unwrap()[0];
    assert!(file.locate(0).await.ends_with("a.csv, line 2"));
    assert!(file.locate(2500).await.ends_with("a.csv, line 5002"));
    table.columns[0].nullable = false;
    assert_says(failure(&table).await, "a.csv, line 6002: column `n`: it is declared NOT NULL");
}

#[tokio::test]
async fn an_endless_record_is_refused() {
    let folder = folder_with(&[("a.json", format!("{{}}\n{}", "x".repeat(18 << 20)))]);
    let error = failure(&table(&folder, "json", &[("n", Int)])).await;
    assert_says(error, "a.json, line 2: a record is longer than 16 MiB");
}

#[tokio::test]
async fn typed_columns_match_by_name() {
    for (format, bytes) in typed_files(&cities(["Oslo", "Bern", "Oslo"])) {
        let folder = folder_with(&[("a", bytes)]);
        let mut table = table(&folder, format, &[("n", BigInt), ("city", STRING)]);
        assert_eq!(rows(&table).await, ["1|Oslo", "NULL|Bern", "300|Oslo"]);

        let count_only = Scan::new(Vec::new(), Arc::new(Schema::empty()), 1024);
        let batches = decode(&table, &count_only).await.unwrap();
        assert_eq!(batches.iter().map(|batch| batch.rows.num_rows()).collect::<Vec<_>>(), [2, 1]);

        table.columns[0].sql_type = TinyInt;
        assert_says(failure(&table).await, "a, row 3: column `n`: '300' cannot be read as TINYINT");
        table.columns[0].nullable = false;
        assert_says(failure(&table).await, "a, row 2: column `n`: it is declared NOT NULL");
    }
}

#[tokio::test]
async fn a_column_may_be_missing_from_some_files_but_not_all() {
    let old = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![7])) as ArrayRef)]);
    let new = parquet_file(&cities(["a", "b", "c"]));
    let folder = folder_with(&[("1", parquet_file(&old.unwrap())), ("2", new)]);
    let mut table = table(&folder, "parquet", &[("n", Int), ("city", STRING)]);
    assert_eq!(rows(&table).await, ["7|NULL", "1|a", "NULL|b", "300|c"]);
    table.columns[1].name = "town".into();
    assert_says(failure(&table).await, "has no column `town`, nor has any other file");
}

#[tokio::test]
async fn parquet_gives_dictionaries() {
    let folder = folder_with(&[("zone=eu/a", parquet_file(&cities(["Oslo", "Bern", "Oslo"])))]);
    let names = ["extra", "City", "zone"];
    let table = table(&folder, "parquet", &names.map(|name| (name, STRING)));
    let field = |name| Field::new_dictionary(name, DataType::Int32, DataType::Utf8, true);
    let scan = Scan::new(vec![0, 1, 2], Arc::new(Schema::new(names.map(field).to_vec())), 1024);
    let batches = decode(&table, &scan).await.unwrap();
    assert_eq!(lines(&batches[0].rows), ["x|Oslo|eu", "x|Bern|eu"]);
}

#[tokio::test]
async fn decimals_of_a_few_bytes_read_alike_with_a_dictionary_with_none_and_with_one_that_fills() {
    for (width, digits) in [(1, 2), (3, 6), (5, 10), (8, 18), (9, 20)] {
        let largest = 10_i128.pow(digits) - 1;
        let values = [largest, -largest, 0, -1, 1, largest];
        let stored = values.map(|value| value.to_be_bytes()[16 - width..].to_vec().into());
        let mut expected = values.map(|value| value.to_string()).to_vec();
        expected.insert(1, "NULL".to_owned());
        for (has_dictionary, dictionary_bytes) in [(true, 1000), (false, 1000), (true, 2)] {
            let schema = format!(
                "message m {{ optional fixed_len_byte_array({width}) d (DECIMAL({digits}, 0)); }}"
            );
            let properties = WriterProperties::builder()
                .set_writer_version(WriterVersion::PARQUET_2_0)
                .set_encoding(::parquet::basic::Encoding::PLAIN)
                .set_dictionary_enabled(has_dictionary)
                .set_dictionary_page_size_limit(dictionary_bytes)
                .set_write_batch_size(1);
            let (schema, properties) = (parse_message_type(&schema).unwrap(), properties.build());
            let mut writer =
                SerializedFileWriter::new(Vec::new(), schema.into(), properties.into()).unwrap();
            let mut group = writer.next_row_group().unwrap();
            let mut column = group.next_column().unwrap().unwrap();
            let levels = Some(&[1, 0, 1, 1, 1, 1, 1][..]);
            column.typed::<FixedLenByteArrayType>().write_batch(&stored, levels, None).unwrap();
            column.close().unwrap();
            group.close().unwrap();
            let folder = folder_with(&[("a.parquet", writer.into_inner().unwrap())]);
            let described =
                describe(folder.path().to_str().unwrap(), &Options::default(), &[]).await.unwrap();
            assert_eq!(
                rows(&described).await,
                expected,
                "{width}, {has_dictionary}, {dictionary_bytes}"
            );
        }
    }
}

#[tokio::test]
async fn any_columns_of_an_arrow_file_are_read_without_the_others() {
    let numbers = Int64Array::from(vec![Some(1), None, Some(3)]);
    let texts = ["a", "b", "longer than twelve bytes"];
    let lists = ListArray::from_iter_primitive::<Int8Type, _, _>([None, Some([Some(1)]), None]);
    let columns: [(_, ArrayRef); 6] = [
        ("nothing", Arc::new(NullArray::new(3))),
        ("view", Arc::new(StringViewArray::from(texts.to_vec()))),
        ("list", Arc::new(lists)),
        ("text", Arc::new(StringArray::from(texts.to_vec()))),
        ("city", Arc::clone(cities(texts).column(1))),
        ("n", Arc::new(numbers)),
    ];
    for (format, bytes) in typed_files(&RecordBatch::try_from_iter(columns).unwrap()) {
        let folder = folder_with(&[("a", bytes)]);
        for name in ["view", "text", "city"] {
            let table = table(&folder, format, &[("n", BigInt), (name, STRING)]);
            assert_eq!(rows(&table).await, ["1|a", "NULL|b", "3|longer than twelve bytes"]);
        }
    }
}

#[tokio::test]
async fn int96_spans_all_years() {
    let schema = Arc::new(parse_message_type("message m { required int96 ts; }").unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let last_nano: u64 = 86_400_000_000_000 - 1;
    let values = [(2_440_587, last_nano), (1_721_426, 0), (5_373_484, last_nano)]
        .map(|(day, nanos)| Int96::from(vec![nanos as u32, (nanos >> 32) as u32, day]));
    column.typed::<Int96Type>().write_batch(&values, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let folder = folder_with(&[("a.parquet", writer.into_inner().unwrap())]);

    assert_eq!(
        rows(&table(&folder, "parquet", &[("ts", Timestamp(3))])).await,
        ["1969-12-31 23:59:59.999", "0001-01-01 00:00:00.000", "9999-12-31 23:59:59.999"]
    );
    let error = failure(&table(&folder, "parquet", &[("ts", Timestamp(9))])).await;
    assert_says(error, "row 2: column `ts`: '0001-01-01 00:00:00.000000' cannot be read");
    let described =
        describe(folder.path().to_str().unwrap(), &Options::default(), &[]).await.unwrap();
    // No type holds both the years and the nanoseconds.
    assert_says(failure(&described).await, "'0001-01-01 00:00:00.000000' cannot be read");
}

#[tokio::test]
async fn damage_to_a_byte_gives_rows_or_names_the_file() {
    for (format, bytes) in typed_files(&cities(["Oslo", "Bern", "Oslo"])) {
        let folder = folder_with(&[("damaged", &bytes[..bytes.len() - 9])]);
        let table = table(&folder, format, &[("n", BigInt), ("City", STRING)]);
        assert_says(failure(&table).await, "damaged is cut off");
        let (source, state) = (source(table.clone()).unwrap(), SessionContext::new().state());
        for position in (0..bytes.len()).step_by(5) {
            let mut bytes = bytes.clone();
            bytes[position] ^= 0x7F;
            fs::write(folder.path().join("damaged"), bytes).unwrap();
            let file = &source.splits(&whole(&table), &state).await.unwrap()[0];
            if let Err(error) = file.read().try_flatten().try_collect::<Vec<_>>().await {
                assert_says(error.into(), "damaged");
            }
        }
    }
}

#[tokio::test]
async fn a_path_describes_itself() {
    let json = r#"{"p":{"x":1.5},"n":1,"t":"2026-01-01T00:00:00Z","z":null}"#;
    let csv =
        "Orders\n;id;zip;paid;amount;at\n0;1;007;true;2.0;2026-01-01 00:00:00.0001\n1;2;;;;\n";
    let folder = folder_with(&[
        ("json/day=2026-01-02/hour=5/0.jsonl", ""),
        ("json/day=2026-01-02/hour=5/a.jsonl", json),
        ("a.CSV", csv),
        ("headless.csv", "1,Oslo\n2,Bern\n"),
        ("groups.tsv", "Order\t\tMoney\nid\tcity\tamount\n1\tOslo\t2.5\n"),
        ("notes.txt", ""),
    ]);
    let describe = async |name| {
        describe(folder.path().join(name).to_str().unwrap(), &Options::default(), &[]).await
    };
    let columns = |table: &TableSpec| {
        let columns = table.columns.iter().map(|of| format!("{} {}", of.name, of.sql_type));
        columns.collect::<Vec<_>>().join(", ")
    };
    let json = describe("json").await.unwrap();
    assert_eq!(
        columns(&json),
        "p ROW<`x` DOUBLE>, n BIGINT, t TIMESTAMP_LTZ(3), z STRING, day DATE, hour BIGINT"
    );
    assert_eq!(rows(&json).await, ["(1.5)|1|2026-01-01 00:00:00.000|NULL|2026-01-02|5"]);
    let csv = describe("a.CSV").await.unwrap();
    assert_eq!(
        columns(&csv),
        "id BIGINT, zip STRING, paid BOOLEAN, amount DOUBLE, at TIMESTAMP(6)"
    );
    assert_eq!(
        rows(&csv).await,
        ["1|007|true|2.0|2026-01-01 00:00:00.000100", "2|NULL|NULL|NULL|NULL"]
    );

    let groups = describe("groups.tsv").await.unwrap();
    assert_eq!(columns(&groups), "id BIGINT, city STRING, amount DOUBLE");
    assert_eq!(rows(&groups).await, ["1|Oslo|2.5"]);

    assert_says(describe("headless.csv").await.unwrap_err(), "there is no header");
    assert_says(describe("notes.txt").await.unwrap_err(), "does not tell its format");
}
