//! Reading both inputs of a regular join until one ends, or memory runs out.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::join::{MAX_TABLE_BYTES, RegularJoin};
use super::probe::ProbePhase;
use super::spilled::join_on_disk;
use crate::operator::parallel::{Resources, working_bytes};
use crate::stream::Batches;

/// An input of which some has been read.
struct Input {
    read: Vec<RecordBatch>,
    rows_read: usize,
    rest: Option<Batches>,
}

impl Input {
    fn into_batches(self) -> Batches {
        stream::iter(self.read).map(Ok).chain(stream::iter(self.rest).flatten()).boxed()
    }
}

impl RegularJoin {
    /// The side to index, given the rows of each.
    pub(super) fn shorter(&self, rows: [usize; 2]) -> usize {
        usize::from(self.matching.pairing.is_filter() || rows[1] <= rows[0])
    }

    pub(super) async fn run(
        self: Arc<Self>,
        inputs: [Batches; 2],
        resources: Resources,
    ) -> Result<Batches> {
        let mut inputs = inputs.map(|it| Input { read: Vec::new(), rows_read: 0, rest: Some(it) });
        let (mut budget, mut size_bytes) = (resources.budget("JOIN"), 0);
        let side = loop {
            let side = self.shorter([inputs[0].rows_read, inputs[1].rows_read]);
            let input = &mut inputs[side];
            let Some(rest) = &mut input.rest else { break side };
            let Some(rows) = rest.try_next().await? else {
                input.rest = None;
                continue;
            };
            size_bytes += working_bytes(&rows);
            input.rows_read += rows.num_rows();
            input.read.push(rows);
            if size_bytes > MAX_TABLE_BYTES || !budget.fits(size_bytes) {
                let inputs = inputs.map(Input::into_batches);
                return join_on_disk(self, inputs, budget, resources).await;
            }
        };
        let [left, right] = inputs;
        let (shorter, longer) = if side == 0 { (left, right) } else { (right, left) };
        let schema = shorter.read.first().map_or(Arc::clone(&self.inputs[side]), |it| it.schema());
        let rows = concat_batches(&schema, &shorter.read)?;
        drop(shorter);
        let pass = ProbePhase::new(&self, Arc::clone(&self.schema), (side, rows), None, resources)?;
        let results = pass.join(longer.into_batches());
        Ok(results.inspect(move |_| _ = &budget).boxed())
    }
}
