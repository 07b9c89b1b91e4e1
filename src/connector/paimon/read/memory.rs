//! Counting the working memory of the `paimon` crate's readers against a query's limit.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use paimon::resource::{MemoryPool, ResourceContext};

use crate::error::Result;

/// The resources for reading one split, drawn from the memory pool of `context`.
pub(super) fn split_resources(context: &TaskContext) -> Result<ResourceContext> {
    let reservation = MemoryConsumer::new("PaimonTableScan").register(context.memory_pool());
    Ok(ResourceContext::builder().memory_pool(Arc::new(SplitMemory(reservation))).build()?)
}

#[derive(Debug)]
struct SplitMemory(MemoryReservation);

impl MemoryPool for SplitMemory {
    fn try_reserve(&self, bytes: usize) -> paimon::Result<()> {
        let refusal = |_| paimon::Error::ResourceExhausted {
            message: format!("a row group needs {bytes} bytes more than the memory limit leaves"),
        };
        self.0.try_grow(bytes).map_err(refusal)
    }

    fn release(&self, bytes: usize) {
        self.0.shrink(bytes);
    }
}
