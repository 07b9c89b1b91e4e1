//! Where the columns of an Arrow IPC batch lie in its body, so that only those of a query are read.

use std::ops::Range;

use arrow::array::layout;
use arrow::datatypes::{DataType, Fields};
use arrow::ipc;

/// The bytes of a buffer's entry in a header: its offset, and then its length.
const ENTRY_BYTES: usize = size_of::<ipc::Buffer>();

/// Columns of about this size are read one by one.
const ALONE_BYTES: u64 = 64 << 10;

/// Neighbouring columns of a batch.
pub(super) struct ColumnRun {
    pub(super) columns: Vec<usize>,
    /// Where their buffers are in the body.
    pub(super) bytes: Range<u64>,
    /// The batch's header, as it would be if the body began with `bytes`.
    pub(super) header: Vec<u8>,
}

/// The runs of `columns`, which are in order, in the batch that has `header` and `body_bytes`. `None`
/// if they cannot be told, or the header is damaged.
pub(super) fn column_runs(
    (header, body_bytes): (&[u8], u64),
    fields: &Fields,
    columns: &[usize],
) -> Option<Vec<ColumnRun>> {
    let batch = ipc::root_as_message(header).ok()?.header_as_record_batch()?;
    let (buffers, mut variadic) =
        (batch.buffers()?, batch.variadicBufferCounts().into_iter().flatten());
    let mut firsts = vec![0_usize];
    for field in fields {
        firsts.push(firsts.last()?.checked_add(buffer_count(field.data_type(), &mut variadic)?)?);
    }
    if firsts.last() != Some(&buffers.len()) {
        return None;
    }
    let entries = buffers.bytes().as_ptr().addr() - header.as_ptr().addr();
    let run = |columns: &[usize]| {
        let own = firsts[*columns.first()?]..firsts[columns.last()? + 1];
        let place = |at| {
            let (buffer, to_u64) = (buffers.get(at), |it: i64| u64::try_from(it).ok());
            Some(to_u64(buffer.offset())?..to_u64(buffer.offset().checked_add(buffer.length())?)?)
        };
        let places = own.clone().map(place).collect::<Option<Vec<_>>>()?;
        let filled = places.iter().filter(|place| !place.is_empty());
        let start = filled.clone().map(|place| place.start).min().unwrap_or(0);
        let end = filled.map(|place| place.end).max().unwrap_or(0);
        // The other columns' buffers are left empty.
        let mut header = header.to_vec();
        let entries = &mut header[entries..][..buffers.len() * ENTRY_BYTES];
        entries.fill(0);
        for (at, place) in own.zip(places).filter(|(_, place)| !place.is_empty()) {
            let moved = ipc::Buffer::new((place.start - start) as i64, buffers.get(at).length());
            entries[at * ENTRY_BYTES..][..ENTRY_BYTES].copy_from_slice(&moved.0);
        }
        (end <= body_bytes).then(|| ColumnRun {
            columns: columns.to_vec(),
            bytes: start..end,
            header,
        })
    };
    // Read by itself, a column is aligned as its type needs, and so is not copied again.
    let are_small = body_bytes < ALONE_BYTES * fields.len() as u64;
    columns.chunk_by(|a, b| are_small && a + 1 == *b).map(run).collect()
}

/// How many buffers a column of this type has. `variadic` gives those of each column of views.
fn buffer_count(of: &DataType, variadic: &mut dyn Iterator<Item = i64>) -> Option<usize> {
    use DataType::*;
    let children = match of {
        // Their buffers depend on the version of the format.
        Union(..) => return None,
        FixedSizeBinary(_) => return Some(2),
        List(child) | LargeList(child) | ListView(child) | LargeListView(child) => vec![child],
        FixedSizeList(child, _) | Map(child, _) => vec![child],
        Struct(fields) => fields.iter().collect(),
        RunEndEncoded(ends, values) => vec![ends, values],
        _ => Vec::new(),
    };
    let layout = layout(of);
    let more = if layout.variadic { usize::try_from(variadic.next()?).ok()? } else { 0 };
    let own = more.checked_add(layout.buffers.len() + usize::from(layout.can_contain_null_mask))?;
    children
        .iter()
        .try_fold(own, |all, it| all.checked_add(buffer_count(it.data_type(), variadic)?))
}
