//! A job on a cluster: how a client submits it, and how a worker runs one of its tasks.

mod submit;
mod task;

pub(crate) use self::submit::{Cluster, ClusterJob, JobGraph, TaskResult, Work};
pub(crate) use self::task::{PlannedTask, TaskOutput};
