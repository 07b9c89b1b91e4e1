//! Making shards, and turning them into saved state and back.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use serde_bytes::ByteBuf;

use super::exchange::{KeySelector, ShardInput};
use super::operator::{ColumnNames, KeyedOperator, OperatorTime, Shard};
use super::snapshot::{StateReader, StateWriter, strs};
use crate::state::{
    CheckpointKind, Disk, Segment, SpillBudget, StateDelta, StateSchema, StateTables,
};

/// The table of the results that wait in the merge.
pub(crate) const RESULTS_TABLE: &str = "results";

/// The table of an input's deferred rows. The entry of a row is its sequence number.
pub(crate) fn input_table(input: usize) -> String {
    format!("input {input}")
}

/// All that the shards of one operator have in common.
pub(crate) struct ShardFactory {
    pub(crate) operator: Arc<dyn KeyedOperator>,
    /// One for each input.
    pub(crate) selectors: Vec<Arc<KeySelector>>,
    pub(crate) key_types: Vec<DataType>,
    pub(crate) schema: StateSchema,
}

/// A shard that has been written to disk.
#[derive(Default)]
pub(super) struct SpilledShard {
    pub(super) segments: Vec<Segment>,
    pub(super) summaries: Vec<ByteBuf>,
}

impl SpilledShard {
    pub(super) fn append(&mut self, other: Self) {
        self.segments.extend(other.segments);
        self.summaries.extend(other.summaries);
        self.summaries.dedup();
    }
}

impl ShardFactory {
    pub(super) fn new(
        operator: Arc<dyn KeyedOperator>,
        selectors: Vec<Arc<KeySelector>>,
        names: &ColumnNames,
    ) -> Self {
        let mut schema = StateSchema::default();
        operator.declare_state(names, &mut schema);
        schema.declare(RESULTS_TABLE, strs(&names.outputs));
        for (input, columns) in names.inputs.iter().enumerate() {
            schema.declare(&input_table(input), strs(columns));
        }
        Self { key_types: selectors[0].key_types(), operator, selectors, schema }
    }

    pub(super) fn new_shard(&self) -> Result<Box<dyn Shard>> {
        Arc::clone(&self.operator).new_shard(&self.key_types)
    }

    /// An empty [`ShardInput`] for each input.
    pub(super) fn no_rows(&self) -> Vec<ShardInput> {
        let no_rows = |selector| ShardInput::new(selector, Vec::new(), Vec::new());
        self.selectors.iter().map(no_rows).collect()
    }

    /// The state of the shard at the position `at`.
    pub(super) fn save(
        &self,
        shard: &mut dyn Shard,
        at: usize,
        checkpoint_kind: CheckpointKind,
    ) -> Result<StateDelta> {
        self.write(shard, at, checkpoint_kind, false)
    }

    fn write(
        &self,
        state: &mut dyn Shard,
        shard: usize,
        checkpoint_kind: CheckpointKind,
        is_spilling: bool,
    ) -> Result<StateDelta> {
        let (mut delta, schema) = (StateDelta::default(), &self.schema);
        let key_columns = self.key_types.len();
        let mut writer = StateWriter {
            delta: &mut delta,
            checkpoint_kind,
            schema,
            key_columns,
            shard,
            is_spilling,
        };
        state.save(&mut writer)?;
        Ok(delta)
    }

    /// Adds all the keys of `tables` to `shard`.
    pub(super) fn restore(
        &self,
        shard: &mut dyn Shard,
        tables: &StateTables,
        summaries: &[ByteBuf],
    ) -> Result<()> {
        shard.restore(&mut StateReader::new(tables, summaries, &self.schema, self.key_types.len()))
    }

    /// Sweeps a shard that has advanced to `now`, and writes it to `disk`.
    pub(super) fn spill(
        &self,
        mut shard: Box<dyn Shard>,
        now: OperatorTime,
        disk: &Disk,
        budget: SpillBudget,
    ) -> Result<SpilledShard> {
        shard.sweep(now)?;
        let (memory_bytes, delta) =
            (shard.size_bytes(), self.write(shard.as_mut(), 0, CheckpointKind::Full, true)?);
        drop(shard);
        // A shard that is nearly empty has tables of a fixed size, which say nothing of its keys.
        let expansion =
            (memory_bytes as f64 / delta.tables.size_bytes().max(1) as f64).clamp(1.0, 16.0);
        let segments = Segment::write(&delta.tables, expansion, budget.block_bytes(), disk)?;
        Ok(SpilledShard { segments, summaries: delta.summaries })
    }
}
