//! Whether a type would change the value that a text spells.
//!
//! A declared type may round: its author has asked for that. A type that was only inferred may not.

use arrow::datatypes::DataType;

use super::parse::Cause;
use crate::types::precision_of;

/// The digits that any double holds, and more than any is ever written with.
const DOUBLE_DIGITS: std::ops::Range<usize> = 15..60;

/// Why `text`, which can be read as `to`, would not be the same value there.
pub(super) fn change(text: &str, to: &DataType) -> Option<Cause> {
    let text = text.trim();
    let is_finer_than = |digits: usize| fraction(text).trim_end_matches('0').len() > digits;
    let loses_digits = match to {
        _ if to.is_numeric() && is_code(text) => return Some(Cause::Code),
        DataType::Float64 => !fits_double(text),
        DataType::Decimal128(_, scale) => has_exponent(text) || is_finer_than(*scale as usize),
        DataType::Timestamp(unit, _) => is_finer_than(precision_of(*unit).into()),
        DataType::Date32 => text.contains(':'),
        _ => false,
    };
    loses_digits.then_some(Cause::LosesDigits)
}

/// A postal code or a phone number, whose first character a number would lose.
fn is_code(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0' | b'+', rest @ ..] if !rest.is_empty() && rest.iter().all(u8::is_ascii_digit))
}

/// The digits after the point.
pub(super) fn fraction(text: &str) -> &str {
    let after = text.split_once('.').map_or("", |(_, after)| after);
    &after[..after.bytes().take_while(u8::is_ascii_digit).count()]
}

pub(super) fn has_exponent(text: &str) -> bool {
    text.contains(['e', 'E'])
}

/// Whether the nearest double has all the digits of `text`.
fn fits_double(text: &str) -> bool {
    if text.len() <= DOUBLE_DIGITS.start && !has_exponent(text) {
        return true;
    }
    let significant = |text: &str| {
        let digits =
            text.chars().take_while(|c| !matches!(c, 'e' | 'E')).filter(char::is_ascii_digit);
        digits.collect::<String>().trim_matches('0').to_owned()
    };
    let (digits, Ok(value)) = (significant(text), text.parse::<f64>()) else { return false };
    digits.is_empty()
        || digits == significant(&format!("{value:e}"))
        || (digits.len() < DOUBLE_DIGITS.end
            && digits == significant(&format!("{value:.*e}", digits.len() - 1)))
}
