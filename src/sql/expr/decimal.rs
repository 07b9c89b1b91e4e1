//! Decimals as scaled integers: their shapes, rounding, and conversion from text and to doubles.

use std::io::{Cursor, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowNativeTypeOp};
use arrow::datatypes::{DataType, Decimal128Type};

use super::rows::{ArgumentRows, Cell, Row};
use crate::error::{Error, Result};
use crate::types::type_name;

pub(super) const MAX_PRECISION: u8 = 38;

/// The scale that a result keeps at the least, when it has more than 38 digits.
const MIN_ADJUSTED_SCALE: u8 = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    pub(super) precision: u8,
    pub(super) scale: u8,
}

impl Shape {
    /// The shape of a decimal, or of the decimal that holds an integer type.
    pub(super) fn of(of: &DataType) -> Option<Self> {
        let (precision, scale) = match of {
            DataType::Int8 => (3, 0),
            DataType::Int16 => (5, 0),
            DataType::Int32 => (10, 0),
            DataType::Int64 => (19, 0),
            DataType::Decimal128(precision, scale) => (*precision, u8::try_from(*scale).ok()?),
            _ => return None,
        };
        Some(Self { precision, scale })
    }

    /// The shape that Flink gives to a result of so many digits before and after the point.
    pub(super) fn adjusted(whole: u8, scale: u8) -> Self {
        if whole + scale <= MAX_PRECISION {
            return Self { precision: whole + scale, scale };
        }
        let scale = MAX_PRECISION.saturating_sub(whole).max(scale.min(MIN_ADJUSTED_SCALE));
        Self { precision: MAX_PRECISION, scale }
    }

    /// The digits before the point.
    pub(super) fn whole(self) -> u8 {
        self.precision - self.scale
    }

    pub(super) fn data_type(self) -> DataType {
        DataType::Decimal128(self.precision, self.scale as i8)
    }

    /// The least magnitude that does not fit.
    pub(super) fn limit(self) -> u128 {
        10_u128.pow(self.precision.into())
    }

    /// A column of this shape. A row that gives `None`, or too many digits, is an error.
    pub(super) fn collect(
        self,
        rows: &ArgumentRows,
        each: impl Fn(Row) -> Cell<Option<i128>>,
    ) -> Result<ArrayRef> {
        let limit = self.limit();
        let values = rows.numbers::<Decimal128Type>(|row| {
            let value = each(row)?.filter(|value| value.unsigned_abs() < limit);
            Ok(value.ok_or_else(|| overflow(&self.data_type()))?)
        })?;
        Ok(Arc::new(values.with_data_type(self.data_type())))
    }
}

pub(super) fn overflow(of: &DataType) -> Error {
    Error::data(format!("the result overflows {}", type_name(of)))
        .with_help("CAST an operand to a wider type")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rounding {
    /// To the nearest, and a half away from zero.
    HalfUp,
    TowardZero,
    Floor,
    Ceiling,
}

/// `numerator / denominator`, for a denominator that is not zero.
pub(super) fn divide<T: ArrowNativeTypeOp>(numerator: T, denominator: T, rounding: Rounding) -> T {
    if denominator == T::ONE {
        return numerator;
    }
    let magnitude = |value: T| if value < T::ZERO { value.neg_wrapping() } else { value };
    let quotient = numerator.div_wrapping(denominator);
    let remainder = magnitude(numerator.sub_wrapping(quotient.mul_wrapping(denominator)));
    let is_negative = (numerator < T::ZERO) != (denominator < T::ZERO);
    let away_from_zero = match rounding {
        Rounding::HalfUp => remainder >= magnitude(denominator).sub_wrapping(remainder),
        Rounding::TowardZero => false,
        Rounding::Floor => is_negative && !remainder.is_zero(),
        Rounding::Ceiling => !is_negative && !remainder.is_zero(),
    };
    match (away_from_zero, is_negative) {
        (false, _) => quotient,
        (true, false) => quotient.add_wrapping(T::ONE),
        (true, true) => quotient.sub_wrapping(T::ONE),
    }
}

/// Reads `-1.5`, `.5` or `15e-1` as a count of `10^-scale`, rounding half up or toward zero.
pub(super) fn parse(text: &str, scale: i32, rounding: Rounding) -> Option<i128> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (number, exponent) = match unsigned.split_once(['e', 'E']) {
        Some((number, exponent)) => (number, exponent.parse::<i32>().ok()?),
        None => (unsigned, 0),
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    // How many of the digits stand before the point once the number is scaled.
    let kept = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let Ok(kept) = usize::try_from(kept) else { return Some(0) };
    let mut value = digits().take(kept).try_fold(0_i128, |value, digit| {
        value.checked_mul(10)?.checked_add((digit - b'0').into())
    })?;
    match digits().nth(kept) {
        Some(digit) if rounding == Rounding::HalfUp && digit >= b'5' => {
            value = value.checked_add(1)?;
        }
        None if value != 0 => {
            let zeros = u32::try_from(kept - whole.len() - fraction.len()).ok()?;
            value = value.checked_mul(10_i128.checked_pow(zeros)?)?;
        }
        _ => {}
    }
    Some(if text.starts_with('-') { -value } else { value })
}

/// Rounds the shortest decimal that reads back as `value`, as Java does: 2.675 is 2.68, although
/// the nearest double lies below it.
pub(super) fn from_double(value: f64, scale: i32, rounding: Rounding) -> Option<i128> {
    let mut buffer = Cursor::new([0; 32]);
    write!(buffer, "{value:e}").ok()?;
    parse(str::from_utf8(&buffer.get_ref()[..buffer.position() as usize]).ok()?, scale, rounding)
}

/// The double nearest to `unscaled * 10^-scale`.
pub(super) fn to_double(unscaled: i128, scale: i32) -> f64 {
    // Up to these limits both operands are exact, so the division rounds only once.
    if unscaled.unsigned_abs() < 1 << 53 && (0..=18).contains(&scale) {
        return unscaled as i64 as f64 / 10_i64.pow(scale as u32) as f64;
    }
    format!("{unscaled}e{}", -scale).parse().unwrap_or(f64::NAN)
}
