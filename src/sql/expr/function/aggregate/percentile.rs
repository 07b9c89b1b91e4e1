//! PERCENTILE: an aggregate that gathers the values, and a kernel that reads them.
//!
//! All the percentiles of one value share the aggregate. Once a query is planned, the aggregate is
//! told their fractions, so that OVER and changelogs need not hand over every value for every row.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, Float64Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Float64Type, Schema};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{AggregateUDF, Expr, LogicalPlan, WindowFunctionDefinition};
use datafusion::physical_expr::create_physical_expr;
use windrow_udtf::{Gather, Keep, Sample};

use super::clauses::refuse_distinct;
use super::gathered::gather;
use crate::error::{Error, Result};
use crate::sql::expr::call::Param::{Any, Double, Integer};
use crate::sql::expr::call::{Call, Typed};
use crate::sql::expr::function::collection;
use crate::sql::expr::function::collection::items::{Collections, Selection, list_of};
use crate::sql::expr::rows::{Cell, Miss, Row};

/// `PERCENTILE(value, fraction or array of them [, frequency])`
pub(super) fn percentile(call: Call) -> Result<Typed> {
    refuse_distinct(&call)?;
    let is_many = matches!(call.type_of(1), DataType::List(_));
    let mut call =
        call.takes_optional(&[Double, if is_many { Any } else { Double }], &[Integer])?;
    let of = if is_many { DataType::new_list(DataType::Float64, true) } else { DataType::Float64 };
    let fractions = call.args.remove(1).coerce(&of, call.site)?;
    if fractions.expr.any_column_refs() {
        return Err(call.not_constant(1));
    }
    let value = match call.args.len() {
        1 => call.args.remove(0),
        _ => collection::row(Call::new("ROW", std::mem::take(&mut call.args), call.site))?,
    };
    let mut call = gather(call, value, Keep::KnownUnordered)?;
    call.args.push(fractions);
    call.kernel(of, move |rows| {
        let groups = Collections::new(rows);
        let sample = |row: Row| Sample::new(groups.items, groups.range(row)?).ok_or(Miss::Null);
        if !is_many {
            let each = |row: Row| Ok(sample(row)?.percentile(checked(row.double(1)?)?));
            return Ok(Arc::new(rows.numbers::<Float64Type>(each)?));
        }
        let lists = Collections::at(rows, 1);
        let (fractions, mut results) = (lists.items.as_primitive::<Float64Type>(), Vec::new());
        let shape = Selection::new(rows, |row, out| {
            let sample = sample(row)?;
            for item in lists.range(row)? {
                let fraction = fractions.is_valid(item).then(|| fractions.value(item));
                results.push(sample.percentile(checked(fraction.unwrap_or(f64::NAN))?));
                out.push((0, item));
            }
            if out.is_empty() { Err(Miss::Null) } else { Ok(()) }
        })?;
        list_of(Arc::new(Float64Array::from(results)), shape.offsets, shape.nulls)
    })
}

fn checked(fraction: f64) -> Cell<f64> {
    if !(0.0..=1.0).contains(&fraction) {
        return Err(Error::data(format!("the fraction must be 0 to 1, not {fraction}")).into());
    }
    Ok(fraction)
}

/// Tells each aggregate whose array only PERCENTILE reads which fractions are read of it.
pub(in crate::sql::expr) fn pass_fractions(plan: LogicalPlan) -> Result<LogicalPlan> {
    let read = fractions_by_column(&plan)?;
    if read.values().all(Option::is_none) {
        return Ok(plan);
    }
    let inform = |mut call: Expr| {
        let Some(Some(fractions)) = read.get(&call.schema_name().to_string()) else {
            return Ok(Transformed::no(call));
        };
        let function: &mut Arc<AggregateUDF> = match &mut call {
            Expr::AggregateFunction(plain) => &mut plain.func,
            Expr::WindowFunction(over) => match &mut over.fun {
                WindowFunctionDefinition::AggregateUDF(function) => function,
                WindowFunctionDefinition::WindowUDF(_) => return Ok(Transformed::no(call)),
            },
            _ => return Ok(Transformed::no(call)),
        };
        // A program may have replaced PERCENTILE with a function of its own.
        if *function != Gather::function(Keep::KnownUnordered) {
            return Ok(Transformed::no(call));
        }
        *function = Gather::for_percentiles(fractions);
        Ok(Transformed::yes(call))
    };
    let informed = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) => {
            node.map_expressions(|expr| expr.transform_up(inform))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(informed?.data)
}

/// For each column that is an argument of a function, the fractions that PERCENTILE reads of it. It
/// has `None` if another function reads it, as COLLECT may, or if a fraction is not yet known.
fn fractions_by_column(plan: &LogicalPlan) -> Result<HashMap<String, Option<Vec<f64>>>> {
    let mut read = HashMap::new();
    let mut note = |expr: &Expr| {
        if let Expr::ScalarFunction(call) = expr
            && let [Expr::Column(column), rest @ ..] = &call.args[..]
        {
            let fractions = rest.first().filter(|_| call.name() == "PERCENTILE");
            let known = read.entry(column.name.clone()).or_insert(Some(Vec::new()));
            match (known.as_mut(), fractions.and_then(evaluate)) {
                (Some(known), Some(fractions)) => known.extend(fractions),
                _ => *known = None,
            }
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut note)))?;
    Ok(read)
}

/// The values of a fraction or an array of fractions, if they are the same for every row.
fn evaluate(fractions: &Expr) -> Option<Vec<f64>> {
    if fractions.is_volatile() {
        return None;
    }
    let physical = create_physical_expr(fractions, &DFSchema::empty(), &ExecutionProps::new());
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let row = RecordBatch::try_new_with_options(Schema::empty().into(), Vec::new(), &one_row);
    let value = physical.ok()?.evaluate(&row.ok()?).ok()?.into_array(1).ok()?;
    let items = value.as_list_opt::<i32>().map(|lists| lists.value(0)).unwrap_or(value);
    Some(items.as_primitive_opt::<Float64Type>()?.iter().flatten().collect())
}
