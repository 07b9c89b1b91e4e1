//! A catalog for checking scripts: it writes nothing and makes no connection.

use super::{Catalog, Object};
use crate::connector::Console;
use crate::connector::paimon::DryRunTables;
use crate::error::{Error, Result};
use crate::sql::TableName;

impl Catalog {
    /// A copy that only acts as if it created, altered and dropped Paimon tables.
    pub(crate) fn for_dry_run(&self) -> Result<Self> {
        let mut copy = Self { dry_run: Some(DryRunTables::default()), ..self.clone() };
        copy.connectors.obstacles = Some(Default::default());
        for mount in copy.mounts.values_mut() {
            mount.warehouse = mount.warehouse.clone().for_dry_run(copy.dry_run.as_ref())?;
        }
        Ok(copy)
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.dry_run.is_some()
    }

    /// What would have kept the jobs since the last call from reading their tables.
    pub(crate) fn take_obstacles(&self) -> Vec<Error> {
        self.connectors.obstacles.iter().flat_map(|it| std::mem::take(&mut *it.lock())).collect()
    }

    /// Fails if a table with a `'connector'` can be neither read, looked up nor written.
    pub(crate) async fn check_options(
        &self,
        name: &TableName,
        state: &datafusion::execution::SessionState,
    ) -> Result<()> {
        let Some(Object::Table(table)) = self.object(&self.path(name)?) else { return Ok(()) };
        if table.is_located() {
            return self.located(table.spec.clone(), true).await.map(drop);
        }
        let Err(unread) = self.connectors.stream(table.spec.clone()) else { return Ok(()) };
        let Err(unwritten) = self.connectors.sink(table.written_spec(), &Console::default()).await
        else {
            return Ok(());
        };
        // An error with no place is that of a connector that only writes.
        let error =
            if unread.span().is_some() || unwritten.span().is_none() { unread } else { unwritten };
        self.connectors.lookup(table.spec.clone(), state).map(drop).map_err(|_| error)
    }
}
