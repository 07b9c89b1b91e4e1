//! The top of a stage's plan: it turns rows into pages, each for one share of the keys.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray, NullArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{TryStreamExt, stream};

use super::Router;
use crate::state::{own_bytes, pack_columns, take_all, unnamed};
use crate::step::{Dealer, step_properties};

/// A thread deals its rows once it has so many, or the step ends.
const DEALT_ROWS: usize = 1 << 18;

/// About the largest page.
const PAGE_BYTES: usize = 1 << 20;

/// The dealer above a query's last operator.
pub(super) struct Routing(pub(super) Option<Router>);

impl Dealer for Routing {
    fn has_keys(&self) -> bool {
        self.0.is_some()
    }

    fn prepare(&self, rows: Vec<RecordBatch>) -> Result<Vec<(Vec<ArrayRef>, Vec<u32>)>> {
        let prepare = |rows: RecordBatch| {
            let hashes = self.0.as_ref().map_or(Ok(vec![0; rows.num_rows()]), |it| it(&rows))?;
            Ok((rows.into_parts().1, hashes))
        };
        rows.into_iter().map(prepare).collect()
    }
}

/// Each of its rows is a page. See [`pages`].
#[derive(Clone)]
pub(super) struct DealExec {
    input: Arc<dyn ExecutionPlan>,
    dealer: Arc<dyn Dealer>,
    shares: usize,
    properties: Arc<PlanProperties>,
}

/// The share and the packed columns of each page in a batch of a [`DealExec`].
pub(super) fn pages(rows: &RecordBatch) -> impl Iterator<Item = (usize, &[u8])> {
    let shares = rows.column(0).as_primitive::<UInt64Type>().values().iter();
    shares.map(|share| *share as usize).zip(rows.column(1).as_binary::<i64>().iter().flatten())
}

impl DealExec {
    pub(super) fn new(
        input: Arc<dyn ExecutionPlan>,
        dealer: Arc<dyn Dealer>,
        shares: usize,
    ) -> Self {
        let fields = [("share", DataType::UInt64), ("page", DataType::LargeBinary)];
        let schema = Schema::new(fields.map(|(name, of)| Field::new(name, of, false)).to_vec());
        let threads = input.output_partitioning().partition_count();
        Self { properties: step_properties(Arc::new(schema), threads), input, dealer, shares }
    }

    fn deal(&self, rows: Vec<RecordBatch>) -> Result<RecordBatch> {
        let mut dealt = vec![Vec::new(); self.shares];
        for (mut columns, hashes) in self.dealer.prepare(rows)? {
            // Rows may have no columns, and a page must.
            columns.push(Arc::new(NullArray::new(hashes.len())));
            let mut rows_of = vec![Vec::new(); self.shares];
            // By the low bits, since a task deals its rows to its threads by the high ones.
            (0..)
                .zip(hashes)
                .for_each(|(row, hash)| rows_of[hash as usize % self.shares].push(row));
            for (parts, rows) in dealt.iter_mut().zip(rows_of).filter(|it| !it.1.is_empty()) {
                parts.push(unnamed(take_all(&columns, rows)?)?);
            }
        }
        let (mut shares, mut pages) = (Vec::new(), Vec::new());
        for (share, parts) in (0..).zip(dealt).filter(|(_, parts)| !parts.is_empty()) {
            let rows = arrow::compute::concat_batches(parts[0].schema_ref(), &parts)?;
            let count = rows.num_rows();
            let each = count.div_ceil(own_bytes(rows.columns()).div_ceil(PAGE_BYTES).max(1));
            for start in (0..count).step_by(each) {
                shares.push(share);
                pages
                    .push(pack_columns(rows.slice(start, each.min(count - start)).into_parts().1)?);
            }
        }
        let pages = Arc::new(LargeBinaryArray::from_iter_values(pages));
        Ok(RecordBatch::try_new(self.schema(), vec![Arc::new(UInt64Array::from(shares)), pages])?)
    }
}

impl fmt::Debug for DealExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for DealExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "DealExec: shares={}", self.shares)
    }
}

impl ExecutionPlan for DealExec {
    fn name(&self) -> &str {
        "DealExec"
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
        thread: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let left = Some((self.clone(), self.input.execute(thread, context)?));
        let pages = stream::try_unfold(left, |left| async {
            let Some((plan, mut input)) = left else { return Result::<_>::Ok(None) };
            let (mut batches, mut rows) = (Vec::new(), 0);
            while rows < DEALT_ROWS
                && let Some(batch) = input.try_next().await?
            {
                rows += batch.num_rows();
                batches.push(batch);
            }
            Ok(Some((plan.deal(batches)?, (rows >= DEALT_ROWS).then_some((plan, input)))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), pages)))
    }
}
