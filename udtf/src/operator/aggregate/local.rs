//! The local phase of a window aggregate, and the only one that sees rows. Each thread turns its
//! rows of a step into groups, one for each slice and key.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt64Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{TryStreamExt, stream};

use super::aggregation::Aggregation;
use crate::aggregate::{Accumulators, evaluate};
use crate::operator::keyed::KeySelector;
use crate::operator::late_copies::NO_SLOT;
use crate::operator::slicing::Slicer;
use crate::state::{KeyTable, PairTable};
use crate::stream::{Stream, StreamLayout, step_properties};
use crate::time::{Slice, WindowId};

/// A thread emits its groups before the step ends once it has aggregated this many rows. That
/// happens only after an operator that multiplies rows, or releases many at once.
const MAX_LOCAL_ROWS: usize = 1 << 19;

/// The local aggregate. Each output row is the number of a partial, followed by a
/// [group](super::group_rows).
#[derive(Clone)]
pub(crate) struct LocalWindowAggregateExec {
    input: Arc<dyn ExecutionPlan>,
    aggregation: Arc<Aggregation>,
    /// How many keys a thread met last, and so will probably meet next.
    expected_keys: Arc<AtomicUsize>,
    properties: Arc<PlanProperties>,
}

impl LocalWindowAggregateExec {
    /// Plans the local aggregate of `input`. Returns its output, and the selector of its keys.
    pub(crate) fn plan(
        input: Stream,
        aggregation: &Arc<Aggregation>,
    ) -> Result<(Stream, KeySelector)> {
        let mut types = vec![DataType::UInt64, DataType::Int64, DataType::Int64];
        let keys = types.len()..types.len() + aggregation.key_types.len();
        types.extend(aggregation.key_types.iter().cloned());
        for call in &aggregation.calls {
            types.push(call.empty_state(0)?.data_type().clone());
        }
        let layout = StreamLayout::plain(types.len());
        let fields = types.into_iter().map(|of| Field::new("", of, true));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let partitions = input.plan.output_partitioning().partition_count();
        let properties = step_properties(Arc::clone(&schema), partitions);
        let plan = Arc::new(Self {
            input: input.plan,
            aggregation: Arc::clone(aggregation),
            expected_keys: Arc::default(),
            properties,
        });
        let groups = Stream { plan, layout, ..input };
        let keys = keys.map(|at| groups.column(at).0).collect();
        Ok((groups, KeySelector::new(schema, keys, Vec::new())?.without_sorting()))
    }

    /// Aggregates the next rows of `input`. Returns their groups, and whether more may follow.
    async fn next_groups(
        &self,
        input: &mut SendableRecordBatchStream,
    ) -> Result<(RecordBatch, bool)> {
        let (mut groups, mut rows) = (None, 0);
        while rows < MAX_LOCAL_ROWS
            && let Some(batch) = input.try_next().await?
        {
            let groups = match &mut groups {
                Some(groups) => groups,
                none => {
                    let groups = none.insert(LocalGroups::new(&self.aggregation)?);
                    groups.keys.reserve(self.expected_keys.load(Ordering::Relaxed));
                    groups
                }
            };
            rows += batch.num_rows();
            groups.add(batch)?;
        }
        let groups = match groups.filter(|it| it.groups.len() > 0) {
            Some(groups) => {
                self.expected_keys.store(groups.keys.len(), Ordering::Relaxed);
                RecordBatch::try_new(self.schema(), groups.finish()?)?
            }
            None => RecordBatch::new_empty(self.schema()),
        };
        Ok((groups, rows >= MAX_LOCAL_ROWS))
    }
}

struct LocalGroups<'a> {
    aggregation: &'a Aggregation,
    slicer: Slicer,
    keys: KeyTable,
    /// Pairs of a slice's slot and a key.
    groups: PairTable<2>,
    accumulators: Accumulators,
    /// The slot of each row of the current batch.
    slots: Vec<u32>,
}

impl<'a> LocalGroups<'a> {
    fn new(aggregation: &'a Aggregation) -> Result<Self> {
        Ok(Self {
            slicer: Slicer::new(aggregation.slicing.clone()),
            keys: KeyTable::new(&aggregation.key_types)?,
            groups: PairTable::default(),
            accumulators: Accumulators::new(&aggregation.calls)?,
            slots: Vec::new(),
            aggregation,
        })
    }

    fn add(&mut self, mut rows: RecordBatch) -> Result<()> {
        if !self.slicer.assign(&rows, &mut self.slots)? {
            let kept: Vec<_> = self.slots.iter().map(|slot| *slot != NO_SLOT).collect();
            rows = filter_record_batch(&rows, &BooleanArray::from(kept))?;
            self.slots.retain(|slot| *slot != NO_SLOT);
        }
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let Aggregation { keys, sets, .. } = self.aggregation;
        let keys = evaluate(keys, &rows)?;
        if sets.is_empty() {
            return self.update(&keys, &rows);
        }
        sets.iter().try_for_each(|set| self.update(&set.keys(&keys, rows.num_rows()), &rows))
    }

    fn update(&mut self, keys: &[ArrayRef], rows: &RecordBatch) -> Result<()> {
        let mut ids = self.keys.intern(keys, rows.num_rows())?;
        self.groups.intern(self.slots.iter().copied(), &mut ids, self.keys.len());
        self.accumulators.update(&self.aggregation.calls, rows, &ids, self.groups.len())
    }

    fn finish(self) -> Result<Vec<ArrayRef>> {
        let (slices, count) = (self.slicer.slices(), self.groups.len());
        let windows = |of: fn(&Slice) -> WindowId| -> ArrayRef {
            let windows = self.groups.lefts().iter().map(|slot| of(&slices[*slot as usize]).0);
            Arc::new(Int64Array::from_iter_values(windows))
        };
        // The partial's number is random, since the partials of several processes may meet.
        let number =
            Arc::new(UInt64Array::from_value(std::hash::RandomState::new().hash_one(0), count));
        let mut columns = vec![number, windows(|it| it.first), windows(|it| it.last)];
        columns.extend(self.keys.take(self.groups.rights().to_vec())?);
        columns.extend(self.accumulators.into_states(count)?);
        Ok(columns)
    }
}

impl fmt::Debug for LocalWindowAggregateExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for LocalWindowAggregateExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for LocalWindowAggregateExec {
    fn name(&self) -> &str {
        "LocalWindowAggregateExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..Self::clone(&self) }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let left = Some((self.clone(), self.input.execute(partition, context)?));
        let groups = stream::try_unfold(left, |left| async {
            let Some((plan, mut input)) = left else { return Result::<_>::Ok(None) };
            let (groups, has_more) = plan.next_groups(&mut input).await?;
            Ok(Some((groups, has_more.then_some((plan, input)))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), groups)))
    }
}
