//! The `datagen` connector: made-up rows, at a steady rate.
//!
//! Row `n` is due `n / rate` seconds after the first, and each batch has the rows that have come
//! due. Apart from the time, a row's values follow from its number and a seed, so two scans of a
//! table in one statement agree.

mod declare;
mod generator;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result as DataFusionResult;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use windrow_udtf::{
    Clock, DecodedBatch, Piece, Scan, Source, Split, SplitEnumerator, SplitPosition, TimeOptions,
};

use self::generator::Generator;
use super::{TableSpec, metadata};
use crate::error::{Error, Result};

const DEFAULT_ROWS_PER_SECOND: u64 = 10_000;

/// The shortest wait between two batches, which keeps them from being tiny at a high rate.
const MIN_WAIT_MS: i64 = 5;

/// The most that a batch may take, and so also a row.
const MAX_BATCH_BYTES: u64 = 16 << 20;

/// The source of a `datagen` table. Checks its options.
pub(super) fn source(mut spec: TableSpec) -> Result<Arc<dyn Source>> {
    metadata::readable::<()>(&spec, "datagen", &[])?;
    let options = &mut spec.options;
    let mut positive =
        |key| options.take_parsed(key, "a positive number", |n| n.parse().ok().filter(|n| *n > 0));
    let rows_per_second = positive("rows-per-second")?.unwrap_or(DEFAULT_ROWS_PER_SECOND);
    // The rate and the number of rows are those of the whole table, so this changes no result.
    positive("scan.parallelism")?;
    let limit = options.take_parsed("number-of-rows", "a whole number", |n| n.parse().ok())?;
    let columns = spec.columns.iter().map(|column| declare::column(column, options));
    let columns = columns.collect::<Result<Vec<_>>>()?;

    let row_bytes = columns.iter().map(Generator::size_bytes).fold(1, u64::saturating_add);
    if row_bytes > MAX_BATCH_BYTES {
        let (name, most) = (&spec.name, MAX_BATCH_BYTES >> 20);
        return Err(Error::script(format!("a row of `{name}` would take more than {most} MiB"))
            .with_help("set a smaller 'fields.….length'"));
    }
    let table = Table {
        schema: spec.schema(),
        rows: columns.iter().filter_map(Generator::length).chain(limit).min(),
        name: spec.name,
        columns,
        rows_per_second,
        row_bytes,
    };
    spec.options.finish("the datagen connector, for these columns and kinds")?;
    Ok(Arc::new(Datagen(Arc::new(table))))
}

#[derive(Debug)]
struct Datagen(Arc<Table>);

#[derive(Debug)]
struct Table {
    name: String,
    schema: SchemaRef,
    columns: Vec<Generator>,
    /// `None` when it never ends.
    rows: Option<u64>,
    rows_per_second: u64,
    row_bytes: u64,
}

#[async_trait]
impl Source for Datagen {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0.schema)
    }

    fn is_bounded(&self) -> bool {
        self.0.rows.is_some()
    }

    async fn splits(&self, _: &Scan, _: &dyn Session) -> DataFusionResult<Vec<Arc<dyn Split>>> {
        Ok(Vec::new())
    }

    fn enumerator(
        &self,
        scan: &Scan,
        session: &dyn Session,
    ) -> DataFusionResult<Option<Arc<dyn SplitEnumerator>>> {
        let clock = Arc::clone(&TimeOptions::of(session.config_options()).clock);
        let (table, is_finishing) = (Arc::clone(&self.0), Arc::default());
        Ok(Some(Arc::new(Rows { table, scan: scan.clone(), clock, start: 0, is_finishing })))
    }
}

/// The one partition. The offset of a row is its number.
#[derive(Debug, Clone)]
struct Rows {
    table: Arc<Table>,
    scan: Scan,
    clock: Arc<dyn Clock>,
    /// The first row of this run.
    start: u64,
    is_finishing: Arc<AtomicBool>,
}

impl SplitEnumerator for Rows {
    fn splits(
        &self,
        positions: Option<Vec<SplitPosition>>,
    ) -> BoxStream<'static, DataFusionResult<Vec<Arc<dyn Split>>>> {
        let start = positions.iter().flatten().next().map_or(0, |it| it.offset as u64);
        stream::iter([Ok(vec![Arc::new(Self { start, ..self.clone() }) as _])]).boxed()
    }

    fn finish(&self) {
        self.is_finishing.store(self.table.rows.is_none(), Ordering::Relaxed);
    }
}

impl Rows {
    /// Waits until row `first` is due. Gives it, and those after it that are due too.
    async fn piece(&self, first: u64, start_ms: i64) -> (Piece, u64) {
        let Table { rows, rows_per_second, row_bytes, .. } = *self.table;
        let (rate, clock) = (u128::from(rows_per_second), &self.clock);
        let after_ms = i64::try_from((u128::from(first - self.start) * 1000).div_ceil(rate))
            .unwrap_or(i64::MAX);
        if clock.monotonic_ms() < start_ms.saturating_add(after_ms) {
            let tick_ms = after_ms.saturating_add(MIN_WAIT_MS - 1) / MIN_WAIT_MS * MIN_WAIT_MS;
            clock.sleep_until(start_ms.saturating_add(tick_ms)).await;
        }
        let now_ms = clock.now_ms();
        let due = u128::try_from(clock.monotonic_ms() - start_ms).unwrap_or(0) * rate / 1000
            + 1
            + u128::from(self.start);
        let end = u64::try_from(due).unwrap_or(u64::MAX).min(rows.unwrap_or(u64::MAX));
        let most = (MAX_BATCH_BYTES / row_bytes).min(self.scan.batch_rows as u64);
        // A clock that is set back still gives the row that was waited for.
        let count = end.saturating_sub(first).min(most).max(1);
        let this = self.clone();
        let batch = async move {
            let mut decoded = DecodedBatch::from(this.batch(first, count as usize, now_ms)?);
            decoded.offsets = Some((first..=first + count).map(|row| row as i64).collect());
            Ok(decoded)
        };
        (stream::once(batch).boxed(), count)
    }

    fn batch(&self, first: u64, count: usize, now_ms: i64) -> Result<RecordBatch> {
        let columns = self.scan.columns.iter();
        let columns = columns.map(|at| self.table.columns[*at].generate(first, count, now_ms));
        Ok(RecordBatch::try_new_with_options(
            Arc::clone(&self.scan.schema),
            columns.collect::<Result<_>>()?,
            &RecordBatchOptions::new().with_row_count(Some(count)),
        )?)
    }
}

#[async_trait]
impl Split for Rows {
    fn name(&self) -> &str {
        &self.table.name
    }

    fn start_offset(&self) -> i64 {
        self.start as i64
    }

    fn read(&self) -> BoxStream<'static, DataFusionResult<Piece>> {
        let next = |(rows, first, start_ms): (Self, u64, Option<i64>)| async move {
            let is_over = rows.table.rows.is_some_and(|count| first >= count);
            if is_over || rows.is_finishing.load(Ordering::Relaxed) {
                return None;
            }
            let start_ms = start_ms.unwrap_or_else(|| rows.clock.monotonic_ms());
            let (piece, count) = rows.piece(first, start_ms).await;
            Some((Ok(piece), (rows, first + count, Some(start_ms))))
        };
        stream::unfold((self.clone(), self.start, None), next).boxed()
    }
}
