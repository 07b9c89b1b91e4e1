//! The account of a job: how many rows were read, late or rejected, and where each partition
//! stands.

mod disorder;
mod dropped;
mod monitor;
mod progress;
mod status;

pub use self::disorder::Disorder;
pub(crate) use self::disorder::TimeSummary;
#[cfg(feature = "distributed")]
pub(crate) use self::dropped::DropKind;
pub(crate) use self::dropped::{DroppedRow, LateRow, RowId, RowOrigin};
pub use self::dropped::{RecordWriter, Rejection};
pub use self::monitor::Monitor;
pub use self::progress::Progress;
pub(crate) use self::status::TableEntry;
pub use self::status::{Activity, PartitionStatus, TableStatus};
