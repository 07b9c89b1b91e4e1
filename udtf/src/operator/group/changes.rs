//! Turns the results of groups into a changelog, by comparing each with the group's previous one.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int8Array, RecordBatch};
use arrow::compute::cast;
use datafusion::common::Result;

use super::spec::Grouping;
use crate::operator::output::Output;
use crate::state::{RowAddress, RowStore, ranked, take_all};
use crate::stream::Change;

/// One occasion on which a group emits its results.
pub(super) struct Emission {
    pub(super) slot: u32,
    pub(super) rank: [i64; 2],
    /// The address of its previous results, if it has emitted any.
    pub(super) old: Option<RowAddress>,
    /// The address of its new results. `None` if the group has no rows left.
    pub(super) new: Option<RowAddress>,
}

/// The changes that `emissions` make. `keys` has a row for each, and `results` stores their values.
pub(crate) fn changes(
    grouping: &Grouping,
    emissions: &[Emission],
    keys: &[ArrayRef],
    results: &RowStore,
) -> Result<Vec<RecordBatch>> {
    let (old, new): (Vec<_>, Vec<_>) = emissions.iter().filter_map(|it| it.old.zip(it.new)).unzip();
    let mut is_same = results.are_equal(&old, &new)?.into_iter();
    let (mut rows, mut addresses, mut kinds, mut ranks) = (vec![], vec![], vec![], vec![]);
    for (emission, row) in emissions.iter().zip(0..) {
        let changes = match (emission.old, emission.new) {
            // As in Flink, a result that is sent again keeps its key alive in the next operator.
            (Some(_), Some(_)) if is_same.next() == Some(true) && grouping.ttl_ms.is_none() => {
                continue;
            }
            (Some(_), Some(_)) => [Change::UpdateBefore, Change::UpdateAfter],
            _ => [Change::Delete, Change::Insert],
        };
        for ((change, address), order) in
            changes.into_iter().zip([emission.old, emission.new]).zip(0..)
        {
            let Some(address) = address else { continue };
            rows.push(row);
            addresses.push(address);
            kinds.push(change as i8);
            ranks.push([emission.rank[0], emission.rank[1], order]);
        }
    }
    let batch = |range: Range<usize>| {
        let (keys, results) =
            (take_all(keys, &rows[range.clone()])?, results.gather(&addresses[range.clone()])?);
        let mut columns = Vec::new();
        for (output, field) in grouping.outputs.iter().zip(grouping.schema.fields()) {
            columns.push(match output {
                Output::Call(call) => Arc::clone(&results[*call]),
                Output::Key(key) => cast(&keys[*key], field.data_type())?,
                Output::Bound(_) => {
                    return datafusion::common::internal_err!("a bound is not a key");
                }
            });
        }
        if grouping.schema.fields().len() > columns.len() {
            columns.push(Arc::new(Int8Array::from(kinds[range.clone()].to_vec())));
        }
        ranked(columns, &ranks[range])
    };
    results.chunk_ranges(&addresses).into_iter().map(batch).collect()
}
