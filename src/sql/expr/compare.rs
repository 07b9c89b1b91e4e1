//! Comparisons. Those of a column with a literal stay DataFusion's own, so that they push down.

use arrow::datatypes::{DataType, Decimal128Type, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, Like, Operator, binary_expr, lit, when};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::arithmetic::add;
use super::call::{Call, Param, Typed, sql_name};
use super::common_type::{common_type, unify};
use super::decimal::{MAX_PRECISION, Shape};
use super::interval;
use super::resolve::typed;
use super::rows::Cell;
use super::site::Site;
use super::size;
use crate::error::{Error, Result};
use crate::types::{SqlType, UTC};

pub(super) fn binary(call: Call) -> Result<Typed> {
    let op = match call.name {
        "=" => Operator::Eq,
        "<>" => Operator::NotEq,
        "<" => Operator::Lt,
        "<=" => Operator::LtEq,
        ">" => Operator::Gt,
        ">=" => Operator::GtEq,
        "distinct" => Operator::IsDistinctFrom,
        _ => Operator::IsNotDistinctFrom,
    };
    let site = call.site;
    let [left, right] = call.into_args()?;
    compare(left, op, right, site)
}

/// What must be a truth value. It follows the name of the clause or operator that takes it.
pub(super) fn condition(mut call: Call) -> Result<Typed> {
    let (taker, site) = (call.constant_text(0)?.to_owned(), call.site);
    Ok(Call::new(&taker, call.args.split_off(1), site).takes(&[Param::Boolean])?.args.remove(0))
}

pub(super) fn between(call: Call) -> Result<Typed> {
    let site = call.site;
    let [value, low, high] = call.into_args()?;
    let above = compare(value.clone(), Operator::GtEq, low, site)?;
    Ok(Typed::boolean(above.expr.and(compare(value, Operator::LtEq, high, site)?.expr)))
}

/// `(start, end) OVERLAPS (start, end)`. An end may be an interval, or lie before its start.
pub(super) fn overlaps(call: Call) -> Result<Typed> {
    let site = call.site;
    let period = |start: Typed, end: Typed| {
        if !Param::Temporal.accepts(&start.of) {
            let found = sql_name(&start.of);
            return Err(Error::script(format!("OVERLAPS takes dates or times, not {found}")));
        }
        let end = match end.of {
            DataType::Interval(_) => add(Call::new("add", vec![start.clone(), end], site))?,
            _ => end,
        };
        let [start, end] =
            Call::new("OVERLAPS", unify(vec![start, end], site)?, site).into_args()?;
        let is_forward = compare(start.clone(), Operator::LtEq, end.clone(), site)?.expr;
        let either = |a: &Typed, b: &Typed| -> Result<Typed> {
            let expr = when(is_forward.clone(), a.expr.clone()).otherwise(b.expr.clone())?;
            Ok(Typed { expr, of: a.of.clone() })
        };
        Ok((either(&start, &end)?, either(&end, &start)?))
    };
    let [a, b, c, d] = call.into_args()?;
    let (first, second) = (period(a, b)?, period(c, d)?);
    let reaches = compare(first.1, Operator::GtEq, second.0, site)?;
    Ok(Typed::boolean(reaches.expr.and(compare(second.1, Operator::GtEq, first.0, site)?.expr)))
}

pub(super) fn in_list(call: Call) -> Result<Typed> {
    let mut list = comparable(call.args, call.site)?;
    let (value, mut others) = (list.remove(0), Vec::new());
    if value.of.is_floating() {
        // DataFusion would take NaN to equal NaN.
        let is_computed = |item: &mut Typed| item.constant().is_none();
        let computed: Vec<_> = list.extract_if(.., is_computed).collect();
        size::check_copies(&value.expr, computed.len())?;
        for item in computed {
            others.push(floats(value.clone(), Operator::Eq, item, call.site)?.expr);
        }
        // -0.0 equals 0.0, although DataFusion tells them apart.
        let zero = ScalarValue::new_zero(&value.of)?;
        if list.iter().any(|item| item.constant() == Some(&zero)) {
            list.push(Typed::literal(zero.arithmetic_negate()?));
        }
    }
    let list = list.into_iter().map(|item| item.expr).collect();
    Ok(Typed::boolean(others.into_iter().fold(value.expr.in_list(list, false), Expr::or)))
}

pub(super) fn compare(left: Typed, op: Operator, right: Typed, site: &Site) -> Result<Typed> {
    if let (DataType::Interval(_), DataType::Interval(_)) = (&left.of, &right.of)
        && !matches!(op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom)
    {
        return compare(interval::order(left, right, site)?, op, Typed::literal(0_i64), site);
    }
    let orders = matches!(op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
    // Flink orders a string against a number as a number, but will not test them for equality.
    let args = match (&left.of, &right.of) {
        (DataType::Utf8, of) if orders && of.is_numeric() => vec![left.coerce(of, site)?, right],
        (of, DataType::Utf8) if orders && of.is_numeric() => {
            let right = right.coerce(of, site)?;
            vec![left, right]
        }
        _ => vec![left, right],
    };
    let name = op.to_string();
    let [left, right] = Call::new(&name, comparable(args, site)?, site).into_args()?;
    if left.of.is_floating() {
        return floats(left, op, right, site);
    }
    Ok(Typed::boolean(binary_expr(left.expr, op, right.expr)))
}

/// Two keys of a join, each with the rows that it reads, in types that DataFusion compares as Flink does.
pub(in crate::sql) fn join_keys(keys: [(Expr, &DFSchema); 2], clause: &str) -> Result<[Expr; 2]> {
    let [(left, ours), (right, theirs)] = keys;
    let types = [left.get_type(ours)?, right.get_type(theirs)?];
    if SqlType::from_arrow(&types[0]) == SqlType::from_arrow(&types[1])
        || types.iter().all(DataType::is_integer)
    {
        return Ok([left, right]);
    }
    let site = &Site::new(clause, Span::empty());
    let keys = comparable(vec![typed(left, ours)?, typed(right, theirs)?], site);
    let keys = keys.map_err(|error| error.context(clause))?;
    Ok(Call::new(clause, keys, site).into_args()?.map(|key: Typed| key.expr))
}

/// Converts values to one type in which all compare exactly. If the literals fit the type of the
/// other values, only they are converted.
fn comparable(values: Vec<Typed>, site: &Site) -> Result<Vec<Typed>> {
    let of_all = comparison_type(values.iter())?;
    let of_columns = comparison_type(values.iter().filter(|value| value.constant().is_none()))?;
    let fits = |value: &Typed| value.constant().is_none() || fits_exactly(value, &of_columns, site);
    let of = if values.iter().all(fits) { of_columns } else { of_all };
    // Nanoseconds reach only from 1677 to 2262, so a coarser timestamp may not convert.
    let is_coarser = |value: &Typed| match (&value.of, &of) {
        (DataType::Timestamp(unit, _), DataType::Timestamp(TimeUnit::Nanosecond, _)) => {
            *unit != TimeUnit::Nanosecond && !fits_exactly(value, &of, site)
        }
        _ => false,
    };
    if values.iter().any(is_coarser) {
        return values.into_iter().map(|value| wide_nanos(value, &of, site)).collect();
    }
    values.into_iter().map(|value| value.coerce(&of, site)).collect()
}

fn comparison_type<'a>(mut values: impl Iterator<Item = &'a Typed>) -> Result<DataType> {
    use DataType as T;
    let shape = |of: &T| match of {
        T::Decimal256(precision, scale) => {
            Some(Shape { precision: *precision, scale: *scale as u8 })
        }
        _ => Shape::of(of),
    };
    values.try_fold(T::Null, |a, Typed { of: b, .. }| match (&a, b) {
        (T::Map(..), _) | (_, T::Map(..)) => {
            Err(Error::unsupported("comparing maps is not supported"))
        }
        (T::Utf8, time @ (T::Timestamp(..) | T::Date32 | T::Time32(_)))
        | (time @ (T::Timestamp(..) | T::Date32 | T::Time32(_)), T::Utf8) => Ok(time.clone()),
        (T::Timestamp(a, x), T::Timestamp(b, y)) if x.is_some() != y.is_some() => {
            Ok(T::Timestamp(*a.max(b), Some(UTC.into())))
        }
        _ if let Some((x, y)) = shape(&a).zip(shape(b))
            && let (whole, scale) = (x.whole().max(y.whole()), x.scale.max(y.scale))
            && whole + scale > MAX_PRECISION =>
        {
            Ok(T::Decimal256(whole + scale, scale as i8))
        }
        _ => common_type(&a, b).map_err(|_| {
            Error::script(format!("cannot compare {} with {}", sql_name(&a), sql_name(b)))
                .with_help("CAST one to the other's type")
        }),
    })
}

/// Whether `value` is a literal that survives the way to type `of` and back.
fn fits_exactly(value: &Typed, of: &DataType, site: &Site) -> bool {
    let same_family = match (&value.of, of) {
        (DataType::Timestamp(_, a), DataType::Timestamp(_, b)) => a == b,
        (a, b) => Shape::of(a).is_some() && Shape::of(b).is_some(),
    };
    let Some(constant) = value.constant().filter(|_| same_family) else { return false };
    let back = value.clone().coerce(of, site).and_then(|there| there.coerce(&value.of, site));
    back.is_ok_and(|back| back.constant() == Some(constant))
}

/// A timestamp as 128 bits of nanoseconds.
fn wide_nanos(value: Typed, like: &DataType, site: &Site) -> Result<Typed> {
    let of = match (&value.of, like) {
        (DataType::Timestamp(unit, _), DataType::Timestamp(_, zone)) => {
            DataType::Timestamp(*unit, zone.clone())
        }
        _ => like.clone(),
    };
    Call::new("nanoseconds", vec![value.coerce(&of, site)?], site).number::<Decimal128Type>(|row| {
        let time = row.stored(0)?.and_utc();
        Ok(i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos()))
    })
}

/// Flink compares as IEEE 754 does: NaN is unordered and -0.0 equals 0.0. DataFusion sorts NaN
/// beyond the infinities and -0.0 below 0.0.
fn floats(left: Typed, op: Operator, right: Typed, site: &Site) -> Result<Typed> {
    if let (Expr::Literal(..), Expr::Column(_), Some(op)) = (&left.expr, &right.expr, op.swap()) {
        return floats(right, op, left, site);
    }
    if let Expr::Column(_) = left.expr
        && let Some(constant) = right.constant()
        && let ScalarValue::Float64(Some(bound)) = constant.cast_to(&DataType::Float64)?
        && !bound.is_nan()
        && !matches!(op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom)
    {
        let at = |value: f64| Typed::literal(value).arrow_cast(&left.of).expr;
        let (least, most) = if bound == 0.0 { (-0.0, 0.0) } else { (bound, bound) };
        let column = || left.expr.clone();
        let (no_nan_below, no_nan_above) =
            (column().gt_eq(at(f64::NEG_INFINITY)), column().lt_eq(at(f64::INFINITY)));
        return Ok(Typed::boolean(match op {
            Operator::Lt => column().lt(at(least)).and(no_nan_below),
            Operator::LtEq => column().lt_eq(at(most)).and(no_nan_below),
            Operator::Gt => column().gt(at(most)).and(no_nan_above),
            Operator::GtEq => column().gt_eq(at(least)).and(no_nan_above),
            Operator::Eq => column().gt_eq(at(least)).and(column().lt_eq(at(most))),
            _ => column().lt(at(least)).or(column().gt(at(most))),
        }));
    }
    let args = [left, right].map(|value| value.arrow_cast(&DataType::Float64));
    Call::new(&op.to_string(), args.into(), site).predicate(move |row| {
        let (a, b) = (row.double(0), row.double(1));
        Ok(match op {
            Operator::IsDistinctFrom => a.ok() != b.ok(),
            Operator::IsNotDistinctFrom => a.ok() == b.ok(),
            Operator::Lt => a? < b?,
            Operator::LtEq => a? <= b?,
            Operator::Gt => a? > b?,
            Operator::GtEq => a? >= b?,
            Operator::Eq => a? == b?,
            _ => a? != b?,
        })
    })
}

/// Flink's LIKE has no escape character unless one is given, and DataFusion's always has `\`.
pub(super) fn like(call: Call) -> Result<Typed> {
    let mut call = call.takes_optional(&[Param::Text, Param::Text], &[Param::Text])?;
    let text = call.args.remove(0);
    let pattern = Call::new("like_pattern", call.args, call.site).text(|row, out| {
        let escape = if row.arity() > 1 { Some(row.text(1)?) } else { None };
        translate_like(row.text(0)?, escape, out)
    })?;
    let pattern = pattern.evaluate().transpose()?.unwrap_or(pattern);
    if pattern.constant().is_some_and(ScalarValue::is_null) {
        return Ok(Typed::boolean(lit(ScalarValue::Boolean(None))));
    }
    let like = Like::new(false, Box::new(text.expr), Box::new(pattern.expr), None, false);
    Ok(Typed::boolean(Expr::Like(like)))
}

fn translate_like(pattern: &str, escape: Option<&str>, out: &mut String) -> Cell<()> {
    let not_one = |_| Error::script("ESCAPE takes one character");
    let escape = escape.map(str::parse::<char>).transpose().map_err(not_one)?;
    let mut chars = pattern.chars();
    while let Some(mut next) = chars.next() {
        let is_escaped = Some(next) == escape;
        if is_escaped {
            next = chars.next().filter(|&c| c == '%' || c == '_' || Some(c) == escape).ok_or_else(
                || Error::script(format!("in '{pattern}', only %, _ and {next} can follow {next}")),
            )?;
        }
        if next == '\\' || (is_escaped && matches!(next, '%' | '_')) {
            out.push('\\');
        }
        out.push(next);
    }
    Ok(())
}
