//! Flink's types as Paimon's, and back.

use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::SchemaRef;
use arrow::record_batch::{RecordBatch, RecordBatchOptions};
use paimon::spec::{
    ArrayType, BigIntType, BinaryType, BooleanType, CharType, DataField, DataType, DateType,
    DecimalType, DoubleType, FloatType, IntType, LocalZonedTimestampType, MapType, RowType,
    SmallIntType, TimeType, TimestampType, TinyIntType, VarBinaryType, VarCharType,
};

use crate::connector::StoredColumn;
use crate::error::{Error, Result};
use crate::types::SqlType;

/// A schema is JSON, of which the crate reads 128 levels, and a ROW takes three of those.
const MAX_DEPTH: usize = 40;

/// The nullable Paimon type of a column. Nested fields get their ids when the schema is built.
pub(super) fn of_column(column: &StoredColumn) -> Result<DataType> {
    column.check_depth(MAX_DEPTH, "a Paimon table")?;
    to_paimon(&column.sql_type).map_err(|error| error.context(format!("column `{}`", column.name)))
}

fn to_paimon(sql_type: &SqlType) -> Result<DataType> {
    Ok(match sql_type {
        SqlType::Boolean => DataType::Boolean(BooleanType::new()),
        SqlType::TinyInt => DataType::TinyInt(TinyIntType::new()),
        SqlType::SmallInt => DataType::SmallInt(SmallIntType::new()),
        SqlType::Int => DataType::Int(IntType::new()),
        SqlType::BigInt => DataType::BigInt(BigIntType::new()),
        SqlType::Float => DataType::Float(FloatType::new()),
        SqlType::Double => DataType::Double(DoubleType::new()),
        SqlType::Decimal { precision, scale } => {
            DataType::Decimal(DecimalType::new((*precision).into(), (*scale).into())?)
        }
        SqlType::Char(length) => DataType::Char(CharType::new(*length as usize)?),
        SqlType::Varchar(length) => DataType::VarChar(VarCharType::new(*length)?),
        SqlType::Binary(length) => DataType::Binary(BinaryType::new(*length as usize)?),
        SqlType::Varbinary(length) => DataType::VarBinary(VarBinaryType::new(*length)?),
        SqlType::Date => DataType::Date(DateType::new()),
        SqlType::Time(digits) => DataType::Time(TimeType::new((*digits).into())?),
        SqlType::Timestamp(digits) => DataType::Timestamp(TimestampType::new((*digits).into())?),
        SqlType::TimestampLtz(digits) => {
            DataType::LocalZonedTimestamp(LocalZonedTimestampType::new((*digits).into())?)
        }
        SqlType::Array(element) => DataType::Array(ArrayType::new(to_paimon(element)?)),
        SqlType::Map(key, value) => DataType::Map(MapType::new(to_paimon(key)?, to_paimon(value)?)),
        SqlType::Row(fields) => {
            let fields =
                fields.iter().map(|(name, of)| Ok(DataField::new(0, name.clone(), to_paimon(of)?)));
            DataType::Row(RowType::new(fields.collect::<Result<_>>()?))
        }
    })
}

/// The crate has checked each length and precision against its type's range.
pub(super) fn to_sql(paimon: &DataType) -> Result<SqlType> {
    let unsupported = |name| Err(Error::unsupported(format!("the type {name} is not supported")));
    Ok(match paimon {
        DataType::Boolean(_) => SqlType::Boolean,
        DataType::TinyInt(_) => SqlType::TinyInt,
        DataType::SmallInt(_) => SqlType::SmallInt,
        DataType::Int(_) => SqlType::Int,
        DataType::BigInt(_) => SqlType::BigInt,
        DataType::Float(_) => SqlType::Float,
        DataType::Double(_) => SqlType::Double,
        DataType::Decimal(of) => {
            SqlType::Decimal { precision: of.precision() as u8, scale: of.scale() as u8 }
        }
        DataType::Char(of) => SqlType::Char(of.length() as u32),
        DataType::VarChar(of) => SqlType::Varchar(of.length()),
        DataType::Binary(of) => SqlType::Binary(of.length() as u32),
        DataType::VarBinary(of) => SqlType::Varbinary(of.length()),
        DataType::Date(_) => SqlType::Date,
        DataType::Time(of) => SqlType::Time(of.precision() as u8),
        DataType::Timestamp(of) => SqlType::Timestamp(of.precision() as u8),
        DataType::LocalZonedTimestamp(of) => SqlType::TimestampLtz(of.precision() as u8),
        DataType::Array(of) => SqlType::Array(Box::new(to_sql(of.element_type())?)),
        DataType::Map(of) => {
            SqlType::Map(Box::new(to_sql(of.key_type())?), Box::new(to_sql(of.value_type())?))
        }
        DataType::Row(of) => {
            let fields = of.fields().iter().map(|f| Ok((f.name().into(), to_sql(f.data_type())?)));
            SqlType::Row(fields.collect::<Result<_>>()?)
        }
        DataType::Blob(_) => return unsupported("BLOB"),
        DataType::Multiset(_) => return unsupported("MULTISET"),
        DataType::Variant(_) => return unsupported("VARIANT"),
        DataType::Vector(_) => return unsupported("VECTOR"),
    })
}

/// The same values in the Arrow types of `schema`. Paimon's Arrow types differ from ours in the
/// layout of strings, the unit of `TIME(0)` and the name of an array's element.
pub(super) fn convert(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let columns = rows.columns().iter().zip(schema.fields()).map(|(column, field)| {
        cast_with_options(column, field.data_type(), &strict)
            .map_err(|error| Error::from(error).context(format!("column `{}`", field.name())))
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns.collect::<Result<_>>()?,
        &options,
    )?)
}
