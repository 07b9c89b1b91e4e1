//! Testing a query's filter on the columns that it reads, so that the other columns are decoded
//! only for the rows that pass.
//!
//! The filter's own columns are then decoded twice, and scattered rows cost more each. So a row
//! group is only filtered here if few rows of its first batch pass.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt, split_conjunction};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;

use super::decode::Batches;
use super::group::Fetched;
use super::sliced::SlicedTimes;
use super::writers::is_flinks;
use crate::format::convert::{Converter, position_of};
use crate::format::uuid::spelled;
use crate::types::zone::Zone;

/// The rows that are tested at once.
const BATCH_ROWS: usize = 4096;

/// At most one row in so many may pass.
const MIN_ROWS_PER_PASS: usize = 16;

pub(in crate::connector::filesystem) struct RowFilter {
    condition: Arc<dyn PhysicalExpr>,
    /// The columns that it reads: their positions in the file, in order, and what they are read as.
    columns: Vec<usize>,
    schema: SchemaRef,
    zone: Zone,
}

impl RowFilter {
    /// The terms of `filter` that read only such of the `wanted` columns as the file has. `None` if
    /// there are none, or they read all of those.
    pub(in crate::connector::filesystem) fn new(
        filter: &Arc<dyn PhysicalExpr>,
        wanted: &Fields,
        zone: Zone,
        types: &ArrowReaderMetadata,
    ) -> Option<Self> {
        let stored = types.schema().fields();
        let columns_of = |term: &Arc<dyn PhysicalExpr>| {
            let columns = collect_columns(term).into_iter();
            let of = |name: &str| Some((position_of(name, stored)?, wanted.find(name)?.0));
            columns.map(|column| of(column.name())).collect::<Option<BTreeSet<_>>>()
        };
        let terms = split_conjunction(filter).into_iter().filter(|it| columns_of(it).is_some());
        let condition = conjunction_opt(terms.cloned())?;
        let (columns, fields): (Vec<_>, Vec<_>) =
            columns_of(&condition)?.into_iter().map(|it| (it.0, Arc::clone(&wanted[it.1]))).unzip();
        let schema = Arc::new(Schema::new(fields));
        let condition = reassign_expr_columns(condition, &schema).ok()?;
        let saves_work = (1..wanted.len()).contains(&columns.len());
        let is_shifted = !zone.is_utc() && is_flinks(types.metadata());
        (saves_work && !is_shifted && columns.is_sorted_by(|a, b| a < b)).then_some(Self {
            condition,
            columns,
            schema,
            zone,
        })
    }

    /// The rows among `ranges` that pass. `None` if they are many, or if there is a fault, which is
    /// left for the query to find.
    pub(in crate::connector::filesystem) fn passing(
        &self,
        fetched: &Fetched,
        types: &ArrowReaderMetadata,
        ranges: &[Range<usize>],
    ) -> Option<Vec<Range<usize>>> {
        let (columns, rows) = ((types, &*self.columns), (ranges, BATCH_ROWS));
        let mut batches = Batches::new(fetched, columns, rows, |_| SlicedTimes::default()).ok()?;
        let (mut passing, mut tested) = (Vec::<Range<usize>>::new(), 0);
        // The range that has the next row, and the rows in those before it.
        let (mut rest, mut before) = (ranges, 0);
        while let Some(batch) = batches.next_batch().ok()? {
            let passes = self.test(&batch)?;
            if tested == 0 && passes.true_count() * MIN_ROWS_PER_PASS > passes.len() {
                return None;
            }
            for at in passes.values().set_indices().map(|at| tested + at) {
                while before + rest.first()?.len() <= at {
                    (before, rest) = (before + rest[0].len(), &rest[1..]);
                }
                match (rest[0].start + at - before, passing.last_mut()) {
                    (row, Some(last)) if last.end == row => last.end += 1,
                    (row, _) => passing.push(row..row + 1),
                }
            }
            tested += passes.len();
        }
        Some(passing)
    }

    fn test(&self, stored: &RecordBatch) -> Option<BooleanArray> {
        let fields = self.schema.fields();
        let columns = stored.columns().iter().zip(stored.schema_ref().fields()).zip(fields);
        let columns = columns.map(|((column, from), to)| spelled(column, from, to.data_type()));
        let columns = Converter::in_zone(self.zone).columns(&Vec::from_iter(columns), fields);
        let rows = RecordBatch::try_new(Arc::clone(&self.schema), columns.ok()?).ok()?;
        let passes = self.condition.evaluate(&rows).ok()?.into_array(rows.num_rows()).ok()?;
        let passes = passes.as_boolean_opt()?;
        Some(if passes.null_count() > 0 { prep_null_mask_filter(passes) } else { passes.clone() })
    }
}
