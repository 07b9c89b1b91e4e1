//! Putting the rows of several inputs into one order of arrival, for a UNION ALL.
//!
//! No input gives a row whose watermark on arrival is before the input's own watermark. So once all
//! their watermarks have passed a time, the rows that arrived at it are complete. They leave input
//! by input, and so in the same order however fast each input is read.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::common::Result;

use super::keyed::{
    ColumnNames, KeyedOperator, OperatorTime, Shard, ShardInput, ShardOutput, ShardRows,
    StateReader, StateWriter,
};
use crate::state::{StateSchema, ranked};
use crate::stream::TimeColumn;
use crate::time::{Zone, to_millis};

/// The operator only ranks the rows. They wait in the merge of its results, which is all its state.
#[derive(Clone)]
pub(crate) struct Interleave {
    /// The time column, which has the same position in every input.
    pub(crate) time: TimeColumn,
    /// If the time is a `window_end`, and so on the wall clock: the zone of that clock.
    pub(crate) end_zone: Option<Zone>,
}

impl Interleave {
    fn rank(&self, position: usize, input: ShardInput) -> Result<RecordBatch> {
        let ShardRows { rows, numbers, .. } = input.gather()?;
        let mut times_ms = to_millis(rows.column(self.time.position))?;
        if let Some(zone) = self.end_zone {
            times_ms = times_ms.iter().map(|end_ms| zone.instant(*end_ms) - 1).collect();
        }
        let arrival_of = self.time.arrivals_or_times(&rows, &times_ms);
        let rank =
            |row: usize| [arrival_of(row).0.saturating_add(1), position as i64, numbers[row]];
        ranked(rows.columns().to_vec(), &Vec::from_iter((0..rows.num_rows()).map(rank)))
    }
}

impl KeyedOperator for Interleave {
    fn name(&self) -> &'static str {
        "InterleaveExec"
    }

    fn new_shard(self: Arc<Self>, _: &[DataType]) -> Result<Box<dyn Shard>> {
        Ok(Box::new(Self::clone(&self)))
    }

    fn declare_state(&self, _: &ColumnNames, _: &mut StateSchema) {}
}

impl Shard for Interleave {
    fn advance(&mut self, inputs: Vec<ShardInput>, now: OperatorTime) -> Result<ShardOutput> {
        let inputs = inputs.into_iter().enumerate().filter(|(_, input)| !input.is_empty());
        let rows = inputs.map(|(position, input)| self.rank(position, input));
        Ok(ShardOutput::new(rows.collect::<Result<_>>()?, now.watermark))
    }

    fn save(&mut self, _: &mut StateWriter) -> Result<()> {
        Ok(())
    }

    fn restore(&mut self, _: &mut StateReader) -> Result<()> {
        Ok(())
    }

    fn next_due_ms(&self) -> Option<i64> {
        None
    }

    fn size_bytes(&self) -> usize {
        0
    }
}
