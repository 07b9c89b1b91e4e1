//! Arrow batches as a table.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::Session;
use super::builder::text::{interval, quoted};
use crate::connector::input::Feed;
use crate::error::{BoxError, Error, Result};
use crate::sql::{self, Name, Watermark};

/// Rows for [`Session::register_table`]. The columns of each batch are found by name, and converted
/// to the SQL types of the schema.
#[must_use]
pub struct Input {
    schema: SchemaRef,
    feed: Feed,
    watermark: Option<(String, Duration)>,
}

impl Input {
    /// Rows that are all there. Any number of queries can read them.
    pub fn batches(schema: SchemaRef, batches: impl IntoIterator<Item = RecordBatch>) -> Self {
        Self { schema, feed: Feed::Batches(batches.into_iter().collect()), watermark: None }
    }

    /// Rows that come to an end, for one job. Windows fire while it runs; a result that updates
    /// gives its final rows, and an INSERT commits once.
    pub fn stream<E: Into<BoxError>>(
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch, E>> + Send + 'static,
    ) -> Self {
        Self::of_stream(schema, batches, true)
    }

    /// Rows that may never end, for one job. A result that updates is a changelog, and an INSERT
    /// commits at each checkpoint. A later run goes on with the windows that were open, and takes
    /// all the rows of its own stream as new.
    pub fn endless_stream<E: Into<BoxError>>(
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch, E>> + Send + 'static,
    ) -> Self {
        Self::of_stream(schema, batches, false)
    }

    fn of_stream<E: Into<BoxError>>(
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch, E>> + Send + 'static,
        is_bounded: bool,
    ) -> Self {
        let failed = |error: E| Error::io(format!("the program's stream failed: {}", error.into()));
        let batches = Arc::new(Mutex::new(Some(batches.map_err(failed).boxed())));
        Self { schema, feed: Feed::Stream { batches, is_bounded }, watermark: None }
    }

    /// As `WATERMARK FOR column AS column - delay`.
    pub fn watermark(self, column: &str, delay: Duration) -> Self {
        Self { watermark: Some((column.to_owned(), delay)), ..self }
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Input").field(&self.feed).field(&self.schema).finish()
    }
}

impl Session {
    /// Makes `input` a temporary table, in place of any that has this name. `name` is as in SQL.
    ///
    /// # Errors
    /// If a column has a type that SQL lacks, or the watermark is not on a timestamp.
    pub fn register_table(&mut self, name: &str, input: Input) -> Result<()> {
        let watermark = |(column, delay): (String, Duration)| {
            let text = format!("{} - {}", quoted(&column), interval(delay)?);
            let expression = sql::parse_stored_expression(&text)?;
            Result::<_>::Ok(Watermark { column: Name { text: column, span: None }, expression })
        };
        let watermark = input.watermark.map(watermark).transpose()?;
        let (name, state) = (sql::parse_table_name(name)?, self.state());
        self.catalog.register(name, (&input.schema, watermark), input.feed, &state)
    }
}
