//! Flink's SQL types, and the Arrow type that carries each.

pub(crate) mod zone;

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};

/// The length of `STRING` and `BYTES`.
pub(crate) const MAX_LENGTH: u32 = i32::MAX as u32;

/// The most columns of a SELECT or a table. DataFusion's planning time grows with their square.
pub(crate) const MAX_COLUMNS: usize = 4096;

/// The zone in the Arrow type of every `TIMESTAMP_LTZ`.
pub(crate) const UTC: &str = "UTC";

/// A type as DDL declares it. It says more than its Arrow type: lengths and exact precisions.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum SqlType {
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Char(u32),
    Varchar(u32),
    Binary(u32),
    Varbinary(u32),
    Date,
    Time(u8),
    Timestamp(u8),
    TimestampLtz(u8),
    Array(Box<SqlType>),
    Map(Box<SqlType>, Box<SqlType>),
    Row(Vec<(String, SqlType)>),
}

impl SqlType {
    pub(crate) const STRING: Self = Self::Varchar(MAX_LENGTH);

    pub(crate) fn to_arrow(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::Char(_) | Self::Varchar(_) => DataType::Utf8,
            Self::Binary(_) | Self::Varbinary(_) => DataType::Binary,
            Self::Date => DataType::Date32,
            // Flink keeps a time of day in milliseconds, whatever its precision.
            Self::Time(0) => DataType::Time32(TimeUnit::Second),
            Self::Time(_) => DataType::Time32(TimeUnit::Millisecond),
            Self::Timestamp(precision) => DataType::Timestamp(unit_of(*precision), None),
            Self::TimestampLtz(precision) => {
                DataType::Timestamp(unit_of(*precision), Some(UTC.into()))
            }
            Self::Array(element) => DataType::new_list(element.to_arrow(), true),
            Self::Map(key, value) => {
                let entry = Fields::from(vec![
                    Field::new("key", key.to_arrow(), false),
                    Field::new("value", value.to_arrow(), true),
                ]);
                DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
            }
            Self::Row(fields) => DataType::Struct(
                fields.iter().map(|(name, of)| Field::new(name, of.to_arrow(), true)).collect(),
            ),
        }
    }

    /// The narrowest SQL type that holds every value of an Arrow type, if there is one.
    pub(crate) fn from_arrow(arrow: &DataType) -> Option<Self> {
        let of = |field: &Field| Self::from_arrow(field.data_type());
        Some(match arrow {
            DataType::Boolean => Self::Boolean,
            DataType::Int8 => Self::TinyInt,
            DataType::Int16 | DataType::UInt8 => Self::SmallInt,
            DataType::Int32 | DataType::UInt16 => Self::Int,
            DataType::Int64 | DataType::UInt32 => Self::BigInt,
            DataType::UInt64 => Self::Decimal { precision: 20, scale: 0 },
            DataType::Float16 | DataType::Float32 => Self::Float,
            DataType::Float64 => Self::Double,
            DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal128(precision, scale) => {
                Self::Decimal { precision: *precision, scale: u8::try_from(*scale).ok()? }
            }
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Self::STRING,
            DataType::Binary
            | DataType::LargeBinary
            | DataType::BinaryView
            | DataType::FixedSizeBinary(_) => Self::Varbinary(MAX_LENGTH),
            DataType::Date32 | DataType::Date64 => Self::Date,
            DataType::Time32(TimeUnit::Second) => Self::Time(0),
            DataType::Time32(_) | DataType::Time64(_) => Self::Time(3),
            DataType::Timestamp(unit, None) => Self::Timestamp(precision_of(*unit)),
            DataType::Timestamp(unit, Some(_)) => Self::TimestampLtz(precision_of(*unit)),
            DataType::Dictionary(_, values) => Self::from_arrow(values)?,
            DataType::List(element)
            | DataType::LargeList(element)
            | DataType::FixedSizeList(element, _) => Self::Array(Box::new(of(element)?)),
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(entry) if entry.len() == 2 => {
                    Self::Map(Box::new(of(&entry[0])?), Box::new(of(&entry[1])?))
                }
                _ => return None,
            },
            DataType::Struct(fields) => Self::Row(
                fields.iter().map(|f| Some((f.name().clone(), of(f)?))).collect::<Option<_>>()?,
            ),
            _ => return None,
        })
    }
}

/// What messages call an Arrow type: its SQL name, where it has one.
pub(crate) fn type_name(arrow: &DataType) -> String {
    SqlType::from_arrow(arrow).map_or_else(|| arrow.to_string(), |sql| sql.to_string())
}

fn unit_of(precision: u8) -> TimeUnit {
    match precision {
        0 => TimeUnit::Second,
        1..=3 => TimeUnit::Millisecond,
        4..=6 => TimeUnit::Microsecond,
        _ => TimeUnit::Nanosecond,
    }
}

/// The digits of a second that `unit` holds.
pub(crate) fn precision_of(unit: TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean => write!(f, "BOOLEAN"),
            Self::TinyInt => write!(f, "TINYINT"),
            Self::SmallInt => write!(f, "SMALLINT"),
            Self::Int => write!(f, "INT"),
            Self::BigInt => write!(f, "BIGINT"),
            Self::Float => write!(f, "FLOAT"),
            Self::Double => write!(f, "DOUBLE"),
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision}, {scale})"),
            Self::Char(length) => write!(f, "CHAR({length})"),
            Self::Varchar(MAX_LENGTH) => write!(f, "STRING"),
            Self::Varchar(length) => write!(f, "VARCHAR({length})"),
            Self::Binary(length) => write!(f, "BINARY({length})"),
            Self::Varbinary(MAX_LENGTH) => write!(f, "BYTES"),
            Self::Varbinary(length) => write!(f, "VARBINARY({length})"),
            Self::Date => write!(f, "DATE"),
            Self::Time(precision) => write!(f, "TIME({precision})"),
            Self::Timestamp(precision) => write!(f, "TIMESTAMP({precision})"),
            Self::TimestampLtz(precision) => write!(f, "TIMESTAMP_LTZ({precision})"),
            Self::Array(element) => write!(f, "ARRAY<{element}>"),
            Self::Map(key, value) => write!(f, "MAP<{key}, {value}>"),
            Self::Row(fields) => {
                let fields: Vec<_> =
                    fields.iter().map(|(name, of)| format!("`{name}` {of}")).collect();
                write!(f, "ROW<{}>", fields.join(", "))
            }
        }
    }
}
