//! A window aggregate across a cut. The first phase runs before it, so only partials are sent.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use datafusion::common::Result;

use super::aggregation::Aggregation;
use super::reduce::{Reducer, Sharded};
use super::rows::Rows;
use crate::state::{HashRange, deal, unnamed};
use crate::step::Dealer;
use crate::time::WindowId;

pub(super) struct Reducing(pub(super) Arc<Aggregation>);

impl Dealer for Reducing {
    fn has_keys(&self) -> bool {
        !self.0.key_types.is_empty()
    }

    fn sends_rows(&self) -> bool {
        false
    }

    fn prepare(&self, rows: Vec<RecordBatch>) -> Result<Vec<(Vec<ArrayRef>, Vec<u32>)>> {
        let mut reducer = Reducer::new(Arc::clone(&self.0))?;
        rows.into_iter().try_for_each(|rows| reducer.add(rows))?;
        let partials = reducer.finish(&[HashRange::ALL])?.into_iter().flatten();
        let partials = partials.map(|reduced| {
            let (entry, slice, held) = reduced.as_held();
            unnamed(Rows::of(entry, slice, &held)?)
        });
        let partials = partials.collect::<Result<Vec<_>>>()?;
        let Some(first) = partials.first() else { return Ok(Vec::new()) };
        let rows =
            Rows::new(&self.0, concat_batches(first.schema_ref(), &partials)?.into_parts().1);
        let hashes = rows.key_hashes()?;
        Ok(vec![(rows.columns, hashes)])
    }
}

/// The partials that were sent as `rows`, for shards that have `hashes`.
pub(super) fn received(
    aggregation: &Aggregation,
    rows: RecordBatch,
    hashes: &[HashRange],
) -> Result<Sharded> {
    let rows = Rows::new(aggregation, rows.into_parts().1);
    let dealt = deal(&rows.key_hashes()?, hashes);
    dealt.iter().map(|own| rows.reduced(own, WindowId::MIN)).collect()
}
