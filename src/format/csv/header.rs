//! What stands above the rows of a CSV text: perhaps titles, then perhaps a header.
//!
//! A record that names the declared columns is a header, unless a row comes before it. Without a
//! header, columns go by position, as in Flink.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::{DataType, Fields};

use super::CsvFormat;
use super::read::{CsvDecoder, Layout};
use super::records::{Record, Records};
use crate::error::Error;
use crate::format::Fault;
use crate::options::nearest;

/// How many records are searched for a header.
pub(super) const MAX_LEADING_RECORDS: usize = 50;

const USUAL_DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

impl CsvFormat {
    /// A decoder of `wanted` for the text that begins with the block `head`, and the offset of
    /// its first row. `declared` is all the columns of a record, of which `wanted` are some.
    pub(crate) fn decoder(
        &self,
        head: &[u8],
        declared: &Fields,
        wanted: &Fields,
    ) -> Result<(CsvDecoder, usize), Fault> {
        if self.is_inferred {
            return self.for_text(head).inferred_decoder(head, declared, wanted);
        }
        self.declared_decoder(head, declared, wanted)
    }

    pub(super) fn declared_decoder(
        &self,
        head: &[u8],
        declared: &Fields,
        wanted: &Fields,
    ) -> Result<(CsvDecoder, usize), Fault> {
        let mut records = Records::new(self, head);
        for _ in 0..MAX_LEADING_RECORDS {
            let Some(record) = records.next().filter(|record| record.is_whole) else { break };
            let is_row = self.is_row(&record, declared);
            match self.under_header(&record, declared, wanted) {
                Ok(Some(found)) => return Ok(found),
                Err(error) if !is_row && !self.ignore_parse_errors => {
                    return Err(Fault { offset: record.offset, error });
                }
                _ if is_row => break,
                _ => {}
            }
        }
        Ok((self.by_position(declared, wanted), 0))
    }

    /// Whether a block begins with a row that has all of `columns`, in order.
    pub(crate) fn begins_with_row(&self, block: &[u8], columns: &Fields) -> bool {
        Records::new(self, block).next().is_some_and(|record| self.is_row(&record, columns))
    }

    fn is_row(&self, record: &Record, columns: &Fields) -> bool {
        let strict = Self { ignore_parse_errors: false, ..self.clone() };
        // A spreadsheet pads a title with separators, which may make it a row of NULLs.
        (record.filled() > 1 || columns.len() == 1)
            && strict.by_position(columns, columns).decode(record.raw).is_ok()
    }

    pub(in crate::format) fn by_position(&self, declared: &Fields, wanted: &Fields) -> CsvDecoder {
        let positions = wanted.iter().filter_map(|field| Some(declared.find(field.name())?.0));
        let layout = Layout {
            positions: positions.map(Some).collect(),
            missing: Vec::new(),
            width: declared.len(),
            is_padded: false,
            // Flink reads such a record as a row in these cases, and fails on it otherwise.
            has_empty_rows: self.null_literal.as_deref() == Some("")
                || self.empty_string_as_null
                || declared.iter().all(|field| *field.data_type() == DataType::Utf8),
        };
        CsvDecoder { format: self.clone(), wanted: wanted.clone(), layout }
    }

    /// Another separator, which would give the first records of a block `width` fields or more.
    pub(super) fn better_delimiter(&self, block: &[u8], width: usize) -> Option<u8> {
        let (best, its_width) = self.widest_delimiter(block);
        (best != self.delimiter && its_width >= width.max(2)).then_some(best)
    }

    /// The number of fields in a typical leading record.
    pub(super) fn typical_width(&self, block: &[u8]) -> usize {
        let mut records = Records::new(self, block);
        let widths = std::iter::from_fn(|| Some(records.next()?.width()));
        let mut widths: Vec<_> = widths.take(MAX_LEADING_RECORDS).collect();
        widths.sort_unstable();
        widths.get(widths.len() / 2).copied().unwrap_or(0)
    }

    /// The separator under which a typical leading record has the most fields, and how many.
    pub(super) fn widest_delimiter(&self, block: &[u8]) -> (u8, usize) {
        let typical_width =
            |delimiter| (delimiter, Self { delimiter, ..self.clone() }.typical_width(block));
        let others = USUAL_DELIMITERS.map(typical_width).into_iter();
        others.fold(
            typical_width(self.delimiter),
            |best, other| {
                if other.1 > best.1 { other } else { best }
            },
        )
    }

    /// A decoder for the rows under `record`, and where they begin, if it is a header. It is one if it names
    /// most of the declared columns, or any of those that were inferred.
    pub(super) fn under_header(
        &self,
        record: &Record,
        declared: &Fields,
        wanted: &Fields,
    ) -> Result<Option<(CsvDecoder, usize)>, Error> {
        let cells: Vec<_> = record.fields().map(String::from_utf8_lossy).collect();
        let names: Vec<_> = cells.iter().map(|cell| cell.trim()).collect();
        let found = candidates(&names, declared);
        let named = found.iter().filter(|found| !found.is_empty()).count();
        if named == 0 || (named * 2 <= declared.len() && !self.is_inferred) {
            return Ok(None);
        }
        let width = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        // Then a column that the header calls otherwise is known by its place, as it is in Flink.
        let is_in_order = !self.is_inferred
            && width == declared.len()
            && found.iter().enumerate().all(|(at, found)| found.is_empty() || found.contains(&at));

        let (mut positions, mut missing) = (Vec::new(), Vec::new());
        for (at, field) in wanted.iter().filter_map(|field| declared.find(field.name())) {
            let name = field.name();
            positions.push(match found[at].as_slice() {
                _ if is_in_order => Some(at),
                [position] => Some(*position),
                [] => {
                    let error = Error::data(format!("the header has no column `{name}`"));
                    let unused = names.iter().copied().filter(|name| declared.find(name).is_none());
                    let help = nearest(name, unused).map(|near| format!("did you mean `{near}`?"));
                    let error = help.into_iter().fold(error, Error::with_help);
                    missing.push((name.clone(), Fault { offset: record.offset, error }));
                    None
                }
                _ => return Err(Error::data(format!("the header has more than one `{name}`"))),
            });
        }
        let is_padded = cells.iter().any(|cell| cell.trim_ascii() != cell);
        let layout = Layout { positions, missing, width, is_padded, has_empty_rows: false };
        let decoder = CsvDecoder { format: self.clone(), wanted: wanted.clone(), layout };
        Ok(Some((decoder, record.offset + record.raw.len())))
    }
}

/// For each declared column, the `names` that may mean it: spelled the same, or else alike.
fn candidates(names: &[&str], declared: &Fields) -> Vec<Vec<usize>> {
    let own: HashSet<_> = declared.iter().map(|field| field.name().as_str()).collect();
    let (mut same, mut alike) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for (at, name) in names.iter().enumerate() {
        match own.contains(name) {
            true => same.entry(*name).or_default().push(at),
            false => alike.entry(fold(name)).or_default().push(at),
        }
    }
    alike.remove("");
    let of = |name: &str| same.get(name).or_else(|| alike.get(&fold(name))).cloned();
    declared.iter().map(|field| of(field.name()).unwrap_or_default()).collect()
}

/// A name without its case and punctuation, so that `Order ID` is `order_id`.
pub(crate) fn fold(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
