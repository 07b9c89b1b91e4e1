//! The stream: what flows along every edge of a plan in a step.
//!
//! ```text
//!   the query's columns │ kind        │ arrival
//!                       │ +I -U +U -D │ watermark on arrival, row id
//! ```
//!
//! A stream is Arrow batches and a watermark. The two *system columns* come after the query's own,
//! so those keep their positions. Each is absent unless the plan needs it.

mod arrival;
mod batches;
mod change;
mod edge;
mod time_column;

pub(crate) use self::arrival::ArrivalColumn;
pub(crate) use self::batches::{
    Batches, batch, in_any_order, in_partition_order, leading_columns, slices, step_properties,
};
pub use self::change::{Change, ChangelogMode};
pub use self::edge::{Partitioner, RowOrder};
pub(crate) use self::edge::{Stream, StreamLayout};
pub(crate) use self::time_column::TimeColumn;
