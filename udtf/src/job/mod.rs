//! Jobs: planned queries that run one step at a time, and whose state can be saved between steps.

mod format1;
mod identity;
mod nodes;
mod query;
mod recovery;
mod saved;
mod set;
mod steps;
mod watermarks;

pub use self::query::{Query, StepOptions};
pub use self::recovery::Recovery;
pub use self::saved::Saved;
pub use self::set::StepSet;
pub use self::steps::Steps;
pub use self::watermarks::{SourceWatermark, Watermarks};
