//! Fitting the query of an INSERT to its table: what the plan must add, and what it may leave out.

use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::future::OptionFuture;
use windrow_udtf::{Query, RowOrder, StepOptions};

use super::columns::{self, Columns};
use super::conflict::Conflicts;
use super::plan::{Plan, Wanted};
use super::remote::RemoteResults;
use super::target::{Target, TargetInput};
use super::upsert::{KeyColumn, Winner, keeps_rows_apart, one_by_key, stays_put};
use crate::connector::{DeferredRows, Destination, Sink, SinkMemory, SinkMode};
use crate::error::{Error, Result};
use crate::sql::{self, OnConflict};

/// An INSERT whose query and table are found, and not yet fitted to each other.
pub(crate) struct UnplannedInsert<'a> {
    pub(crate) insert: &'a sql::Insert,
    pub(crate) plan: Plan,
    pub(crate) destination: Destination,
}

/// A table, and all the queries of one job that write it.
pub(super) struct UnplannedTarget<'a> {
    pub(super) destination: Destination,
    /// The first of its INSERTs in the script.
    pub(super) insert: &'a sql::Insert,
    pub(super) queries: Vec<UnplannedQuery<'a>>,
}

pub(super) struct UnplannedQuery<'a> {
    pub(super) insert: &'a sql::Insert,
    pub(super) plan: Plan,
    /// For each column of the table, the query's column that fills it.
    pub(super) positions: Vec<Option<usize>>,
    /// The number of INSERTs that it is the union of.
    pub(super) parts: usize,
    /// Its place in the order in which the table is to get rows.
    pub(super) turn: usize,
    /// Its name in checkpoints.
    pub(super) saved_as: String,
    conflicts: Option<Conflicts>,
}

impl<'a> UnplannedTarget<'a> {
    pub(super) fn new(
        UnplannedInsert { insert, mut plan, destination }: UnplannedInsert<'a>,
    ) -> Result<Self> {
        if insert.overwrites && plan.shape.is_unbounded {
            return Err(Error::script("INSERT OVERWRITE needs a query that ends")
                .at(insert.table.span())
                .with_help("bound its tables, or SET 'execution.runtime-mode' = 'batch'"));
        }
        let mode = destination.sink.mode();
        check_on_conflict(insert, &mode)?;
        // A log may delete rows that the table already has, which its final rows do not tell. So
        // its changes are passed on in batch mode too.
        let takes_changes = matches!(mode, SinkMode::Upsert { .. } | SinkMode::Retract);
        plan.shape.updates |=
            plan.shape.reads_changes && takes_changes && passes_changes_on(&plan.logical);
        let positions =
            columns::positions(insert, &destination.table, plan.logical.schema().as_arrow());
        let positions = positions.map_err(|error| error.at(insert.table.span()))?;
        let saved_as = destination.path.clone();
        let query = UnplannedQuery {
            insert,
            plan,
            positions,
            parts: 1,
            turn: 0,
            saved_as,
            conflicts: None,
        };
        Ok(Self { destination, insert, queries: vec![query] })
    }

    /// `planned` are its queries, of which the first has the position `first` in its job.
    pub(super) fn into_target(
        self,
        planned: &[&Query],
        first: usize,
        is_endless: bool,
    ) -> Result<Target> {
        let Self { destination, insert, queries } = self;
        let memory = SinkMemory::new(queries[0].plan.state.runtime_env().clone());
        let defers =
            queries.len() > 1 && !is_endless && destination.sink.mode() != SinkMode::Discard;
        let mut inputs = Vec::new();
        for ((unplanned, query), number) in queries.into_iter().zip(planned).zip(first..) {
            let fills = unplanned.fills();
            let UnplannedQuery { insert, plan, positions, turn, conflicts, .. } = unplanned;
            let (schema, zone, span) =
                (query.schema(), sql::zone_of(&plan.state), insert.table.span());
            let columns = Columns::new(insert, &destination.table, &schema, &positions, zone);
            inputs.push(TargetInput {
                span,
                query_text: plan.logical.display_indent().to_string(),
                clauses: insert.clauses(),
                is_changelog: query.is_changelog(),
                turn,
                fills,
                conflicts,
                ..TargetInput::new(number, schema, columns.map_err(|error| error.at(span))?)
            });
        }
        let mut target = Target::new(destination, inputs, insert.table.span());
        target.deferred = defers.then(|| DeferredRows::new(memory));
        target.note_watermarks(|number| planned.get(number - first).copied(), Query::watermarks);
        Ok(target)
    }
}

impl UnplannedQuery<'_> {
    pub(super) fn on_conflict(&self) -> OnConflict {
        self.insert.on_conflict.unwrap_or_default()
    }

    /// For each column of the table, whether the query gives it more than a constant, such as NULL.
    pub(super) fn fills(&self) -> Vec<bool> {
        let fills = |position: &Option<usize>| {
            position.is_some_and(|at| !is_constant(&self.plan.logical, at))
        };
        self.positions.iter().map(fills).collect()
    }

    /// Adapts the plan to its sink, and gives the options to run it with. A job `must_step` if it
    /// takes checkpoints or shares its tables, which a query that gives all its rows at its end
    /// cannot do. A job `is_endless` if any of its queries never ends.
    pub(super) fn options_for_sink(
        &mut self,
        Destination { table, sink, .. }: &mut Destination,
        must_step: bool,
        is_endless: bool,
    ) -> Result<StepOptions> {
        let on_conflict = self.on_conflict();
        let Self { plan, positions, .. } = self;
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
                    (KeyColumn::all(&key, table, &plan.logical, positions), &plan.shape);
                if shape.updates
                    && !takes_deletes
                    && (shape.deletes || !stays_put(&key, &shape.keys))
                {
                    return Err(only_merges(&table.name, &**sink));
                }
                if shape.updates && takes_deletes && !keeps_rows_apart(&key, &shape.keys) {
                    let zone = sql::zone_of(&plan.state);
                    plan.logical =
                        one_by_key(plan.logical.clone(), &key, (Winner::Newest, 1), false, zone)?;
                }
                (RowOrder::Defined, Wanted::Changes)
            }
            SinkMode::Append | SinkMode::Merge => (RowOrder::Defined, Wanted::FinalRows),
            SinkMode::Upsert { key } => {
                filled_key.extend(key.iter().filter_map(|column| positions[*column]));
                let key = KeyColumn::all(&key, table, &plan.logical, positions);
                if keeps_rows_apart(&key, &plan.shape.keys) {
                    let moves_rows = plan.shape.updates && !stays_put(&key, &plan.shape.keys);
                    (order_of_changes(plan.shape.deletes || moves_rows), keyed)
                } else if !plan.shape.updates && on_conflict == OnConflict::Deduplicate {
                    (RowOrder::Defined, Wanted::FinalRows)
                } else {
                    // Final rows do not tell which of them changed last.
                    let winner = match on_conflict {
                        OnConflict::Deduplicate => Winner::Newest,
                        _ if plan.shape.updates => Winner::FirstLive(plan.shape.keys.first()),
                        _ => Winner::First,
                    };
                    let (counts, zone) =
                        (on_conflict != OnConflict::Deduplicate, sql::zone_of(&plan.state));
                    plan.logical =
                        one_by_key(plan.logical.clone(), &key, (winner, self.parts), counts, zone)?;
                    let count_column = plan.logical.schema().fields().len() - 1;
                    self.conflicts = counts.then(|| {
                        Conflicts::new(
                            count_column,
                            table.primary_key(),
                            (plan.shape.updates, self.parts > 1),
                            on_conflict == OnConflict::Error,
                        )
                    });
                    (order_of_changes(plan.shape.updates), Wanted::Changes)
                }
            }
        };
        let mut options = plan.options(order, wanted);
        options.key = filled_key;
        Ok(options)
    }

    /// As [`Self::options_for_sink`], for a cluster. In steps a GROUP BY can be spread by its keys, and
    /// a table that several tasks append to has no order of rows to keep.
    pub(super) fn options_for_cluster(
        &mut self,
        destination: &mut Destination,
    ) -> Result<StepOptions> {
        let (mut options, sink) =
            (self.options_for_sink(destination, true, false)?, &destination.sink);
        if sink.partitioner().is_some() && sink.mode() == SinkMode::Append {
            options.order = RowOrder::Any;
        }
        Ok(options)
    }

    /// Submits the query and gives its results, if a cluster is to run it.
    pub(super) fn submit<'a>(
        &'a self,
        destination: &Destination,
        options: &StepOptions,
    ) -> impl Future<Output = Option<Result<Box<dyn RemoteResults>>>> + use<'a> {
        let Plan { state, logical, remote, .. } = &self.plan;
        let insert = Some((self.insert, &*destination.sink));
        OptionFuture::from(
            remote.as_ref().map(|it| it.submit(state, logical, options.clone(), insert)),
        )
    }
}

/// Whether each change of its result is one of a table's, so that it keeps no state.
fn passes_changes_on(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Filter, Projection, SubqueryAlias, TableScan, Union};
    matches!(plan, Filter(_) | Projection(_) | SubqueryAlias(_) | TableScan(_) | Union(_))
        && plan.inputs().into_iter().all(passes_changes_on)
}

fn is_constant(plan: &LogicalPlan, column: usize) -> bool {
    let LogicalPlan::Projection(projection) = plan else { return false };
    let (expr, input) = (&projection.expr[column], &projection.input);
    let is_constant_input =
        |it| input.schema().maybe_index_of_column(it).is_some_and(|at| is_constant(input, at));
    !Expr::is_volatile(expr) && expr.column_refs().into_iter().all(is_constant_input)
}

/// As in Flink, the clause is for tables that replace rows by their key.
fn check_on_conflict(insert: &sql::Insert, mode: &SinkMode) -> Result<()> {
    let Some(action) = insert.on_conflict else { return Ok(()) };
    let problem = match mode {
        SinkMode::Upsert { .. } | SinkMode::Discard => return Ok(()),
        SinkMode::Append => "only appends",
        SinkMode::Retract => "stores every change",
        _ if action == OnConflict::Deduplicate => return Ok(()),
        SinkMode::Show => "shows every row",
        _ => "merges them",
    };
    let name = &insert.table;
    Err(Error::script(format!(
        "this ON CONFLICT needs a table that replaces the rows of a key, but `{name}` {problem}"
    ))
    .at(name.span())
    .with_help("leave the clause out"))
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
