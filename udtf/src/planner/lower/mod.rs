//! Physical planning of what runs in steps.
//!
//! Each operator tells those beneath it what it [needs](needs::Needs), and gets back a
//! [`Stream`](crate::stream::Stream). System columns are added here, after logical optimization,
//! and only where an operator needs them.

mod aggregate;
mod join;
mod join_condition;
mod kept_rows;
mod lookup;
mod lowering;
mod matching;
mod needs;
mod once;
mod over;
mod query;
mod ranks;
mod rows;
mod signature;
mod stream_join;
mod time;
mod top_n;
mod union;
mod updates;
mod windows;

pub(crate) use self::query::{StepPlanner, plan_job, shared_scans};
pub(crate) use self::signature::{PROCESSING_TIME, change_signature};
