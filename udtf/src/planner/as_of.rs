//! `JOIN … FOR SYSTEM_TIME AS OF`, which reaches the plan as a [marker](Marker::AsOf) in the ON.
//!
//! With a processing time it looks a table up. With an event time it is a [`TemporalJoin`].

use arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, NullEquality, Result, Span};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Operator, Projection, binary_expr};

use super::markers::Marker;
use super::nodes::{TemporalJoin, plan_of};
use super::properties::{JoinKeys, TimeRole, exact_column, passed_column, properties, roles_of};
use super::tables::{lookup_table, scanned_columns, stream_table};
use crate::report::{TIME_ATTRIBUTE, refusal, unsupported};

const VERSIONS: &str = "a table has versions if it has a PRIMARY KEY and a WATERMARK, and so does a \
    view that keeps each key's last row by event time";

const LOOK_UP: &str = "to join the rows as they are now, add a column `proc_time AS PROCTIME()` to \
    the stream, and look the table up AS OF that";

/// The time after the `FOR SYSTEM_TIME AS OF` of `join`, if it has one.
pub(super) fn as_of_time(join: &Join) -> Option<&Expr> {
    join.filter.iter().flat_map(split_conjunction).find_map(|term| match Marker::of(term)? {
        (Marker::AsOf, [time]) => Some(time),
        _ => None,
    })
}

/// `join` without its marker: as a lookup, or as a [`TemporalJoin`].
pub(super) fn resolve_as_of(join: &Join) -> Result<Option<LogicalPlan>> {
    let Some(time) = as_of_time(join) else { return Ok(None) };
    let terms =
        join.filter.iter().flat_map(split_conjunction).filter(|it| !Marker::AsOf.is_called_by(it));
    let plain = Join { filter: conjunction(terms.cloned()), ..join.clone() };
    let span = time.try_as_col().and_then(|column| column.spans().first());
    let role = roles_of(std::slice::from_ref(time), &join.left)[0];
    match (lookup_table(&join.right), time.try_as_col()) {
        (Some(_), _) if role.is_processing_time() => Ok(Some(LogicalPlan::Join(plain))),
        (None, _) if role.is_processing_time() => {
            let message = "a temporal join with a view by processing time is not supported";
            let help = "look up a table, or use an event time; without FOR SYSTEM_TIME, a view that ends is read once";
            Err(unsupported(message, span, help))
        }
        (Some((table, _)), _) => {
            let message = format!(
                "`{}` has no versions, so a temporal join with it needs processing time",
                table.name
            );
            Err(unsupported(message, span, format!("in streaming mode {VERSIONS}; {LOOK_UP}")))
        }
        (None, Some(time)) if role.is_time_attribute() => {
            temporal_join(plain, time, span).map(|it| Some(plan_of(it)))
        }
        (None, _) => {
            let help = format!("in streaming mode, give it {TIME_ATTRIBUTE}");
            Err(refusal(
                "FOR SYSTEM_TIME AS OF needs a time attribute of the rows before it",
                span,
                help,
            ))
        }
    }
}

fn temporal_join(join: Join, time: &Column, span: Option<Span>) -> Result<TemporalJoin> {
    let (versions, keys) = (properties(&join.right), JoinKeys::of(&join));
    let unique = versions.upsert_keys.into_iter().map(|key| key.columns);
    let unique =
        Vec::from_iter(unique.chain(declared_key(&join.right)).filter(|key| !key.is_empty()));
    let is_event_time = |role: &TimeRole| role.is_time_attribute() && !role.is_processing_time();
    let (Some(first), Some(version_time)) =
        (unique.first(), versions.roles.iter().position(is_event_time))
    else {
        let lacks = if unique.is_empty() { "primary key" } else { "event time" };
        return Err(refusal(
            format!("a temporal join needs versions, but these rows have no {lacks}"),
            span,
            VERSIONS,
        ));
    };
    let schema = join.right.schema();
    let Some(primary_key) = unique.iter().find(|key| keys.decide(key, &join, 1)) else {
        let names =
            Vec::from_iter(first.iter().map(|at| format!("`{}`", schema.field(*at).name())))
                .join(", ");
        let message = format!(
            "the ON of a temporal join must equate the whole primary key of its table: {names}"
        );
        return Err(refusal(
            message,
            span,
            "compare each of those columns with `=` to a value of the stream",
        ));
    };
    let [own, theirs] =
        [join.left.schema().qualified_field_from_column(time)?.1, schema.field(version_time)];
    let is_instant = |of: &Field| matches!(of.data_type(), DataType::Timestamp(_, Some(_)));
    if is_instant(own) != is_instant(theirs) {
        let message = format!(
            "a temporal join cannot compare `{}` with `{}`: one is TIMESTAMP, and the other TIMESTAMP_LTZ",
            own.name(),
            theirs.name()
        );
        return Err(refusal(message, span, "declare both watermarks on columns of one type"));
    }
    let is_key =
        |right: &Expr| exact_column(right, &join.right).is_some_and(|at| primary_key.contains(&at));
    // A join has one rule for the NULLs of all its keys.
    let has_null_keys =
        keys.pairs.iter().zip(&keys.nulls_match).any(|(pair, matches)| *matches && is_key(pair[1]));
    let null_equality =
        if has_null_keys { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing };
    let (mut on, mut rest) = (Vec::new(), Vec::from_iter(keys.rest.iter().copied().cloned()));
    for ([left, right], nulls_match) in
        keys.pairs.iter().map(|pair| pair.map(Expr::clone)).zip(&keys.nulls_match)
    {
        match (is_key(&right), nulls_match) {
            (true, false) if has_null_keys => {
                rest.push(left.clone().is_not_null());
                on.push((left, right));
            }
            (true, _) => on.push((left, right)),
            (false, false) => rest.push(left.eq(right)),
            (false, true) => rest.push(binary_expr(left, Operator::IsNotDistinctFrom, right)),
        }
    }
    let times = [time.clone(), schema.qualified_field(version_time).into()];
    Ok(TemporalJoin { join: Join { on, filter: conjunction(rest), null_equality, ..join }, times })
}

/// The columns of `plan` that are the primary key of the table beneath it. In a table that only
/// appends, each row is then a version of its key.
fn declared_key(plan: &LogicalPlan) -> Option<Vec<usize>> {
    let positions = |key: Vec<usize>, columns: Vec<Option<usize>>| {
        key.into_iter().map(|at| columns.iter().position(|it| *it == Some(at))).collect()
    };
    match plan {
        LogicalPlan::TableScan(scan) => positions(
            stream_table(scan)?.primary_key()?,
            scanned_columns(scan).into_iter().map(Some).collect(),
        ),
        LogicalPlan::Projection(Projection { expr, input, .. }) => positions(
            declared_key(input)?,
            expr.iter().map(|it| passed_column(it, input)).collect(),
        ),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) => declared_key(plan.inputs()[0]),
        _ => None,
    }
}
