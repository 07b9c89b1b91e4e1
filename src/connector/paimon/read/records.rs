//! What a follower reads of one snapshot: all its rows, or what it has changed.

use std::pin::Pin;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{Field, Schema, SchemaRef};
use futures::stream::{self, Peekable};
use futures::{StreamExt, TryStreamExt};
use paimon::spec::{CommitKind, DataField, Snapshot};
use windrow_udtf::{Change, ChangelogMode, DecodedBatch, Scan, Writer};

use super::keyed::KeyedChanges;
use super::overwrites::PassedOverwrites;
use super::part::{ChangeBatch, Part};
use crate::connector::loss::OnLoss;
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::log::Ledger;
use crate::connector::paimon::rows::{Batches, TableView};
use crate::connector::paimon::types;
use crate::error::Result;

#[derive(Debug, Clone, Copy)]
pub(super) struct RecordSettings {
    pub(super) view: TableView,
    /// The kinds of change that are read. An audit log shows them in its first column.
    pub(super) mode: ChangelogMode,
    pub(super) reads_overwrites: bool,
    pub(super) on_loss: OnLoss,
}

pub(super) struct RecordReader {
    handle: Handle,
    settings: RecordSettings,
    /// The scanned columns that the table stores.
    fields: Vec<DataField>,
    /// `None` if the table has no primary key.
    keyed: Option<KeyedChanges>,
    passed: PassedOverwrites,
    output: Output,
}

/// How batches are shown to the query.
#[derive(Clone)]
struct Output {
    schema: SchemaRef,
    view: TableView,
    has_row_kind: bool,
}

impl RecordReader {
    pub(super) fn new(
        handle: &Handle,
        scan: &Scan,
        settings: RecordSettings,
        passed: PassedOverwrites,
    ) -> Self {
        let leading = usize::from(settings.view == TableView::AuditLog);
        let stored = scan.columns.iter().filter_map(|at| at.checked_sub(leading));
        let fields = Vec::from_iter(stored.map(|at| handle.schema().fields()[at].clone()));
        let has_row_kind = fields.len() < scan.columns.len();
        Self {
            keyed: handle
                .is_keyed()
                .then(|| KeyedChanges::new(handle, fields.clone(), settings.mode)),
            output: Output { schema: scan.schema.clone(), view: settings.view, has_row_kind },
            handle: handle.clone(),
            settings,
            fields,
            passed,
        }
    }

    pub(super) async fn rows(&mut self, snapshot: Snapshot) -> Result<Vec<Part>> {
        if let Some(keyed) = &mut self.keyed {
            return keyed.rows(&snapshot).await;
        }
        let mut files = Vec::from_iter(Ledger::at(&self.handle, snapshot).await?.files().cloned());
        files.sort_by_cached_key(|entry| (entry.bucket.clone(), entry.file.min_sequence_number));
        Ok(vec![Part::of_files(&self.handle, files, &self.fields)])
    }

    pub(super) async fn changes(&mut self, snapshot: Snapshot) -> Result<Vec<Part>> {
        let (id, kind, on_loss) = (snapshot.id(), snapshot.commit_kind(), self.settings.on_loss);
        if *kind == CommitKind::OVERWRITE && !self.settings.reads_overwrites {
            return self.pass_over(&snapshot).await.map(|()| Vec::new());
        }
        let writes_rows = [CommitKind::APPEND, CommitKind::OVERWRITE].contains(kind);
        let Some(keyed) = &mut self.keyed else {
            if !writes_rows {
                return Ok(Vec::new());
            }
            let mut files = self.handle.entries_of(snapshot.delta_manifest_list()).await?;
            files.retain(|entry| entry.is_added());
            return Ok(vec![Part::of_files(&self.handle, files, &self.fields)]);
        };
        let parts = keyed.changes(&snapshot).await?;
        if parts.is_none() && writes_rows {
            let loss = format!("the rows that snapshot {id} has replaced have expired");
            on_loss.meet(loss, format!("go on with snapshot {}", id + 1))?;
        }
        Ok(parts.into_iter().flatten().map(|part| self.passed.guard(part, id, on_loss)).collect())
    }

    async fn pass_over(&mut self, overwrite: &Snapshot) -> Result<()> {
        let (id, name) = (overwrite.id(), self.handle.name());
        tracing::warn!("snapshot {id} of `{name}` overwrites rows, so the job passes over it");
        if let Some(keyed) = &mut self.keyed
            && (self.settings.view, self.settings.mode)
                == (TableView::Rows, ChangelogMode::Complete)
        {
            keyed.overwritten(overwrite).await?.iter().for_each(|it| self.passed.add(it, id));
        }
        Ok(())
    }

    /// The batches of the record at `offset`, a stream for each of its `parts` and at least one.
    /// `next` is the offset that follows, and `writers` are those after the record.
    pub(super) fn pieces(
        &self,
        [offset, next]: [i64; 2],
        mut parts: Vec<Part>,
        writers: Vec<Writer>,
    ) -> Vec<Batches<DecodedBatch>> {
        let with_rows = |batches: Batches<ChangeBatch>| {
            batches.try_filter(|batch| std::future::ready(batch.rows.num_rows() > 0)).boxed()
        };
        let last = parts.pop().map_or_else(|| stream::empty().boxed(), |it| with_rows(it.batches));
        let piece = |part: Part| {
            let output = self.output.clone();
            with_rows(part.batches).map(move |it| output.decode(Some(it?), [offset; 2])).boxed()
        };
        let mut pieces = Vec::from_iter(parts.into_iter().map(piece));

        // Each batch is held back until another tells whether it is the last.
        type State = (Pin<Box<Peekable<Batches<ChangeBatch>>>>, Output, Vec<Writer>);
        let decode = move |state: Option<State>| async move {
            let Some((mut batches, output, writers)) = state else { return Ok(None) };
            let batch = batches.try_next().await?;
            if batch.is_some() && batches.as_mut().peek().await.is_some() {
                return Ok(Some((
                    output.decode(batch, [offset; 2])?,
                    Some((batches, output, writers)),
                )));
            }
            let mut decoded = output.decode(batch, [offset, next])?;
            decoded.writers = writers;
            Ok(Some((decoded, None)))
        };
        let state = (Box::pin(last.peekable()), self.output.clone(), writers);
        pieces.push(stream::try_unfold(Some(state), decode).boxed());
        pieces
    }
}

impl Output {
    /// Rows of the record at `offset`, after which the record at `next` goes on or begins.
    fn decode(&self, batch: Option<ChangeBatch>, [offset, next]: [i64; 2]) -> Result<DecodedBatch> {
        let (rows, changes) = match batch {
            None => (RecordBatch::new_empty(self.schema.clone()), None),
            Some(batch) if self.has_row_kind => (with_row_kind(&batch)?, None),
            Some(ChangeBatch { rows, changes }) => (rows, changes),
        };
        let mut decoded = DecodedBatch::from(types::convert(&rows, &self.schema)?);
        let mut offsets = vec![offset; rows.num_rows()];
        offsets.push(next);
        (decoded.offsets, decoded.is_unordered) = (Some(offsets.into()), true);
        decoded.changes = changes.filter(|_| self.view == TableView::Rows);
        Ok(decoded)
    }
}

/// The rows with the audit log's first column.
fn with_row_kind(ChangeBatch { rows, changes }: &ChangeBatch) -> Result<RecordBatch> {
    let signs = (0..rows.num_rows()).map(|row| Change::at(changes.as_ref(), row).sign());
    let signs: ArrayRef = Arc::new(StringArray::from_iter_values(signs));
    let field = Arc::new(Field::new("rowkind", signs.data_type().clone(), false));
    let schema = Schema::new([&[field], &rows.schema_ref().fields()[..]].concat());
    Ok(RecordBatch::try_new(Arc::new(schema), [&[signs], rows.columns()].concat())?)
}
