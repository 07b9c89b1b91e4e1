//! A Paimon table in a lookup join: held whole, and read again when it has a new snapshot.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;

use super::snapshot::rows;
use super::source::{leave_stream_options, take_interval};
use crate::connector::lookup::{Versions, WholeTable};
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::{definition, options};
use crate::error::Result;
use crate::options::Options;

pub(crate) fn dimension(
    handle: &Handle,
    mut options: Options,
    state: &SessionState,
) -> Result<WholeTable> {
    let reload = Some(take_interval(handle, &mut options)?);
    options::take_lookup_tuning(&mut options)?;
    leave_stream_options(&mut options);
    options.finish("a Paimon table that is looked up")?;
    Ok(WholeTable {
        name: handle.name().to_string(),
        schema: definition::to_spec(&handle.table)?.schema(),
        versions: Arc::new(handle.clone()),
        reload,
        state: state.clone(),
    })
}

#[async_trait]
impl Versions for Handle {
    async fn version(&self) -> Result<Option<i64>> {
        self.latest_id().await.map(Some)
    }

    async fn table(&self) -> Result<Arc<dyn TableProvider>> {
        rows(self, Options::default(), None).await
    }
}
