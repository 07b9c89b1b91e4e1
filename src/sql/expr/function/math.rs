//! Functions of numbers.

use std::f64::consts::{E, PI};

use arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type};
use datafusion::functions::math::random;

use super::table::FunctionTable;
use crate::error::{Error, Result};
use crate::sql::expr::call::Param::{Double, Integer, Number};
use crate::sql::expr::call::{Call, Typed};
use crate::sql::expr::decimal::{self, MAX_PRECISION, Rounding, Shape, overflow};
use crate::sql::expr::rows::{Cell, Row};

pub(super) const FUNCTIONS: FunctionTable = &[
    ("ABS", abs),
    ("SIGN", sign),
    ("ROUND", |call| round(call, Rounding::HalfUp)),
    ("TRUNCATE", |call| round(call, Rounding::TowardZero)),
    ("FLOOR", |call| whole(call, Rounding::Floor, f64::floor)),
    ("CEIL", |call| whole(call, Rounding::Ceiling, f64::ceil)),
    ("POWER", |call| binary(call, f64::powf)),
    ("SQRT", |call| unary(call, f64::sqrt)),
    ("EXP", |call| unary(call, f64::exp)),
    ("LN", |call| unary(call, f64::ln)),
    ("LOG10", |call| unary(call, f64::log10)),
    ("LOG2", |call| unary(call, |x| x.ln() / 2_f64.ln())),
    ("LOG", log),
    ("SIN", |call| unary(call, f64::sin)),
    ("COS", |call| unary(call, f64::cos)),
    ("TAN", |call| unary(call, f64::tan)),
    ("COT", |call| unary(call, |x| 1.0 / x.tan())),
    ("ASIN", |call| unary(call, f64::asin)),
    ("ACOS", |call| unary(call, f64::acos)),
    ("ATAN", |call| unary(call, f64::atan)),
    ("ATAN2", |call| binary(call, f64::atan2)),
    ("SINH", |call| unary(call, f64::sinh)),
    ("COSH", |call| unary(call, f64::cosh)),
    ("TANH", |call| unary(call, f64::tanh)),
    ("DEGREES", |call| unary(call, f64::to_degrees)),
    ("RADIANS", |call| unary(call, f64::to_radians)),
    ("PI", |call| call.takes(&[]).map(|_| Typed::literal(PI))),
    ("E", |call| call.takes(&[]).map(|_| Typed::literal(E))),
    ("RAND", rand),
    ("RAND_INTEGER", rand_integer),
];

fn unary(call: Call, apply: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Result<Typed> {
    call.takes(&[Double])?.number::<Float64Type>(move |row| Ok(apply(row.double(0)?)))
}

fn binary(call: Call, apply: impl Fn(f64, f64) -> f64 + Send + Sync + 'static) -> Result<Typed> {
    let call = call.takes(&[Double, Double])?;
    call.number::<Float64Type>(move |row| Ok(apply(row.double(0)?, row.double(1)?)))
}

fn log(call: Call) -> Result<Typed> {
    match call.args.len() {
        2 => binary(call, |base, x| x.ln() / base.ln()),
        _ => unary(call, f64::ln),
    }
}

/// Binds a function whose result has its first argument's type. `exact` maps the digits of an
/// integer or a decimal to those of the result, which has the shape `to` if it is a decimal.
fn keeping_type(
    mut call: Call,
    to: impl FnOnce(Shape) -> Shape,
    exact: impl Fn(i128, Shape, Shape, i64) -> Option<i128> + Send + Sync + 'static,
    inexact: impl Fn(f64, i64) -> f64 + Send + Sync + 'static,
) -> Result<Typed> {
    let (site, of) = (call.site, call.type_of(0));
    let places = |row: Row| -> Cell<i64> { if row.arity() > 1 { row.integer(1) } else { Ok(0) } };
    let mut widen = |to| call.args[0] = call.args[0].clone().arrow_cast(&to);
    match Shape::of(&of) {
        Some(from) if of.is_decimal() => {
            let to = to(from);
            call.kernel(to.data_type(), move |rows| {
                to.collect(rows, |row| Ok(exact(row.unscaled(0)?, from, to, places(row)?)))
            })
        }
        Some(shape) => {
            widen(DataType::Int64);
            let result = call.number::<Int64Type>(move |row| {
                let result = exact(row.integer(0)?.into(), shape, shape, places(row)?);
                let result = result.and_then(|result| result.try_into().ok());
                Ok(result.ok_or_else(|| overflow(&DataType::Int64))?)
            });
            result?.cast(&of, site)
        }
        None => {
            widen(DataType::Float64);
            let result =
                call.number::<Float64Type>(move |row| Ok(inexact(row.double(0)?, places(row)?)));
            result?.cast(&of, site)
        }
    }
}

fn abs(call: Call) -> Result<Typed> {
    keeping_type(call.takes(&[Number])?, |shape| shape, |x, _, _, _| Some(x.abs()), |x, _| x.abs())
}

fn sign(call: Call) -> Result<Typed> {
    keeping_type(
        call.takes(&[Number])?,
        |shape| shape,
        |x, shape, _, _| Some(x.signum() * 10_i128.pow(shape.scale.into())),
        |x, _| if x == 0.0 { x } else { x.signum() },
    )
}

/// FLOOR and CEIL.
fn whole(call: Call, rounding: Rounding, inexact: fn(f64) -> f64) -> Result<Typed> {
    keeping_type(
        call.takes(&[Number])?,
        |shape| Shape { scale: 0, ..shape },
        move |x, from, to, _| round_exact(x, from, to, 0, rounding),
        move |x, _| inexact(x),
    )
}

/// ROUND and TRUNCATE. The count of places also sets a decimal's scale.
fn round(call: Call, rounding: Rounding) -> Result<Typed> {
    let call = call.takes_optional(&[Number], &[Integer])?.or_default(1, 0_i64);
    let places = call.constant_integer(1);
    // Flink misplaces the point when it does not know the scale while planning.
    if call.constant(1).is_none() && call.type_of(0).is_decimal() {
        return Err(call.not_constant(1));
    }
    let shape = |from: Shape| match places {
        Some(places) if places < from.scale.into() => {
            let scale = places.max(0) as u8;
            Shape { precision: (from.whole() + 1 + scale).min(MAX_PRECISION), scale }
        }
        _ => from,
    };
    keeping_type(
        call,
        shape,
        move |x, from, to, places| round_exact(x, from, to, places, rounding),
        move |x, places| {
            let places = places.clamp(-400, 400) as i32;
            let digits = decimal::from_double(x, places, rounding);
            // Too many digits to hold means that there is none to drop.
            digits.map_or(x, |digits| decimal::to_double(digits, places))
        },
    )
}

fn round_exact(x: i128, from: Shape, to: Shape, places: i64, rounding: Rounding) -> Option<i128> {
    let places = places.clamp(-100, from.scale.into());
    let power = |scale: u8| 10_i128.checked_pow((i64::from(scale) - places) as u32);
    match power(from.scale).map(|unit| decimal::divide(x, unit, rounding)) {
        None | Some(0) => Some(0),
        Some(kept) => kept.checked_mul(power(to.scale)?),
    }
}

fn unseeded(call: Call, arity: usize) -> Result<Call> {
    if call.args.len() == arity + 1 {
        return Err(Error::unsupported(format!("{} with a seed is not supported", call.name)));
    }
    Ok(call)
}

fn rand(call: Call) -> Result<Typed> {
    unseeded(call, 0)?.takes(&[])?.stock(random(), DataType::Float64)
}

fn rand_integer(call: Call) -> Result<Typed> {
    let mut call = unseeded(call, 1)?.takes(&[Integer])?;
    call.args.push(Typed { expr: random().call(Vec::new()), of: DataType::Float64 });
    call.number::<Int32Type>(|row| match i32::try_from(row.integer(0)?) {
        Ok(bound) if bound > 0 => Ok((row.double(1)? * f64::from(bound)) as i32),
        _ => Err(Error::data("the bound must be a positive INT").into()),
    })
}
