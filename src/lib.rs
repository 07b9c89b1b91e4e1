#![doc = include_str!("../docs/library.md")]

mod catalog;
mod checksum;
#[cfg(feature = "ballista")]
pub mod cluster;
pub mod connector;
mod error;
mod format;
mod job;
mod options;
mod outage;
mod output;
mod printable;
mod secrets;
mod session;
mod sql;
mod storage;
mod types;

pub use arrow;
pub use datafusion;
pub use error::{BoxError, Error, ErrorKind, Result};
pub use job::{CheckpointStatus, Insert, Job, JobStatus, Jobs, Rows, Summary};
pub use output::{Format, RowEncoder};
pub use printable::printable;
pub use rust_decimal;
pub use session::{
    Aggregate, Checker, Finding, Input, Level, Outcome, STACK_BYTES, Script, Session, Statement,
    Style, builder, decimals,
};
pub use windrow_udtf::{Activity, Clock, Disorder, PartitionStatus, Progress, TableStatus};
