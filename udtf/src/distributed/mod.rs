//! Running a query that ends as stages of tasks, in several processes.
//!
//! ```text
//!   table ─▶ filter ─▶ shuffle write ┄┄▶ shuffle read ─▶ operator ─▶ shuffle write ┄┄▶ …
//! ```
//!
//! A stage boundary lies beneath each operator that keeps state by key, and above the last. No plan
//! is ever sent. Each process plans the same query, which gives the same boundaries, and then runs
//! the part that its [`Task`] names. Whoever runs the tasks only has to carry packets between them.

mod account;
mod boundary;
mod outline;
mod packet;
mod shuffle_read;
mod shuffle_write;
mod stages;
mod task;

pub use self::outline::{Stage, Task};
pub use self::stages::Stages;
pub use self::task::{RunningTask, TaskMessage};
