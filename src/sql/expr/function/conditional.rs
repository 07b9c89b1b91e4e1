//! CASE and its shorthands. A branch that a row does not take cannot fail for it.

use arrow::compute::kernels::cmp;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, is_null, nullif, or};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Case, Expr, Operator};

use super::table::FunctionTable;
use crate::error::{Error, Result};
use crate::sql::expr::call::{Call, Param, Typed, sql_name};
use crate::sql::expr::common_type::unify;
use crate::sql::expr::compare::compare;
use crate::sql::expr::site::Site;
use crate::sql::expr::size;

pub(super) const FUNCTIONS: FunctionTable = &[
    ("case", case),
    ("case_of", case_of),
    ("IF", |call| case(call.takes(&[Param::Boolean, Param::Any, Param::Any])?)),
    ("IFNULL", |call| coalesce(call.takes(&[Param::Any, Param::Any])?)),
    ("COALESCE", |call| coalesce(call.takes_many(Param::Any, 1)?)),
    ("NULLIF", null_if),
    ("GREATEST", extreme),
    ("LEAST", extreme),
];

/// The arguments are conditions and results in turn, and last the result if none holds.
fn case(call: Call) -> Result<Typed> {
    let (mut conditions, mut results) = (Vec::new(), Vec::new());
    let last = call.args.len() - 1;
    for (position, arg) in call.args.into_iter().enumerate() {
        if position % 2 == 0 && position < last { &mut conditions } else { &mut results }.push(arg);
    }
    choose(conditions, results, call.site)
}

/// `CASE value WHEN …`: like [`case`], after the value.
fn case_of(mut call: Call) -> Result<Typed> {
    let value = call.args.remove(0);
    size::check_copies(&value.expr, call.args.len() / 2)?;
    for pair in call.args.chunks_exact_mut(2) {
        pair[0] = compare(value.clone(), Operator::Eq, pair[0].clone(), call.site)?;
    }
    case(call)
}

/// There is one result more than there are conditions.
pub(super) fn choose(conditions: Vec<Typed>, results: Vec<Typed>, site: &Site) -> Result<Typed> {
    let mut results = unify(results, site)?;
    let otherwise = results.remove(conditions.len());
    if conditions.is_empty() {
        return Ok(otherwise);
    }
    let branches = conditions.into_iter().zip(results).map(|(when, then)| {
        if !Param::Boolean.accepts(&when.of) {
            return Err(Error::script(format!("WHEN needs a BOOLEAN, not {}", sql_name(&when.of))));
        }
        Ok((Box::new(when.expr), Box::new(then.expr)))
    });
    let case = Case::new(None, branches.collect::<Result<_>>()?, Some(Box::new(otherwise.expr)));
    Ok(Typed { expr: Expr::Case(case), of: otherwise.of })
}

fn coalesce(mut call: Call) -> Result<Typed> {
    call.args = unify(call.args, call.site)?;
    let cannot_fail = |arg: &Typed| matches!(arg.expr, Expr::Column(_) | Expr::Literal(..));
    if !call.args[1..].iter().all(cannot_fail) {
        let tests = call.args[..call.args.len() - 1].iter();
        let tests = tests.map(|arg| Typed::boolean(arg.expr.clone().is_not_null())).collect();
        return choose(tests, call.args, call.site);
    }
    // Unlike CASE, this computes the first argument only once.
    let (of, count) = (call.type_of(0), call.args.len());
    call.kernel(of, move |rows| {
        (1..count).try_fold(rows.column(0)?, |found, arg| match found.null_count() {
            0 => Ok(found),
            _ => Ok(zip(&is_not_null(&found)?, &found, rows.datum(arg))?),
        })
    })
}

fn null_if(call: Call) -> Result<Typed> {
    let site = call.site;
    let [value, other] = call.into_args()?;
    let equal = compare(value.clone(), Operator::Eq, other, site)?;
    choose(vec![equal], vec![Typed::literal(ScalarValue::Null), value], site)
}

/// NULL if any argument is.
fn extreme(call: Call) -> Result<Typed> {
    let mut call = call.takes_many(Param::Any, 1)?;
    call.args = unify(call.args, call.site)?;
    let (of, count) = (call.type_of(0), call.args.len());
    if of.is_nested() {
        return Err(call.mismatch("numbers, strings or times"));
    }
    let beats = if call.name == "GREATEST" { cmp::gt } else { cmp::lt };
    call.kernel(of, move |rows| {
        (1..count).try_fold(rows.column(0)?, |best, arg| {
            let next = rows.column(arg)?;
            let unknown = or(&is_null(&best)?, &is_null(&next)?)?;
            Ok(nullif(&zip(&beats(&next, &best)?, &next, &best)?, &unknown)?)
        })
    })
}
