//! Tables of `(ts, k, v)` for the other modules, and ways to run queries on them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use arrow::util::display::array_value_to_string;
use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::{Result, ScalarValue};
use datafusion::prelude::*;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use windrow_udtf::{
    DecodedBatch, Piece, Progress, Scan, Source, Split, StepOptions, Steps, StreamTable,
};

/// A time in seconds, a key and a value.
pub type Row = (i64, &'static str, i64);

pub fn batch(rows: &[Row]) -> RecordBatch {
    let times = TimestampMillisecondArray::from_iter_values(rows.iter().map(|row| row.0 * 1000));
    RecordBatch::try_from_iter_with_nullable([
        ("ts", Arc::new(times) as _, true),
        ("k", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.1))) as _, true),
        ("v", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.2))) as _, true),
    ])
    .unwrap()
}

pub fn session() -> SessionContext {
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(3));
    windrow_udtf::register(&context).unwrap();
    context
}

/// Registers `table` as `t`, with a watermark five seconds behind.
pub fn register_delayed(context: &SessionContext, table: StreamTable) {
    let watermark = col("ts") - lit(ScalarValue::new_interval_dt(0, 5_000));
    context.register_table("t", Arc::new(table.with_watermark("ts", watermark).unwrap())).unwrap();
}

/// A session whose table `t` has these partitions.
pub fn session_with(partitions: Vec<Vec<Row>>) -> (SessionContext, Arc<Readers>) {
    let (context, source) = (session(), Stored::new(partitions));
    let readers = Arc::clone(&source.readers);
    register_delayed(&context, StreamTable::new("t", Arc::new(source)));
    (context, readers)
}

/// Each row as its values with spaces between, and times as minutes and seconds.
pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let line = |batch: &RecordBatch, row| {
        let values = batch.columns().iter().map(|c| array_value_to_string(c, row).unwrap());
        values.collect::<Vec<_>>().join(" ").replace("1970-01-01T00:", "")
    };
    batches.iter().flat_map(|b| (0..b.num_rows()).map(move |row| line(b, row))).collect()
}

pub async fn query(context: &SessionContext, sql: &str) -> Result<Vec<String>> {
    Ok(lines(&context.sql(sql).await?.collect().await?))
}

pub async fn plan(context: &SessionContext, sql: &str, step_rows: usize) -> Result<Steps> {
    let mut options = StepOptions::default();
    options.step_rows = Some(step_rows);
    let state = context.state();
    Steps::plan(&state, &state.create_logical_plan(sql).await?, options).await
}

/// Runs `sql` in steps, and calls `between` after each.
pub async fn run(
    context: &SessionContext,
    sql: &str,
    step_rows: usize,
    mut between: impl FnMut(),
) -> Result<(Vec<String>, Progress)> {
    let (mut steps, mut batches) = (plan(context, sql, step_rows).await?, Vec::new());
    while let Some(rows) = steps.next_step().await? {
        batches.extend(rows.try_collect::<Vec<_>>().await?);
        between();
    }
    Ok((lines(&batches), steps.monitor().progress()))
}

/// How many partitions are being read.
#[derive(Debug, Default)]
pub struct Readers {
    open: AtomicUsize,
    pub most_open: AtomicUsize,
}

struct OpenReader(Arc<Readers>);

impl Drop for OpenReader {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Partitions that behave as files do: in pieces, and to be read again at will.
#[derive(Debug)]
pub struct Stored {
    partitions: Vec<Vec<Row>>,
    readers: Arc<Readers>,
}

impl Stored {
    pub fn new(partitions: Vec<Vec<Row>>) -> Self {
        Self { partitions, readers: Arc::default() }
    }
}

#[async_trait]
impl Source for Stored {
    fn schema(&self) -> SchemaRef {
        batch(&[]).schema()
    }

    fn is_bounded(&self) -> bool {
        true
    }

    async fn splits(&self, scan: &Scan, _: &dyn Session) -> Result<Vec<Arc<dyn Split>>> {
        let partition = |rows: &Vec<Row>| {
            let pieces = rows.chunks(16).map(|rows| batch(rows).project(&scan.columns).unwrap());
            let readers = Arc::clone(&self.readers);
            Arc::new(StoredPartition { pieces: pieces.collect(), readers }) as _
        };
        Ok(self.partitions.iter().map(partition).collect())
    }
}

#[derive(Debug)]
struct StoredPartition {
    pieces: Vec<RecordBatch>,
    readers: Arc<Readers>,
}

impl Split for StoredPartition {
    fn name(&self) -> &str {
        "stored"
    }

    fn is_replayable(&self) -> bool {
        true
    }

    fn read(&self) -> BoxStream<'static, Result<Piece>> {
        let open = self.readers.open.fetch_add(1, Ordering::SeqCst) + 1;
        self.readers.most_open.fetch_max(open, Ordering::SeqCst);
        let reader = OpenReader(Arc::clone(&self.readers));
        let piece = move |rows: RecordBatch| {
            let _until_the_end = &reader;
            let decode = async move {
                let keys = rows.column_by_name("k").map(|k| array_value_to_string(k, 0).unwrap());
                assert_ne!(keys.as_deref(), Some("panic"), "the decoder is broken");
                Ok(DecodedBatch::from(rows))
            };
            Ok(stream::once(decode).boxed())
        };
        stream::iter(self.pieces.clone()).map(piece).boxed()
    }
}
