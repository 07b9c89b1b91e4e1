use arrow::datatypes::{DataType, Field, Fields};
use proptest::prelude::*;
use proptest::sample::select;
use windrow_udtf::Change;

use super::decoder::CdcDecoder;
use super::envelope::{ENVELOPES, MetadataKind};
use super::general;
use super::options::CdcFormat;
use crate::format::text::render;
use crate::format::{DecodedBlock, filled_lines};
use crate::options::Options;

/// A decoder of `id`, `s` and `r`, and of the metadata that `wants` accepts. Options come without
/// the format's name.
fn decoder(name: &str, options: &[(&str, &str)], wants: fn(MetadataKind) -> bool) -> CdcDecoder {
    let envelope = ENVELOPES.into_iter().find(|it| it.name == name).unwrap();
    let options = options.iter().map(|(key, value)| (format!("{name}.{key}"), (*value).to_owned()));
    let mut options = Options::from(Vec::from_iter(options));
    let format = CdcFormat::from_options(envelope, &mut options).unwrap();
    options.finish("the format").unwrap();
    let list = Field::new("a", DataType::new_list(DataType::Int32, true), true);
    let columns = [
        ("id", DataType::Int32),
        ("s", DataType::Utf8),
        ("r", DataType::Struct(vec![list].into())),
    ];
    let metadata = (0..envelope.metadata.len()).filter(|at| wants(envelope.metadata[*at].kind));
    let wanted = Fields::from_iter(columns.map(|(name, of)| Field::new(name, of, true)));
    format.cdc_decoder(&wanted, &Vec::from_iter(metadata))
}

fn lines_of(rows: &DecodedBlock) -> Vec<String> {
    let columns = Vec::from_iter(rows.columns.iter().map(|it| render(it).unwrap()));
    let line = |row| {
        let values = columns.iter().map(|it| it.iter().nth(row).flatten().unwrap_or("-"));
        format!(
            "{} {}",
            Change::at(rows.changes.as_ref(), row).sign(),
            Vec::from_iter(values).join("|")
        )
    };
    (0..rows.offsets.len()).map(line).collect()
}

fn scan(decoder: &CdcDecoder, block: &str) -> Option<DecodedBlock> {
    let messages = filled_lines(block.as_bytes()).map(|(at, line)| (at, at..at + line.len()));
    decoder.scanner.as_ref()?.read(&decoder.plan, block.as_bytes(), &Vec::from_iter(messages))
}

#[test]
fn the_fast_path_overlays_each_row_of_a_statement_by_itself() {
    let decoder = decoder("canal-json", &[("table.include", "t[0-9]")], |_| false);
    let block = r#"{"data":[{"id":"1","s":"a\n","r":{"a":[1,2]}},{"id":"2","s":"b","r":{"a":[3]}}],"old":[{"s":null},{"id":"7","r":{}}],"table":"t1","type":"UPDATE"}
{"data":[{"id":"no number"}],"old":null,"table":"t10","type":"INSERT"}
{"data":null,"table":"t1","type":"CREATE"}
{"data":[{"id":"2"}],"table":"t2","type":"DELETE"}"#;
    let expected =
        ["-U 1|-|([1, 2])", "+U 1|a\n|([1, 2])", "-U 7|b|(NULL)", "+U 2|b|([3])", "-D 2|-|-"];
    assert_eq!(lines_of(&scan(&decoder, block).unwrap()), expected);
}

#[test]
fn tombstones_are_nothing_however_they_are_spelled() {
    let decoder = decoder("debezium-json", &[("schema-include", "true")], |_| false);
    let block = "null\r\n\r\n{\"schema\":null,\"payload\":null}\n {\"payload\":{\"after\":{\"id\":1},\"op\":\"r\"}}";
    let rows = decoder.decode_lines(block.as_bytes()).unwrap();
    assert_eq!((lines_of(&rows), rows.rejected.len()), (vec!["+I 1|-|-".to_owned()], 0));
}

#[test]
fn every_key_of_metadata_is_read() {
    let source = r#""source":{"ts_ms":1000,"db":"d","schema":"p","table":"t"},"ts_ms":2001"#;
    for (name, options, message, expected) in [
        (
            "debezium-json",
            &[("schema-include", "true")][..],
            format!(r#"{{"schema":{{"type": "struct"}},"payload":{{"after":{{}},"op":"c",{source}}}}}"#),
            r#"{"type":"struct"}|1970-01-01 00:00:02.001|1970-01-01 00:00:01.000|d|p|t|{ts_ms=1000, db=d, schema=p, table=t}"#,
        ),
        (
            "canal-json",
            &[],
            r#"{"data":[{}],"type":"INSERT","database":"d","table":"t","sqlType":{"id":4},"pkNames":["id"],"ts":2001,"es":1000}"#.into(),
            "d|t|{id=4}|[id]|1970-01-01 00:00:02.001|1970-01-01 00:00:01.000",
        ),
        (
            "maxwell-json",
            &[],
            r#"{"data":{},"type":"insert","database":"d","table":"t","primary_key_columns":["id"],"ts":60}"#.into(),
            "d|t|[id]|1970-01-01 00:01:00.000",
        ),
    ] {
        let rows = decoder(name, options, |_| true).decode_lines(message.as_bytes()).unwrap();
        assert_eq!(lines_of(&rows), [format!("+I -|-|-|{expected}")]);
    }
}

#[test]
fn a_bad_message_gives_none_of_its_rows() {
    let decoder = decoder("canal-json", &[("ignore-parse-errors", "true")], |_| false);
    let block = r#"{"data":[{"id":1},{"id":2}],"old":[{"id":0}],"type":"UPDATE"}
{"data":[{"id":3}],"type":"INSERT"}"#;
    let rows = decoder.decode_lines(block.as_bytes()).unwrap();
    assert_eq!((lines_of(&rows), rows.rejected.len()), (vec!["+I 3|-|-".to_owned()], 1));
}

const MEMBERS: &[&str] = &[
    r#""id":1"#,
    r#""id":"2""#,
    r#""id":null"#,
    r#""id":"x""#,
    r#""s":"上\"海""#,
    r#""s":null"#,
    r#""s":{"a":1}"#,
    r#""r":{"a":[1,null,3]}"#,
    r#""r":{"a":[]}"#,
    r#""r":{}"#,
    r#""r":null"#,
    r#""other":[{"id":9}]"#,
];

const EXTRAS: &[&str] = &[
    r#""ts":5,"es":null,"ts_ms":7"#,
    r#""ts":"x","ts_ms":9223372036854775807"#,
    r#""ts":9223372036854775807"#,
    r#""source":{"db":"d","ts_ms":3},"pkNames":["a","b"],"primary_key_columns":[]"#,
    r#""source":null,"database":"d""#,
    r#""source":4"#,
];

/// Mostly sound, with faults of every kind.
fn message(format: usize) -> impl Strategy<Value = String> {
    let envelope = ENVELOPES[format];
    let object = || {
        prop::collection::vec(select(MEMBERS), 0..3).prop_map(|it| format!("{{{}}}", it.join(",")))
    };
    let one = move || prop_oneof![9 => object(), 1 => Just("null".to_owned())];
    let image = move || {
        match envelope.has_arrays() {
        true => prop_oneof![9 => prop::collection::vec(one(), 0..3).prop_map(|it| format!("[{}]", it.join(","))), 1 => one()].boxed(),
        false => one().boxed(),
    }
    };
    let operations: [&[&str]; 3] = [
        &["c", "r", "u", "d", "t"],
        &["INSERT", "UPDATE", "DELETE", "CREATE", "ALTER"],
        &["insert", "update", "delete", ""],
    ];
    (image(), image(), select(operations[format]), select(EXTRAS), select(&["t1", "u"][..]))
        .prop_map(move |(old, new, operation, extra, table)| {
            vec![
                format!(r#""{}":{old}"#, envelope.old),
                format!(r#""{}": {new}"#, envelope.new),
                format!(r#""{}":"{operation}""#, envelope.operation),
                format!(r#""table":"{table}""#),
                extra.to_owned(),
            ]
        })
        .prop_shuffle()
        .prop_map(|members| format!("{{{}}}", members.join(",")))
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(60))]

    #[test]
    fn what_the_fast_path_takes_it_reads_as_the_general_reader_does(
        (format, mut messages) in (0..3_usize).prop_flat_map(|it| (Just(it), prop::collection::vec(message(it), 150))),
        is_lenient in select(&["true", "false"][..]),
    ) {
        let mut options = vec![("ignore-parse-errors", is_lenient)];
        options.extend((format == 1).then_some(("table.include", "t.")));
        let is_scanned = |kind| matches!(kind, MetadataKind::Text | MetadataKind::Names | MetadataKind::Time(_));
        let decoder = decoder(ENVELOPES[format].name, &options, is_scanned);
        messages.retain(|message| scan(&decoder, message).is_some());
        prop_assert!(!messages.is_empty());
        let block = messages.join("\n");
        let summary = |rows: DecodedBlock| (rows.columns, rows.changes, rows.offsets, rows.nulled, rows.rejected.len());
        let read = general::read(&decoder.plan, filled_lines(block.as_bytes())).unwrap();
        prop_assert_eq!(scan(&decoder, &block).map(summary), Some(summary(read)));
    }
}
