//! A source for a job that is planned and never runs.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result as DataFusionResult;
use parking_lot::Mutex;
use windrow_udtf::{ChangelogMode, Scan, Source, Split};

use crate::error::Error;

/// What would have kept tables from being read.
pub(crate) type Obstacles = Arc<Mutex<Vec<Error>>>;

/// It has no follower, and so makes no connection. If its files cannot be listed it has none, so
/// that the rest of the job is still planned.
#[derive(Debug)]
pub(super) struct DryRunSource(pub(super) Arc<dyn Source>, pub(super) Obstacles);

#[async_trait]
impl Source for DryRunSource {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn is_bounded(&self) -> bool {
        self.0.is_bounded()
    }

    fn changelog_mode(&self) -> ChangelogMode {
        self.0.changelog_mode()
    }

    async fn splits(
        &self,
        scan: &Scan,
        session: &dyn Session,
    ) -> DataFusionResult<Vec<Arc<dyn Split>>> {
        let listed = self.0.splits(scan, session).await;
        Ok(listed.map_err(|error| self.1.lock().push(error.into())).unwrap_or_default())
    }
}
