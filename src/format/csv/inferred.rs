//! CSV with no declared columns: each text shows its own separator, and has a header.

use std::collections::HashSet;

use arrow::datatypes::Fields;

use super::CsvFormat;
use super::header::MAX_LEADING_RECORDS;
use super::read::CsvDecoder;
use super::records::Records;
use crate::error::Error;
use crate::format::parse::NOT_UTF8_HELP;
use crate::format::{Fault, excerpt};

/// A record, and where in its block it begins.
struct Cells {
    offset: usize,
    texts: Vec<String>,
    is_utf8: bool,
}

impl CsvFormat {
    /// With the likely separator of the text that begins with `head`, if its columns are inferred.
    pub(crate) fn for_text(&self, head: &[u8]) -> Self {
        if !self.is_inferred || self.knows_delimiter {
            return self.clone();
        }
        Self { delimiter: self.widest_delimiter(head).0, knows_delimiter: true, ..self.clone() }
    }

    /// For a look at the values. Bad ones are left for the query to report.
    pub(in crate::format) fn lenient(&self) -> Self {
        Self { ignore_parse_errors: true, is_inferred: true, ..self.clone() }
    }

    /// The columns that the header names, or `None` if there is no record. A column with no name is a
    /// data frame's index or a spreadsheet's margin.
    pub(in crate::format) fn header_names(
        &self,
        head: &[u8],
    ) -> Result<Option<Vec<String>>, Fault> {
        let names = |header: Cells| header.texts.into_iter().filter(|it| !it.is_empty()).collect();
        Ok(self.header(head)?.map(names))
    }

    pub(super) fn inferred_decoder(
        &self,
        head: &[u8],
        declared: &Fields,
        wanted: &Fields,
    ) -> Result<(CsvDecoder, usize), Fault> {
        let by_position = Self { is_inferred: false, ..self.clone() };
        let header = match self.header(head) {
            Ok(Some(header)) => header,
            // A file that was split has its header only in the first part.
            _ if by_position.begins_with_row(head, declared) => {
                return Ok((self.by_position(declared, wanted), 0));
            }
            Ok(None) => return self.declared_decoder(head, declared, wanted),
            Err(fault) => return Err(fault),
        };
        let (mut records, offset) = (Records::new(self, head), header.offset);
        while let Some(record) = records.next() {
            if record.offset == offset {
                let found = self.under_header(&record, declared, wanted);
                if let Some(found) = found.map_err(|error| Fault { offset, error })? {
                    return Ok(found);
                }
                break;
            }
        }
        let error = Error::data("the first line names none of the columns that other files have")
            .with_help("give the file a header, or declare the columns with CREATE TABLE");
        Err(Fault { offset, error })
    }

    fn header(&self, head: &[u8]) -> Result<Option<Cells>, Fault> {
        let mut records = self.filled_records(head);
        if records.is_empty() {
            return Ok(None);
        }
        let header = records.swap_remove(header_among(&records));
        let names = Vec::from_iter(header.texts.iter().filter(|name| !name.is_empty()));
        // A header may repeat a name, but not most.
        let (may_repeat, mut seen) =
            (2 * HashSet::<_>::from_iter(&names).len() > names.len(), HashSet::new());
        let error = match names
            .iter()
            .find(|name| is_value(name) || !(may_repeat || seen.insert(*name)))
        {
            _ if !header.is_utf8 => Error::data("the header is not UTF-8").with_help(NOT_UTF8_HELP),
            Some(name) => {
                let name = excerpt(name.as_bytes());
                Error::data(format!("there is no header: {name} is a value or a repeated name"))
                    .with_help("declare the columns with CREATE TABLE")
            }
            None => return Ok(Some(header)),
        };
        Err(Fault { offset: header.offset, error })
    }

    /// Those of the leading records that are mostly filled, which leaves out titles.
    fn filled_records(&self, head: &[u8]) -> Vec<Cells> {
        let width = self.typical_width(head);
        let (mut records, mut filled) = (Records::new(self, head), Vec::new());
        while filled.len() < MAX_LEADING_RECORDS
            && let Some(record) = records.next()
        {
            if record.width() >= width && record.filled() * 2 > width {
                let cells = record.fields().map(|it| String::from_utf8_lossy(it).trim().to_owned());
                let is_utf8 = str::from_utf8(record.raw).is_ok();
                filled.push(Cells { offset: record.offset, texts: cells.collect(), is_utf8 });
            }
        }
        filled
    }
}

/// The first record, unless it only names groups of columns: it has gaps, the second fills them,
/// and values begin with the third.
fn header_among(records: &[Cells]) -> usize {
    let gaps = |record: &Cells| record.texts.iter().filter(|cell| cell.is_empty()).count();
    let has_value = |record: &Cells| record.texts.iter().any(|cell| is_value(cell));
    usize::from(matches!(
        records,
        [groups, names, row, ..] if gaps(groups) > gaps(names) && !has_value(names) && has_value(row)
    ))
}

fn is_value(cell: &str) -> bool {
    cell.starts_with(|c: char| c.is_ascii_digit() || c == '-')
        && cell.chars().all(|c| c.is_ascii_digit() || "+-.:/ TZ".contains(c))
}
