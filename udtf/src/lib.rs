//! Event time for Apache DataFusion: watermarks, and Flink's windows, OVER, Top-N and joins.
//!
//! [`register`] teaches a session the window functions. A [`StreamTable`] declares a watermark on a
//! table; its windows then come out as the watermark closes them, and late rows are dropped.
//! [`Steps`] runs a query one micro-batch at a time, and accounts for its rows. A [`StepSet`] runs
//! several together, and can save and restore their state. With the feature `distributed`, `Stages`
//! divides a bounded query into tasks for several machines.
//!
//! ```
//! use std::sync::Arc;
//!
//! use datafusion::common::ScalarValue;
//! use datafusion::prelude::*;
//! use windrow_udtf::StreamTable;
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let context = SessionContext::new();
//! windrow_udtf::register(&context)?;
//!
//! let clicks = "SELECT to_timestamp_seconds(column1) AS ts FROM (VALUES (10), (20), (70), (30))";
//! let clicks = context.sql(clicks).await?.into_view();
//! let five_seconds = lit(ScalarValue::new_interval_dt(0, 5_000));
//! let clicks = StreamTable::from_provider("clicks", clicks)
//!     .with_watermark("ts", col("ts") - five_seconds)?;
//! context.register_table("clicks", Arc::new(clicks))?;
//!
//! let minutes = "SELECT window_start, count(*) AS clicks
//!                FROM tumble('clicks', 'ts', INTERVAL '1' MINUTE)
//!                GROUP BY window_start, window_end";
//! datafusion::assert_batches_eq!(
//!     [
//!         "+---------------------+--------+",
//!         "| window_start        | clicks |",
//!         "+---------------------+--------+",
//!         "| 1970-01-01T00:00:00 | 2      |", // The click at 30 s came too late.
//!         "| 1970-01-01T00:01:00 | 1      |",
//!         "+---------------------+--------+",
//!     ],
//!     &context.sql(minutes).await?.collect().await?
//! );
//! # Ok(())
//! # }
//! ```

// Imports run one way: each of these modules uses only those after it.
// distributed, job, planner, operator, step, source, watermark, stream, metrics, aggregate, state,
// and last expr, report and time.
mod aggregate;
#[cfg(feature = "distributed")]
mod distributed;
mod expr;
mod job;
mod metrics;
mod operator;
mod planner;
mod report;
mod source;
mod state;
mod step;
mod stream;
mod time;
mod watermark;

pub use aggregate::{Gather, Keep, Sample, flink_aggregates, keep_first_udaf};
#[cfg(feature = "distributed")]
pub use distributed::{RunningTask, Stage, Stages, Task, TaskMessage};
pub use expr::{TimeExpr, physical_condition};
pub use job::{Query, Recovery, Saved, SourceWatermark, StepOptions, StepSet, Steps, Watermarks};
pub use metrics::{
    Activity, Disorder, Monitor, PartitionStatus, Progress, RecordWriter, Rejection, TableStatus,
};
pub use planner::{
    GroupWindowRewriter, ResultShape, UpsertKey, optimizer_rules, parse_table_argument, register,
    result_shape, tables_as_of_event_time,
};
pub use source::{
    DecodedBatch, Lookup, LookupFunction, LookupSource, LookupTable, Piece, Scan, Source, Split,
    SplitEnumerator, SplitPosition, StreamTable, TimeSlices,
};
pub use state::CheckpointKind;
#[doc(hidden)]
pub use state::{IpcStream, byte_order};
pub use stream::{Change, ChangelogMode, Partitioner, RowOrder};
pub use time::{Clock, TimeOptions, Watermark};
pub use watermark::{EventTime, Writer, WriterWatermark};
