//! Jobs: a planned query, run step by step to a caller or into a sink.

mod backfill;
mod checkpoint;
mod checkpointer;
mod columns;
mod conflict;
mod create_as;
mod deployment;
#[cfg(feature = "ballista")]
mod distributed;
mod dropped;
mod entry;
mod explain;
mod handle;
mod held;
mod insert;
mod location;
mod name;
mod plan;
mod registry;
mod remote;
mod rows;
mod runner;
mod running;
mod shared;
#[cfg(test)]
mod simulation;
mod slowest;
mod startup;
mod summary;
mod target;
mod unplanned;
mod unsorted;
mod upsert;

#[cfg(feature = "ballista")]
pub(crate) use self::distributed::{
    Cluster, ClusterJob, JobGraph, PlannedTask, TaskOutput, TaskResult, Work,
};
pub(crate) use self::dropped::{DROPPED_ROWS_TABLE, DroppedRows};
pub(crate) use self::handle::Stop;
pub use self::handle::{CheckpointStatus, Job, JobStatus, Jobs};
pub use self::insert::Insert;
pub(crate) use self::location::Checkpointing;
pub(crate) use self::plan::Plan;
pub(crate) use self::remote::Remote;
pub use self::rows::Rows;
pub(crate) use self::startup::{Planned, Replanner};
pub use self::summary::Summary;
pub(crate) use self::summary::duration_text;
pub(crate) use self::unplanned::UnplannedInsert;
pub(crate) use self::unsorted::ALLOW_UNSORTED_INPUT;
