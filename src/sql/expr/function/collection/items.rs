//! Reading the items of arrays and maps, and building new ones from them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DynComparator, ListArray, MapArray, NullBufferBuilder, StructArray,
    UInt32Array, make_comparator,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, interleave, take};
use arrow::datatypes::{DataType, Field, Fields, UInt32Type};

use super::equality::comparator;
use crate::error::{Error, Result};
use crate::sql::expr::call::{Call, sql_name};
use crate::sql::expr::common_type::common_type;
use crate::sql::expr::rows::{ArgumentRows, Cell, Row, settle};

/// The type of an array's items, or of a map's keys and its values.
pub(in crate::sql::expr::function) fn parts(of: &DataType) -> Vec<DataType> {
    match of {
        DataType::List(item) => vec![item.data_type().clone()],
        DataType::Map(entries, _) => parts(entries.data_type()),
        DataType::Struct(fields) => fields.iter().map(|field| field.data_type().clone()).collect(),
        _ => Vec::new(),
    }
}

/// The arrays or maps that are one of a kernel's arguments.
pub(in crate::sql::expr::function) struct Collections<'a> {
    arg: usize,
    offsets: &'a [i32],
    /// The items of arrays, or the keys of maps.
    pub(in crate::sql::expr::function) items: &'a ArrayRef,
}

impl<'a> Collections<'a> {
    /// The first argument.
    pub(in crate::sql::expr::function) fn new(rows: &ArgumentRows<'a>) -> Self {
        Self::at(rows, 0)
    }

    pub(in crate::sql::expr::function) fn at(rows: &ArgumentRows<'a>, arg: usize) -> Self {
        match rows.array(arg).as_map_opt() {
            Some(maps) => Self { arg, offsets: maps.value_offsets(), items: maps.keys() },
            None => {
                let lists = rows.array(arg).as_list();
                Self { arg, offsets: lists.value_offsets(), items: lists.values() }
            }
        }
    }

    pub(in crate::sql::expr::function) fn range(&self, row: Row) -> Cell<Range<usize>> {
        let index = row.index(self.arg)?;
        Ok(self.offsets[index] as usize..self.offsets[index + 1] as usize)
    }

    pub(in crate::sql::expr::function) fn comparator(
        &self,
        other: &ArrayRef,
    ) -> Result<DynComparator> {
        comparator(self.items, other)
    }
}

/// For each row, a list of values from several arrays, each known by its array and its index.
pub(in crate::sql::expr::function) struct Selection {
    cells: Vec<(usize, usize)>,
    pub(in crate::sql::expr::function) offsets: OffsetBuffer<i32>,
    pub(in crate::sql::expr::function) nulls: Option<NullBuffer>,
}

impl Selection {
    pub(in crate::sql::expr::function) fn new(
        rows: &ArgumentRows,
        mut each: impl FnMut(Row, &mut Vec<(usize, usize)>) -> Cell<()>,
    ) -> Result<Self> {
        let (mut cells, mut list, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
        let mut nulls = NullBufferBuilder::new(rows.len());
        for row in rows.iter() {
            let is_valid = settle(each(row, &mut list))?.is_some();
            list.truncate(if is_valid { list.len() } else { 0 });
            nulls.append(is_valid);
            lengths.push(list.len());
            cells.append(&mut list);
            if i32::try_from(cells.len()).is_err() {
                return Err(Error::data(
                    "the results for one batch of rows exceed 2 billion items",
                ));
            }
        }
        Ok(Self { cells, offsets: OffsetBuffer::from_lengths(lengths), nulls: nulls.finish() })
    }

    /// The values of all the lists.
    pub(in crate::sql::expr::function) fn values(&self, from: &[&ArrayRef]) -> Result<ArrayRef> {
        let from: Vec<_> = from.iter().map(|array| array.as_ref()).collect();
        Ok(interleave(&from, &self.cells)?)
    }

    pub(super) fn lists(self, from: &[&ArrayRef]) -> Result<ArrayRef> {
        list_of(self.values(from)?, self.offsets, self.nulls)
    }
}

/// For each row, the value at the index that `each` gives.
pub(super) fn pick(
    rows: &ArgumentRows,
    from: &ArrayRef,
    each: impl Fn(Row) -> Cell<usize>,
) -> Result<ArrayRef> {
    Ok(take(from, &rows.numbers::<UInt32Type>(|row| each(row).map(|index| index as u32))?, None)?)
}

pub(in crate::sql::expr::function) fn list_of(
    items: ArrayRef,
    offsets: OffsetBuffer<i32>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets, items, nulls)?))
}

fn entry_fields(key: &DataType, value: &DataType) -> Fields {
    vec![Field::new("key", key.clone(), false), Field::new("value", value.clone(), true)].into()
}

pub(in crate::sql::expr::function) fn map_type(key: &DataType, value: &DataType) -> DataType {
    DataType::Map(Field::new_struct("entries", entry_fields(key, value), false).into(), false)
}

/// Of two entries with one key, the later stays.
pub(in crate::sql::expr::function) fn map_of(
    [keys, values]: [ArrayRef; 2],
    offsets: &[i32],
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    if keys.logical_null_count() > 0 {
        return Err(Error::data("a map's key is NULL"));
    }
    let (kept, offsets) = without_repeats(&keys, offsets)?;
    let fields = entry_fields(keys.data_type(), values.data_type());
    let entry = Field::new_struct("entries", fields.clone(), false);
    let columns = vec![take(&keys, &kept, None)?, take(&values, &kept, None)?];
    let entries = StructArray::try_new(fields, columns, None)?;
    Ok(Arc::new(MapArray::try_new(entry.into(), offsets, entries, nulls, false)?))
}

/// The last of each list's equal items, and the offsets of the lists that they make.
fn without_repeats(items: &ArrayRef, offsets: &[i32]) -> Result<(UInt32Array, OffsetBuffer<i32>)> {
    let compare = make_comparator(items, items, SortOptions::default())?;
    let (mut kept, mut lengths, mut list) = (Vec::new(), Vec::new(), Vec::new());
    for ends in offsets.windows(2) {
        list.extend(ends[0] as usize..ends[1] as usize);
        list.sort_by(|&a, &b| compare(a, b).then(b.cmp(&a)));
        list.dedup_by(|a, b| compare(*a, *b).is_eq());
        list.sort_unstable();
        lengths.push(list.len());
        kept.extend(list.drain(..).map(|index| index as u32));
    }
    Ok((kept.into(), OffsetBuffer::from_lengths(lengths)))
}

/// The values of `columns`, row by row.
pub(super) fn row_major(
    columns: &[ArrayRef],
    rows: usize,
) -> Result<(ArrayRef, OffsetBuffer<i32>)> {
    let arrays: Vec<_> = columns.iter().map(AsRef::as_ref).collect();
    let cells: Vec<_> =
        (0..rows).flat_map(|row| (0..arrays.len()).map(move |c| (c, row))).collect();
    Ok((interleave(&arrays, &cells)?, OffsetBuffer::from_repeated_length(arrays.len(), rows)))
}

/// Converts the second argument to the type of the items or keys that it is sought among.
pub(super) fn with_sought(mut call: Call) -> Result<Call> {
    let of = parts(&call.type_of(0)).remove(0);
    let sought = call.args.remove(1);
    let is_narrowed_literal = sought.constant().is_some() && sought.of.is_integer();
    if common_type(&of, &sought.of)? != of && !is_narrowed_literal {
        let (sought, of) = (sql_name(&sought.of), sql_name(&of));
        return Err(Error::script(format!("cannot look for {sought} among values of type {of}")));
    }
    call.args.push(sought.coerce(&of, call.site)?);
    Ok(call)
}
