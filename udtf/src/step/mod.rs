//! Partition watermarks, and running a plan one step at a time.
//!
//! ```text
//! Source ─▶ Reader ─▶ Cursor ─▶ Feed ─────▶ Driver ─────▶ ChunkExec ─▶ … ─▶ StepsExec
//!           decodes   one       merges by   one table's   one step's         loops over
//!           ahead     watermark watermark   plans         rows               the steps
//! ```

mod assemble;
mod change;
mod chunk;
mod cursor;
mod dimension;
mod driver;
mod drivers;
mod feed;
mod follow;
mod leads;
mod open;
mod pipeline;
mod plan_source;
mod positions;
mod progress;
mod reader;
mod roster;
mod settings;
mod shape;
mod source;
mod stateful;
mod steps_exec;
mod table;
mod timing;

pub use change::Change;
pub(crate) use chunk::{ChunkExec, StepInput};
pub use dimension::{Dimension, Finder, Lookup, LookupTable};
pub(crate) use driver::{Driver, Receipt};
pub(crate) use drivers::Drivers;
pub use follow::{Bookmark, Follower};
pub(crate) use open::{Lateness, Request, SharedScans};
pub(crate) use pipeline::{Pipeline, StepPlan};
pub(crate) use plan_source::{PlanSource, ends};
pub(crate) use positions::Positions;
pub use progress::{Monitor, Progress};
pub use settings::RowOrder;
pub(crate) use settings::Settings;
pub use source::{Decoded, Partition, Piece, Scan, Source};
pub(crate) use stateful::{State, Stateful, Traits};
pub(crate) use steps_exec::{
    RevealSteps, Stepper, StepsExec, in_batches, in_partition_order, step_properties,
};
pub use table::StreamTable;
pub(crate) use timing::{batch, late_watermark_field};
