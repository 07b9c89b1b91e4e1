//! The join of two inputs that end, on all threads and beyond memory.
//!
//! Files tell no sizes, so both inputs are read in turn until one ends. That one is indexed, and
//! the other streams past it. If the memory is full first, [both go to disk](spilled).
//!
//! Results come in the order of the longer input, and for each of its rows in that of the shorter.
//! The shorter one's rows that have no partner come last. A semi, anti or mark join always goes by
//! its left input, since it must be able to stop at a row's first partner.

mod exec;
mod probe;
mod spilled;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};

pub(crate) use self::exec::RegularJoinExec;
use self::probe::Pass;
use super::Matching;
use crate::operator::parallel::{Batches, Resources, working_bytes};

/// The most that is indexed at once. A column of text holds less than twice as much.
const MAX_TABLE_BYTES: usize = 1 << 30;

pub(crate) struct RegularJoin {
    pub(crate) matching: Arc<Matching>,
    /// The columns of each input, and of the result.
    pub(crate) inputs: [SchemaRef; 2],
    pub(crate) schema: SchemaRef,
    /// Whether the order of the results matters, so that it must be restored after spilling.
    pub(crate) keeps_order: bool,
    pub(crate) description: String,
}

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
    fn shorter(&self, rows: [usize; 2]) -> usize {
        usize::from(self.matching.pairing.is_filter() || rows[1] <= rows[0])
    }

    async fn run(self: Arc<Self>, inputs: [Batches; 2], resources: Resources) -> Result<Batches> {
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
                return spilled::join(self, inputs, budget, resources).await;
            }
        };
        let [left, right] = inputs;
        let (shorter, longer) = if side == 0 { (left, right) } else { (right, left) };
        let schema = shorter.read.first().map_or(Arc::clone(&self.inputs[side]), |it| it.schema());
        let rows = concat_batches(&schema, &shorter.read)?;
        drop(shorter);
        let pass = Pass::new(&self, Arc::clone(&self.schema), (side, rows), None, resources)?;
        let results = pass.join(longer.into_batches());
        Ok(results.inspect(move |_| _ = &budget).boxed())
    }
}
