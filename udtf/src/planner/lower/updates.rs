//! What becomes of the two halves of an update on their way through a plan.

use std::sync::Arc;

use arrow::array::{AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionImplementation, Volatility, create_udf,
};
use datafusion::physical_expr::ScalarFunctionExpr;

use crate::planner::nodes::{TemporalJoin, WindowAssign, node_of};
use crate::planner::properties::{JoinKind, columns_read, is_row_wise, join_kind, properties};
use crate::stream::{Change, Stream};

/// Whether no update of the rows of `input` changes the values of `exprs`.
pub(super) fn survive_updates<'a>(
    exprs: impl IntoIterator<Item = &'a Expr>,
    input: &LogicalPlan,
) -> bool {
    let (read, keys) = (columns_read(exprs, input), properties(input).upsert_keys);
    keys.iter().any(|key| read.iter().all(|at| key.fixed_columns.contains(at)))
}

/// Whether `plan` gives both halves of each update, or neither.
pub(super) fn has_whole_updates(plan: &LogicalPlan) -> bool {
    let inputs_have = || plan.inputs().into_iter().all(has_whole_updates);
    match plan {
        LogicalPlan::Filter(it) => survive_updates([&it.predicate], &it.input) && inputs_have(),
        LogicalPlan::Join(join) => join_kind(join) == JoinKind::Regular,
        LogicalPlan::Unnest(_) => false,
        LogicalPlan::Union(_) => inputs_have(),
        _ if is_row_wise(plan) => inputs_have(),
        _ => node_of::<TemporalJoin>(plan).is_none() && node_of::<WindowAssign>(plan).is_none(),
    }
}

/// Whether the halves of each update of `plan` are neighbours, and are called that. A join or an
/// aggregate of changes may pass an update on as a delete and an insert.
pub(super) fn pairs_updates(plan: &LogicalPlan) -> bool {
    let inputs = plan.inputs();
    has_whole_updates(plan)
        && match plan {
            LogicalPlan::Join(_) => false,
            _ if is_row_wise(plan) => inputs.into_iter().all(pairs_updates),
            _ => inputs.into_iter().all(|input| !properties(input).gives_changes),
        }
}

/// `stream`, in whose column `time` the first half of each update has the time of the second.
pub(super) fn at_times_of_updates(
    stream: Stream,
    time: usize,
    config: Arc<ConfigOptions>,
) -> Result<Stream> {
    let Some(kinds) = stream.layout.kinds() else { return Ok(stream) };
    let of_update: ScalarFunctionImplementation = Arc::new(|columns| {
        let columns = ColumnarValue::values_to_arrays(columns)?;
        let (kinds, count) = (Some(columns[1].as_primitive()), columns[0].len());
        let is_half = |row| Change::at(kinds, row) == Change::UpdateBefore && row + 1 < count;
        let rows = (0..count).map(|row| row as u32 + u32::from(is_half(row)));
        Ok(ColumnarValue::Array(take(&columns[0], &UInt32Array::from_iter_values(rows), None)?))
    });
    let schema = stream.plan.schema();
    let of = schema.field(time).data_type();
    let types = vec![of.clone(), DataType::Int8];
    let function = create_udf("time_of_update", types, of.clone(), Volatility::Volatile, of_update);
    let arguments = vec![stream.column(time).0, stream.column(kinds).0];
    let mut columns = Vec::from_iter((0..stream.layout.columns).map(|at| stream.column(at)));
    columns[time].0 =
        Arc::new(ScalarFunctionExpr::try_new(function.into(), arguments, &schema, config)?);
    stream.project(columns)
}
