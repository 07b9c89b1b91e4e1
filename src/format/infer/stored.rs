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
