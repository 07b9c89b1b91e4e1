//! One table of a job: the way from the rows of its queries into its sink.

use std::sync::Arc;

use arrow::array::{AsArray, Int8Array, RecordBatch};
use arrow::compute::{filter, filter_record_batch};
use arrow::datatypes::SchemaRef;
use datafusion::common::Span;
use windrow_udtf::{Change, Query, Watermarks};

use super::columns::Columns;
use super::conflict::Conflicts;
use super::plan::take_changes;
use super::slowest::{QueryProgress, slowest};
use super::upsert::{as_new_rows_and_deletes, needed_changes};
use crate::connector::{DeferredRows, Destination, Identity, PendingCommit, Sink, SinkMode};
use crate::error::{Error, Result};

pub(super) struct Target {
    pub(super) sink: Box<dyn Sink>,
    /// As in [`Destination::path`].
    pub(super) path: String,
    /// The table's name as its first INSERT spells it, and the place of that name.
    pub(super) table: String,
    pub(super) span: Option<Span>,
    pub(super) identity: Identity,
    /// At least one.
    pub(super) inputs: Vec<TargetInput>,
    /// Set if the rows of all inputs but the one whose turn is first wait for the next commit.
    pub(super) deferred: Option<DeferredRows>,
    /// Whether the table only appends, and had rows before the job.
    pub(super) had_rows: bool,
    /// The rows that it has been given, and those of them that its destination refused.
    pub(super) rows_written: u64,
    pub(super) rows_refused: u64,
}

/// A query that writes a table, or the dropped rows of the job.
pub(super) struct TargetInput {
    /// The position of the query in its job. The dropped rows come after the last.
    pub(super) number: usize,
    pub(super) span: Option<Span>,
    /// The plan of the query, as text.
    pub(super) query_text: String,
    /// As [`crate::sql::Insert::clauses`].
    pub(super) clauses: String,
    /// The schema of the query's batches, before they are converted to the table's columns.
    pub(super) schema: SchemaRef,
    pub(super) columns: Arc<Columns>,
    pub(super) is_changelog: bool,
    /// Its place in the order in which the table is to get rows.
    pub(super) turn: usize,
    /// As [`QueryProgress::fills`].
    pub(super) fills: Vec<bool>,
    pub(super) conflicts: Option<Conflicts>,
}

impl TargetInput {
    /// Rows that only append, and come from no statement.
    pub(super) fn new(number: usize, schema: SchemaRef, columns: Columns) -> Self {
        Self {
            number,
            span: None,
            query_text: String::new(),
            clauses: String::new(),
            schema,
            columns: Arc::new(columns),
            is_changelog: false,
            turn: 0,
            fills: Vec::new(),
            conflicts: None,
        }
    }
}

/// How many of a job's `targets` its `queries` write. Any further one keeps the dropped rows.
pub(super) fn written_by_queries(targets: &[Target], queries: &[Query]) -> usize {
    targets.partition_point(|target| target.inputs[0].number < queries.len())
}

/// The position of the target that has the input `number`.
pub(super) fn target_of(targets: &[Target], number: usize) -> usize {
    targets.partition_point(|target| target.inputs[0].number <= number) - 1
}

impl Target {
    pub(super) fn new(
        Destination { path, table, identity, sink }: Destination,
        inputs: Vec<TargetInput>,
        span: Option<Span>,
    ) -> Self {
        let appends = matches!(sink.mode(), SinkMode::Append | SinkMode::Retract);
        let had_rows = appends && sink.home().is_some_and(|it| it.has_rows);
        Self {
            sink,
            path,
            table: table.name,
            span,
            identity,
            inputs,
            deferred: None,
            had_rows,
            rows_written: 0,
            rows_refused: 0,
        }
    }

    pub(super) fn input(&self, number: usize) -> &TargetInput {
        &self.inputs[number - self.inputs[0].number]
    }

    /// Takes a batch as the input `number` gives it.
    pub(super) async fn write(&mut self, number: usize, rows: RecordBatch) -> Result<()> {
        let at = number - self.inputs[0].number;
        self.convert_and_write(at, rows).await.map_err(|error| error.at(self.inputs[at].span))
    }

    async fn convert_and_write(&mut self, at: usize, mut given: RecordBatch) -> Result<()> {
        let takes_changes = self.inputs.iter().any(|input| input.is_changelog);
        let input = &mut self.inputs[at];
        let mut changes = take_changes(input.is_changelog, &mut given);
        let mut rows = input.columns.convert(&given)?;
        if let Some(conflicts) = &mut input.conflicts {
            conflicts.note((&given, &rows), changes.as_ref())?;
        }
        let of_conflicts = input.conflicts.as_ref().zip(changes.as_ref());
        let of_conflicts = of_conflicts.and_then(|(it, changes)| it.needed_changes(changes));
        let needed = match (&mut changes, self.sink.mode()) {
            _ if of_conflicts.is_some() => of_conflicts,
            (Some(all), SinkMode::Upsert { key }) if !self.sink.keeps_changes() => {
                Some(needed_changes(&rows, all, &key)?)
            }
            (Some(all), SinkMode::MergeUpdates { key, takes_deletes }) => {
                Some(as_new_rows_and_deletes(&rows, all, &key, takes_deletes)?)
            }
            _ => None,
        };
        if let Some((needed, all)) = needed.zip(changes.as_mut()) {
            rows = filter_record_batch(&rows, &needed)?;
            *all = filter(all, &needed)?.as_primitive().clone();
        }
        let inserts = || Int8Array::from_value(Change::Insert as i8, rows.num_rows());
        let changes = changes.or_else(|| takes_changes.then(inserts));
        self.rows_written += rows.num_rows() as u64;
        match &mut self.deferred {
            Some(deferred) if input.turn > 0 => deferred.add(input.turn, rows, changes),
            _ => self.write_to_sink(rows, changes).await,
        }
    }

    async fn write_to_sink(&mut self, rows: RecordBatch, changes: Option<Int8Array>) -> Result<()> {
        match changes {
            Some(changes) => self.sink.write_changes(rows, changes).await,
            None => self.sink.write(rows).await,
        }
    }

    /// Tells the sink the `watermarks` of its queries, which `query` finds by their numbers.
    pub(super) fn note_watermarks<'a>(
        &mut self,
        query: impl Fn(usize) -> Option<&'a Query>,
        watermarks: fn(&Query) -> Watermarks,
    ) {
        let progress = |input: &TargetInput| {
            let query = query(input.number)?;
            let watermarks = input.columns.convert_watermarks(watermarks(query), &input.schema);
            Some(QueryProgress {
                watermarks,
                fills: input.fills.clone(),
                is_bounded: query.is_bounded(),
            })
        };
        match &Vec::from_iter(self.inputs.iter().filter_map(progress))[..] {
            [] => {}
            [only] => self.sink.note_watermarks(&only.watermarks),
            all => self.sink.note_watermarks(&slowest(all, self.inputs[0].columns.schema())),
        }
    }

    /// Whether rows of the input `number` reach the destination only with a commit.
    pub(super) fn holds_back(&self, number: usize) -> bool {
        self.sink.waits_for_commit() || (self.deferred.is_some() && self.input(number).turn > 0)
    }

    /// Writes the rows that have waited for their turn.
    pub(super) async fn write_deferred(&mut self) -> Result<()> {
        let span = self.span;
        let write = async {
            let all = self.deferred.as_mut().map(DeferredRows::drain).transpose()?;
            for deferred in all.into_iter().flatten() {
                let (rows, changes) = deferred?;
                self.write_to_sink(rows, changes).await?;
            }
            Ok(())
        };
        write.await.map_err(|error: Error| error.at(span))
    }

    /// Prepares the commit `number`.
    pub(super) async fn prepare(&mut self, number: u64) -> Result<PendingCommit> {
        for TargetInput { conflicts, span, .. } in &self.inputs {
            conflicts.iter().try_for_each(Conflicts::check).map_err(|error| error.at(*span))?;
        }
        self.sink.prepare(number).await.map_err(|error| error.at(self.span))
    }

    pub(super) async fn commit(&mut self, pending: PendingCommit) -> Result<()> {
        self.sink.commit(pending).await.map_err(|error| error.at(self.span))
    }

    pub(super) async fn confirm(&mut self) -> Result<()> {
        self.sink.confirm().await.map_err(|error| error.at(self.span))
    }

    /// What [`Identity::address`] may be for a source that reads its table.
    pub(super) fn addresses(&self) -> impl Iterator<Item = String> {
        self.sink.place().map(str::to_owned).into_iter().chain([self.identity.address()])
    }

    /// False if its rows are only shown, or thrown away.
    pub(super) fn stores_rows(&self) -> bool {
        !matches!(self.sink.mode(), SinkMode::Show | SinkMode::Discard)
    }

    /// The rows that it was given in this run, and that its destination has not refused.
    pub(super) fn rows_accepted(&self) -> u64 {
        self.rows_written.saturating_sub(self.rows_refused)
    }

    /// Whether a failure leaves rows in its table.
    pub(super) fn may_have_shown_rows(&self) -> bool {
        self.stores_rows() && self.rows_written > 0 && !self.sink.waits_for_commit()
    }

    pub(super) fn explain(&self) -> String {
        let mode = match self.sink.mode() {
            SinkMode::Append => "append",
            SinkMode::Upsert { .. } => "upsert",
            SinkMode::Merge | SinkMode::MergeUpdates { .. } | SinkMode::MergeChanges => "merge",
            SinkMode::Retract => "retract",
            SinkMode::Show => "print",
            SinkMode::Discard => "discard",
        };
        format!("Sink: table={}, mode={mode}", self.table)
    }
}
