//! All that can be done with a Paimon table that exists.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use windrow_udtf::{LookupTable, StreamTable};

use super::alter::{self, Alteration};
use super::handle::Handle;
use super::partitions::PartitionValues;
use super::pins::Pins;
use super::rows::TableView;
use super::upkeep::{self, Effort, Expiry};
use super::write::PaimonSink;
use super::{definition, options, read, support};
use crate::connector::watermark::WatermarkOptions;
use crate::connector::{Identity, OwnWriter, Sink, TableSpec};
use crate::error::{Error, Result};
use crate::options::Options;

#[derive(Debug, Clone)]
pub(crate) struct PaimonTable {
    pub(super) handle: Handle,
}

impl PaimonTable {
    pub(crate) fn spec(&self) -> Result<TableSpec> {
        definition::to_spec(&self.handle.table)
    }

    /// Its folder, as [`Sink::place`] gives it.
    pub(crate) fn place(&self) -> &str {
        self.handle.table.location()
    }

    /// Its definition when it had the [`Self::rows`] that `options` select.
    pub(crate) async fn spec_at(&self, options: Options) -> Result<TableSpec> {
        definition::to_spec(&read::travel(&self.handle, options).await?)
    }

    /// The table with other options for one job, which are not stored.
    pub(crate) fn tuned(self, options: &Options) -> Result<Self> {
        options::check_declared(options)?;
        let mut overrides = HashMap::new();
        for (key, value) in options.iter() {
            // All writers must agree on whether compactions make the changelog.
            let is_shared = key == "changelog-producer"
                && (options::compaction_writes_changelog(self.handle.schema())
                    || !["none", "input"].contains(&value.to_lowercase().as_str()));
            if options::is_tunable(key) && !is_shared {
                overrides.insert(key.to_owned(), value.to_owned());
            } else if (is_shared || options::is_fixed(key))
                && options::effective(self.handle.schema(), key) != Some(value)
            {
                let message =
                    format!("'{key}' belongs to the table, and cannot differ for one job");
                return Err(Error::script(message).at(options.span(key)));
            }
        }
        Ok(Self { handle: self.handle.with_overrides(overrides) })
    }

    /// The rows of one snapshot: the latest, unless `options` travel in time or `pins` have one.
    pub(crate) async fn rows(
        &self,
        options: Options,
        pins: Option<&Pins>,
    ) -> Result<Arc<dyn TableProvider>> {
        read::rows(&self.handle, options, pins).await
    }

    /// The changes of every snapshot as it comes.
    pub(crate) fn stream(
        &self,
        options: Options,
        own_writer: Option<OwnWriter>,
    ) -> Result<StreamTable> {
        self.follow(TableView::Rows, "", options, own_writer)
    }

    /// The same changes as rows of `$audit_log`.
    pub(crate) fn audit_stream(
        &self,
        options: Options,
        own_writer: Option<OwnWriter>,
    ) -> Result<StreamTable> {
        self.follow(TableView::AuditLog, "$audit_log", options, own_writer)
    }

    fn follow(
        &self,
        view: TableView,
        suffix: &str,
        mut options: Options,
        own_writer: Option<OwnWriter>,
    ) -> Result<StreamTable> {
        support::apply_to_stream(self.handle.schema(), &mut options)
            .map_err(|it| self.failed("follow", it))?;
        let watermark = WatermarkOptions::take(&mut options)?;
        let source = read::source(&self.handle, view, options, own_writer)?;
        let name = format!("{}{suffix}", self.handle.name());
        let identity = Identity::of_paimon(name.clone(), self.handle.table.location()).encode()?;
        Ok(watermark.apply(StreamTable::new(name, source).with_identity(identity)))
    }

    /// The rows of the latest snapshot, whichever that is at the time.
    pub(crate) fn lookup(&self, options: Options, state: &SessionState) -> Result<LookupTable> {
        support::check_readable(self.handle.schema()).map_err(|it| self.failed("read", it))?;
        let whole = read::dimension(&self.handle, options, state)?;
        Ok(LookupTable::new(whole.name.clone(), Arc::new(whole)))
    }

    /// `name` is what follows the `$`.
    pub(crate) fn system_table(
        &self,
        name: &str,
        options: Options,
    ) -> Result<Arc<dyn TableProvider>> {
        read::system_table(&self.handle, name, options)
    }

    /// `overwrite` has the values of the `PARTITION` clause of an INSERT OVERWRITE.
    pub(crate) async fn sink(&self, overwrite: Option<&PartitionValues>) -> Result<Box<dyn Sink>> {
        Ok(Box::new(PaimonSink::open(self.handle.clone(), overwrite).await?))
    }

    pub(crate) async fn alter(&self, alteration: &Alteration) -> Result<()> {
        alter::alter(&self.handle, alteration).await.map_err(|error| self.failed("alter", error))
    }

    /// With no `partitions`, all are compacted.
    pub(crate) async fn compact(
        &self,
        partitions: &[PartitionValues],
        effort: Effort,
    ) -> Result<()> {
        let compacted = upkeep::compact(&self.handle, partitions, effort).await;
        compacted.map_err(|error| self.failed("compact", error))
    }

    /// Gives the number that expired.
    pub(crate) async fn expire_snapshots(&self, wish: &Expiry) -> Result<i64> {
        let expired = upkeep::expire_snapshots(&self.handle, wish).await;
        expired.map_err(|error| self.failed("expire snapshots of", error))
    }

    /// Gives the number of files, and their bytes.
    pub(crate) async fn remove_orphans(
        &self,
        older_than_ms: i64,
        is_dry_run: bool,
    ) -> Result<(u64, u64)> {
        let removed = upkeep::remove_orphans(&self.handle, older_than_ms, is_dry_run).await;
        removed.map_err(|error| self.failed("remove the orphans of", error))
    }

    fn failed(&self, task: &str, error: Error) -> Error {
        error.context(format!("cannot {task} `{}`", self.handle.name()))
    }
}
