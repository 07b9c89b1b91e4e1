//! Decoding JSON records: by the [scan](super::scan) if it takes the whole block, and else line by
//! line with the general reader.

use std::ops::Range;

use arrow::datatypes::Fields;

use super::columns::{LineState, RowBuilder};
use super::lines::LineReader;
use super::options::JsonFormat;
use super::scan::{Scan, can_scan};
use super::selected::Selected;
use super::strict::check_strictly;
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
        match self.scan(block, Scan::lines) {
            Some(rows) => Ok(rows),
            None => self.read(filled_lines(block)),
        }
    }

    /// Decodes messages or other records. Each comes with its offset, and with where it is in `block`.
    pub(crate) fn decode_records(
        &self,
        block: &[u8],
        records: impl Iterator<Item = (usize, Range<usize>)> + Clone,
    ) -> Result<DecodedBlock, Fault> {
        let scanned = self.scan(block, |scan| {
            scan.records(records.clone().map(|(_, record)| record))?;
            Some(records.clone().map(|(offset, _)| offset).collect())
        });
        match scanned {
            Some(rows) => Ok(rows),
            None => self.read(records.map(|(offset, record)| (offset, block[record].trim_ascii()))),
        }
    }

    fn converter(&self) -> Converter {
        Converter::for_text(self.format.ignore_parse_errors).exact_if(self.format.is_inferred)
    }

    /// `read` gives the offsets of the rows. The scan cannot tell a missing member from a null.
    fn scan<'a>(
        &'a self,
        block: &'a [u8],
        read: impl FnOnce(&mut Scan<'a>) -> Option<Vec<usize>>,
    ) -> Option<DecodedBlock> {
        if self.format.fail_on_missing_field
            || !self.wanted.iter().all(|it| can_scan(it.data_type()))
        {
            return None;
        }
        let (mut scan, mut converter) =
            (Scan::new(block, &self.wanted, self.selected.is_none())?, self.converter());
        let offsets = read(&mut scan)?;
        let columns = scan.finish(offsets.len(), &mut converter)?;
        Some(DecodedBlock { nulled: converter.nulled, ..DecodedBlock::new(columns, offsets) })
    }

    fn read<'a>(
        &self,
        lines: impl Iterator<Item = (usize, &'a [u8])>,
    ) -> Result<DecodedBlock, Fault> {
        let (tape, rows) = Default::default();
        let mut reader =
            RowReader { decoder: self, tape, columns: RowBuilder::new(&self.wanted), rows };
        reader.add_lines(lines, self.format.ignore_parse_errors)?;
        let texts = reader.columns.finish().map_err(|error| Fault { offset: 0, error })?;
        let (rows, mut converter) = (reader.rows, self.converter());
        let columns = converter.columns(&texts, &self.wanted).map_err(|it| rows.fault(it))?;
        Ok(DecodedBlock { columns, nulled: rows.nulled + converter.nulled, ..rows })
    }
}

/// The general reader, at work on one block.
struct RowReader<'a> {
    decoder: &'a JsonDecoder,
    tape: Tape,
    columns: RowBuilder,
    rows: DecodedBlock,
}

impl LineReader for RowReader<'_> {
    /// An array gives a row for each of its objects.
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

    fn rows(&mut self) -> &mut DecodedBlock {
        &mut self.rows
    }
}

#[cfg(test)]
mod tests {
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
        r#"[ 1, null ,"x"]"#,
        r#"{ "b":1,"a":[3, 4]}"#,
        r#"{"a":[1],"a":null}"#,
        "{}",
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

    /// A decoder of `a` as text, and `b` as the type `of`.
    fn decoder(of: DataType) -> JsonDecoder {
        let wanted = [Field::new("a", DataType::Utf8, true), Field::new("b", of, true)];
        let format = JsonFormat::from_options(&mut Options::default()).unwrap();
        JsonDecoder::new(JsonFormat { ignore_parse_errors: true, ..format }, wanted.to_vec().into())
    }

    fn row_of_list() -> DataType {
        DataType::Struct(
            vec![Field::new("a", DataType::new_list(DataType::Int32, true), true)].into(),
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(300))]

        #[test]
        fn what_the_scan_takes_it_reads_as_the_general_reader_does(
            mut lines in prop::collection::vec(line(), 100),
            of in select(vec![DataType::Utf8, DataType::Float64, DataType::new_list(DataType::Utf8, true), row_of_list()]),
        ) {
            let decoder = decoder(of);
            let summary = |rows: DecodedBlock| (rows.columns, rows.offsets, rows.nulled, rows.rejected.len());
            let scan = |block: &str| decoder.scan(block.as_bytes(), Scan::lines).map(summary);
            let read = |block: &str| summary(decoder.read(filled_lines(block.as_bytes())).unwrap());
            for block in lines.windows(2).map(|pair| pair.join("\n")) {
                prop_assert!(scan(&block).is_none_or(|scanned| scanned == read(&block)), "{}", block);
            }
            lines.retain(|line| scan(line).is_some());
            let block = lines.join("\r\n ");
            prop_assert_eq!(scan(&block), Some(read(&block)));
        }
    }

    #[test]
    fn the_scan_takes_spaces_escapes_other_orders_and_nested_values() {
        let block = br#"{"a":1,"b":{"a":[1, 2]}}
            {"a": 2 , "c":{"a":[]}}

            {"b":{},"a":"\u4e0a"}"#;
        let rows = decoder(row_of_list()).scan(block, Scan::lines).unwrap();
        let texts = rows.columns.iter().map(|column| crate::format::text::render(column).unwrap());
        let expected =
            [[Some("1"), Some("2"), Some("上")], [Some("([1, 2])"), None, Some("(NULL)")]];
        assert!(texts.eq(expected.map(|it| arrow::array::StringArray::from(it.to_vec()))));
    }

    #[test]
    fn an_object_does_not_reach_into_the_next_record() {
        let (decoder, block) = (decoder(DataType::Utf8), b"{\"a\":\"x\n\"}");
        assert!(decoder.scan(block, Scan::lines).is_none());
        let rows = decoder.decode_records(block, [(0, 0..7), (1, 8..10)].into_iter()).unwrap();
        assert_eq!((rows.offsets.len(), rows.rejected.len()), (0, 2));
    }
}
