//! One INSERT of a job: the way from a query's rows into a sink.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{filter, filter_record_batch};
use arrow::datatypes::SchemaRef;
use datafusion::common::Span;
use windrow_udtf::{Query, RowOrder, StepOptions, Watermarks};

use super::columns::{self, Columns};
use super::plan::{Plan, Wanted, take_changes};
use super::remote::RemoteResults;
use super::upsert::{
    KeyColumn, as_new_rows_and_deletes, keeps_rows_apart, needed_changes, newest_by_key, stays_put,
};
use crate::connector::{Destination, Identity, PendingCommit, Sink, SinkMode};
use crate::error::{Error, Result};
use crate::sql;
use futures::future::OptionFuture;

/// An INSERT whose query and table are found, and not yet fitted to each other.
pub(crate) struct UnplannedInsert<'a> {
    pub(crate) insert: &'a sql::Insert,
    pub(crate) plan: Plan,
    pub(crate) destination: Destination,
}

impl UnplannedInsert<'_> {
    fn positions(&self) -> Result<Vec<Option<usize>>> {
        let query = self.plan.logical.schema().as_arrow();
        columns::positions(self.insert, &self.destination.table, query)
    }

    /// Adapts the plan to its sink, and gives the options to run it with. A job `must_step` if it
    /// takes checkpoints or shares its tables, which a query that gives all its rows at its end
    /// cannot do. A job `is_endless` if any of its queries never ends.
    pub(super) fn options_for_sink(
        &mut self,
        must_step: bool,
        is_endless: bool,
    ) -> Result<StepOptions> {
        if self.insert.overwrites && self.plan.shape.is_unbounded {
            return Err(Error::script("INSERT OVERWRITE needs a query that ends")
                .with_help("bound its tables, or SET 'execution.runtime-mode' = 'batch'"));
        }
        let positions = self.positions()?;
        let (plan, Destination { table, sink, .. }) = (&mut self.plan, &mut self.destination);
        let keyed =
            if must_step || plan.shape.reads_changes { Wanted::Changes } else { Wanted::FinalRows };
        // Rows that a sink shows before a checkpoint survive a crash. The replay may take larger
        // steps, and skip a row that is inserted and then deleted. Nothing would then delete it.
        // The same holds for a key that depends on the clock.
        let (mode, mut filled_key) = (sink.mode(), Vec::new());
        if is_endless && !plan.shape.is_repeatable && matches!(mode, SinkMode::Upsert { .. }) {
            sink.expect_deletes();
        }
        let mut order_of_changes = |deletes: bool| {
            if deletes && is_endless {
                sink.expect_deletes();
            }
            match deletes && must_step && !sink.waits_for_commit() {
                true => RowOrder::Defined,
                false => RowOrder::Any,
            }
        };
        let (order, wanted) = match mode {
            SinkMode::Discard => (RowOrder::Any, keyed),
            SinkMode::Show => (RowOrder::Defined, Wanted::Changes),
            SinkMode::Retract => {
                let is_keyed = !plan.shape.deletes && !plan.shape.keys.is_empty();
                if is_endless && plan.shape.updates && !(is_keyed && plan.shape.is_repeatable) {
                    sink.expect_deletes();
                }
                (RowOrder::Defined, Wanted::Changes)
            }
            SinkMode::Append if plan.shape.updates => return Err(only_appends(&table.name)),
            SinkMode::Merge if plan.shape.updates => return Err(only_merges(&table.name, &**sink)),
            // What a merge engine makes of a key depends on each change, and on their order.
            SinkMode::MergeChanges => (RowOrder::Defined, Wanted::Changes),
            SinkMode::MergeUpdates { key, takes_deletes } => {
                let (key, shape) =
                    (KeyColumn::all(&key, table, &plan.logical, &positions), &plan.shape);
                if shape.updates
                    && !takes_deletes
                    && (shape.deletes || !stays_put(&key, &shape.keys))
                {
                    return Err(only_merges(&table.name, &**sink));
                }
                if shape.updates && takes_deletes && !keeps_rows_apart(&key, &shape.keys) {
                    let zone = sql::zone_of(&plan.state);
                    plan.logical = newest_by_key(plan.logical.clone(), &key, zone)?;
                }
                (RowOrder::Defined, Wanted::Changes)
            }
            SinkMode::Append | SinkMode::Merge => (RowOrder::Defined, Wanted::FinalRows),
            SinkMode::Upsert { key } => {
                filled_key.extend(key.iter().filter_map(|column| positions[*column]));
                let key = KeyColumn::all(&key, table, &plan.logical, &positions);
                if keeps_rows_apart(&key, &plan.shape.keys) {
                    let moves_rows = plan.shape.updates && !stays_put(&key, &plan.shape.keys);
                    (order_of_changes(plan.shape.deletes || moves_rows), keyed)
                } else if !plan.shape.updates {
                    (RowOrder::Defined, Wanted::FinalRows)
                } else {
                    // Final rows do not tell which of them changed last.
                    let zone = sql::zone_of(&plan.state);
                    plan.logical = newest_by_key(plan.logical.clone(), &key, zone)?;
                    (order_of_changes(true), Wanted::Changes)
                }
            }
        };
        let mut options = plan.options(order, wanted);
        options.key = filled_key;
        Ok(options)
    }

    /// As [`Self::options_for_sink`], for a cluster. In steps a GROUP BY can be spread by its keys, and
    /// a table that several tasks append to has no order of rows to keep.
    pub(super) fn options_for_cluster(&mut self) -> Result<StepOptions> {
        let (mut options, sink) = (self.options_for_sink(true, false)?, &self.destination.sink);
        if sink.partitioner().is_some() && sink.mode() == SinkMode::Append {
            options.order = RowOrder::Any;
        }
        Ok(options)
    }

    /// Submits the query and gives its results, if a cluster is to run it.
    pub(super) fn submit(
        &self,
        options: &StepOptions,
    ) -> impl Future<Output = Option<Result<Box<dyn RemoteResults>>>> {
        let Plan { state, logical, remote, .. } = &self.plan;
        let insert = Some((self.insert, &*self.destination.sink));
        OptionFuture::from(
            remote.as_ref().map(|it| it.submit(state, logical, options.clone(), insert)),
        )
    }

    pub(super) fn into_target(self, query: &Query) -> Result<Target> {
        let (positions, zone) = (self.positions()?, sql::zone_of(&self.plan.state));
        let (table, schema) = (&self.destination.table, query.schema());
        let columns = Columns::new(self.insert, table, &schema, &positions, zone)?;
        let (is_changelog, span) = (query.is_changelog(), self.insert.table.span());
        let mut target = Target::new(self.destination, columns, schema, is_changelog, span);
        target.note_watermarks(query.watermarks());
        let query_text = self.plan.logical.display_indent().to_string();
        Ok(Target { query_text, clauses: self.insert.clauses(), ..target })
    }
}

fn only_appends(table: &str) -> Error {
    Error::script(format!("the query updates its rows, but `{table}` only appends"))
        .with_help("write to a table with a primary key, or with a format such as 'debezium-json'")
        .with_help(
            "or group by window_start and window_end, or SET 'execution.runtime-mode' = 'batch'",
        )
}

fn only_merges(table: &str, sink: &dyn Sink) -> Error {
    let error = Error::script(format!(
        "the query updates its rows, but the 'merge-engine' of `{table}` cannot take one back"
    ));
    let usual = "write to a table with the 'merge-engine' 'deduplicate'";
    error.with_help(sink.objection_to_retractions().unwrap_or_else(|| usual.to_owned())).with_help(
        "or group by window_start and window_end, or SET 'execution.runtime-mode' = 'batch'",
    )
}

pub(super) struct Target {
    pub(super) sink: Box<dyn Sink>,
    /// As in [`Destination::path`].
    pub(super) path: String,
    /// The table's name as the INSERT spells it.
    pub(super) table: String,
    pub(super) identity: Identity,
    /// The plan of its query, as text.
    pub(super) query_text: String,
    /// As [`sql::Insert::clauses`].
    pub(super) clauses: String,
    pub(super) span: Option<Span>,
    /// Whether the table only appends, and had rows before the job.
    pub(super) had_rows: bool,
    /// The rows that it has been given, and those of them that its destination refused.
    pub(super) rows_written: u64,
    pub(super) rows_refused: u64,
    /// The schema of the query's batches, before they are converted to the table's columns.
    pub(super) schema: SchemaRef,
    pub(super) columns: Arc<Columns>,
    is_changelog: bool,
}

impl Target {
    pub(super) fn new(
        Destination { path, table, identity, sink }: Destination,
        columns: Columns,
        schema: SchemaRef,
        is_changelog: bool,
        span: Option<Span>,
    ) -> Self {
        let appends = matches!(sink.mode(), SinkMode::Append | SinkMode::Retract);
        let had_rows = appends && sink.home().is_some_and(|it| it.has_rows);
        Self {
            sink,
            path,
            identity,
            query_text: String::new(),
            clauses: String::new(),
            table: table.name,
            span,
            had_rows,
            rows_written: 0,
            rows_refused: 0,
            schema,
            columns: Arc::new(columns),
            is_changelog,
        }
    }

    /// Takes a batch as the query gives it.
    pub(super) async fn write(&mut self, rows: RecordBatch) -> Result<()> {
        self.convert_and_write(rows).await.map_err(|error| error.at(self.span))
    }

    async fn convert_and_write(&mut self, mut rows: RecordBatch) -> Result<()> {
        let changes = take_changes(self.is_changelog, &mut rows);
        let mut rows = self.columns.convert(&rows)?;
        let Some(mut changes) = changes else {
            self.rows_written += rows.num_rows() as u64;
            return self.sink.write(rows).await;
        };
        let needed = match self.sink.mode() {
            SinkMode::Upsert { key } if !self.sink.keeps_changes() => {
                Some(needed_changes(&rows, &changes, &key)?)
            }
            SinkMode::MergeUpdates { key, takes_deletes } => {
                Some(as_new_rows_and_deletes(&rows, &mut changes, &key, takes_deletes)?)
            }
            _ => None,
        };
        if let Some(needed) = needed {
            rows = filter_record_batch(&rows, &needed)?;
            changes = filter(&changes, &needed)?.as_primitive().clone();
        }
        self.rows_written += rows.num_rows() as u64;
        self.sink.write_changes(rows, changes).await
    }

    /// Takes the watermarks as the query gives them.
    pub(super) fn note_watermarks(&mut self, watermarks: Watermarks) {
        let watermarks = self.columns.convert_watermarks(watermarks, &self.schema);
        self.sink.note_watermarks(&watermarks);
    }

    /// Prepares the commit `number`, with the watermarks of `query`. The table of the dropped rows
    /// has no query.
    pub(super) async fn prepare(
        &mut self,
        number: u64,
        query: Option<&Query>,
    ) -> Result<PendingCommit> {
        if let Some(query) = query {
            self.note_watermarks(query.watermarks());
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
