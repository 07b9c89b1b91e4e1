//! The snapshot of each table that all the processes of a job read.

use std::collections::BTreeMap;
use std::sync::Arc;

use paimon::Table;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::handle::Handle;
use crate::error::{Error, Result};

/// By the table's location. Zero stands for a table that had no snapshot.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, i64>", into = "BTreeMap<String, i64>")]
pub(crate) struct Pins(Arc<Mutex<BTreeMap<String, i64>>>);

impl Pins {
    /// The table as it was when it was first asked for, or `None` if it was empty.
    pub(super) async fn table(&self, handle: &Handle) -> Result<Option<Table>> {
        let latest = handle.latest_id().await?;
        let id = *self.0.lock().entry(handle.table.location().to_owned()).or_insert(latest);
        if id == 0 {
            return Ok(None);
        }
        let gone = || Error::data(format!("snapshot {id} of `{}` has expired", handle.name()));
        let snapshot = handle.snapshot(id).await?.ok_or_else(gone)?;
        Ok(Some(handle.table.copy_with_pinned_snapshot(&snapshot)))
    }
}

impl From<BTreeMap<String, i64>> for Pins {
    fn from(ids: BTreeMap<String, i64>) -> Self {
        Self(Arc::new(Mutex::new(ids)))
    }
}

impl From<Pins> for BTreeMap<String, i64> {
    fn from(pins: Pins) -> Self {
        pins.0.lock().clone()
    }
}
