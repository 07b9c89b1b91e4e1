//! Values on their way between Arrow and a driver.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type, SchemaRef};
use arrow::row::{RowConverter, SortField};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::format::convert::{Converter, Misfit, StoredAs};
use crate::format::text::{self, Style};

/// A row as a database gave it: bytes as they are, and any other value as its text.
pub(in crate::connector) type Row = Vec<Option<Vec<u8>>>;

/// The value of a parameter. Decimals and times are text, which every server reads exactly.
/// Checkpoints store it, so new variants go last.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Cell {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f32),
    Double(f64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Cell {
    /// Those of each row of `columns`.
    pub(super) fn rows(columns: &[ArrayRef]) -> Result<Vec<Vec<Self>>> {
        let mut rows = vec![Vec::new(); columns.first().map_or(0, |column| column.len())];
        for column in columns {
            rows.iter_mut().zip(Self::column(column)?).for_each(|(row, cell)| row.push(cell));
        }
        Ok(rows)
    }

    fn column(values: &dyn Array) -> Result<Vec<Self>> {
        fn each<T>(values: impl IntoIterator<Item = Option<T>>, cell: fn(T) -> Cell) -> Vec<Cell> {
            values.into_iter().map(|value| value.map_or(Cell::Null, cell)).collect()
        }
        Ok(match values.data_type() {
            DataType::Boolean => each(values.as_boolean(), Self::Boolean),
            DataType::Float32 => each(values.as_primitive::<Float32Type>(), Self::Float),
            DataType::Float64 => each(values.as_primitive::<Float64Type>(), Self::Double),
            DataType::Binary => each(values.as_binary::<i32>(), |it| Self::Bytes(it.to_vec())),
            of if of.is_integer() => {
                each(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>(), Self::Integer)
            }
            _ => each(&text::scalars(values, Style::STORED)?, |it| Self::Text(it.to_owned())),
        })
    }

    pub(super) fn size_bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            _ => size_of::<i64>(),
        }
    }
}

/// `rows`, whose first values are the columns of `schema`.
pub(super) fn to_batch(rows: &[Row], schema: &SchemaRef) -> Result<RecordBatch, Misfit> {
    let mut columns = Vec::new();
    for (at, field) in schema.fields().iter().enumerate() {
        let bytes: BinaryArray = rows.iter().map(|row| row[at].as_deref()).collect();
        columns.push(to_column(bytes, field.data_type()).map_err(|it| it.within(field.name()))?);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

/// One value of each of some [`Row`]s, as the type `to`.
pub(in crate::connector) fn to_column(
    values: BinaryArray,
    to: &DataType,
) -> Result<ArrayRef, Misfit> {
    let values: ArrayRef = Arc::new(values);
    if *to == DataType::Binary {
        return Ok(values);
    }
    let mut converter = Converter::new(StoredAs::Typed);
    let texts = converter.convert(&values, &DataType::Utf8)?;
    converter.convert(&texts, to)
}

/// Groups `count` rows by their value of `key`. With no key, each row is a group. A group has its
/// last row first, and the groups are in the order of their last rows.
pub(super) fn group_by(key: &[ArrayRef], count: usize) -> Result<Vec<Vec<u32>>> {
    let rows = 0..count as u32;
    if key.is_empty() {
        return Ok(rows.map(|row| vec![row]).collect());
    }
    let fields = key.iter().map(|column| SortField::new(column.data_type().clone()));
    let keys = RowConverter::new(fields.collect())?.convert_columns(key)?;
    let mut groups = HashMap::<_, Vec<u32>>::new();
    rows.rev().for_each(|row| groups.entry(keys.row(row as usize)).or_default().push(row));
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_unstable_by_key(|group| group[0]);
    Ok(groups)
}
