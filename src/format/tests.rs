use std::sync::Arc;

use arrow::array::{
    ArrayRef, Decimal128Array, Float64Array, Int64Array, LargeListArray, ListArray, NullArray,
    StringArray, StringViewArray, TimestampMillisecondArray, TimestampNanosecondArray,
    TimestampSecondArray,
};
use arrow::datatypes::{DataType, Field, Fields, Int32Type, TimeUnit};
use proptest::prelude::*;
use rust_decimal::{Decimal, RoundingStrategy};

use super::convert::{Converter, StoredAs};
use super::*;
use crate::error::Error;
use crate::types::SqlType::{self, *};

const STRING: SqlType = SqlType::STRING;
const MONEY: SqlType = SqlType::Decimal { precision: 5, scale: 2 };

fn format(name: &str, pairs: &[(&str, &str)]) -> Result<TextFormat> {
    let mut options = Options::default();
    for (key, value) in pairs {
        options.insert(&format!("{name}.{key}"), value, None);
    }
    let format = TextFormat::from_options(name, &mut options)?.unwrap();
    options.finish(name).map(|()| format)
}

fn shown(array: &dyn arrow::array::Array) -> Vec<String> {
    text::render(array).unwrap().iter().map(|text| text.unwrap_or("NULL").to_owned()).collect()
}

fn message(error: &Error) -> String {
    [&[error.to_string()], error.help()].concat().join(" = ")
}

/// The rows as `a|b`, then the counts if there are any; or the line and the error.
fn decode(format: &TextFormat, columns: &[(&str, SqlType)], text: impl AsRef<[u8]>) -> String {
    let fields: Fields =
        columns.iter().map(|(n, of)| Field::new(*n, of.to_arrow(), true)).collect();
    let block = [text.as_ref(), b"\n"].concat();
    let opened = match format {
        TextFormat::Json(format) => Ok((Decoder::Json(format.decoder(&[], [&fields; 3])), 0)),
        TextFormat::Cdc(_) => unreachable!("the CDC formats have tests of their own"),
        TextFormat::Csv(format) => {
            format.decoder(&block, &fields, &fields).map(|(it, at)| (Decoder::Csv(it), at))
        }
    };
    let rows = opened.and_then(|(decoder, start)| {
        decoder.decode(&block[start..]).map_err(|f| Fault { offset: start + f.offset, ..f })
    });
    match rows {
        Ok(rows) => {
            let columns: Vec<_> = rows.columns.iter().map(|column| shown(column)).collect();
            let row = |at: usize| columns.iter().map(|of| &*of[at]).collect::<Vec<_>>().join("|");
            let mut lines: Vec<_> = (0..rows.offsets.len()).map(row).collect();
            if rows.rejected.len() as u64 + rows.nulled > 0 {
                lines.push(format!("rejected {}, nulled {}", rows.rejected.len(), rows.nulled));
            }
            lines.join("\n")
        }
        Err(Fault { offset, error }) => {
            format!("line {}: {}", count_line_breaks(&block[..offset]) + 1, message(&error))
        }
    }
}

fn convert(array: impl arrow::array::Array + 'static, stored_as: StoredAs, to: &SqlType) -> String {
    let array: ArrayRef = Arc::new(array);
    match Converter::new(stored_as).convert(&array, &to.to_arrow()) {
        Ok(column) => {
            assert_eq!(*column.data_type(), to.to_arrow());
            shown(&column).join("|")
        }
        Err(misfit) => format!("{:?}: {}", { misfit.row }, misfit.within("c").into_error()),
    }
}

#[track_caller]
fn assert_has(found: impl AsRef<str>, part: &str) {
    assert!(found.as_ref().contains(part), "`{part}` is not in: {}", found.as_ref());
}

#[test]
fn text_reads_as_its_value() {
    for (text, of, value) in [
        (" 7 ", Int, "7"),
        ("+1e2", Int, "100"),
        ("12.0", TinyInt, "12"),
        ("-9223372036854775808", BigInt, "-9223372036854775808"),
        (" 1.005 ", MONEY, "1.01"),
        ("-1.005", MONEY, "-1.01"),
        (".5e-2", MONEY, "0.01"),
        ("5e-4", MONEY, "0.00"),
        ("0e999999999", MONEY, "0.00"),
        ("0000000000000000000000000000000000000000001.5", MONEY, "1.50"),
        ("-Infinity", Double, "-Infinity"),
        ("NaN", Float, "NaN"),
        ("1e21", Double, "1.0E21"),
        (" TRUE ", Boolean, "true"),
        ("2026-1-2", Date, "2026-01-02"),
        ("2026-01-02 00:00:00", Date, "2026-01-02"),
        ("12:34", Time(3), "12:34:00.000"),
        ("2026/1/7 5:00", Timestamp(3), "2026-01-07 05:00:00.000"),
        ("1969-12-31T23:59:59.9999Z", Timestamp(3), "1969-12-31 23:59:59.999"),
        ("0001-01-01 00:00:00", Timestamp(6), "0001-01-01 00:00:00.000000"),
        ("2026-01-01T00:00:00+05:30", TimestampLtz(0), "2025-12-31 18:30:00"),
        ("2026-01-01 00:00:00 -0100", TimestampLtz(0), "2026-01-01 01:00:00"),
        ("aGk=", Varbinary(9), "x'6869'"),
    ] {
        assert_eq!(convert(StringArray::from(vec![text]), StoredAs::Text, &of), value, "{text}");
    }
}

#[test]
fn doubtful_text_is_refused_with_its_cause() {
    for (text, of, cause) in [
        ("far", Int, "Some(0): column `c`: 'far' cannot be read as INT"),
        ("1.9", Int, "fraction"),
        ("12.000", Int, "thousands or decimals"),
        ("1,234", BigInt, "thousands or decimals"),
        ("12,5", Double, "thousands or decimals"),
        ("128", TinyInt, "out of range"),
        ("9223372036854775808", BigInt, "out of range"),
        ("999.995", MONEY, "out of range"),
        ("1e999999999", MONEY, "out of range"),
        ("1e39", Float, "out of range"),
        (".", MONEY, "cannot be read"),
        ("yes", Boolean, "neither true nor false"),
        ("01/02/2026", Date, "year must come first"),
        ("01.02.2026", Date, "year must come first"),
        ("2026-02-30", Date, "no such date"),
        ("2026-01-01 24:00:00", Timestamp(3), "no such date"),
        ("2026-01-01 05:00:00 PM", Timestamp(3), "cannot be read"),
        ("1775002944478", Timestamp(3), "does not tell its unit"),
        ("2026-01-01T00:00:00+08:00", Timestamp(3), "has a zone offset"),
        ("2026-01-01 00:00:00", TimestampLtz(3), "has no zone"),
        ("9999-12-31 00:00:00", Timestamp(9), "out of range"),
    ] {
        assert_has(convert(StringArray::from(vec![text]), StoredAs::Text, &of), cause);
    }
}

#[test]
fn stored_values_keep_their_meaning_or_are_refused() {
    let typed = |array: ArrayRef, to: SqlType| convert(array, StoredAs::Typed, &to);
    let nanos = TimestampNanosecondArray::from(vec![-1, 1_999_999]).with_timezone("Asia/Shanghai");
    assert_eq!(
        typed(Arc::new(nanos), Timestamp(3)),
        "1969-12-31 23:59:59.999|1970-01-01 00:00:00.001"
    );
    assert_eq!(
        typed(Arc::new(TimestampSecondArray::from(vec![0, 253402300799])), Timestamp(9)),
        "Some(1): column `c`: '9999-12-31 23:59:59' cannot be read as TIMESTAMP(9): it is out of range"
    );
    let longs: ArrayRef = Arc::new(Int64Array::from(vec![None, Some(1 << 31)]));
    assert_has(
        typed(longs.clone(), Int),
        "Some(1): column `c`: '2147483648' cannot be read as INT",
    );
    assert_has(typed(longs.clone(), MONEY), "out of range");
    assert_has(typed(longs, Timestamp(3)), "None: column `c`: it is stored as BIGINT");

    let doubles = |values: &[f64]| Arc::new(Float64Array::from(values.to_vec()));
    assert_eq!(typed(doubles(&[1.005, -2.0]), MONEY), "1.01|-2.00");
    assert_eq!(typed(doubles(&[3.0, 1e10]), BigInt), "3|10000000000");
    assert_has(typed(doubles(&[3.0, 3.5]), Int), "Some(1): column `c`: '3.5'");
    assert_has(typed(doubles(&[f64::NAN]), MONEY), "'NaN' cannot be read");
    assert_has(typed(doubles(&[1e300]), Float), "out of range");

    let thousandths = |values: &[i128]| {
        Arc::new(Decimal128Array::from(values.to_vec()).with_precision_and_scale(20, 3).unwrap())
    };
    assert_eq!(typed(thousandths(&[1005, -1005]), MONEY), "1.01|-1.01");
    assert_eq!(typed(thousandths(&[12_000]), Int), "12");
    assert_has(typed(thousandths(&[999_995]), MONEY), "'999.995' cannot be read");

    let lists = [Some(vec![Some(1)]), Some(vec![]), None, Some(vec![Some(300), None])];
    let lists = Arc::new(LargeListArray::from_iter_primitive::<Int32Type, _, _>(lists));
    assert_eq!(typed(lists.clone(), Array(BigInt.into())), "[1]|[]|NULL|[300, NULL]");
    assert_has(typed(lists, Array(TinyInt.into())), "Some(3): column `c`: '300'");
}

#[test]
fn a_column_of_the_declared_type_is_not_copied() {
    let column: ArrayRef = Arc::new(Int64Array::from(vec![1]));
    let converted = Converter::new(StoredAs::Typed).convert(&column, &DataType::Int64).unwrap();
    assert!(Arc::ptr_eq(&column, &converted));
}

#[test]
fn json_gives_strings_of_anything_and_rows_of_arrays() {
    let json = format("json", &[]).unwrap();
    let text = r#"{"s":1.50,"n":"7"}
        {"s":{"a": [1, 2.50, "x\u00e9 y", true]},"other":{}}

        [{"s":true},{"n":1,"n":2}]"#;
    assert_eq!(
        decode(&json, &[("s", STRING), ("n", Int)], text),
        "1.50|7\n{\"a\":[1,2.5,\"xé y\",true]}|NULL\ntrue|NULL\nNULL|2"
    );
    assert_eq!(decode(&json, &[], "{}\n{\"a\":1}"), "\n");
}

#[test]
fn bad_json_is_placed() {
    let json = format("json", &[]).unwrap();
    let point = Row(vec![("x".into(), Int), ("tags".into(), Array(Int.into()))]);
    let fault =
        |line: &[u8]| decode(&json, &[("p", point.clone())], [b"{}\r\n\r\n", line].concat());
    assert_eq!(
        fault(br#"{"p":{"tags":[1,"far"]}}"#),
        "line 3: column `p.tags`: 'far' cannot be read as INT: it is not a plain number"
    );
    assert_has(
        fault(br#"{"p":{"tags":5}}"#),
        "line 3: column `p.tags`: '5' cannot be read as ARRAY",
    );
    assert_has(fault(b"{\n\"p\":null}"), "line 3: the JSON in '{' is cut short");
    assert_has(fault(b"{}{}"), "line 3: '{}{}' is not valid JSON");
    assert_has(fault(b"null"), "line 3: 'null' is not a JSON object");
    assert_has(fault(b"{\"a\":\"\xE9\"}"), "is not UTF-8");
    let deep = format!("{{\"p\":{}{}}}", "[".repeat(200_000), "]".repeat(200_000));
    assert_has(fault(deep.as_bytes()), "line 3: values are nested more than 1000 deep");

    let strict = format("json", &[("fail-on-missing-field", "true")]).unwrap();
    assert_has(
        decode(&strict, &[("a", Int)], "{\"a\":null}\n{}"),
        "line 2: column `a`: it is missing",
    );
}

#[test]
fn ignored_json_errors_are_counted() {
    let json = format("json", &[("ignore-parse-errors", "true")]).unwrap();
    let columns = [("n", Int), ("m", Map(STRING.into(), Int.into()))];
    let text = r#"{"n":1,"m":{"a":"x","b":2}}
        {"n":2,
        retrying
        {"n":[],"m":7}
        {"n":"\ud800"}
        {"n":4,}"#;
    assert_eq!(
        decode(&json, &columns, text),
        "1|{a=NULL, b=2}\nNULL|NULL\nNULL|NULL\n4|NULL\nrejected 2, nulled 4"
    );
}

#[test]
fn nested_json_is_read_by_its_declared_shape() {
    let json = format("json", &[("ignore-parse-errors", "true")]).unwrap();
    let point = Row(vec![("x".into(), Int), ("tags".into(), Array(STRING.into()))]);
    let columns = [("p", Array(point.into())), ("m", Map(STRING.into(), STRING.into()))];
    for (line, rows) in [
        (
            r#"{"p":[{"tags":["a",1,null]},null,{"x":2}]}"#,
            "[(NULL, [a, 1, NULL]), NULL, (2, NULL)]|NULL",
        ),
        (r#"{"p":7,"\u0070":[],"m":{"k\n":{"a": 1e2}}}"#, "[]|{k\n={\"a\":100.0}}"),
        (r#"{"m":{"a":"\ud840\udc00\ud83d\ude00\ud83d\u0041\udc00"}}"#, "NULL|{a=𠀀😀?A?}"),
        (r#"{"p":[{"x":1},],}"#, "[(1, NULL)]|NULL"),
        (r#"{"p":[]},"#, "[]|NULL"),
        (r#"{"p":[]} tail"#, "[]|NULL\nrejected 1, nulled 0"),
        (r#"[{"p":[{"x":1},5]},5]"#, "rejected 1, nulled 0"),
        (r#"{"p":[{"x":1},5],}"#, "rejected 1, nulled 0"),
    ] {
        assert_eq!(decode(&json, &columns, line), rows, "{line}");
    }
    let after_rejection =
        "[{\"p\":[{\"tags\":[\"a\"]}],\"m\":{\"a\":1}},5]\n{\"p\":[{\"tags\":[\"b\"]}],\"m\":{}}";
    assert_eq!(decode(&json, &columns, after_rejection), "[(NULL, [b])]|{}\nrejected 1, nulled 0");
}

fn orders() -> [(&'static str, SqlType); 3] {
    [("order_id", Int), ("city", STRING), ("amount", MONEY)]
}

#[test]
fn csv_as_people_save_it_gives_the_same_rows() {
    let csv = format("csv", &[]).unwrap();
    for text in [
        "1,Oslo,2.5\n2,Bern,",
        "1,Oslo,2.5,\r2,Bern,,\r",
        "Order ID,CITY,Amount\r\n1,Oslo,2.5\r\n,,\r\n \r\n2,Bern,\r\n",
        "Orders,,\nExported,today,\n\norder_id,city,amount\n1,Oslo,2.5\n2,Bern,",
        ",amount,note,city,order_id\n0,2.5,\"a,\nb\",\"Oslo\",1\n1,,,Bern,2",
        "order_id, city, amount\n1, Oslo, 2.5\n2, Bern, ",
        "order_id,town,amount\n1,Oslo,2.5\n2,Bern,",
    ] {
        assert_eq!(decode(&csv, &orders(), text), "1|Oslo|2.50\n2|Bern|NULL", "{text}");
    }
}

#[test]
fn a_row_is_never_taken_for_a_title() {
    let csv = format("csv", &[]).unwrap();
    assert_eq!(decode(&csv, &[("word", STRING)], "a\nword\nb"), "a\nword\nb");
    assert_has(
        decode(&csv, &orders(), "1,Oslo,2\norder_id,city,amount"),
        "line 2: column `order_id`",
    );
}

#[test]
fn bad_csv_is_placed() {
    let csv = format("csv", &[]).unwrap();
    let fault = |text: &[u8]| decode(&csv, &orders(), text);
    assert_eq!(
        fault(b"1,\"Os\nlo\",1\n\n2,Bern,far\nx,Rome,1"),
        "line 4: column `amount`: 'far' cannot be read as DECIMAL(5, 2): it is not a plain number"
    );
    assert_eq!(fault(b"1,Oslo,1\n2,Bern"), "line 2: expected 3 fields, but found 2 in '2,Bern'");
    assert_has(fault(b"1,Oslo,1,5"), "line 1: expected 3 fields, but found 4");
    assert_has(fault(b"Orders\n1\tOslo\t1\n2\tBern\t1"), r"set 'csv.field-delimiter' = '\t'");
    assert_has(fault(b"1,Oslo,1\n2,Bern,\"1\n3,Rome,1"), "line 2: a quote in");
    assert_has(fault(b"1,Z\xFCrich,1"), "line 1: column `city`: 'Z\u{FFFD}rich' cannot be read");
    assert_has(fault(b"city,city,order_id,amount"), "more than one `city`");
}

#[test]
fn csv_options_are_honoured() {
    let read =
        |options: &[_], text: &str| decode(&format("csv", options).unwrap(), &orders(), text);
    assert_eq!(read(&[("field-delimiter", r"\u0001")], "1\x01a,b\x012"), "1|a,b|2.00");
    assert_eq!(read(&[("quote-character", "'")], "1,'a,''b',2"), "1|a,'b|2.00");
    assert_eq!(read(&[("disable-quote-character", "true")], "1,\"a,2"), "1|\"a|2.00");
    assert_eq!(read(&[("allow-comments", "true")], "# it's \"\n1,#a,2"), "1|#a|2.00");
    assert_eq!(read(&[("null-literal", r"\N")], "1,\\N,\\N\n2,,1"), "1|NULL|NULL\n2||1.00");
    assert_eq!(read(&[("null-literal", "")], "1,,1\n,,"), "1|NULL|1.00\nNULL|NULL|NULL");
    let escape = [("escape-character", r"\")];
    assert_eq!(read(&escape, r#"1,"a\"b\\",2"#), r#"1|a"b\|2.00"#);
    assert_eq!(read(&escape, r"1,a\,b\n,2"), "1|a,b\n|2.00");
    assert_has(read(&escape, r#"1,"a\",2"#), "never closed");
    assert_has(read(&[("allow-trailing-comma", "false")], "1,a,2,"), "but found 4");
    assert_eq!(
        read(&[("ignore-parse-errors", "true")], "x,a,1\n2,b\n3,c,1,extra"),
        "NULL|a|1.00\n2|b|NULL\nrejected 1, nulled 2"
    );

    let nested =
        [("a", Array(Int.into())), ("r", Row(vec![("n".into(), Int), ("s".into(), STRING)]))];
    let csv = format("csv", &[]).unwrap();
    assert_eq!(
        decode(&csv, &nested, "1;;3,1;x\n,;\n4,"),
        "[1, NULL, 3]|(1, x)\n[]|(NULL, )\n[4]|NULL"
    );
    assert_has(decode(&csv, &nested, "1,1;x;y"), "column `r`: '1;x;y' cannot be read as ROW");
}

#[test]
fn wrong_options_are_refused_by_name() {
    let refusal = |name, options: &[_]| message(&format(name, options).unwrap_err());
    assert_has(refusal("csv", &[("field-delimiter", "||")]), "must be one ASCII character");
    assert_has(refusal("csv", &[("field-delimeter", ";")]), "did you mean 'csv.field-delimiter'");
    assert_has(refusal("json", &[("timestamp-format.standard", "RFC")]), "'SQL' or 'ISO-8601'");
    let both = [("fail-on-missing-field", "true"), ("ignore-parse-errors", "true")];
    assert_has(refusal("json", &both), "cannot both be true");
}

#[test]
fn query_results_are_printed() {
    let lists = [Some(vec![Some(0)]), Some(vec![Some(1), None]), None];
    let instants = TimestampMillisecondArray::from(vec![Some(0), Some(-1), None]);
    let money = Decimal128Array::from(vec![0, 1050, -5]).with_precision_and_scale(5, 2).unwrap();
    let rows = RecordBatch::try_from_iter::<_, &str>([
        ("s\"", Arc::new(StringViewArray::from(vec!["", "a,\"\n", "北"])) as ArrayRef),
        ("d", Arc::new(money)),
        ("f", Arc::new(Float64Array::from(vec![0.0, 2.0, f64::NAN]))),
        ("t", Arc::new(instants.with_timezone("Asia/Shanghai"))),
        ("l", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
        ("n", Arc::new(NullArray::new(3))),
    ]);
    let rows = rows.unwrap().slice(1, 2);

    let mut out = Vec::new();
    json::write_lines(&rows, &mut out).unwrap();
    assert_eq!(
        String::from_utf8(out).unwrap(),
        r#"{"s\"":"a,\"\n","d":10.50,"f":2.0,"t":"1970-01-01 07:59:59.999","l":[1,null],"n":null}
{"s\"":"北","d":-0.05,"f":"NaN","t":null,"l":null,"n":null}
"#
    );
    let mut out = Vec::new();
    csv::write_rows(&rows, true, &mut out).unwrap();
    assert_eq!(
        String::from_utf8(out).unwrap(),
        r#""s""",d,f,t,l,n
"a,""
",10.50,2.0,1970-01-01 07:59:59.999,"[1, NULL]",
北,-0.05,NaN,,,
"#
    );
    assert!(text::render(&TimestampSecondArray::from(vec![i64::MAX])).is_err());
}

proptest! {
    #[test]
    fn decimals_round_as_the_reference_does(digits: i64, point in 0..20u32, scale in 0..10u32) {
        let number = Decimal::new(digits, point);
        let mut rounded = number.round_dp_with_strategy(scale, RoundingStrategy::MidpointAwayFromZero);
        rounded.rescale(scale);
        for text in [number.to_string(), format!("{digits}e-{point}")] {
            prop_assert_eq!(parse::decimal(&text, scale as i8, u128::MAX), Ok(rounded.mantissa()));
        }
    }

    #[test]
    fn timestamps_read_back(micros in -62_135_596_800_000_000..253_402_300_800_000_000i64) {
        let text = chrono::DateTime::from_timestamp_micros(micros).unwrap().naive_utc().to_string();
        let read = parse::timestamp(&text, TimeUnit::Millisecond, parse::Clock::Wall);
        prop_assert_eq!(read, Ok(micros.div_euclid(1000)));
    }

    #[test]
    fn csv_is_cut_only_between_records(text in "[a,\"\r\n# !]{0,30}", seen in 0..30usize, count in 2..5usize) {
        let options = [("allow-comments", "true"), ("ignore-parse-errors", "true"), ("escape-character", "!"), ("trim-spaces", "true")];
        let csv = format("csv", &options[..count]).unwrap();
        let columns = [("x", STRING), ("y", STRING)];
        let rows = |text: &str| {
            let rows = decode(&csv, &columns, text);
            let is_count = |line: &&str| line.is_empty() || line.starts_with("rejected");
            rows.split('\n').filter(|line| !is_count(line)).map(str::to_owned).collect::<Vec<_>>()
        };
        let (front, back) = text.split_at(csv.whole_records(&text.as_bytes()[..seen.min(text.len())]));
        let breaks = |text: &str| count_line_breaks(text.as_bytes());
        prop_assert_eq!(breaks(front) + breaks(back), breaks(&text));
        if !decode(&csv, &columns, &text).starts_with("line") {
            prop_assert_eq!([rows(front), rows(back)].concat(), rows(&text));
        }
    }
}

/// A sound record with some bytes changed, dropped or added.
fn damaged(sound: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), prop::sample::select(&b"\"\\,;:[]{}\r\n e-.09"[..])];
    prop::collection::vec((0..3_u8, 0..1000_usize, byte), 0..5).prop_map(move |changes| {
        let mut bytes = sound.as_bytes().to_vec();
        for (kind, at, byte) in changes {
            let at = at % bytes.len();
            match kind {
                0 => bytes[at] = byte,
                1 => drop(bytes.remove(at)),
                _ => bytes.insert(at, byte),
            }
        }
        bytes
    })
}

fn every_kind() -> [(&'static str, SqlType); 8] {
    let pair = Row(vec![("x".to_owned(), Boolean), ("y".to_owned(), Date)]);
    let (list, times) = (Array(Box::new(Double)), [Timestamp(9), TimestampLtz(3), Time(3)]);
    let [t, z, h] = times;
    [
        ("n", Int),
        ("m", MONEY),
        ("s", STRING),
        ("t", t),
        ("z", z),
        ("h", h),
        ("l", list),
        ("p", pair),
    ]
}

/// Strictly, records give rows or an error with its line. Leniently they give rows, unless the
/// fault is the whole file's.
fn check_damaged(name: &str, options: &[(&str, &str)], width: usize, records: &[Vec<u8>]) {
    let (text, columns) = (records.join(&b'\n'), &every_kind()[..width]);
    let strict = decode(&format(name, options).unwrap(), columns, &text);
    let options = [options, &[("ignore-parse-errors", "true")]].concat();
    let lenient = decode(&format(name, &options).unwrap(), columns, &text);
    if !strict.starts_with("line ") {
        assert_eq!(lenient, strict);
    }
    assert!(name == "csv" || !lenient.starts_with("line "), "{lenient}");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn no_json_panics(
        records in prop::collection::vec(damaged(concat!(
            r#"{"n":-12,"m":1.5e1,"s":"上\u6d77","t":"2026-01-01 00:00:01.5","z":"2026-01-01T08:00:00+08:00","#,
            r#""h":"12:00:00","l":[1.5,null],"p":{"x":true,"y":"2026-01-31"}}"#
        )), 1..3),
        is_flat: bool,
    ) {
        check_damaged("json", &[], if is_flat { 6 } else { 8 }, &records);
    }

    #[test]
    fn no_csv_panics(
        records in prop::collection::vec(damaged(
            r#"-12,1.5e1,"上,""海",2026-01-01 00:00:01.5,2026-01-01T08:00:00+08:00,12:00:00,1.5;2,true;2026-01-31"#
        ), 1..3),
        by_hand: bool,
    ) {
        let options = [("escape-character", "\\"), ("trim-spaces", "true"), ("allow-comments", "true")];
        check_damaged("csv", if by_hand { &options } else { &[] }, 8, &records);
    }
}
