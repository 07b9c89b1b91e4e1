//! Several INSERTs of one job into one table. They share its sink, and so each commit.
//!
//! Where two of them have a row for one key, the result should not depend on which is faster:
//!
//! | The INSERTs | Their rows reach the table |
//! | --- | --- |
//! | update their rows, and one of them can delete | through one query, which keeps the rows of each apart. A delete by one then leaves the row of another. |
//! | are in a job that ends | INSERT by INSERT. Those of the later ones are [deferred](crate::connector::DeferredRows). |
//! | are in a job that never ends | as they come, after those of the INSERTs that end |

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::logical_expr::{LogicalPlan, Projection, Union, lit};

use super::columns::Columns;
use super::dropped::DroppedRows;
use super::unplanned::{UnplannedInsert, UnplannedQuery, UnplannedTarget};
use super::upsert::{KeyColumn, PART, keeps_rows_apart, stays_put};
use crate::connector::{Destination, SinkMode};
use crate::error::{Error, Result};
use crate::sql::{self, OnConflict};

/// A target for each table, sorted by name so that a checkpoint stays compatible when the statements
/// are reordered.
pub(super) fn by_table<'a>(
    mut inserts: Vec<UnplannedInsert<'a>>,
    dropped: Option<&DroppedRows>,
) -> Result<Vec<UnplannedTarget<'a>>> {
    inserts.sort_by(|a, b| a.destination.path.cmp(&b.destination.path));
    let place = |it: &Destination| it.sink.place().unwrap_or(&it.path).to_owned();
    let (mut targets, mut places) = (Vec::<UnplannedTarget>::new(), HashSet::new());
    for insert in inserts {
        let (name, next) = (&insert.insert.table, UnplannedTarget::new(insert)?);
        match targets.last_mut().filter(|it| it.destination.path == next.destination.path) {
            Some(target) => {
                check_can_share(target, &next.queries[0]).map_err(|it| it.at(name.span()))?;
                target.queries.extend(next.queries);
            }
            None if places.insert(place(&next.destination)) => targets.push(next),
            None => {
                let message = format!(
                    "two INSERTs of one STATEMENT SET write to `{name}`, and know it by different names"
                );
                return Err(Error::unsupported(message)
                    .at(name.span())
                    .with_help("use one name in both"));
            }
        }
    }
    if let Some(dropped) = dropped.filter(|it| places.contains(&place(&it.destination))) {
        let error = Error::script("an INSERT of this job writes to it");
        return Err(DroppedRows::unusable(error, &dropped.destination.table.name));
    }
    for target in targets.iter_mut().filter(|it| it.queries.len() > 1) {
        arrange(target)?;
    }
    Ok(targets)
}

fn check_can_share(target: &UnplannedTarget, next: &UnplannedQuery) -> Result<()> {
    let (first, insert) = (target.queries[0].insert, next.insert);
    let partition = |it: &sql::Insert| {
        Vec::from_iter(
            it.partition.iter().map(|(key, value)| (key.text.clone(), value.text.clone())),
        )
    };
    let sink = &target.destination.sink;
    let problem = if first.overwrites != insert.overwrites {
        "only one of them overwrites it"
    } else if first.overwrites && partition(first) != partition(insert) {
        "they overwrite different partitions"
    } else if !first.options.iter().eq(insert.options.iter()) {
        "their OPTIONS differ"
    } else if target.queries[0].on_conflict() != next.on_conflict() {
        "their ON CONFLICT clauses differ"
    } else if next.plan.remote.is_some()
        && !matches!(sink.mode(), SinkMode::Append | SinkMode::Show | SinkMode::Discard)
    {
        "a cluster cannot do that for a table with a primary key"
    } else {
        return Ok(());
    };
    let name = &insert.table;
    Err(Error::unsupported(format!(
        "two INSERTs of one STATEMENT SET write to `{name}`, but {problem}"
    ))
    .with_help("run them as separate statements"))
}

/// Settles the order of a table's queries, and the name of each in checkpoints.
fn arrange(target: &mut UnplannedTarget) -> Result<()> {
    target.queries.sort_by_key(|query| query.plan.shape.is_unbounded);
    if let SinkMode::Upsert { key } = target.destination.sink.mode() {
        unite_rivals(target, &key)?;
    }
    let (Destination { path, table, .. }, queries) = (&target.destination, &mut target.queries);
    let fills = Vec::from_iter(queries.iter().map(UnplannedQuery::fills));
    let (count, mut unnamed) = (queries.len(), 1..);
    for (turn, query) in queries.iter_mut().enumerate() {
        // Two INSERTs may differ only in the column that they fill. Known by their positions, they
        // would get each other's state when they are reordered.
        let is_own = |at: &usize| (0..count).all(|other| fills[other][*at] == (other == turn));
        query.turn = turn;
        query.saved_as = match (0..table.columns.len()).find(is_own) {
            _ if count == 1 => path.clone(),
            Some(own) => format!("{path} ({})", table.columns[own].name),
            None => format!("{path} #{}", unnamed.next().unwrap_or_default()),
        };
    }
    queries.sort_by(|a, b| a.saved_as.cmp(&b.saved_as));
    Ok(())
}

/// Makes one query of those whose rows must be compared with each other's.
fn unite_rivals(target: &mut UnplannedTarget, key: &[usize]) -> Result<()> {
    let table = &target.destination.table;
    let deletes = |UnplannedQuery { plan, positions, .. }: &UnplannedQuery| {
        let (key, shape) = (KeyColumn::all(key, table, &plan.logical, positions), &plan.shape);
        shape.updates
            && (shape.deletes
                || !keeps_rows_apart(&key, &shape.keys)
                || !stays_put(&key, &shape.keys))
    };
    let refuses_duplicates = target.queries[0].on_conflict() != OnConflict::Deduplicate;
    let is_rival = |query: &UnplannedQuery| refuses_duplicates || query.plan.shape.updates;
    let mut rivals =
        Vec::from_iter((0..target.queries.len()).filter(|at| is_rival(&target.queries[*at])));
    let [first, .., last] = rivals[..] else { return Ok(()) };
    if !(refuses_duplicates || target.queries.iter().any(deletes)) {
        return Ok(());
    }
    // The rivals take one turn, so a query whose turn is between theirs must join them.
    let has_turn = |at: &usize| !target.queries[*at].plan.shape.is_unbounded;
    rivals = (first..=last).filter(|at| rivals.contains(at) || has_turn(at)).collect();
    let mut inputs = Vec::new();
    for (part, query) in rivals.iter().map(|at| &target.queries[*at]).enumerate() {
        let UnplannedQuery { insert, plan, positions, .. } = query;
        let (schema, zone) = (plan.logical.schema().as_arrow(), sql::zone_of(&plan.state));
        let columns = Columns::new(insert, table, schema, positions, zone);
        let values = columns.map_err(|it| it.at(insert.table.span()))?.into_exprs(&plan.logical)?;
        let values = values.into_iter().chain([lit(part as u32).alias(PART)]).collect();
        let projection = Projection::try_new(values, plan.logical.clone().into())?;
        inputs.push(Arc::new(LogicalPlan::Projection(projection)));
    }
    let others = Vec::from_iter(rivals[1..].iter().rev().map(|at| target.queries.remove(*at)));
    let united = &mut target.queries[rivals[0]];
    united.plan.logical = LogicalPlan::Union(Union::try_new(inputs)?);
    united.positions = (0..table.columns.len()).map(Some).collect();
    united.parts = rivals.len();
    let shape = &mut united.plan.shape;
    shape.keys.clear();
    for other in others.into_iter().map(|it| it.plan.shape) {
        shape.updates |= other.updates;
        shape.deletes |= other.deletes;
        shape.is_repeatable &= other.is_repeatable;
        shape.reads_changes |= other.reads_changes;
        shape.is_unbounded |= other.is_unbounded;
        shape.warnings.extend(other.warnings);
    }
    target.queries.sort_by_key(|query| query.plan.shape.is_unbounded);
    Ok(())
}
