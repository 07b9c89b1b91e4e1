//! What a sink remembers between two checkpoints.

use async_trait::async_trait;

use crate::error::Result;

/// Small durable entries beside a job's checkpoints.
///
/// A checkpoint is written before its commits, so it cannot tell how they ended. A sink whose
/// destination does not always tell either writes that down here. Each entry has a name that the
/// sink chooses, and a version.
#[async_trait]
pub trait Journal: Send + Sync {
    /// The newest version of an entry, and its content.
    async fn read(&self, name: &str) -> Result<Option<(u64, Vec<u8>)>>;

    /// Replaces the version before `version`. The first is 1. It fails if another copy of the job
    /// has written that version.
    async fn write(&self, name: &str, version: u64, content: Vec<u8>) -> Result<()>;
}
