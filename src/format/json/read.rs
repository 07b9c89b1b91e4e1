//! Decoding JSON records: by the [scan](super::scan) if it takes the whole block, and else line by
//! line with the general reader.

use arrow::array::ArrayRef;
use arrow::datatypes::Fields;

use super::columns::{LineState, RowBuilder};
use super::options::JsonFormat;
use super::scan;
use super::selected::Selected;
use super::strict::{check_strictly, first_value, without_half_pairs};
use super::tape::{JsonKind, Tape};
use crate::error::Result;
use crate::format::convert::{Converter, Misfit};
use crate::format::{DecodedBlock, Fault, filled_lines};

impl JsonFormat {
    /// A decoder for a query that has `selected` in its select lists. `columns` are those of the table,
    /// those in its files, and those that are picked from each object by name.
    pub(crate) fn decoder(&self, selected: &[String], columns: [&Fields; 3]) -> JsonDecoder {
        let selected = Selected::new(selected, columns).filter(|_| !self.ignore_parse_errors);
        JsonDecoder { selected, ..JsonDecoder::new(self.clone(), columns[2].clone()) }
    }
}

#[derive(Debug)]
pub(crate) struct JsonDecoder {
    format: JsonFormat,
    wanted: Fields,
    selected: Option<Selected>,
}

impl JsonDecoder {
    pub(in crate::format) fn new(format: JsonFormat, wanted: Fields) -> Self {
        Self { format, wanted, selected: None }
    }

    pub(in crate::format) fn decode_lines(&self, block: &[u8]) -> Result<DecodedBlock, Fault> {
        let (offsets, lines): (Vec<_>, Vec<_>) = filled_lines(block).unzip();
        self.decode(offsets, &lines, self.may_scan() && is_utf8(block))
    }

    /// Decodes messages or other records, each with its offset.
    pub(crate) fn decode_records<'a>(
        &self,
        records: impl Iterator<Item = (usize, &'a [u8])>,
    ) -> Result<DecodedBlock, Fault> {
        let (offsets, lines): (Vec<_>, Vec<_>) =
            records.map(|(at, it)| (at, it.trim_ascii())).unzip();
        self.decode(offsets, &lines, self.may_scan() && lines.iter().all(|line| is_utf8(line)))
    }

    fn decode(
        &self,
        offsets: Vec<usize>,
        lines: &[&[u8]],
        may_scan: bool,
    ) -> Result<DecodedBlock, Fault> {
        let mut rows = match may_scan.then(|| self.scan(lines)).flatten() {
            Some(columns) => DecodedBlock { columns, offsets, ..DecodedBlock::default() },
            None => self.read(&offsets, lines)?,
        };
        let mut converter =
            Converter::for_text(self.format.ignore_parse_errors).exact_if(self.format.is_inferred);
        rows.columns =
            converter.columns(&rows.columns, &self.wanted).map_err(|misfit| rows.fault(misfit))?;
        rows.nulled += converter.nulled;
        Ok(rows)
    }

    /// The scan knows only scalars, and cannot tell a missing member from a null.
    fn may_scan(&self) -> bool {
        let is_flat = self.wanted.iter().all(|field| !field.data_type().is_nested());
        is_flat && !self.format.fail_on_missing_field
    }

    fn scan(&self, lines: &[&[u8]]) -> Option<Vec<ArrayRef>> {
        scan::scalars(&self.wanted, self.selected.is_none(), lines)
    }

    fn read(&self, offsets: &[usize], lines: &[&[u8]]) -> Result<DecodedBlock, Fault> {
        let (tape, rows) = Default::default();
        let mut reader =
            LineReader { decoder: self, tape, columns: RowBuilder::new(&self.wanted), rows };
        for (&offset, line) in offsets.iter().zip(lines) {
            if reader.add_line(offset, line).is_err() {
                reader.add_bad_line(offset, line).map_err(|error| Fault { offset, error })?;
            }
        }
        let columns = reader.columns.finish().map_err(|error| Fault { offset: 0, error })?;
        Ok(DecodedBlock { columns, ..reader.rows })
    }
}

fn is_utf8(bytes: &[u8]) -> bool {
    simdutf8::basic::from_utf8(bytes).is_ok()
}

/// The general reader, at work on one block.
struct LineReader<'a> {
    decoder: &'a JsonDecoder,
    tape: Tape,
    columns: RowBuilder,
    /// All that is known of the block but its columns.
    rows: DecodedBlock,
}

impl LineReader<'_> {
    /// Adds all the rows of a line, or none. An array gives a row for each of its objects.
    fn add_line(&mut self, offset: usize, line: &[u8]) -> Result<()> {
        let JsonDecoder { format, selected, .. } = self.decoder;
        let value = self.tape.parse(line)?;
        // The parser's leniency is only for a line that is one object of the declared shape.
        let is_checked = value.kind() != JsonKind::Object || format.fail_on_missing_field;
        if is_checked {
            check_strictly(line)?;
        }
        if let Some(selected) = selected {
            value.rows().try_for_each(|object| selected.check(object))?;
        }
        let mut state = LineState { format, has_other_shape: false, nulled: 0 };
        let appended = value.rows().try_for_each(|object| self.columns.append(object, &mut state));
        let syntax =
            if state.has_other_shape && !is_checked { check_strictly(line) } else { Ok(()) };
        if let Err(error) = syntax.and(appended.map_err(Misfit::into_error)) {
            self.columns.truncate(self.rows.offsets.len());
            return Err(error);
        }
        self.rows.offsets.extend(value.rows().map(|_| offset));
        self.rows.nulled += state.nulled;
        Ok(())
    }

    /// Saves what can be saved of a line that [`Self::add_line`] has refused, or says what is wrong.
    #[cold]
    fn add_bad_line(&mut self, offset: usize, line: &[u8]) -> Result<()> {
        let ignores_errors = self.decoder.format.ignore_parse_errors;
        let whole = without_half_pairs(line);
        let (mut line, rest) = first_value(&whole);
        // Flink reads the first value, and passes over the rest without a word.
        match rest {
            [] | [b','] => {}
            _ if ignores_errors => {
                self.rows.reject(offset, "it follows the value on its line", rest)
            }
            _ => line = &whole,
        }
        match self.add_line(offset, line) {
            Err(error) if ignores_errors => self.rows.reject(offset, error, line),
            added => added?,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::datatypes::{DataType, Field};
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
        fn what_the_scan_takes_it_reads_as_the_general_reader_does(
            lines in prop::collection::vec(line(), 100)
        ) {
            let decoder = decoder();
            let mut lines: Vec<_> = lines.iter().map(|line| line.trim().as_bytes()).collect();
            lines.retain(|line| decoder.scan(&[line]).is_some());
            let slow = decoder.read(&vec![0; lines.len()], &lines).unwrap();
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
