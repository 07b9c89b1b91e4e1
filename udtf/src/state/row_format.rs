//! Rows of any types as bytes that compare as the rows do.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, FieldRef};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::Result;

/// Arrow's row format, extended to maps: a map is encoded as the list of its entries.
pub(crate) struct RowFormat {
    types: Vec<DataType>,
    converter: RowConverter,
}

impl RowFormat {
    pub(crate) fn new(columns: impl IntoIterator<Item = (DataType, SortOptions)>) -> Result<Self> {
        let (types, options): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let field = |(of, options)| SortField::new_with_options(without_maps(of), options);
        let converter = RowConverter::new(types.iter().zip(options).map(field).collect())?;
        Ok(Self { types, converter })
    }

    /// The format of one column, in ascending order.
    pub(crate) fn of(column: &DataType) -> Result<Self> {
        Self::new([(column.clone(), SortOptions::default())])
    }

    pub(crate) fn encode(&self, columns: &[ArrayRef]) -> Result<Rows> {
        let listed = columns.iter().zip(&self.types).map(|(it, of)| retype(it, &without_maps(of)));
        Ok(self.converter.convert_columns(&listed.collect::<Result<Vec<_>>>()?)?)
    }

    pub(crate) fn decode<'a>(
        &self,
        rows: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Vec<ArrayRef>> {
        let parser = self.converter.parser();
        let rows = rows.into_iter().map(|bytes| parser.parse(bytes));
        let columns = self.converter.convert_rows(rows)?.into_iter().zip(&self.types);
        // Dictionaries come back as their values.
        columns.map(|(column, of)| retype(&cast(&column, &without_maps(of))?, of)).collect()
    }
}

fn without_maps(of: &DataType) -> DataType {
    let field = |field: &FieldRef| {
        Arc::new(field.as_ref().clone().with_data_type(without_maps(field.data_type())))
    };
    match of {
        DataType::Map(item, _) | DataType::List(item) => DataType::List(field(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        other => other.clone(),
    }
}

/// Reinterprets `column` as the type `to`, which has the same layout. No buffer is copied.
fn retype(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    fn data(from: &ArrayData, to: &DataType) -> Result<ArrayData> {
        let fields = match to {
            _ if from.data_type() == to => return Ok(from.clone()),
            DataType::Map(item, _) | DataType::List(item) => std::slice::from_ref(item),
            DataType::Struct(fields) => fields,
            _ => return Ok(from.clone()),
        };
        let children = from.child_data().iter().zip(fields);
        let children = children.map(|(child, field)| data(child, field.data_type()));
        let retyped = from.clone().into_builder().data_type(to.clone());
        Ok(retyped.child_data(children.collect::<Result<_>>()?).build()?)
    }
    if to.is_nested() {
        data(&column.to_data(), to).map(make_array)
    } else {
        Ok(Arc::clone(column))
    }
}
