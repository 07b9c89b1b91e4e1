//! Flat columns of numbers, and of texts that keep their dictionary, decoded from the pages that
//! the `parquet` crate decompresses.
//!
//! The crate's own readers go over each value several times: for its level, its position, its
//! bytes, and its type in Arrow. Here a value is written once, as that type, and levels that are one
//! run cost nothing. All other columns and encodings are left to the crate.

mod hybrid;
#[cfg(test)]
mod tests;
mod values;

use std::ops::Range;

use arrow::array::{ArrayRef, NullBufferBuilder};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType;
use bytes::{Buf, Bytes};
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;

use self::hybrid::{Hybrid, Run};
use self::values::{Values, values_for};
use super::footer::damaged;

/// Whether a column that is not nested can be decoded here, as the type `to`.
pub(super) fn is_decodable(chunk: &ColumnChunkMetaData, to: &DataType) -> bool {
    use Encoding::*;
    let (column, has) = (chunk.column_descr(), |it| chunk.encodings_mask().is_set(it));
    let Some(values) = values_for(column, to) else { return false };
    #[expect(deprecated, reason = "Java lists it for the levels that a column does not have")]
    let is_known = |it| matches!(it, PLAIN | PLAIN_DICTIONARY | RLE_DICTIONARY | RLE | BIT_PACKED);
    #[expect(deprecated, reason = "the first writers used it for levels")]
    let has_old_levels = column.max_def_level() > 0 && has(BIT_PACKED) && !has(RLE);
    let has_only_positions = match chunk.page_encoding_stats_mask() {
        Some(pages) => pages.is_only(RLE_DICTIONARY) || pages.is_only(PLAIN_DICTIONARY),
        None => !has(PLAIN),
    };
    column.max_rep_level() == 0
        && chunk.encodings().all(is_known)
        && (has(PLAIN) || has(PLAIN_DICTIONARY) || has(RLE_DICTIONARY))
        && !has_old_levels
        && (values.width().is_some() || has_only_positions)
}

/// One column of one row group.
pub(super) struct FlatColumn {
    pages: Box<dyn PageReader>,
    has_levels: bool,
    values: Box<dyn Values>,
    /// The rows of the current page that are still to come.
    rest: Range<usize>,
    levels: Hybrid,
    /// The page's values if it is plain. If not, `positions` has them.
    plain: Option<Bytes>,
    positions: Hybrid,
}

impl FlatColumn {
    pub(super) fn new(
        chunk: &ColumnChunkMetaData,
        to: &DataType,
        pages: Box<dyn PageReader>,
    ) -> Result<Self> {
        let column = chunk.column_descr();
        let values = values_for(column, to).ok_or_else(misstated)?;
        let (levels, positions) = Default::default();
        let has_levels = column.max_def_level() > 0;
        Ok(Self { pages, has_levels, values, rest: 0..0, levels, plain: None, positions })
    }

    /// The rows in `ranges`, which are in order, and after all that were read before.
    pub(super) fn read(&mut self, ranges: &[Range<usize>]) -> Result<ArrayRef> {
        let rows = ranges.iter().map(Range::len).sum();
        let mut nulls = NullBufferBuilder::new(rows);
        self.values.reserve(rows);
        for mut range in ranges.iter().cloned() {
            while !range.is_empty() {
                self.open_page_with(range.start)?;
                self.advance(range.start - self.rest.start, None)?;
                self.advance(range.len().min(self.rest.len()), Some(&mut nulls))?;
                range.start = self.rest.start;
            }
        }
        self.values.finish(nulls.finish().filter(|nulls| nulls.null_count() > 0))
    }

    /// Whether its pages have rows after the first `rows`, all of which were read or passed over.
    pub(super) fn has_more_than(&mut self, rows: usize) -> Result<bool> {
        Ok(self.rest.end > rows || (self.rest.end == rows && self.find_page_with(rows)?))
    }

    fn open_page_with(&mut self, row: usize) -> Result<()> {
        match self.find_page_with(row)? {
            true => Ok(()),
            false => Err(damaged("a column has fewer rows than its row group states")),
        }
    }

    /// The pages before it are not decompressed.
    fn find_page_with(&mut self, row: usize) -> Result<bool> {
        while self.rest.end <= row {
            let Some(next) = self.pages.peek_next_page()? else { return Ok(false) };
            let end = next.num_levels.map(|rows| self.rest.end.saturating_add(rows));
            if let Some(end) = end.filter(|end| !next.is_dict && *end <= row) {
                self.pages.skip_next_page()?;
                self.rest = end..end;
            } else if let Some(page) = self.pages.get_next_page()? {
                self.open(page)?;
            }
        }
        Ok(true)
    }

    fn open(&mut self, page: Page) -> Result<()> {
        let (rows, encoding) = (page.num_values() as usize, page.encoding());
        let (mut bytes, start, length) = match page {
            Page::DictionaryPage { buf, .. } => return self.values.set_dictionary(&buf, rows),
            Page::DataPage { buf, .. } if !self.has_levels => (buf, 0, 0),
            Page::DataPage { buf, def_level_encoding: Encoding::RLE, .. } => {
                let length = u32::from_le_bytes(*buf.first_chunk().ok_or_else(short_page)?);
                (buf, 4, length as usize)
            }
            Page::DataPage { .. } => return Err(misstated()),
            Page::DataPageV2 { buf, rep_levels_byte_len, def_levels_byte_len, .. } => {
                (buf, rep_levels_byte_len as usize, def_levels_byte_len as usize)
            }
        };
        self.levels.reset(take(&mut bytes, start + length)?.slice(start..), 1)?;
        self.plain = match encoding {
            Encoding::PLAIN => Some(bytes),
            Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY => {
                // A page of NULLs may end before the width of its positions.
                let bits = bytes.try_get_u8().unwrap_or(0);
                self.positions.reset(bytes, bits)?;
                None
            }
            _ => return Err(misstated()),
        };
        self.rest = self.rest.end..self.rest.end + rows;
        Ok(())
    }

    /// Goes over the next `rows` of the page. They are kept if `nulls` is given.
    fn advance(&mut self, rows: usize, mut nulls: Option<&mut NullBufferBuilder>) -> Result<()> {
        let mut count = 0;
        let mut add_levels = |levels: Run| {
            count += match levels {
                Run::Repeated { value, count } => count * usize::from(value != 0),
                Run::Packed(levels) => levels.iter().sum::<u32>() as usize,
            };
            match (nulls.as_mut(), levels) {
                (None, _) => {}
                (Some(nulls), Run::Repeated { value: 0, count }) => nulls.append_n_nulls(count),
                (Some(nulls), Run::Repeated { count, .. }) => nulls.append_n_non_nulls(count),
                (Some(nulls), Run::Packed(levels)) => {
                    let valid = BooleanBuffer::collect_bool(levels.len(), |at| levels[at] != 0);
                    nulls.append_buffer(&NullBuffer::new(valid));
                }
            }
            Ok(())
        };
        match self.has_levels {
            true => self.levels.read(rows, add_levels)?,
            false => add_levels(Run::Repeated { value: 1, count: rows })?,
        }
        self.rest.start += rows;
        match (&mut self.plain, nulls.is_some()) {
            _ if count == 0 => Ok(()),
            (Some(plain), are_kept) => {
                let bytes = take(plain, count * self.values.width().ok_or_else(misstated)?)?;
                if are_kept {
                    self.values.add_plain(&bytes);
                }
                Ok(())
            }
            (None, true) => self.positions.read(count, |run| self.values.add_positions(run)),
            (None, false) => self.positions.read(count, |_| Ok(())),
        }
    }
}

fn take(bytes: &mut Bytes, length: usize) -> Result<Bytes> {
    if length <= bytes.len() { Ok(bytes.split_to(length)) } else { Err(short_page()) }
}

fn short_page() -> ParquetError {
    damaged("a page has fewer values than it states")
}

fn misstated() -> ParquetError {
    damaged("a page is not encoded as its column states")
}
