//! Copying chosen rows out of several blocks of columns.
//!
//! Operators pass around the addresses of rows, and copy each row once, when they know its final
//! position. An Arrow array holds at most 2 GiB of text, so a copy that may be large is made in
//! chunks.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, OffsetSizeTrait, StructArray, UInt32Array,
    downcast_primitive_array, make_array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow::compute::{concat, interleave, take};
use arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::Result;
use foldhash::HashMap;

use super::prefetch::{CACHED_ROWS, prefetch_all};

/// The most bytes of text and lists in a chunk, unless a single row has more.
pub(crate) const MAX_CHUNK_BYTES: usize = 64 << 20;

/// Columns of equal length.
pub(crate) type Block = Arc<[ArrayRef]>;

/// The position of a row among some blocks. Addresses sort as their rows were added.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowAddress {
    pub(crate) block: u32,
    pub(crate) row: u32,
}

/// A row of the only block.
impl From<u32> for RowAddress {
    #[inline]
    fn from(row: u32) -> Self {
        Self { block: 0, row }
    }
}

/// Some rows of some blocks, not yet copied.
#[derive(Clone, Default)]
pub(crate) struct Selection {
    pub(crate) blocks: Vec<Block>,
    pub(crate) rows: Vec<RowAddress>,
}

impl Selection {
    /// Adds a block, and selects `rows` of it.
    pub(crate) fn push(&mut self, columns: Block, rows: impl Iterator<Item = u32>) {
        let block = self.blocks.len() as u32;
        self.rows.extend(rows.map(|row| RowAddress { block, row }));
        self.blocks.push(columns);
    }

    /// Copies the selected rows, a chunk at a time.
    pub(crate) fn chunks(&self) -> impl Iterator<Item = Result<Vec<ArrayRef>>> {
        let chunks = chunk_ranges(&self.blocks, &self.rows).into_iter();
        chunks.map(|chunk| gather(&self.blocks, &self.rows[chunk]))
    }
}

/// Copies all columns of `rows`. With no blocks there are no columns.
pub(crate) fn gather(blocks: &[Block], rows: &[RowAddress]) -> Result<Vec<ArrayRef>> {
    gather_columns(blocks, 0..blocks.first().map_or(0, |block| block.len()), rows)
}

/// Copies some columns of `rows`. There must be a block, to give the types.
pub(crate) fn gather_columns(
    blocks: &[Block],
    columns: impl IntoIterator<Item = usize>,
    rows: &[RowAddress],
) -> Result<Vec<ArrayRef>> {
    let (blocks, rows) = without_unused_blocks(blocks, rows);
    let column = |at: usize| gather_arrays(&Vec::from_iter(blocks.iter().map(|it| &it[at])), &rows);
    columns.into_iter().map(column).collect()
}

/// Drops the blocks that `rows` do not use, since a gather has a fixed cost for each block.
fn without_unused_blocks<'a>(
    blocks: &'a [Block],
    rows: &'a [RowAddress],
) -> (Vec<&'a Block>, Cow<'a, [RowAddress]>) {
    if blocks.len() <= 1 + rows.len() / 16 {
        return (blocks.iter().collect(), rows.into());
    }
    let (mut used, mut numbers) = (vec![&blocks[0]], HashMap::from_iter([(0, 0)]));
    let renumber = |address: &RowAddress| {
        let block = *numbers.entry(address.block).or_insert_with(|| {
            used.push(&blocks[address.block as usize]);
            used.len() as u32 - 1
        });
        RowAddress { block, ..*address }
    };
    let rows = rows.iter().map(renumber).collect();
    (used, rows)
}

/// Copies `rows` of one column, given as one array for each block.
pub(crate) fn gather_arrays(
    arrays: &[&ArrayRef],
    rows: &[impl Copy + Into<RowAddress>],
) -> Result<ArrayRef> {
    let of = arrays[0].data_type();
    if rows.is_empty() || arrays.iter().all(|it| it.null_count() == it.len()) {
        return Ok(new_null_array(of, rows.len()));
    }
    let has_nulls = arrays.iter().any(|array| array.null_count() > 0);
    let values = match (of, of.primitive_width()) {
        (DataType::Struct(fields), _) if !has_nulls => {
            let child = |at| {
                let parts = arrays.iter().map(|array| array.as_struct().column(at));
                gather_arrays(&Vec::from_iter(parts), rows)
            };
            let children = (0..fields.len()).map(child).collect::<Result<_>>()?;
            let fields = fields.clone();
            return Ok(Arc::new(StructArray::try_new_with_length(
                fields,
                children,
                None,
                rows.len(),
            )?));
        }
        // An interval is aligned to less than its width.
        (DataType::Interval(_), _) => None,
        (_, Some(4)) => gather_values::<u32>(arrays, rows),
        (_, Some(8)) => gather_values::<u64>(arrays, rows),
        (_, Some(16)) => gather_values::<i128>(arrays, rows),
        _ => None,
    };
    let Some(values) = values else {
        let rows = rows.iter().map(|row| (*row).into());
        if let [only] = arrays {
            return Ok(take(only, &UInt32Array::from_iter_values(rows.map(|it| it.row)), None)?);
        }
        let picks = Vec::from_iter(rows.map(|it| (it.block as usize, it.row as usize)));
        return Ok(interleave(&Vec::from_iter(arrays.iter().map(|it| it.as_ref())), &picks)?);
    };
    let nulls = has_nulls.then(|| {
        let nulls = Vec::from_iter(arrays.iter().map(|array| array.nulls()));
        let is_valid = |at: usize| {
            let RowAddress { block, row } = rows[at].into();
            nulls[block as usize].is_none_or(|it| it.is_valid(row as usize))
        };
        NullBuffer::from(BooleanBuffer::collect_bool(rows.len(), is_valid))
    });
    let data = ArrayData::builder(of.clone()).len(rows.len()).add_buffer(values).nulls(nulls);
    Ok(make_array(data.build()?))
}

/// One loop for all types of a width. Arrow's `interleave` needs addresses twice as large.
fn gather_values<T: ArrowNativeType>(
    arrays: &[&ArrayRef],
    rows: &[impl Copy + Into<RowAddress>],
) -> Option<Buffer> {
    let parts = arrays.iter().map(|array| Some(values_of(array.as_ref())?.typed_data::<T>()));
    let parts = parts.collect::<Option<Vec<_>>>()?;
    if rows.len() <= CACHED_ROWS
        && parts.iter().map(|part| part.len()).sum::<usize>() <= 2 * rows.len()
    {
        parts.iter().for_each(|part| prefetch_all(part));
    }
    let rows = rows.iter().map(|row| (*row).into());
    Some(Buffer::from_vec(match parts[..] {
        [only] => rows.map(|it| only[it.row as usize]).collect(),
        _ => rows.map(|it| parts[it.block as usize][it.row as usize]).collect(),
    }))
}

/// Copies a range of each array. There must be at least one.
///
/// The ranges are many and short, so the common types do without a slice of each array.
pub(crate) fn concat_ranges(parts: &[(&ArrayRef, Range<usize>)]) -> Result<ArrayRef> {
    let (of, count) = (parts[0].0.data_type(), parts.iter().map(|(_, rows)| rows.len()).sum());
    if parts.iter().all(|(array, _)| array.null_count() == array.len()) {
        return Ok(new_null_array(of, count));
    }
    let has_nulls = parts.iter().any(|(array, _)| array.null_count() > 0);
    match (of, of.primitive_width()) {
        (DataType::Struct(fields), _) if !has_nulls => {
            let child = |at| {
                let parts =
                    parts.iter().map(|(array, rows)| (array.as_struct().column(at), rows.clone()));
                concat_ranges(&Vec::from_iter(parts))
            };
            let children = (0..fields.len()).map(child).collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), children, None, count)?))
        }
        (_, Some(width)) if !has_nulls => {
            let mut values = MutableBuffer::new(count * width);
            let ranges = Vec::from_iter(parts.iter().filter_map(|(array, rows)| {
                Some(&values_of(array.as_ref())?[rows.start * width..rows.end * width])
            }));
            for (at, bytes) in ranges.iter().enumerate() {
                if let Some(next) = ranges.get(at + 1) {
                    // The processor prefetches the rest of a long range by itself.
                    prefetch_all(&next[..next.len().min(4096)]);
                }
                values.extend_from_slice(bytes);
            }
            Ok(make_array(
                ArrayData::builder(of.clone()).len(count).add_buffer(values.into()).build()?,
            ))
        }
        _ => {
            let slices = Vec::from_iter(
                parts.iter().map(|(array, rows)| array.slice(rows.start, rows.len())),
            );
            Ok(concat(&Vec::from_iter(slices.iter().map(AsRef::as_ref)))?)
        }
    }
}

fn values_of(array: &dyn Array) -> Option<&Buffer> {
    downcast_primitive_array!(array => Some(array.values().inner()), _ => None)
}

/// Divides `rows` into ranges that each fit in a chunk. No rows give no ranges.
pub(crate) fn chunk_ranges(blocks: &[Block], rows: &[RowAddress]) -> Vec<Range<usize>> {
    let columns = blocks.first().into_iter().flat_map(|block| block.iter().enumerate());
    let varying: Vec<_> =
        columns.filter(|(_, it)| !has_fixed_width(it.data_type())).map(|(at, _)| at).collect();
    let (mut chunks, mut start, mut chunk_bytes) = (Vec::new(), 0, 0);
    for (at, address) in rows.iter().enumerate().take_while(|_| !varying.is_empty()) {
        let (block, row) = (&blocks[address.block as usize], address.row as usize);
        let row_bytes: usize = varying.iter().map(|it| bytes_of(&block[*it], row..row + 1)).sum();
        if chunk_bytes + row_bytes > MAX_CHUNK_BYTES && at > start {
            chunks.push(start..at);
            (start, chunk_bytes) = (at, 0);
        }
        chunk_bytes += row_bytes;
    }
    chunks.extend((start < rows.len()).then_some(start..rows.len()));
    chunks
}

/// About how many bytes each row of `columns` has.
pub(crate) fn row_sizes(columns: &[ArrayRef]) -> impl Iterator<Item = usize> {
    let (fixed, varying): (Vec<_>, Vec<_>) =
        columns.iter().partition(|column| has_fixed_width(column.data_type()));
    let fixed_bytes: usize = fixed.iter().map(|column| bytes_of(column, 0..1)).sum();
    (0..columns[0].len()).map(move |row| {
        fixed_bytes + varying.iter().map(|it| bytes_of(it, row..row + 1)).sum::<usize>()
    })
}

fn has_fixed_width(of: &DataType) -> bool {
    match of {
        DataType::Struct(fields) => fields.iter().all(|it| has_fixed_width(it.data_type())),
        other => other.is_primitive() || matches!(other, DataType::Boolean | DataType::Null),
    }
}

/// About how many bytes some consecutive `rows` of a column have.
fn bytes_of(column: &ArrayRef, rows: Range<usize>) -> usize {
    fn within<O: OffsetSizeTrait>(offsets: &[O], rows: &Range<usize>) -> Range<usize> {
        offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
    }
    let children = |columns: &[ArrayRef], rows: Range<usize>| -> usize {
        columns.iter().map(|child| bytes_of(child, rows.clone())).sum()
    };
    let contents = match column.data_type() {
        DataType::Utf8 => within(column.as_string::<i32>().offsets(), &rows).len(),
        DataType::LargeUtf8 => within(column.as_string::<i64>().offsets(), &rows).len(),
        DataType::Binary => within(column.as_binary::<i32>().offsets(), &rows).len(),
        DataType::LargeBinary => within(column.as_binary::<i64>().offsets(), &rows).len(),
        DataType::List(_) => {
            let lists = column.as_list::<i32>();
            bytes_of(lists.values(), within(lists.offsets(), &rows))
        }
        DataType::LargeList(_) => {
            let lists = column.as_list::<i64>();
            bytes_of(lists.values(), within(lists.offsets(), &rows))
        }
        DataType::Map(..) => {
            let maps = column.as_map();
            children(maps.entries().columns(), within(maps.offsets(), &rows))
        }
        DataType::Struct(_) => return children(column.as_struct().columns(), rows),
        other => return other.primitive_width().unwrap_or(8) * rows.len(),
    };
    contents + 4 * rows.len()
}

/// Copies the given `rows` of each column.
pub(crate) fn take_all(columns: &[ArrayRef], rows: &[u32]) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| gather_arrays(&[column], rows)).collect()
}

/// The size of the buffers that `columns` keep alive.
pub(crate) fn size_bytes(columns: &[ArrayRef]) -> usize {
    columns.iter().map(|column| column.get_array_memory_size()).sum()
}

/// The size of the columns' own rows, without the parts of their buffers that other arrays use.
pub(crate) fn own_bytes(columns: &[ArrayRef]) -> usize {
    columns.iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Int32Array, StringArray};

    use super::*;

    fn address(block: u32, row: u32) -> RowAddress {
        RowAddress { block, row }
    }

    #[test]
    fn it_gives_what_arrow_gives() {
        let block = |numbers: Vec<Option<i32>>| -> Block {
            let ints: ArrayRef = Arc::new(Int32Array::from(numbers.clone()));
            let wide = Decimal128Array::from_iter(numbers.iter().map(|it| it.map(i128::from)));
            let texts = StringArray::from_iter(numbers.iter().map(|it| it.map(|n| n.to_string())));
            let nested = StructArray::try_from(vec![("n", Arc::clone(&ints))]).unwrap();
            let fields = vec![arrow::datatypes::Field::new("n", DataType::Int32, true)];
            let nested = StructArray::new(fields.into(), nested.into_parts().1, None);
            [ints, Arc::new(wide), Arc::new(texts), Arc::new(nested)]
                .map(|it| it.slice(1, 2))
                .into()
        };
        let blocks = [[1, 2, 3], [4, 0, 6], [0, 0, 0]]
            .map(|numbers| block(numbers.iter().map(|n| (*n > 0).then_some(*n)).collect()));
        let rows = [address(1, 1), address(2, 0), address(0, 1), address(1, 0)];
        let picks = rows.map(|it| (it.block as usize, it.row as usize));
        for (at, gathered) in gather(&blocks, &rows).unwrap().iter().enumerate() {
            let parts = blocks.each_ref().map(|block| block[at].as_ref());
            assert_eq!(gathered, &interleave(&parts, &picks).unwrap());
        }
    }

    #[test]
    fn long_texts_are_gathered_in_chunks() {
        let texts = ["x".repeat(MAX_CHUNK_BYTES / 3), String::new()];
        let blocks: [Block; 1] = [[Arc::new(StringArray::from(texts.to_vec())) as _].into()];
        let rows = [0, 1, 0, 0, 1, 0, 0].map(|row| address(0, row));
        assert_eq!(chunk_ranges(&blocks, &rows), [0..3, 3..6, 6..7]);
    }
}
