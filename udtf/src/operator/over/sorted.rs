//! OVER where there is no watermark, in any order. The functions are the same as on a stream, ties
//! go by arrival, and the rows stay in their order.
//!
//! DataFusion's own sliding aggregates lack DISTINCT and most functions, and its MIN and MAX keep
//! a value that has left a frame of NULLs.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, partition, take};
use arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::common::Result;
use datafusion::logical_expr::window_state::WindowFrameContext;
use datafusion::logical_expr::{LimitEffect, PartitionEvaluator, WindowFrame};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::window::StandardWindowFunctionExpr;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use parking_lot::Mutex;

use super::spec::OverFunction;
use crate::aggregate::{FrameMoves, FrameSpan, KeyRun, Retraction, evaluate};
use crate::state::{RowFormat, take_all};
use crate::stream::batch;

/// The PARTITION BY and ORDER BY that some functions share.
pub(crate) struct Sorting {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    order: Vec<Arc<dyn PhysicalExpr>>,
    options: Vec<SortOptions>,
    /// The first column of the rows that were last sorted, and their sorted form.
    last: Mutex<Option<(ArrayRef, Arc<Sorted>)>>,
}

struct Sorted {
    rows: RecordBatch,
    /// For each input row, its position in `rows`.
    places: UInt32Array,
    partitions: Vec<Range<usize>>,
}

impl Sorting {
    pub(crate) fn new(keys: Vec<Arc<dyn PhysicalExpr>>, order: &[PhysicalSortExpr]) -> Self {
        let (order, options) = order.iter().map(|key| (Arc::clone(&key.expr), key.options)).unzip();
        Self { keys, order, options, last: Mutex::default() }
    }

    fn sorted(&self, rows: &RecordBatch) -> Result<Arc<Sorted>> {
        let (mut last, first) = (self.last.lock(), rows.columns().first());
        if let Some(((known, sorted), first)) = last.as_ref().zip(first)
            && Arc::ptr_eq(known, first)
        {
            return Ok(Arc::clone(sorted));
        }
        let sorted = Arc::new(self.sort(rows)?);
        *last = first.map(|first| (Arc::clone(first), Arc::clone(&sorted)));
        Ok(sorted)
    }

    fn sort(&self, rows: &RecordBatch) -> Result<Sorted> {
        let count = rows.num_rows();
        let (mut order, mut places) = (Vec::from_iter(0..count as u32), vec![0; count]);
        let columns = [evaluate(&self.keys, rows)?, evaluate(&self.order, rows)?].concat();
        let mut rows = rows.clone();
        if !columns.is_empty() {
            let options = self.keys.iter().map(|_| SortOptions::default());
            let fields = columns.iter().zip(options.chain(self.options.iter().copied()));
            let fields = fields.map(|(c, how)| (c.data_type().clone(), how));
            let encoded = RowFormat::new(fields)?.encode(&columns)?;
            let mut keyed: Vec<_> = encoded.iter().map(|row| row.data()).zip(order).collect();
            keyed.sort_unstable();
            order = keyed.into_iter().map(|(_, row)| row).collect();
            rows = batch(&rows.schema(), take_all(rows.columns(), &order)?, count)?;
        }
        order.into_iter().zip(0..).for_each(|(row, place)| places[row as usize] = place);
        let partitions = match self.keys.is_empty() {
            true => Vec::from_iter(Some(0..count)),
            false => partition(&evaluate(&self.keys, &rows)?)?.ranges(),
        };
        Ok(Sorted { rows, places: places.into(), partitions })
    }
}

/// One function, over all the rows.
#[derive(Clone)]
pub(crate) struct SortedOver {
    pub(crate) function: Arc<OverFunction>,
    pub(crate) frame: Arc<WindowFrame>,
    pub(crate) sorting: Arc<Sorting>,
    pub(crate) input: SchemaRef,
    pub(crate) field: FieldRef,
}

impl SortedOver {
    /// Adds the frames of the rows of one key, which have the values `order` in their ORDER BY.
    fn add_spans(
        &self,
        order: &[ArrayRef],
        count: usize,
        spans: &mut Vec<FrameSpan>,
    ) -> Result<()> {
        let mut frames =
            WindowFrameContext::new(Arc::clone(&self.frame), self.sorting.options.clone());
        let mut frame = 0..0;
        for row in 0..count {
            let next = frames.calculate_range(order, &frame, count, row)?;
            let end = next.end.max(frame.end);
            frame = next.start.clamp(frame.start, end)..end;
            let [from_start, from_end] = [frame.start, end].map(|at| (count - at) as u32);
            spans.push(FrameSpan { from_start, from_end });
        }
        Ok(())
    }
}

impl PartitionEvaluator for SortedOver {
    fn evaluate_all(&mut self, columns: &[ArrayRef], count: usize) -> Result<ArrayRef> {
        let sorted = self.sorting.sorted(&batch(&self.input, columns.to_vec(), count)?)?;
        let order = evaluate(&self.sorting.order, &sorted.rows)?;
        let (mut key_runs, mut spans) = (Vec::new(), Vec::with_capacity(count));
        for rows in &sorted.partitions {
            let order: Vec<_> = order.iter().map(|key| key.slice(rows.start, rows.len())).collect();
            self.add_spans(&order, rows.len(), &mut spans)?;
            let rows = rows.len() as u32;
            key_runs.push(KeyRun { slot: 0, rows, results: rows, is_last: true });
        }
        let only_grows = self.frame.start_bound.is_unbounded();
        let mut accumulator = self.function.accumulator(if only_grows {
            Retraction::Never
        } else {
            Retraction::Oldest
        })?;
        let slide = FrameMoves { key_runs: &key_runs, spans: &spans, only_grows };
        let results = accumulator.slide(&self.function.arguments(&sorted.rows)?, slide, 1)?;
        Ok(take(&results, &sorted.places, None)?)
    }
}

impl StandardWindowFunctionExpr for SortedOver {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn field(&self) -> Result<FieldRef> {
        Ok(Arc::clone(&self.field))
    }

    fn expressions(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        let fields = self.input.fields().iter().enumerate();
        fields.map(|(at, field)| Arc::new(Column::new(field.name(), at)) as _).collect()
    }

    fn name(&self) -> &str {
        self.field.name()
    }

    fn create_evaluator(&self) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }

    fn limit_effect(&self) -> LimitEffect {
        LimitEffect::Unknown
    }
}

impl fmt::Debug for SortedOver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.field.name())
    }
}
