//! The type of a column that two files store in different types.

use crate::types::SqlType;

/// The type for a column that two files store as these scalars. Any can be read as text. Where a value
/// of either may not fit, as a long integer may not fit a double, reading it is an error.
pub(super) fn wider(a: &SqlType, b: &SqlType) -> SqlType {
    use SqlType::*;
    // The digits before and after the point.
    let digits = |of: &SqlType| match of {
        TinyInt => Some((3, 0)),
        SmallInt => Some((5, 0)),
        Int => Some((10, 0)),
        BigInt => Some((19, 0)),
        Decimal { precision, scale } => Some((precision.saturating_sub(*scale), *scale)),
        _ => None,
    };
    let is_number = |of: &SqlType| matches!(of, Float | Double) || digits(of).is_some();
    match (a, b) {
        _ if a == b => a.clone(),
        (TinyInt | SmallInt | Int | BigInt, TinyInt | SmallInt | Int | BigInt) => {
            if digits(a) > digits(b) { a.clone() } else { b.clone() }
        }
        _ if let Some((x, y)) = digits(a).zip(digits(b)) => {
            let scale = x.1.max(y.1);
            Decimal { precision: 38.min(x.0.max(y.0) + scale), scale }
        }
        _ if is_number(a) && is_number(b) => Double,
        (Time(x), Time(y)) => Time(*x.max(y)),
        (Timestamp(x), Timestamp(y) | TimestampLtz(y)) => Timestamp(*x.max(y)),
        (TimestampLtz(x), Timestamp(y) | TimestampLtz(y)) => TimestampLtz(*x.max(y)),
        (Date, time @ Timestamp(_)) | (time @ Timestamp(_), Date) => time.clone(),
        (Varchar(_), bytes @ Varbinary(_)) | (bytes @ Varbinary(_), Varchar(_)) => bytes.clone(),
        _ => SqlType::STRING,
    }
}
