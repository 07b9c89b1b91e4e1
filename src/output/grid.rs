//! Rows in aligned columns.
//!
//! The first rows decide the widths, so that a result of any length prints in bounded memory. A
//! later, wider value widens its column from there on. No value is ever cut.

use std::iter::repeat_n;

use arrow::array::Array;
use arrow::datatypes::Schema;
use arrow::record_batch::RecordBatch;
use unicode_width::UnicodeWidthStr;

use crate::error::Result;
use crate::format::text;
use crate::printable::printable_line;

/// How many rows are measured before any is printed.
const MEASURED_ROWS: usize = 1000;

/// A value wider than this sticks out, rather than have every row padded to its width.
const MAX_WIDTH: usize = 120;

#[derive(Debug)]
pub(super) struct Grid {
    columns: Vec<Column>,
    /// The header and the rows that are being measured. Empty once they are printed.
    held: Vec<Vec<String>>,
}

#[derive(Debug)]
struct Column {
    /// In cells of a terminal, of which a Chinese character takes two.
    width: usize,
    is_numeric: bool,
}

impl Grid {
    pub(super) fn new(schema: &Schema) -> Self {
        let fields = schema.fields();
        let columns =
            fields.iter().map(|f| Column { width: 0, is_numeric: f.data_type().is_numeric() });
        let mut grid = Self { columns: columns.collect(), held: Vec::new() };
        let header: Vec<_> =
            fields.iter().map(|field| printable_line(field.name()).into_owned()).collect();
        grid.measure(&header);
        grid.held.push(header);
        grid
    }

    pub(super) fn push(&mut self, rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let columns = rows.columns().iter().map(|column| text::render(column));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for row in 0..rows.num_rows() {
            let cell = |column: &arrow::array::StringArray| {
                let value = if column.is_null(row) { "<NULL>" } else { column.value(row) };
                printable_line(value).into_owned()
            };
            let cells: Vec<_> = columns.iter().map(cell).collect();
            self.measure(&cells);
            if self.held.is_empty() {
                self.line(&cells, out);
            } else {
                self.held.push(cells);
                if self.held.len() > MEASURED_ROWS {
                    self.release(out);
                }
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self, out: &mut Vec<u8>) {
        let has_rows = self.held.len() != 1;
        self.release(out);
        if has_rows {
            self.rule(out);
        }
    }

    fn measure(&mut self, cells: &[String]) {
        for (column, cell) in self.columns.iter_mut().zip(cells) {
            column.width = column.width.max(cell.width().min(MAX_WIDTH));
        }
    }

    /// Prints the rows that are held, in the widths measured so far.
    pub(super) fn release(&mut self, out: &mut Vec<u8>) {
        if let Some((header, rows)) = std::mem::take(&mut self.held).split_first() {
            self.rule(out);
            self.line(header, out);
            self.rule(out);
            rows.iter().for_each(|row| self.line(row, out));
        }
    }

    fn rule(&self, out: &mut Vec<u8>) {
        for column in &self.columns {
            out.push(b'+');
            out.extend(repeat_n(b'-', column.width + 2));
        }
        out.extend(b"+\n");
    }

    fn line(&self, cells: &[String], out: &mut Vec<u8>) {
        for (column, cell) in self.columns.iter().zip(cells) {
            let padding = column.width.saturating_sub(cell.width());
            let (before, after) = if column.is_numeric { (padding, 0) } else { (0, padding) };
            out.push(b'|');
            out.extend(repeat_n(b' ', before + 1));
            out.extend(cell.as_bytes());
            out.extend(repeat_n(b' ', after + 1));
        }
        out.extend(b"|\n");
    }
}
