//! How much of the memory limit a sink may take, and where it spills.

use std::fs::File;
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::runtime_env::RuntimeEnv;

use crate::error::{Error, Result};

/// What a sink can work with, however low the limit.
const LEAST_SHARE_BYTES: usize = 4 << 20;

/// About what a Parquet encoder takes for a column before it has any rows: a dictionary, and a
/// compressor.
const COLUMN_ENCODER_BYTES: usize = 192 << 10;

/// The default has no limit, and spills to the system's temporary folder.
#[derive(Debug, Clone, Default)]
pub struct SinkMemory(Arc<RuntimeEnv>);

impl SinkMemory {
    pub(crate) fn new(runtime: Arc<RuntimeEnv>) -> Self {
        Self(runtime)
    }

    /// What each of a sink's buffers may take: an eighth of the limit.
    pub(crate) fn share_bytes(&self) -> usize {
        match self.0.memory_pool.memory_limit() {
            MemoryLimit::Finite(limit_bytes) => (limit_bytes / 8).max(LEAST_SHARE_BYTES),
            MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX / 8,
        }
    }

    /// How many Parquet encoders of these columns fit in a share. At least one does.
    pub(crate) fn parquet_encoders(&self, columns: &Fields) -> usize {
        let leaves: usize = columns.iter().map(|column| leaves(column.data_type())).sum();
        (self.share_bytes() / (leaves.max(1) * COLUMN_ENCODER_BYTES)).max(1)
    }

    /// The file has no name, so it is gone with the process however that ends.
    pub(crate) fn spill_file(&self) -> Result<File> {
        let named =
            self.0.disk_manager.create_tmp_file("rows that wait for their partition's file")?;
        named.inner().reopen().map_err(Error::io)
    }
}

/// The number of Parquet columns in which a type is stored.
fn leaves(of: &DataType) -> usize {
    match of {
        DataType::List(inner) | DataType::Map(inner, _) => leaves(inner.data_type()),
        DataType::Struct(fields) => fields.iter().map(|field| leaves(field.data_type())).sum(),
        _ => 1,
    }
}
