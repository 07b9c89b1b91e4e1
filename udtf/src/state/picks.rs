//! Copying chosen rows of columns.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, NullBufferBuilder, PrimitiveArray, UInt32Array,
    downcast_primitive,
};
use arrow::compute::{concat, take, take_arrays};
use arrow::datatypes::DataType;
use datafusion::common::Result;

/// The given rows of each column.
pub(crate) fn take_all(columns: &[ArrayRef], rows: Vec<u32>) -> Result<Vec<ArrayRef>> {
    Ok(take_arrays(columns, &UInt32Array::from(rows), None)?)
}

/// The given rows of each of `parts`, end to end. There is at least one part. Numbers and times are
/// copied once, where `take` and `concat` copy twice.
pub(crate) fn take_from_each(parts: &[(&ArrayRef, &UInt32Array)]) -> Result<ArrayRef> {
    macro_rules! primitives {
        ($of:ty) => {
            Ok(take_primitives::<$of>(parts))
        };
    }
    downcast_primitive! {
        parts[0].0.data_type() => (primitives),
        _ => {
            let taken = parts.iter().map(|(column, rows)| take(column, rows, None));
            let taken = taken.collect::<Result<Vec<_>, _>>()?;
            Ok(concat(&Vec::from_iter(taken.iter().map(AsRef::as_ref)))?)
        }
    }
}

fn take_primitives<T: ArrowPrimitiveType>(parts: &[(&ArrayRef, &UInt32Array)]) -> ArrayRef {
    let count = parts.iter().map(|(_, rows)| rows.len()).sum();
    let (mut taken, mut nulls) = (Vec::with_capacity(count), NullBufferBuilder::new(count));
    for (column, rows) in parts {
        let (values, rows): (&[T::Native], _) =
            (column.as_primitive::<T>().values(), rows.values());
        taken.extend(rows.iter().map(|row| values[*row as usize]));
        match column.nulls().filter(|nulls| nulls.null_count() > 0) {
            None => nulls.append_n_non_nulls(rows.len()),
            Some(all) if all.null_count() == all.len() => nulls.append_n_nulls(rows.len()),
            Some(some) => {
                let is_valid = |at: usize| some.is_valid(rows[at] as usize);
                let valid = arrow::buffer::BooleanBuffer::collect_bool(rows.len(), is_valid);
                nulls.append_buffer(&valid.into());
            }
        }
    }
    let of: &DataType = parts[0].0.data_type();
    Arc::new(PrimitiveArray::<T>::new(taken.into(), nulls.finish()).with_data_type(of.clone()))
}
