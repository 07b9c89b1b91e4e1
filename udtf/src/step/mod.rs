//! Partition watermarks, and running a plan one step at a time.
//!
//! ```text
//! Source ─▶ Reader ─▶ Cursor ─▶ Feed ─────▶ Driver ─────▶ ChunkExec ─▶ … ─▶ StepsExec
//!           decodes   one       merges by   one table's   one step's         loops over
//!           ahead     watermark watermark   plans         rows               the steps
//! ```

mod account;
mod assemble;
mod board;
mod change;
mod chunk;
mod cursor;
mod cut;
mod dimension;
mod disorder;
mod driver;
mod drivers;
mod dropped;
mod feed;
mod filter;
mod finished;
mod follow;
mod inbox;
mod leads;
mod marks;
mod open;
mod pipeline;
mod plan_source;
mod positions;
mod progress;
mod reader;
mod rejections;
mod roster;
mod settings;
mod shape;
mod source;
mod stateful;
mod step_clock;
mod steps_exec;
mod table;
mod timing;
mod writers;

pub use board::{Activity, PartitionStatus, TableStatus};
pub use change::Change;
pub(crate) use chunk::{ChunkExec, StepInput};
pub(crate) use cut::{Cut, Cuts, Dealer};
pub use dimension::{Dimension, Finder, Lookup, LookupTable};
pub use disorder::Disorder;
pub(crate) use driver::{Driver, Receipt};
pub(crate) use drivers::Drivers;
pub use dropped::RecordWriter;
pub(crate) use dropped::{LateRow, Origin};
pub use follow::{Bookmark, Follower};
pub(crate) use inbox::{Inbox, InboxExec, Postmark};
pub(crate) use marks::Marks;
pub(crate) use open::{Lateness, Request, SharedScans};
pub(crate) use pipeline::{Pipeline, StepPlan};
pub(crate) use plan_source::{PlanSource, ends};
pub(crate) use positions::Positions;
pub use progress::{Monitor, Progress};
pub use settings::RowOrder;
pub(crate) use settings::Settings;
pub use source::{Decoded, Partition, Piece, Rejection, Scan, Source};
pub(crate) use stateful::{Held, State, Stateful, Traits};
pub(crate) use steps_exec::{
    RevealSteps, Stepper, StepsExec, in_batches, in_partition_order, step_properties,
};
pub use table::StreamTable;
pub(crate) use timing::batch;
pub use writers::{EventTime, Writer, WriterWatermark};
