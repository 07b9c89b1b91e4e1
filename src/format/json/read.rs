//! Finds the values of JSON lines as text: by a [scan](super::scan) if it can, and else with Arrow's
//! decoder.
//!
//! That decoder takes a block whole or not at all. When it refuses one, each line is
//! [repaired](super::repair) on its own, and the repaired lines are decoded instead.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::json::ReaderBuilder;

use super::repair::{self, Repairer};
use super::{JsonFormat, Selected, scan};
use crate::format::convert::Converter;
use crate::format::{Fault, Rows};

#[derive(Debug)]
pub(crate) struct JsonDecoder {
    format: JsonFormat,
    wanted: Fields,
    /// `wanted`, with a string for every scalar.
    as_text: SchemaRef,
    pub(super) selected: Option<Selected>,
}

impl JsonDecoder {
    pub(in crate::format) fn new(format: JsonFormat, wanted: Fields) -> Self {
        let as_text = Arc::new(Schema::new(wanted.iter().map(as_text).collect::<Fields>()));
        Self { format, wanted, as_text, selected: None }
    }

    pub(in crate::format) fn decode_lines(&self, block: &[u8]) -> Result<Rows, Fault> {
        let (offsets, lines): (Vec<_>, Vec<_>) = super::lines(block).unzip();
        self.decode(offsets, &lines, is_utf8(block))
    }

    /// Decodes messages or other records, each with its offset.
    pub(crate) fn decode_records<'a>(
        &self,
        records: impl Iterator<Item = (usize, &'a [u8])>,
    ) -> Result<Rows, Fault> {
        let (offsets, lines): (Vec<_>, Vec<_>) =
            records.map(|(at, it)| (at, it.trim_ascii())).unzip();
        self.decode(offsets, &lines, lines.iter().all(|line| is_utf8(line)))
    }

    fn decode(&self, offsets: Vec<usize>, lines: &[&[u8]], is_utf8: bool) -> Result<Rows, Fault> {
        let scanned = is_utf8.then(|| self.scan(lines)).flatten();
        if let (None, Some(selected)) = (&scanned, &self.selected) {
            for (&offset, line) in offsets.iter().zip(lines) {
                selected.check(line).map_err(|error| Fault { offset, error })?;
            }
        }
        let mut rows = match scanned.or_else(|| self.split_unrepaired(lines)) {
            Some(columns) => Rows { columns, offsets, ..Rows::default() },
            None => self.split_repaired(&offsets, lines)?,
        };
        let mut converter =
            Converter::for_text(self.format.ignore_parse_errors).exact_if(self.format.is_inferred);
        rows.columns =
            converter.columns(&rows.columns, &self.wanted).map_err(|misfit| rows.fault(misfit))?;
        rows.nulled += converter.nulled;
        Ok(rows)
    }

    fn scan(&self, lines: &[&[u8]]) -> Option<Vec<ArrayRef>> {
        let is_flat = self.wanted.iter().all(|field| !field.data_type().is_nested());
        let may_skip = self.selected.is_none();
        (is_flat && !self.format.fail_on_missing_field)
            .then(|| scan::scalars(&self.wanted, may_skip, lines))?
    }

    fn split_unrepaired(&self, lines: &[&[u8]]) -> Option<Vec<ArrayRef>> {
        // Arrow cannot tell a missing field from a null, and recurses to describe a deep value.
        if self.format.fail_on_missing_field || lines.iter().any(|line| repair::is_too_deep(line)) {
            return None;
        }
        self.split(lines).ok()
    }

    fn split_repaired(&self, offsets: &[usize], lines: &[&[u8]]) -> Result<Rows, Fault> {
        let mut rows = Rows::default();
        let mut repairer = Repairer::new(&self.format, &self.wanted);
        for (&offset, line) in offsets.iter().zip(lines) {
            let mended = repair::without_half_pairs(line);
            let (mut line, rest) = repair::first_value(&mended);
            // Flink reads the first value, and passes over the rest without a word.
            match rest {
                [] | [b','] => {}
                _ if self.format.ignore_parse_errors => {
                    rows.reject(offset, "it follows the value on its line", rest);
                }
                _ => line = &mended,
            }
            match repairer.add_line(line) {
                Ok(count) => rows.offsets.extend(std::iter::repeat_n(offset, count)),
                // Arrow lets a stray comma pass. A line must fare the same among bad neighbours.
                Err(_) if self.split_unrepaired(&[line]).is_some() => {
                    repairer.add_unchanged(line);
                    rows.offsets.push(offset);
                }
                Err(error) if self.format.ignore_parse_errors => rows.reject(offset, error, line),
                Err(error) => return Err(Fault { offset, error }),
            }
        }
        let (repaired, nulled) = repairer.finish();
        let columns = self.split(&repaired).map_err(|e| Fault { offset: 0, error: e.into() })?;
        Ok(Rows { columns, nulled, ..rows })
    }

    /// Columns of text, if each line is one object of the declared shape.
    fn split(&self, lines: &[&[u8]]) -> Result<Vec<ArrayRef>, ArrowError> {
        let mut decoder = ReaderBuilder::new(Arc::clone(&self.as_text))
            .with_coerce_primitive(true)
            .with_batch_size(lines.len() + 1)
            .build_decoder()?;
        for (earlier, line) in lines.iter().enumerate() {
            decoder.decode(line)?;
            if decoder.has_partial_record() || decoder.len() != earlier + 1 {
                return Err(ArrowError::JsonError("a line is not one object".into()));
            }
        }
        let empty = || arrow::array::RecordBatch::new_empty(Arc::clone(&self.as_text));
        Ok(decoder.flush()?.unwrap_or_else(empty).columns().to_vec())
    }
}

fn is_utf8(bytes: &[u8]) -> bool {
    simdutf8::basic::from_utf8(bytes).is_ok()
}

fn as_text(field: &FieldRef) -> FieldRef {
    let text_type = match field.data_type() {
        DataType::List(element) => DataType::List(as_text(element)),
        DataType::Map(entries, sorted) => DataType::Map(as_text(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(as_text).collect()),
        _ => DataType::Utf8,
    };
    Arc::new(field.as_ref().clone().with_data_type(text_type))
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Field;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::options::Options;

    const KEYS: &[&str] = &[
        r#""a""#,
        r#""b""#,
        r#""ab""#,
        r#""a key of over sixteen bytes""#,
        r#""\u0061""#,
        r#""""#,
        "a",
    ];
    const VALUES: &[&str] = &[
        "1",
        "-1.5e+3",
        "01",
        "-",
        "null",
        "true",
        "false",
        "nullx",
        "tru",
        r#""""#,
        r#""上海""#,
        "12345678901234567.5",
        r#""a text that is long enough for all three searches""#,
        r#""a text that is long enough for all three \"searches""#,
        r#""x\"y\\""#,
        r#""\u4e0a""#,
        r#""\ud800""#,
        r#""\q""#,
        "\"\t\"",
        "[]",
        r#"{"a":[2,"}"]}"#,
        "[1,]",
        "",
    ];
    const ENDS: &[&str] = &["}", "}", "}", " }", ",}", "", "}}", "}{}"];

    /// Mostly sound, with faults of every kind.
    fn line() -> impl Strategy<Value = String> {
        let space = || select(&["", "", " ", "\t\n"][..]);
        let member = (space(), select(KEYS), space(), select(VALUES), space());
        let member = member.prop_map(|(a, key, b, value, c)| format!("{a}{key}{b}:{b}{value}{c}"));
        let members = prop::collection::vec(member, 0..3);
        (members, select(ENDS)).prop_map(|(members, end)| format!("{{{}{end}", members.join(",")))
    }

    fn decoder() -> JsonDecoder {
        let wanted = ["a", "b"].map(|name| Field::new(name, DataType::Utf8, true));
        JsonDecoder::new(
            JsonFormat::from_options(&mut Options::default()).unwrap(),
            wanted.to_vec().into(),
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(300))]

        #[test]
        fn what_the_scan_takes_it_reads_as_the_other_paths_do(
            lines in prop::collection::vec(line(), 100)
        ) {
            let decoder = decoder();
            let mut lines: Vec<_> = lines.iter().map(|line| line.trim().as_bytes()).collect();
            lines.retain(|line| decoder.scan(&[line]).is_some());
            let slow = decoder.split_repaired(&vec![0; lines.len()], &lines).unwrap();
            prop_assert_eq!(decoder.scan(&lines), Some(slow.columns));
        }
    }

    #[test]
    fn the_scan_takes_spaces_escapes_other_orders_and_nested_members_that_are_not_read() {
        let lines =
            [r#"{"a":1,"b":"x"}"#, r#"{"a": 2 , "c":{"a":[]}}"#, r#"{"b":"\u4e0a","a":null}"#];
        let columns = decoder().scan(&lines.map(str::as_bytes)).unwrap();
        let expected = [[Some("1"), Some("2"), None], [Some("x"), None, Some("上")]];
        let expected =
            expected.map(|it| Arc::new(arrow::array::StringArray::from(it.to_vec())) as ArrayRef);
        assert_eq!(columns, expected);
    }
}
