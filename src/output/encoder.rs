//! Rows as the command line prints them.

use arrow::datatypes::SchemaRef;
use arrow::record_batch::RecordBatch;

use super::grid::Grid;
use crate::error::Result;
use crate::format::{csv, json};

/// A way to print rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Aligned columns, for people.
    Table,
    /// Comma-separated values under a header.
    Csv,
    /// One JSON object a line.
    Json,
}

/// Turns the batches of one result into UTF-8 text, in bounded memory.
#[derive(Debug)]
pub struct RowEncoder(Encoding);

#[derive(Debug)]
enum Encoding {
    Table(Grid),
    /// Holds the schema until the header is written.
    Csv(Option<SchemaRef>),
    Json,
}

impl RowEncoder {
    /// An encoder of batches that have this schema.
    pub fn new(format: Format, schema: SchemaRef) -> Self {
        Self(match format {
            Format::Table => Encoding::Table(Grid::new(&schema)),
            Format::Csv => Encoding::Csv(Some(schema)),
            Format::Json => Encoding::Json,
        })
    }

    /// Appends whole lines to `out`. A table holds back its first rows, to measure its columns.
    ///
    /// # Errors
    /// If a column has a type that cannot be printed.
    pub fn encode(&mut self, rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        match &mut self.0 {
            Encoding::Table(grid) => grid.push(rows, out),
            Encoding::Csv(header) => csv::write_rows(rows, header.take().is_some(), out),
            Encoding::Json => json::write_lines(rows, out),
        }
    }

    /// Appends the rows that a table holds back. Later rows are not held.
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        if let Encoding::Table(grid) = &mut self.0 {
            grid.release(out);
        }
    }

    /// Appends what remains.
    ///
    /// # Errors
    /// As [`encode`](Self::encode).
    pub fn finish(self, out: &mut Vec<u8>) -> Result<()> {
        match self.0 {
            Encoding::Table(grid) => grid.finish(out),
            Encoding::Csv(Some(schema)) => {
                csv::write_rows(&RecordBatch::new_empty(schema), true, out)?
            }
            Encoding::Csv(None) | Encoding::Json => {}
        }
        Ok(())
    }
}
