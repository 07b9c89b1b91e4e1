//! Aggregates, and the functions that go with OVER.

mod clauses;
mod extreme;
mod gathered;
mod percentile;

use std::sync::Arc;

use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::{
    count, first_last, grouping, min_max, stddev, string_agg, variance,
};
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{AggregateUDF, Expr, WindowUDF};

pub(super) use self::clauses::apply;
pub(in crate::sql::expr) use self::clauses::split_aggregate;
use self::clauses::{is_distinct, refuse_distinct};
use self::extreme::FloatExtreme;
pub(in crate::sql::expr) use self::percentile::pass_fractions;
use super::collection;
use super::conditional::choose;
use super::table::FunctionTable;
use crate::error::{Error, ErrorKind, Result};
use crate::sql::expr::call::Param::{Any, Integer, Number, Text};
use crate::sql::expr::call::{Call, Typed};
use crate::sql::expr::common_type::common_type;
use crate::sql::expr::decimal::{MAX_PRECISION, Shape};
use crate::sql::expr::site::Site;

pub(super) const AGGREGATES: FunctionTable = &[
    ("COUNT", count),
    ("SUM", |call| summing(call.takes(&[Number])?, "sum")),
    ("AVG", |call| summing(call.takes(&[Number])?, "avg")),
    ("MIN", |call| extreme(call, min_max::min_udaf())),
    ("MAX", |call| extreme(call, min_max::max_udaf())),
    ("VARIANCE", spread),
    ("VAR_SAMP", spread),
    ("VAR_POP", spread),
    ("STDDEV", spread),
    ("STDDEV_SAMP", spread),
    ("STDDEV_POP", spread),
    ("FIRST_VALUE", |call| {
        end(call, first_last::first_value_udaf(), nth_value::first_value_udwf())
    }),
    ("LAST_VALUE", |call| end(call, first_last::last_value_udaf(), nth_value::last_value_udwf())),
    ("LISTAGG", list),
    ("APPROX_COUNT_DISTINCT", count_distinct),
    ("ARRAY_AGG", gathered::array),
    ("COLLECT", gathered::collect),
    ("PERCENTILE", percentile::percentile),
    ("JSON_ARRAYAGG", gathered::json_array),
    ("JSON_OBJECTAGG", gathered::json_object),
    ("GROUPING", grouping_flags),
    ("GROUPING_ID", grouping_flags),
];

pub(super) const OVER_FUNCTIONS: FunctionTable = &[
    ("ROW_NUMBER", |call| numbering(call.takes(&[])?, row_number::row_number_udwf())),
    ("RANK", |call| numbering(call.takes(&[])?, rank::rank_udwf())),
    ("DENSE_RANK", |call| numbering(call.takes(&[])?, rank::dense_rank_udwf())),
    ("NTILE", tiles),
    ("PERCENT_RANK", |call| apply(call.takes(&[])?, rank::percent_rank_udwf(), DataType::Float64)),
    ("CUME_DIST", |call| apply(call.takes(&[])?, cume_dist::cume_dist_udwf(), DataType::Float64)),
    ("LAG", |call| neighbour(call, lead_lag::lag_udwf())),
    ("LEAD", |call| neighbour(call, lead_lag::lead_udwf())),
];

/// Several arguments count as one row, unless one of them is NULL.
fn count(call: Call) -> Result<Typed> {
    let mut call = call.or_default(0, 1_i64);
    if call.args.len() > 1 {
        let tests = call.args.iter().map(|arg| Typed::boolean(arg.expr.clone().is_null()));
        let tests: Vec<_> = tests.collect();
        let mut results = vec![Typed::literal(ScalarValue::Null); tests.len()];
        results.push(collection::row(Call::new("ROW", call.args, call.site))?);
        call.args = vec![choose(tests, results, call.site)?];
    }
    apply(call, count::count_udaf(), DataType::Int64)
}

/// APPROX_COUNT_DISTINCT is exact: windows count distinct values in constant time for a row.
fn count_distinct(call: Call) -> Result<Typed> {
    let mut call = call.takes(&[Any])?;
    match &mut call.clauses {
        Some(Expr::AggregateFunction(plain)) => plain.params.distinct = true,
        Some(Expr::WindowFunction(over)) => over.params.distinct = true,
        _ => {}
    }
    count(call)
}

fn grouping_flags(call: Call) -> Result<Typed> {
    let flags = apply(call.takes_many(Any, 1)?, grouping::grouping_udaf(), DataType::Int32)?;
    Ok(flags.arrow_cast(&DataType::Int64))
}

fn summing(call: Call, name: &str) -> Result<Typed> {
    let function = windrow_udtf::flink_aggregates().into_iter().find(|f| f.name() == name);
    let function =
        function.ok_or_else(|| Error::new(ErrorKind::Internal, "SUM or AVG is missing"))?;
    let of = function.return_type(&[call.type_of(0)])?;
    apply(call, function, of)
}

fn extreme(call: Call, function: Arc<AggregateUDF>) -> Result<Typed> {
    let call = call.takes(&[Any])?;
    let of = call.type_of(0);
    if of.is_nested() {
        return Err(call.mismatch("number, string or time"));
    }
    let is_max = call.name == "MAX";
    apply(call, if of.is_floating() { FloatExtreme::function(is_max) } else { function }, of)
}

/// FIRST_VALUE and LAST_VALUE, which skip NULLs.
fn end(call: Call, plain: Arc<AggregateUDF>, over: Arc<WindowUDF>) -> Result<Typed> {
    refuse_distinct(&call)?;
    let mut call = call.takes(&[Any])?;
    let of = call.type_of(0);
    match &mut call.clauses {
        Some(Expr::WindowFunction(clauses)) => {
            clauses.params.null_treatment = Some(NullTreatment::IgnoreNulls);
            return apply(call, over, of);
        }
        Some(Expr::AggregateFunction(clauses)) => {
            clauses.params.null_treatment = Some(NullTreatment::IgnoreNulls);
        }
        _ => {}
    }
    apply(call, plain, of)
}

fn list(call: Call) -> Result<Typed> {
    let call = call.takes_optional(&[Text], &[Text])?.or_default(1, ",");
    call.constant_text(1)?;
    if is_distinct(&call) {
        return gathered::distinct_list(call);
    }
    Ok(apply(call, string_agg::string_agg_udaf(), DataType::LargeUtf8)?.arrow_cast(&DataType::Utf8))
}

/// Variances and standard deviations. Like AVG, they keep the type of integers and floats.
fn spread(call: Call) -> Result<Typed> {
    let mut call = call.takes(&[Number])?;
    let (site, is_root, is_sample) =
        (call.site, call.name.starts_with("STDDEV"), !call.name.ends_with("POP"));
    let of = match call.type_of(0) {
        DataType::Decimal128(_, scale) => DataType::Decimal128(MAX_PRECISION, scale.max(6)),
        same => same,
    };
    call.args[0] = call.args[0].clone().cast(&DataType::Float64, site)?;
    // DataFusion's STDDEV takes no DISTINCT. For decimals, checkpoints hold a variance.
    let is_root_later = is_root && (of.is_decimal() || is_distinct(&call));
    let function = match (is_root && !is_root_later, is_sample) {
        (true, true) => stddev::stddev_udaf(),
        (true, false) => stddev::stddev_pop_udaf(),
        (false, true) => variance::var_samp_udaf(),
        (false, false) => variance::var_pop_udaf(),
    };
    let root = |variance: Typed| {
        let variance = vec![variance.cast(&DataType::Float64, site)?];
        Call::new("root", variance, site).number::<Float64Type>(|row| Ok(row.double(0)?.sqrt()))
    };
    let is_over = matches!(call.clauses, Some(Expr::WindowFunction(_)));
    let spread = apply(call, function, DataType::Float64)?;
    match is_root_later {
        // Only in OVER, Flink rounds a decimal variance before it takes the root.
        true if is_over && of.is_decimal() => root(fit_spread(spread, &of, site)?)?.cast(&of, site),
        true => fit_spread(root(spread)?, &of, site),
        false => fit_spread(spread, &of, site),
    }
}

/// Casts a variance or its root from DOUBLE to the type of the result.
fn fit_spread(spread: Typed, of: &DataType, site: &Site) -> Result<Typed> {
    let Some(Shape { scale, .. }) = Shape::of(of) else { return spread.cast(of, site) };
    let args = vec![spread, Typed::literal(0.001 / 10_f64.powi(scale.into()))];
    // A variance of exact numbers often lies just where the cast steps, and its last bits depend on
    // the batches. So it is first raised by more than their error, and by a limited amount.
    let raised = Call::new("raise", args, site).number::<Float64Type>(|row| {
        let (spread, limit) = (row.double(0)?, row.double(1)?);
        Ok(spread + (spread * 1e-12).min(limit))
    });
    raised?.cast(of, site)
}

fn tiles(call: Call) -> Result<Typed> {
    let mut call = call.takes(&[Integer])?;
    call.args[0] = call.args[0].clone().folded();
    match call.constant_integer(0) {
        Some(1..) => numbering(call, ntile::ntile_udwf()),
        _ => Err(Error::script("NTILE takes an integer literal above 0")),
    }
}

fn numbering(call: Call, function: Arc<WindowUDF>) -> Result<Typed> {
    Ok(apply(call, function, DataType::UInt64)?.arrow_cast(&DataType::Int64))
}

/// LAG and LEAD. The operators take only a literal for the offset and the default.
fn neighbour(call: Call, function: Arc<WindowUDF>) -> Result<Typed> {
    let mut call = call.takes_optional(&[Any], &[Integer, Any])?.or_default(1, 1_i64);
    if call.type_of(0).is_null() {
        call.args[0] = call.args[0].clone().arrow_cast(&call.type_of(2));
    }
    let of = call.type_of(0);
    call.constant_integer(1).ok_or_else(|| call.not_constant(1))?;
    if let Some(default) = call.args.get(2).cloned() {
        common_type(&of, &default.of)?;
        call.args[2] = default.coerce(&of, call.site)?;
    }
    if call.args.len() < 3 || call.constant(2).is_some() {
        return apply(call, function, of);
    }
    let default = call.args.remove(2);
    let mut probe =
        Call::new(call.name, vec![Typed::literal(true), call.args[1].clone()], call.site);
    probe.clauses = call.clauses.clone();
    let has_row = apply(probe, Arc::clone(&function), DataType::Boolean)?.expr.is_not_null();
    let value = apply(call, function, of.clone())?.expr;
    Ok(Typed { expr: datafusion::logical_expr::when(has_row, value).otherwise(default.expr)?, of })
}
