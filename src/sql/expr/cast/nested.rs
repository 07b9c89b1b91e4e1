//! Casts of arrays, maps and rows: each part by itself, and a row's fields by position.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, UInt32Array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{cast, is_not_null, is_null, nullif, take};
use arrow::datatypes::{DataType, FieldRef};

use super::on_misfit::OnMisfit;
use crate::error::{Error, ErrorKind, Result};
use crate::sql::expr::call::{Call, Typed, sql_name};
use crate::sql::expr::site::Site;
use crate::types::SqlType;

/// Gives a type to each part of `value` that is a bare NULL, as in `ROW(1, NULL)`: the type of that
/// part of `to`, or else STRING.
pub(super) fn type_nulls(value: Typed, to: &DataType, site: &Site) -> Result<Typed> {
    fn typed(of: &DataType, to: Option<&DataType>) -> DataType {
        let part = |(at, field): (usize, &FieldRef)| {
            let to = match to {
                Some(DataType::List(item) | DataType::Map(item, _)) => Some(item),
                Some(DataType::Struct(fields)) => fields.get(at),
                _ => None,
            };
            let of = typed(field.data_type(), to.map(|to| to.data_type()));
            Arc::new(field.as_ref().clone().with_data_type(of))
        };
        match of {
            DataType::Null => to.cloned().unwrap_or(DataType::Utf8),
            DataType::List(item) => DataType::List(part((0, item))),
            DataType::Map(entry, is_sorted) => DataType::Map(part((0, entry)), *is_sorted),
            DataType::Struct(fields) => {
                DataType::Struct(fields.iter().enumerate().map(part).collect())
            }
            other => other.clone(),
        }
    }
    let of = typed(&value.of, Some(to));
    if of == value.of {
        return Ok(value);
    }
    Call::new(&format!("NULLS_AS_{}", sql_name(&of)), vec![value], site)
        .kernel(of.clone(), move |rows| Ok(cast(&rows.column(0)?, &of)?))
}

/// Converts the items, keys, values or fields of nested values, whatever their type.
type ConvertPart<'a> = &'a dyn Fn(&ArrayRef, &SqlType, OnMisfit) -> Result<ArrayRef>;

/// Converts nested values. For TRY_CAST, a value is NULL as a whole if any of its parts does not fit.
pub(super) fn convert(
    values: &ArrayRef,
    to: &SqlType,
    on_misfit: OnMisfit,
    convert_part: ConvertPart,
) -> Result<ArrayRef> {
    let values = match on_misfit {
        OnMisfit::Fail => Arc::clone(values),
        OnMisfit::Null => {
            nullif(values, &BooleanArray::new(misfits(values, to, convert_part)?, None))?
        }
    };
    let values = &values;
    let part = |values: &ArrayRef, to| convert_part(values, to, OnMisfit::Fail);
    let nulls = values.nulls().cloned();
    Ok(match (to, to.to_arrow()) {
        (SqlType::Array(of), DataType::List(field)) => {
            let lists = values.as_list::<i32>();
            let (offsets, used) = visible(lists.offsets(), lists.nulls());
            let items = part(&take(lists.values(), &used, None)?, of)?;
            Arc::new(ListArray::try_new(field, offsets, items, nulls)?)
        }
        (SqlType::Map(key, value), DataType::Map(ref field, sorted))
            if let DataType::Struct(fields) = field.data_type() =>
        {
            let maps = values.as_map();
            let (offsets, used) = visible(maps.offsets(), maps.nulls());
            let keys = part(&take(maps.keys(), &used, None)?, key)?;
            let items = part(&take(maps.values(), &used, None)?, value)?;
            let entries = StructArray::try_new(fields.clone(), vec![keys, items], None)?;
            Arc::new(MapArray::try_new(Arc::clone(field), offsets, entries, nulls, sorted)?)
        }
        (SqlType::Row(types), DataType::Struct(fields)) => {
            let hidden = is_null(values)?;
            let columns = values.as_struct().columns().iter().zip(types);
            let columns = columns.map(|(column, (_, of))| part(&nullif(column, &hidden)?, of));
            Arc::new(StructArray::try_new(fields, columns.collect::<Result<_>>()?, nulls)?)
        }
        _ => return Err(Error::new(ErrorKind::Internal, format!("{to} has no parts"))),
    })
}

/// Which of `values` have a part that does not fit its part of `to`.
fn misfits(values: &ArrayRef, to: &SqlType, convert_part: ConvertPart) -> Result<BooleanBuffer> {
    let any_item = |offsets: &[i32], items: BooleanBuffer| {
        BooleanBuffer::collect_bool(values.len(), |row| {
            (offsets[row]..offsets[row + 1]).any(|item| items.value(item as usize))
        })
    };
    let found = match to {
        SqlType::Array(of) => {
            let lists = values.as_list::<i32>();
            any_item(lists.offsets(), misfits(lists.values(), of, convert_part)?)
        }
        SqlType::Map(key, value) => {
            let maps = values.as_map();
            let entries = &misfits(maps.keys(), key, convert_part)?
                | &misfits(maps.values(), value, convert_part)?;
            any_item(maps.offsets(), entries)
        }
        SqlType::Row(types) => {
            let mut found = BooleanBuffer::new_unset(values.len());
            for (column, (_, of)) in values.as_struct().columns().iter().zip(types) {
                found = &found | &misfits(column, of, convert_part)?;
            }
            found
        }
        _ => is_null(&convert_part(values, to, OnMisfit::Null)?)?.into_parts().0,
    };
    Ok(&found & is_not_null(values)?.values())
}

/// The items that belong to lists that are not NULL, and the lists' offsets among them. Whatever
/// else lies in the array of items must not fail the cast.
fn visible(
    offsets: &OffsetBuffer<i32>,
    nulls: Option<&NullBuffer>,
) -> (OffsetBuffer<i32>, UInt32Array) {
    let ranges = offsets.windows(2).enumerate().map(|(list, ends)| {
        let is_null = nulls.is_some_and(|nulls| nulls.is_null(list));
        if is_null { 0..0 } else { ends[0] as u32..ends[1] as u32 }
    });
    let offsets = OffsetBuffer::from_lengths(ranges.clone().map(|range| range.len()));
    (offsets, UInt32Array::from_iter_values(ranges.flatten()))
}
