//! A quoted path never changes a value: its type widens, or the query stops with the cause.

use std::sync::Arc;

use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use windrow::arrow::array::{ArrayRef, Decimal128Array, Float64Array, Int32Array, Int64Array};

use super::{Folder, parquet};

#[test]
fn a_later_file_widens_the_types() {
    let folder = Folder::with(&[
        ("in/1.csv", "zip,price,at\n94110,2,2026-01-01 00:00:00\n"),
        ("in/2.csv", "zip,price,at\n01220,2.349,2026-01-01 00:00:00.123456\n"),
    ]);
    assert_eq!(
        folder.rows("SELECT * FROM 'in'"),
        "94110,2.0,2026-01-01 00:00:00.000000 01220,2.349,2026-01-01 00:00:00.123456"
    );
}

#[test]
fn stored_types_widen_too() {
    let cents = |value, scale| {
        Arc::new(Decimal128Array::from(vec![value]).with_precision_and_scale(5, scale).unwrap())
    };
    let folder = Folder::with(&[]);
    let small: ArrayRef = Arc::new(Int32Array::from(vec![1]));
    folder.write("in/1.parquet", parquet(vec![("n", small), ("price", cents(15, 1))], None));
    let large = Arc::new(Int64Array::from(vec![(1 << 53) + 1]));
    folder.write("in/2.parquet", parquet(vec![("PRICE", cents(2349, 3)), ("n", large)], None));
    assert_eq!(folder.rows("SELECT * FROM 'in'"), "1,1.500 9007199254740993,2.349");

    folder
        .write("in/3.parquet", parquet(vec![("n", Arc::new(Float64Array::from(vec![0.5])))], None));
    folder.refuses("SELECT n FROM 'in'", &["2.parquet", "9007199254740993"]);
    assert_eq!(folder.rows("SELECT COUNT(price), COUNT(*) FROM 'in'"), "2,3");
}

#[test]
fn a_value_beyond_the_sample_is_never_changed() {
    let usual = "94110,2026-01-01 00:00:00,7\n".repeat(60_000);
    let text = format!("zip,t,n\n{usual}01220,2026-01-01 00:00:00.123456,2.5\n");
    let folder = Folder::with(&[("a.csv", &text)]);
    for (column, value) in [("zip", "01220"), ("t", ".123456"), ("n", "2.5")] {
        folder.refuses(&format!("SELECT MAX({column}) FROM 'a.csv'"), &["line 60002", value]);
    }
    assert_eq!(folder.rows("SELECT COUNT(*) FROM 'a.csv'"), "60001");
}

#[test]
fn columns_go_by_name_across_files() {
    let folder = Folder::with(&[
        ("csv/1.csv", "id,city\n1,Oslo\n"),
        ("csv/2.csv", "Amount,ID\n5,2\n"),
        ("json/1.json", r#"{"id": 1, "to": {"city": "Oslo"}}"#),
        ("json/2.json", r#"{"to": {"zip": 7, "city": "Rome"}, "id": 2}"#),
    ]);
    assert_eq!(folder.rows("SELECT id, city, Amount FROM 'csv'"), "1,Oslo, 2,,5");
    assert_eq!(folder.rows("SELECT id, j.`to`.city, j.`to`.zip FROM 'json' j"), "1,Oslo, 2,Rome,7");
}

#[test]
fn long_numbers_keep_their_digits() {
    let text = r#"{"id": 12345678901234567890, "x": 0.12345678901234567891}
                  {"id": 12345678901234567891, "x": 1}"#;
    assert_eq!(
        Folder::with(&[("a.json", text)]).rows("SELECT * FROM 'a.json'"),
        "12345678901234567890,0.12345678901234567891 12345678901234567891,1.00000000000000000000"
    );
}

#[test]
fn an_object_with_ids_for_keys_is_a_map() {
    let line = |n| format!("{{\"scores\": {{\"user{n}\": {n}}}}}\n");
    let folder = Folder::with(&[("a.json", &String::from_iter((0..3000).map(line)))]);
    let sql = "SELECT TYPEOF(scores), scores['user2999'] FROM 'a.json' ORDER BY 2 DESC LIMIT 1";
    assert_eq!(folder.rows(sql), "\"MAP<STRING, BIGINT>\",2999");
}

#[test]
fn int96_keeps_its_nanoseconds() {
    let file = |nanos_by_group: &[u32]| {
        let schema = Arc::new(parse_message_type("message hive { required int96 t; }").unwrap());
        let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
        for nanos in nanos_by_group {
            let mut group = writer.next_row_group().unwrap();
            let mut column = group.next_column().unwrap().unwrap();
            let value = Int96::from(vec![*nanos, 0, 2_440_588]);
            column.typed::<Int96Type>().write_batch(&[value], None, None).unwrap();
            column.close().unwrap();
            group.close().unwrap();
        }
        writer.into_inner().unwrap()
    };
    let folder = Folder::with(&[]);
    folder.write("first.parquet", file(&[1001]));
    assert_eq!(folder.rows("SELECT * FROM 'first.parquet'"), "1970-01-01 00:00:00.000001001");
    folder.write("later.parquet", file(&[1000, 1001]));
    folder.refuses("SELECT * FROM 'later.parquet'", &["`t` has nanoseconds", "TIMESTAMP(9)"]);
}

#[test]
fn a_file_that_contradicts_itself_is_refused_where_that_matters() {
    let long = Decimal128Array::from(vec![100, -11_697]).with_precision_and_scale(3, 2).unwrap();
    let numbers = || Arc::new(Int32Array::from(vec![1, 2])) as ArrayRef;
    let columns =
        vec![("id", numbers()), ("n", numbers()), ("n", numbers()), ("x", Arc::new(long))];
    let folder = Folder::with(&[]);
    folder.write("a.parquet", parquet(columns, None));
    assert_eq!(folder.rows("SELECT id FROM 'a.parquet'"), "1 2");
    folder.refuses("SELECT n FROM 'a.parquet'", &["`n`: more than one has that name"]);
    folder.refuses("SELECT x FROM 'a.parquet'", &["row 2", "-116.97 has more than the 3 digits"]);
}

#[test]
fn a_key_beyond_the_sample_is_never_left_out() {
    let flat = "{\"id\": 1, \"city\": \"Oslo\"}\n".repeat(45_000) + r#"{"id": 2, "late": 3}"#;
    let nested = "{\"id\": 1, \"to\": [{\"zip\": 7}]}\n".repeat(40_000)
        + r#"{"id": 2, "none": null, "to": [{"zip": 8, "street": "x"}]}"#;
    let folder = Folder::with(&[("flat.json", &flat), ("nested.json", &nested)]);
    folder.refuses("SELECT * FROM 'flat.json' WHERE id = 2", &["line 45001", "'late' is new"]);
    assert_eq!(folder.rows("SELECT id, city FROM 'flat.json' WHERE id = 2"), "2,");
    assert_eq!(folder.rows("SELECT MAX(id) FROM (SELECT * FROM 'flat.json')"), "2");

    for items in ["*", "`to`"] {
        let select = format!("SELECT {items} FROM 'nested.json' WHERE id = 2");
        folder.refuses(&select, &["line 40001", "'street' is new"]);
    }
    assert_eq!(folder.rows("SELECT id, `to`[1].zip FROM 'nested.json' WHERE id = 2"), "2,8");
}

#[test]
fn a_repeated_name_blocks_only_its_own_column() {
    let folder = Folder::with(&[("a.csv", "id,note,city,note\n1,a,Oslo,b\n")]);
    assert_eq!(folder.rows("SELECT id + 1, city FROM 'a.csv'"), "2,Oslo");
    folder.refuses("SELECT note FROM 'a.csv'", &["more than one `note`"]);
}
