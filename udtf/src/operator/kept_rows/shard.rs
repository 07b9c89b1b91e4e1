//! The operator in the keyed framework, and the batches that it emits.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Int8Array, RecordBatch};
use arrow::datatypes::DataType;
use datafusion::common::Result;

use super::changes::Emitted;
use super::spec::{KeepRows, Purpose};
use super::state::KeptRows;
use crate::operator::keyed::{
    ColumnNames, KeyedOperator, OperatorTime, ROWS_TABLE, Shard, ShardInput, ShardOutput,
    ShardRows, StateReader, StateWriter, declare_keys, strs,
};
use crate::state::{StateSchema, ranked, take_all};
use crate::time::Watermark;

impl KeyedOperator for KeepRows {
    fn name(&self) -> &'static str {
        match self.purpose {
            Purpose::Normalize => "NormalizeExec",
            Purpose::Materialize { .. } => "MaterializeExec",
            Purpose::FinalRows => "FinalRowsExec",
        }
    }

    fn new_shard(self: Arc<Self>, key_types: &[DataType]) -> Result<Box<dyn Shard>> {
        Ok(Box::new(KeptRows::new(self, key_types)?))
    }

    fn declare_state(&self, names: &ColumnNames, schema: &mut StateSchema) {
        declare_keys(schema, &names.keys, ["derivations"]);
        schema.declare(ROWS_TABLE, strs(&names.outputs).chain(["position"]));
    }

    fn keeps_watermark(&self) -> bool {
        true
    }
}

impl KeptRows {
    /// The batches of the changes that `input` has made.
    fn changes(&self, emitted: &[Emitted], input: &ShardRows) -> Result<Vec<RecordBatch>> {
        let addresses = Vec::from_iter(emitted.iter().map(|it| it.address));
        let batch = |range: Range<usize>| {
            let (mut columns, part) =
                (self.store.gather(&addresses[range.clone()])?, &emitted[range.clone()]);
            columns
                .push(Arc::new(Int8Array::from_iter_values(part.iter().map(|it| it.kind as i8))));
            if let Some(at) = self.spec.arrivals {
                let causes = Vec::from_iter(part.iter().map(|it| it.cause));
                columns.extend(take_all(&input.rows.columns()[at..=at], &causes)?);
            }
            let rank = |at: usize| {
                [Watermark::START.0, input.numbers[emitted[at].cause as usize], at as i64]
            };
            ranked(columns, &Vec::from_iter(range.map(rank)))
        };
        self.store.chunk_ranges(&addresses).into_iter().map(batch).collect()
    }

    /// Takes all the rows, which are ranked by the last change of their key.
    fn take_final_rows(&mut self) -> Result<Vec<RecordBatch>> {
        let (mut addresses, mut ranks) = (Vec::new(), Vec::new());
        for slot in Vec::from_iter(self.keys.iter().map(|(slot, _)| slot)) {
            let key = self.keys.close(slot);
            addresses.extend(key.rows.iter().map(|(_, address)| *address));
            ranks.extend((0..key.rows.len()).map(|at| [key.last_row, at as i64, 0]));
        }
        self.store.release(addresses.len());
        let batch = |range: Range<usize>| {
            ranked(self.store.gather(&addresses[range.clone()])?, &ranks[range])
        };
        self.store.chunk_ranges(&addresses).into_iter().map(batch).collect()
    }
}

impl Shard for KeptRows {
    fn advance(&mut self, mut inputs: Vec<ShardInput>, now: OperatorTime) -> Result<ShardOutput> {
        let mut rows = Vec::new();
        if let Some(input) = inputs.pop().filter(|input| !input.is_empty()) {
            let input = input.gather()?;
            let emitted = self.apply(&input, now.now_ms)?;
            rows = self.changes(&emitted, &input)?;
        }
        if self.spec.purpose == Purpose::FinalRows && now.watermark == Watermark::END {
            rows = self.take_final_rows()?;
        }
        if self.keys.is_sweep_due() {
            self.sweep(now)?;
        }
        Ok(ShardOutput::new(rows, now.watermark))
    }

    fn save(&mut self, state: &mut StateWriter) -> Result<()> {
        self.write_state(state)
    }

    fn restore(&mut self, state: &mut StateReader) -> Result<()> {
        self.read_state(state)
    }

    fn sweep(&mut self, now: OperatorTime) -> Result<()> {
        self.free_unused(now.now_ms)
    }

    fn next_due_ms(&self) -> Option<i64> {
        None
    }

    fn size_bytes(&self) -> usize {
        self.keys.size_bytes() + self.store.size_bytes()
    }
}
