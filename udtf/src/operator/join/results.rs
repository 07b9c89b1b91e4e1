//! Building the rows that a join of two streams emits.

use arrow::array::{Int64Array, RecordBatch, new_null_array};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::Result;

use super::predicate::{JoinPredicate, pair_chunks};
use crate::metrics::Monitor;
use crate::state::{Block, Rank, RowAddress, RowStore, gather_columns, ranked};
use crate::stream::ArrivalColumn;
use crate::time::Watermark;

/// One row of a join, before it is copied.
#[derive(Clone, Copy)]
pub(super) struct JoinResult {
    /// The row of each side, or `None` for NULLs.
    pub(super) rows: [Option<RowAddress>; 2],
    pub(super) rank: Rank,
    pub(super) arrival: Watermark,
}

/// A store whose row at the default address has NULL in every column of `side`. A padded result
/// then needs no gather of its own.
pub(super) fn store_with_padding(side: &Schema) -> RowStore {
    let mut store = RowStore::default();
    store.add(side.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect(), 1);
    store
}

/// The ranked rows of `results`, whose sides have the columns `sides` and are in `blocks`. With a
/// `monitor` they have an [`ArrivalColumn`].
pub(super) fn joined_rows(
    pairing: &JoinPredicate,
    sides: &[SchemaRef; 2],
    blocks: [&[Block]; 2],
    results: &[JoinResult],
    monitor: Option<&Monitor>,
) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    // The pairs and the padded rows of each side make batches of their own.
    for has_side in [[true, true], [true, false], [false, true]] {
        let alike = results.iter().filter(|it| it.rows.map(|row| row.is_some()) == has_side);
        let alike = Vec::from_iter(alike);
        let rows = [0, 1].map(|side| Vec::from_iter(alike.iter().filter_map(|it| it.rows[side])));
        for range in pair_chunks(blocks, [&rows[0], &rows[1]]) {
            let (results, mut columns) = (&alike[range.clone()], Vec::new());
            for side in 0..if pairing.is_filter() { 1 } else { 2 } {
                let nulls = |field: &FieldRef| new_null_array(field.data_type(), range.len());
                columns.extend(match has_side[side] {
                    true => gather_columns(
                        blocks[side],
                        0..pairing.widths[side],
                        &rows[side][range.clone()],
                    )?,
                    false => sides[side].fields().iter().map(nulls).collect(),
                });
            }
            columns.extend(monitor.map(|monitor| {
                let arrivals = Int64Array::from_iter_values(results.iter().map(|it| it.arrival.0));
                ArrivalColumn::without_origins(arrivals, monitor)
            }));
            batches.push(ranked(columns, &Vec::from_iter(results.iter().map(|it| it.rank)))?);
        }
    }
    Ok(batches)
}
