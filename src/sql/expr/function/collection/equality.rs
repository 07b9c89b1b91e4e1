//! Comparing values that hold maps. Two maps are equal if their entries are, in any order.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DynComparator, ListArray, MapArray, StructArray, UInt32Array,
    make_comparator,
};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::DataType;

use crate::error::Result;
use crate::sql::expr::call::{Call, Typed};
use crate::sql::expr::common_type::unify;
use crate::sql::expr::compare;

fn has_map(of: &DataType) -> bool {
    match of {
        DataType::List(item) => has_map(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| has_map(field.data_type())),
        _ => matches!(of, DataType::Map(..)),
    }
}

/// Binds `=` and `<>`.
pub(in crate::sql::expr::function) fn equals(mut call: Call) -> Result<Typed> {
    if !call.args.iter().any(|arg| has_map(&arg.of)) {
        return compare::binary(call);
    }
    call.args = unify(call.args, call.site)?;
    let wants_equal = call.name == "=";
    call.kernel(DataType::Boolean, move |rows| {
        let compare = comparator(rows.array(0), rows.array(1))?;
        rows.booleans(|row| Ok(compare(row.index(0)?, row.index(1)?).is_eq() == wants_equal))
    })
}

/// Compares a value of `left` with one of `right`, by their indices. NULL equals NULL.
pub(super) fn comparator(left: &ArrayRef, right: &ArrayRef) -> Result<DynComparator> {
    Ok(make_comparator(&sort_maps(left)?, &sort_maps(right)?, SortOptions::default())?)
}

/// The same values, with the entries of each map in the order of their keys.
fn sort_maps(values: &ArrayRef) -> Result<ArrayRef> {
    let nulls = values.nulls().cloned();
    Ok(match values.data_type() {
        DataType::List(item) if has_map(item.data_type()) => {
            let lists = values.as_list::<i32>();
            let (offsets, items) = (lists.offsets().clone(), sort_maps(lists.values())?);
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, items, nulls)?)
        }
        DataType::Struct(fields) if has_map(values.data_type()) => {
            let columns = values.as_struct().columns().iter().map(sort_maps);
            Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Result<_>>()?, nulls)?)
        }
        DataType::Map(entry, is_sorted) => {
            let maps = values.as_map();
            let entries = sort_maps(&(Arc::new(maps.entries().clone()) as ArrayRef))?;
            let keys = entries.as_struct().column(0);
            let compare = make_comparator(keys, keys, SortOptions::default())?;
            let mut order = Vec::from_iter(0..entries.len() as u32);
            for ends in maps.offsets().windows(2) {
                order[ends[0] as usize..ends[1] as usize]
                    .sort_by(|a, b| compare(*a as usize, *b as usize));
            }
            let entries = take(&entries, &UInt32Array::from(order), None)?.as_struct().clone();
            let offsets = maps.offsets().clone();
            Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, *is_sorted)?)
        }
        _ => Arc::clone(values),
    })
}
