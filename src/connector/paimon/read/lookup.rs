//! A Paimon table in a lookup join: read whole once, and then by the changes of its new snapshots.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SessionState;
use futures::{StreamExt, TryStreamExt, stream};
use paimon::spec::{CommitKind, DataField, Snapshot};
use windrow_udtf::ChangelogMode;

use super::exec::unreadable;
use super::keyed::{KeyedChanges, expires_rows};
use super::part::{ChangeBatch, Part};
use super::snapshot::rows_at;
use super::source::{leave_stream_options, masks_appended_rows, take_interval};
use crate::connector::lookup::{Refresh, VersionReader, Versions, WholeTable, scan_whole};
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::{definition, options, types};
use crate::error::{Error, Result};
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
    let schema = definition::to_spec(&handle.table)?.schema();
    Ok(WholeTable {
        name: handle.name().to_string(),
        schema: schema.clone(),
        versions: Arc::new(Dimension { handle: handle.clone(), schema }),
        reload,
        state: state.clone(),
    })
}

#[derive(Debug)]
struct Dimension {
    handle: Handle,
    schema: SchemaRef,
}

impl Versions for Dimension {
    fn key_of_changes(&self) -> Option<Vec<usize>> {
        let key = self.handle.schema().primary_keys();
        Some(key.iter().filter_map(|name| self.schema.index_of(name).ok()).collect())
    }

    fn reader(&self, columns: Vec<usize>, state: SessionState) -> Box<dyn VersionReader> {
        let Self { handle, schema } = self;
        let fields = Vec::from_iter(columns.iter().map(|at| handle.schema().fields()[*at].clone()));
        let keyed = || KeyedChanges::new(handle, fields.clone(), ChangelogMode::Upsert);
        let projected = Fields::from_iter(columns.iter().map(|at| schema.fields()[*at].clone()));
        Box::new(SnapshotReader {
            handle: handle.clone(),
            schema: Arc::new(Schema::new(projected)),
            keyed: handle.is_keyed().then(keyed),
            columns,
            fields,
            state,
            given: None,
        })
    }
}

struct SnapshotReader {
    handle: Handle,
    /// The columns that are read: their positions, and their types in Paimon and in the query.
    columns: Vec<usize>,
    fields: Vec<DataField>,
    schema: SchemaRef,
    /// `None` if the table has no primary key.
    keyed: Option<KeyedChanges>,
    state: SessionState,
    /// The snapshot whose rows the join has, once it has any. A new table has no snapshot.
    given: Option<Option<Snapshot>>,
}

#[async_trait]
impl VersionReader for SnapshotReader {
    async fn refresh(&mut self) -> Result<Refresh> {
        let latest = self.handle.latest().await?;
        if self.given.as_ref().is_some_and(|given| *given != latest) {
            // A table that was dropped would pass for an empty one.
            self.handle.refreshed().await?;
        }
        let changes = match (self.given.clone(), &latest) {
            (Some(given), _) if given == latest => Some(Vec::new()),
            (Some(Some(given)), Some(latest)) => self.changes(&given, latest).await?,
            _ => None,
        };
        let refresh = match changes {
            Some(parts) => {
                let batches = self.read(parts).await?.into_iter();
                Refresh::Changes(batches.map(|batch| (batch.rows, batch.changes)).collect())
            }
            None => Refresh::Whole(self.whole(latest.as_ref()).await?),
        };
        self.given = Some(latest);
        Ok(refresh)
    }
}

impl SnapshotReader {
    async fn whole(&mut self, snapshot: Option<&Snapshot>) -> Result<RecordBatch> {
        let Some(snapshot) = snapshot else {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        };
        let Some(keyed) = &mut self.keyed else {
            let table = rows_at(&self.handle, snapshot)?;
            return scan_whole(table.as_ref(), &self.columns, &self.state).await;
        };
        let parts = keyed.rows(snapshot).await?;
        let batches = self.read(parts).await?;
        Ok(concat_batches(&self.schema, batches.iter().map(|batch| &batch.rows))?)
    }

    /// What the snapshots after `given` have changed. `None` if the table is to be read whole.
    async fn changes(&mut self, given: &Snapshot, latest: &Snapshot) -> Result<Option<Vec<Part>>> {
        // It may have expired, or have been rolled back.
        let is_kept = self.handle.snapshot(given.id()).await?.as_ref() == Some(given);
        if !is_kept || masks_appended_rows(self.handle.schema()).is_some() {
            return Ok(None);
        }
        let (mut parts, mut written) = (Vec::new(), 0);
        for id in given.id() + 1..=latest.id() {
            let Some(snapshot) = self.handle.snapshot(id).await? else { return Ok(None) };
            if *snapshot.commit_kind() == CommitKind::APPEND {
                written += snapshot.delta_record_count().unwrap_or(0);
            }
            if latest.total_record_count().is_some_and(|total| written > total) {
                return Ok(None);
            }
            let Some(more) = self.changes_of(&snapshot).await? else { return Ok(None) };
            parts.extend(more);
        }
        Ok(Some(parts))
    }

    async fn changes_of(&mut self, snapshot: &Snapshot) -> Result<Option<Vec<Part>>> {
        match (snapshot.commit_kind(), &mut self.keyed) {
            (CommitKind::OVERWRITE, _) => Ok(None),
            (CommitKind::COMPACT, _) if expires_rows(self.handle.schema()) => Ok(None),
            (_, Some(keyed)) => keyed.changes(snapshot).await,
            (CommitKind::APPEND, None) => {
                let files = self.handle.entries_of(snapshot.delta_manifest_list()).await?;
                let only_adds = files.iter().all(|entry| entry.is_added());
                Ok(only_adds.then(|| vec![Part::of_files(&self.handle, files, &self.fields)]))
            }
            (_, None) => Ok(Some(Vec::new())),
        }
    }

    /// The batches of `parts` in their order, in the query's types. A few are read at once.
    async fn read(&mut self, parts: Vec<Part>) -> Result<Vec<ChangeBatch>> {
        let schema = self.schema.clone();
        let read = move |part: Part| {
            let schema = schema.clone();
            let batches = part.batches.map(move |batch| {
                let ChangeBatch { rows, changes } = batch?;
                Result::<_>::Ok(ChangeBatch { rows: types::convert(&rows, &schema)?, changes })
            });
            SpawnedTask::spawn(batches.try_collect::<Vec<_>>())
        };
        let tasks = stream::iter(parts).map(read).boxed();
        let (mut tasks, mut all) =
            (tasks.buffered(self.state.config().target_partitions()), Vec::new());
        while let Some(batches) = tasks.next().await {
            let batches = batches.map_err(Error::internal)?;
            all.extend(
                batches.map_err(|error| unreadable(&self.handle.name().to_string(), error))?,
            );
        }
        all.retain(|batch| batch.rows.num_rows() > 0);
        Ok(all)
    }
}
