//! Sorting rows in runs, and merging those.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::{SortOptions, concat_batches, take_record_batch};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use futures::{StreamExt, TryStreamExt, stream};

use super::runs::{Run, key_ranges, merge_until_few, merged};
use crate::aggregate::evaluate;
use crate::operator::parallel::Resources;
use crate::state::{MemoryBudget, RowFormat, byte_order};
use crate::stream::{Batches, batch};

/// The order of rows whose keys are equal. With either, it does not depend on the batches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ties {
    ByOtherColumns,
    ByArrival,
}

/// How rows of one schema are sorted.
pub(crate) struct Sort {
    schema: SchemaRef,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    pub(super) description: String,
    ties: Ties,
    /// The most rows that are wanted.
    pub(super) fetch: Option<usize>,
    /// The positions of the columns that are not sort keys.
    others: Vec<usize>,
    /// The keys alone, and the whole row: the keys, the row's number if it breaks ties, the others.
    key_format: RowFormat,
    row_format: RowFormat,
    /// The position of each column in the whole row.
    places: Vec<usize>,
}

impl Sort {
    pub(crate) fn new(
        schema: SchemaRef,
        order: &[PhysicalSortExpr],
        ties: Ties,
        fetch: Option<usize>,
    ) -> Result<Self> {
        let (mut fields, mut places) = (Vec::new(), vec![None; schema.fields().len()]);
        for key in order {
            if let Some(column) = key.expr.downcast_ref::<Column>() {
                places[column.index()] = Some(fields.len());
            }
            fields.push((key.expr.data_type(&schema)?, key.options));
        }
        let key_format = RowFormat::new(fields.clone())?;
        let ascending = SortOptions::default();
        fields.extend((ties == Ties::ByArrival).then_some((DataType::UInt64, ascending)));
        let others = Vec::from_iter((0..places.len()).filter(|at| places[*at].is_none()));
        for column in &others {
            places[*column] = Some(fields.len());
            fields.push((schema.field(*column).data_type().clone(), ascending));
        }
        Ok(Self {
            keys: order.iter().map(|key| Arc::clone(&key.expr)).collect(),
            description: Vec::from_iter(order.iter().map(ToString::to_string)).join(", "),
            row_format: RowFormat::new(fields)?,
            places: places.into_iter().flatten().collect(),
            schema,
            ties,
            fetch,
            others,
            key_format,
        })
    }

    pub(in crate::operator) fn apply(
        self: Arc<Self>,
        rows: Batches,
        resources: Resources,
    ) -> Batches {
        let sorted = async move {
            let (runs, budget) = self.runs(rows, &resources).await?;
            let runs = merge_until_few(runs, &resources).await?;
            let (sort, batch_rows) = (Arc::clone(&self), resources.batch_rows);
            let batches = resources.map(key_ranges(runs, &resources), move |parts| {
                let _reserved = &budget;
                merged(&parts).chunks(batch_rows).map(|rows| sort.decode(rows)).collect()
            });
            let batches = batches.map_ok(|all: Vec<_>| stream::iter(all).map(Ok)).try_flatten();
            Result::<_>::Ok(first_rows(batches.boxed(), self.fetch.unwrap_or(usize::MAX)))
        };
        stream::once(sorted).try_flatten().boxed()
    }

    /// Sorts `rows` chunk by chunk. Once the runs outgrow the memory, all go to disk.
    pub(super) async fn runs(
        self: &Arc<Self>,
        rows: Batches,
        resources: &Resources,
    ) -> Result<(Vec<Run>, MemoryBudget)> {
        let is_spilling = Arc::new(AtomicBool::new(false));
        let (sort, spills, own) = (Arc::clone(self), Arc::clone(&is_spilling), resources.clone());
        let mut sorted = resources.map(resources.chunks(rows), move |(first, chunk)| {
            let mut run = sort.run_of(first, chunk, &own)?;
            if spills.load(Ordering::Relaxed) {
                run.spill(&own.disk)?;
            }
            Ok(run)
        });
        let (mut runs, mut size_bytes, mut budget) = (Vec::new(), 0, resources.budget("ORDER BY"));
        while let Some(mut run) = sorted.try_next().await? {
            size_bytes += run.memory_bytes();
            if is_spilling.load(Ordering::Relaxed) {
                run.spill(&resources.disk)?;
            }
            runs.push(run);
            if !is_spilling.load(Ordering::Relaxed) && !budget.fits(size_bytes) {
                is_spilling.store(true, Ordering::Relaxed);
                runs.iter_mut().try_for_each(|run| run.spill(&resources.disk))?;
                budget.for_spilling(resources.threads, 0);
            }
        }
        Ok((runs, budget))
    }

    /// Sorts a chunk that follows `first` rows.
    fn run_of(&self, first: u64, chunk: Vec<RecordBatch>, resources: &Resources) -> Result<Run> {
        let mut rows = concat_batches(chunk[0].schema_ref(), &chunk)?;
        drop(chunk);
        let mut columns = evaluate(&self.keys, &rows)?;
        if let Some(best) = self.best_rows(&columns, rows.num_rows())? {
            rows = take_record_batch(&rows, &best)?;
            columns = arrow::compute::take_arrays(&columns, &best, None)?;
        }
        if self.ties == Ties::ByArrival {
            let numbers = UInt64Array::from_iter_values(first..first + rows.num_rows() as u64);
            columns.push(Arc::new(numbers));
        }
        columns.extend(self.others.iter().map(|column| Arc::clone(rows.column(*column))));
        let encoded = self.row_format.encode(&columns)?;
        drop((rows, columns));

        let rows = Vec::from_iter(encoded.iter().map(|row| row.data()));
        let order = byte_order(&rows).into_iter().take(self.fetch.unwrap_or(usize::MAX));
        Ok(Run::of(&Vec::from_iter(order.map(|at| rows[at as usize])), resources))
    }

    /// With a small `fetch`, the rows whose `keys` are low enough to be in the result.
    fn best_rows(&self, keys: &[ArrayRef], count: usize) -> Result<Option<UInt32Array>> {
        let Some(fetch) = self.fetch.filter(|fetch| *fetch < count / 2) else { return Ok(None) };
        let keys = self.key_format.encode(keys)?;
        let worst = *Vec::from_iter(keys.iter()).select_nth_unstable(fetch).1;
        Ok(Some((0..).zip(keys.iter()).filter(|it| it.1 <= worst).map(|it| it.0).collect()))
    }

    fn decode(&self, rows: &[&[u8]]) -> Result<RecordBatch> {
        let decoded = self.row_format.decode(rows.iter().copied())?;
        let columns = self.places.iter().map(|place| Arc::clone(&decoded[*place]));
        batch(&self.schema, columns.collect(), rows.len())
    }
}

fn first_rows(rows: Batches, count: usize) -> Batches {
    let next = |(mut rows, left): (Batches, usize)| async move {
        let next = if left > 0 { rows.try_next().await? } else { None };
        Ok(next.map(|next| {
            let taken = next.num_rows().min(left);
            (next.slice(0, taken), (rows, left - taken))
        }))
    };
    stream::try_unfold((rows, count), next).boxed()
}
