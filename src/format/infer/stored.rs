//! The shapes of files that have types of their own.

use arrow::datatypes::{DataType, Field, Fields};

use super::Shape;
use crate::format::uuid::is_uuid;
use crate::types::SqlType;

impl Shape {
    /// Of rows with these fields. A type that SQL lacks is read as text.
    pub(crate) fn of_fields(fields: &Fields) -> Self {
        let mut shape = Self::Unknown;
        if let Some(row) = shape.as_row() {
            row.is_stored = true;
            for field in fields {
                *row.member(field.name()) = Self::of_field(field);
            }
        }
        shape
    }

    fn of_field(field: &Field) -> Self {
        use DataType::*;
        match field.data_type() {
            Null => Self::Unknown,
            _ if is_uuid(field) => Self::Typed(SqlType::STRING),
            RunEndEncoded(_, values) => Self::of_field(values),
            Struct(fields) => Self::of_fields(fields),
            List(of) | LargeList(of) | FixedSizeList(of, _) | ListView(of) | LargeListView(of) => {
                Self::List(Box::new(Self::of_field(of)))
            }
            Map(entries, _) => match entries.data_type() {
                Struct(entry) if entry.len() == 2 => {
                    Self::Map(Box::new([0, 1].map(|at| Self::of_field(&entry[at]))))
                }
                _ => Self::Mixed,
            },
            Decimal256(precision @ ..=38, scale @ 0..) => {
                Self::Typed(SqlType::Decimal { precision: *precision, scale: *scale as u8 })
            }
            other => SqlType::from_arrow(other).map_or(Self::Mixed, Self::Typed),
        }
    }
}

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
