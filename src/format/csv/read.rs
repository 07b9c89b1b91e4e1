//! Gathers the fields of CSV records into columns.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryBuilder, ListBuilder, StringArray, StringBuilder, StructArray,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use super::CsvFormat;
use super::records::{Record, Records};
use super::scan::{Scanned, scan};
use crate::error::{Error, Result};
use crate::format::convert::{Converter, Misfit};
use crate::format::texts::{Span, Texts};
use crate::format::{DecodedBlock, Fault, excerpt};
use crate::types::type_name;

/// How MySQL, PostgreSQL and Hive write NULL. It is no value of any type but text.
const MYSQL_NULL: &[u8] = br"\N";

#[derive(Debug)]
pub(crate) struct CsvDecoder {
    pub(super) format: CsvFormat,
    pub(super) wanted: Fields,
    pub(super) layout: Layout,
}

/// Where the columns are in a record.
#[derive(Debug)]
pub(super) struct Layout {
    /// The position of each wanted column, and what to say of those that have none.
    pub(super) positions: Vec<Option<usize>>,
    pub(super) missing: Vec<(String, Fault)>,
    /// How many fields a record has, not counting empty ones at its end.
    pub(super) width: usize,
    /// Whether spaces around a string are padding. A header shows this by its own.
    pub(super) is_padded: bool,
    /// Whether a record of bare separators is a row rather than a gap.
    pub(super) has_empty_rows: bool,
}

impl CsvDecoder {
    pub(in crate::format) fn decode(&self, block: &[u8]) -> Result<DecodedBlock, Fault> {
        self.scan(block).map_or_else(|| self.read(block), Ok)
    }

    /// `None` if the block, or a value in it, is for the general reader.
    fn scan(&self, block: &[u8]) -> Option<DecodedBlock> {
        let Self { format, wanted, layout } = self;
        if !format.is_plain() || wanted.iter().any(|field| field.data_type().is_nested()) {
            return None;
        }
        let is_wanted =
            Vec::from_iter((0..layout.width).map(|at| layout.positions.contains(&Some(at))));
        let Scanned { bytes, offsets, fields } =
            scan(block, format.delimiter, format.quote, &is_wanted)?;
        let mut converter = self.converter();
        let column = |(position, field): (&Option<usize>, &FieldRef)| {
            let spans = match position {
                Some(position) => {
                    self.present_spans(&bytes, fields.get(*position)?, field.data_type())
                }
                None => vec![Span::NULL; offsets.len()],
            };
            converter.read(Texts { bytes: &bytes, spans: &spans }, field.data_type()).ok()
        };
        let columns = layout.positions.iter().zip(wanted).map(column).collect::<Option<_>>()?;
        Some(DecodedBlock { nulled: converter.nulled, ..DecodedBlock::new(columns, offsets) })
    }

    /// What is [present](Self::present) of each of `spans`.
    fn present_spans(&self, bytes: &[u8], spans: &[Span], declared: &DataType) -> Vec<Span> {
        let null_len = self.format.null_literal.as_ref().map_or(0, String::len);
        let present = |span: &Span| {
            let value = span.of(bytes)?;
            match value {
                [b'!'..=b'[' | b']'.., ..] if value.len() != null_len && !self.layout.is_padded => {
                    Some(*span)
                }
                _ => {
                    let kept = self.present(value, declared)?;
                    let padding = if kept.len() < value.len() {
                        value.len() - value.trim_ascii_start().len()
                    } else {
                        0
                    };
                    Some(Span::new(span.start as usize + padding, kept.len()))
                }
            }
        };
        spans.iter().map(|span| present(span).unwrap_or(Span::NULL)).collect()
    }

    fn converter(&self) -> Converter {
        Converter::for_text(self.format.ignore_parse_errors).exact_if(self.format.is_inferred)
    }

    fn read(&self, block: &[u8]) -> Result<DecodedBlock, Fault> {
        let (mut rows, mut columns) = (DecodedBlock::default(), self.builders());
        self.gather(Records::new(&self.format, block), block, None, &mut columns, &mut rows)?;
        self.convert(columns, rows)
    }

    /// Decodes messages, each with the offset that its rows are to have.
    pub(in crate::format) fn decode_messages<'a>(
        &self,
        messages: impl Iterator<Item = (usize, &'a [u8])>,
    ) -> Result<DecodedBlock, Fault> {
        let (mut block, mut places) = (Vec::new(), Vec::new());
        for (offset, message) in messages {
            places.push((offset, block.len()..block.len() + message.len() + 1));
            block.extend_from_slice(message);
            block.push(b'\n');
        }
        let (mut rows, mut columns) = (DecodedBlock::default(), self.builders());
        let mut records = Records::new(&self.format, &[]);
        for (offset, place) in places {
            let message = &block[place];
            records =
                self.gather(records.of(message), message, Some(offset), &mut columns, &mut rows)?;
        }
        self.convert(columns, rows)
    }

    pub(in crate::format) fn missing_columns(&self) -> &[(String, Fault)] {
        &self.layout.missing
    }

    /// A record that has one empty field, and is not a blank line.
    pub(in crate::format) fn empty_field(&self) -> Vec<u8> {
        self.format.quote.map_or(Vec::new(), |quote| vec![quote; 2])
    }

    fn builders(&self) -> Vec<BinaryBuilder> {
        self.wanted.iter().map(|_| BinaryBuilder::new()).collect()
    }

    fn convert(
        &self,
        mut columns: Vec<BinaryBuilder>,
        mut rows: DecodedBlock,
    ) -> Result<DecodedBlock, Fault> {
        let fields: Vec<ArrayRef> =
            columns.iter_mut().map(|it| Arc::new(it.finish()) as _).collect();
        let mut converter = self.converter();
        let mut texts = Vec::with_capacity(fields.len());
        for (bytes, field) in fields.iter().zip(&self.wanted) {
            let text = converter.convert(bytes, &DataType::Utf8);
            let text = text.and_then(|text| self.unnest(text, field.data_type(), &mut converter));
            texts.push(text.map_err(|misfit| rows.fault(misfit.within(field.name())))?);
        }
        rows.columns = converter.columns(&texts, &self.wanted).map_err(|m| rows.fault(m))?;
        rows.nulled += converter.nulled;
        Ok(rows)
    }

    /// Adds the bytes of each wanted column. `message` is the offset of a block that is one.
    fn gather<'a>(
        &self,
        mut records: Records<'a>,
        block: &[u8],
        message: Option<usize>,
        columns: &mut [BinaryBuilder],
        rows: &mut DecodedBlock,
    ) -> Result<Records<'a>, Fault> {
        let Self { format, wanted, layout } = self;
        while let Some(record) = records.next() {
            let is_row = layout.has_empty_rows && record.width() == layout.width;
            if !is_row && record.is_empty(format.delimiter) {
                continue;
            }
            let offset = message.unwrap_or(record.offset);
            let fault = |error| Fault { offset, error };
            if !record.is_whole {
                // In a file its end is unknown, so skipping it could cost any number of rows.
                if message.is_none() || !format.ignore_parse_errors {
                    return Err(fault(unclosed(&record)));
                }
                rows.reject(offset, unclosed(&record), record.raw);
                continue;
            }
            let is_short = record.width() < layout.width;
            let is_extra =
                |field: &[u8]| !format.allow_trailing_comma || !field.trim_ascii().is_empty();
            let is_long = record.width() > layout.width
                && !format.ignore_extra_fields
                && record.fields().skip(layout.width).any(is_extra);
            if (is_short || is_long) && !format.ignore_parse_errors {
                return Err(fault(self.wrong_width(&record, block)));
            }
            if is_long || (is_short && format.fail_on_missing_columns) {
                let reason =
                    format!("expected {} fields, but found {}", layout.width, record.width());
                rows.reject(offset, reason, record.raw);
                continue;
            }
            rows.offsets.push(offset);
            for ((column, &position), field) in
                columns.iter_mut().zip(&layout.positions).zip(wanted)
            {
                let value = position.and_then(|position| record.field(position));
                rows.nulled += u64::from(value.is_none() && position.is_some());
                column
                    .append_option(value.and_then(|value| self.present(value, field.data_type())));
            }
        }
        Ok(records)
    }

    /// The value, unless it stands for NULL.
    #[inline]
    fn present<'a>(&self, value: &'a [u8], declared: &DataType) -> Option<&'a [u8]> {
        let value = if self.layout.is_padded { value.trim_ascii() } else { value };
        let can_be_empty = match declared {
            DataType::Utf8 | DataType::Dictionary(..) | DataType::Binary => {
                !(self.format.empty_string_as_null && value.is_empty())
            }
            other => matches!(other, DataType::List(_)),
        };
        let is_null = match &self.format.null_literal {
            Some(null) => null.as_bytes() == value,
            None => self.format.is_inferred && (value.is_empty() || value == MYSQL_NULL),
        };
        (!is_null && (can_be_empty || !matches!(value.trim_ascii(), [] | MYSQL_NULL)))
            .then_some(value)
    }

    fn wrong_width(&self, record: &Record, block: &[u8]) -> Error {
        let (found, width) = (record.width(), self.layout.width);
        let shown = excerpt(record.raw.trim_ascii());
        let error = Error::data(format!("expected {width} fields, but found {found} in {shown}"));
        match self.format.better_delimiter(block, width) {
            Some(better) => error.with_help(format!(
                "the separator seems to be another: set 'csv.field-delimiter' = '{}'",
                better.escape_ascii()
            )),
            None => error,
        }
    }

    /// Splits the text of an ARRAY or a ROW into its parts.
    fn unnest(
        &self,
        texts: ArrayRef,
        declared: &DataType,
        converter: &mut Converter,
    ) -> Result<ArrayRef, Misfit> {
        let delimiter = self.format.element_delimiter.as_str();
        let present =
            |part: &&str, of: &Field| self.present(part.as_bytes(), of.data_type()).is_some();
        match declared {
            DataType::List(element) => {
                let mut lists = ListBuilder::new(StringBuilder::new());
                for text in texts.as_string::<i32>() {
                    lists.append_option(text.map(|text| {
                        let parts = text.split(delimiter).filter(|_| !text.is_empty());
                        parts.map(|part| Some(part).filter(|part| present(part, element)))
                    }));
                }
                Ok(Arc::new(lists.finish()))
            }
            DataType::Struct(fields) => {
                let texts = texts.as_string::<i32>();
                let mut is_valid = Vec::with_capacity(texts.len());
                for (row, text) in texts.iter().enumerate() {
                    let misfit = text.filter(|text| text.split(delimiter).count() != fields.len());
                    is_valid.push(text.is_some() && misfit.is_none());
                    let Some(text) = misfit else { continue };
                    if !self.format.ignore_parse_errors {
                        let (text, name) = (excerpt(text.as_bytes()), type_name(declared));
                        let error = Error::data(format!("{text} cannot be read as {name}"));
                        return Err(Misfit::new(Some(row), error));
                    }
                    converter.nulled += 1;
                }
                let parts = fields.iter().enumerate().map(|(position, field)| {
                    let parts = texts.iter().map(|text| {
                        text?.split(delimiter).nth(position).filter(|part| present(part, field))
                    });
                    let parts: ArrayRef = Arc::new(parts.collect::<StringArray>());
                    (Field::new(field.name(), DataType::Utf8, true), parts)
                });
                let (fields, parts): (Vec<_>, Vec<_>) = parts.unzip();
                let nulls = Some(NullBuffer::from(is_valid));
                Ok(Arc::new(StructArray::try_new(fields.into(), parts, nulls)?))
            }
            _ => Ok(texts),
        }
    }
}

fn unclosed(record: &Record) -> Error {
    Error::data(format!("a quote in {} is never closed", excerpt(record.raw)))
        .with_help("if quotes are plain text here, set 'csv.disable-quote-character' = 'true'")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::format::csv::scan::ends_with_a_record;

    const FIELDS: &[&str] = &[
        "1",
        "-2.50",
        "",
        " ",
        " 3 ",
        "n/a",
        r"\N",
        "上海",
        "a text of several words",
        "5\" disk",
        "\"\"",
        "\"a,b\"",
        "\"4\"",
        "\"x\"\"y\"\"\"",
        "\"two\nlines\"",
        "\"a\" ",
        "\"a\"b",
        "\"open",
    ];

    fn record() -> impl Strategy<Value = String> {
        let fields = prop::collection::vec(select(FIELDS), 2..5);
        (fields, select(&["\n", "\r\n", "\n\n"][..]))
            .prop_map(|(fields, end)| fields.join(",") + end)
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(200))]

        #[test]
        fn what_the_scan_takes_it_reads_as_the_general_reader_does(
            mut records in prop::collection::vec(record(), 60),
            null_literal in prop::option::of(Just("n/a".to_owned())),
            is_padded: bool,
        ) {
            let format = CsvFormat { null_literal, ignore_parse_errors: true, ..CsvFormat::default() };
            let types = [DataType::Utf8, DataType::Int64, DataType::Decimal128(5, 2)];
            let all = Fields::from_iter(types.map(|of| Field::new(of.to_string(), of, true)));
            let mut decoder = format.by_position(&all, &Fields::from(vec![all[0].clone(), all[2].clone()]));
            decoder.layout.is_padded = is_padded;
            let summary = |rows: DecodedBlock| (rows.columns, rows.offsets, rows.nulled, rows.rejected.len());
            for block in records.windows(2).map(|pair| pair.concat().into_bytes()) {
                if let Some(scanned) = decoder.scan(&block) {
                    prop_assert_eq!(summary(scanned), summary(decoder.read(&block).unwrap()));
                }
                prop_assert!(!ends_with_a_record(&block, b',', b'"') || decoder.read(&block).is_ok());
            }
            records.retain(|record| decoder.scan(record.as_bytes()).is_some());
            let block = records.concat().into_bytes();
            prop_assert_eq!(decoder.scan(&block).map(summary), decoder.read(&block).ok().map(summary));
        }
    }
}
