//! Running a plan one step at a time.
//!
//! ```text
//! SplitSet ─▶ SourceReader ──▶ SourceDriver ─────▶ ChunkExec ─▶ … operators …
//!             merges splits    hands a chunk to    the leaf of
//!             into chunks      each of its plans   a plan
//! ```
//!
//! [`StepLoop`] chooses the table, and runs the plans. [`StepsExec`] makes that loop look like an
//! ordinary operator.

mod boundaries;
mod chunk;
mod column_set;
mod driver;
mod drivers;
mod pipeline;
mod provider;
mod scan;
mod settings;
mod source_reader;
mod step_clock;
mod step_loop;
mod steps_exec;

#[cfg(feature = "distributed")]
pub(crate) use self::boundaries::StageBoundaries;
#[cfg(feature = "distributed")]
pub(crate) use self::chunk::{ChunkExec, StepInput};
pub(crate) use self::column_set::ColumnSet;
pub(crate) use self::driver::{Acknowledgement, SourceDriver};
pub(crate) use self::drivers::SourceDrivers;
pub(crate) use self::pipeline::{NodeState, Pipeline, StateNode};
pub(crate) use self::scan::{ScanRequest, SharedScans};
pub(crate) use self::settings::JobSettings;
pub(crate) use self::step_loop::{StepLoop, StepPlan};
pub(crate) use self::steps_exec::{RevealSteps, StepsExec};
