//! The probe phase: one input streams past a table in memory, several batches at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::join::RegularJoin;
use crate::operator::join::table::{JoinTable, pick, picks_of};
use crate::operator::parallel::Resources;
use crate::stream::{Batches, batch};

/// The most result batches that a task buffers while those of earlier tasks are consumed.
const BATCHES_AHEAD: usize = 4;

/// For each of some rows, whether it has had a partner.
pub(super) struct Matched(Vec<AtomicU64>);

impl Matched {
    pub(super) fn new(rows: usize) -> Self {
        Self((0..rows.div_ceil(64)).map(|_| AtomicU64::new(0)).collect())
    }

    fn get(&self, row: usize) -> bool {
        self.0[row / 64].load(Ordering::Relaxed) >> (row % 64) & 1 == 1
    }

    fn set(&self, row: usize) {
        if !self.get(row) {
            self.0[row / 64].fetch_or(1 << (row % 64), Ordering::Relaxed);
        }
    }
}

/// What a pass needs if its table is only a part of its side.
pub(super) struct Part {
    /// The rows of the other side that have had a partner in any part.
    pub(super) matched: Arc<Matched>,
    pub(super) is_last: bool,
}

pub(super) struct ProbePhase {
    table: JoinTable,
    /// The rows of the table that have had a partner, if the unmatched rows are emitted.
    matched: Option<Matched>,
    part: Option<Part>,
    /// The join's columns. Two more may follow for row numbers: the last column of the probe side,
    /// and then that of the table.
    schema: SchemaRef,
    /// An empty batch of the probe side.
    nothing: RecordBatch,
    resources: Resources,
}

impl ProbePhase {
    pub(super) fn new(
        join: &RegularJoin,
        schema: SchemaRef,
        (side, rows): (usize, RecordBatch),
        part: Option<Part>,
        resources: Resources,
    ) -> Result<Self> {
        let matched = join.matching.pairing.pads(side).then(|| Matched::new(rows.num_rows()));
        let table = JoinTable::new(Arc::clone(&join.matching), side, rows)?;
        let nothing = RecordBatch::new_empty(numbered(&join.inputs[1 - side]));
        Ok(Self { table, matched, part, schema, nothing, resources })
    }

    /// The results for `rows`, and after them the table's rows that have had no partner.
    pub(super) fn join(self, rows: Batches) -> Batches {
        let (ahead, pass) = (2 * self.resources.threads, Arc::new(self));
        let (own, mut earlier_rows) = (Arc::clone(&pass), 0);
        let start = move |rows: RecordBatch| {
            earlier_rows += rows.num_rows();
            future::ok(Arc::clone(&own).spawn(earlier_rows - rows.num_rows(), rows))
        };
        let pairs = rows.map_ok(start).try_buffered(ahead).try_flatten();
        pairs.chain(stream::once(async { stream::iter(pass.unmatched()) }).flatten()).boxed()
    }

    fn spawn(self: Arc<Self>, earlier_rows: usize, rows: RecordBatch) -> SendableRecordBatchStream {
        let mut results =
            RecordBatchReceiverStream::builder(Arc::clone(&self.schema), BATCHES_AHEAD);
        let sender = results.tx();
        results.spawn(async move {
            let table = &self.table;
            if self.part.is_none()
                && rows.num_rows() <= self.resources.batch_rows
                && let Some([own, theirs]) = table.join_by_unique_key(&rows)?
            {
                if let Some(matched) = &self.matched {
                    theirs.iter().flatten().for_each(|row| matched.set(row as usize));
                }
                if !own.is_empty() {
                    // Nobody listens if the query has ended.
                    let _ = sender.send(self.results(&rows, [&own, &theirs])).await;
                }
                return Ok(());
            }
            let mut search =
                table.search(&rows, &table.matching.keys_of(1 - table.side, &rows)?)?;
            if let Some(Part { matched, is_last }) = &self.part {
                search.has_partner =
                    (0..rows.num_rows()).map(|it| matched.get(earlier_rows + it)).collect();
                search.is_final = *is_last;
            }
            while let Some(pairs) = table.next(&mut search, &rows)? {
                if let Some(matched) = &self.matched {
                    pairs
                        .iter()
                        .filter_map(|pair| pair.1)
                        .for_each(|row| matched.set(row as usize));
                }
                for some in pairs.chunks(self.resources.batch_rows) {
                    let [own, theirs] = picks_of(some);
                    if sender.send(Ok(self.results(&rows, [&own, &theirs])?)).await.is_err() {
                        return Ok(());
                    }
                }
                // A search that finds little must still be able to be stopped.
                tokio::task::yield_now().await;
            }
            if let Some(Part { matched, .. }) = &self.part {
                let found = search.has_partner.iter().enumerate().filter(|it| *it.1);
                found.for_each(|(row, _)| matched.set(earlier_rows + row));
            }
            Ok(())
        });
        results.build()
    }

    fn unmatched(self: Arc<Self>) -> impl Iterator<Item = Result<RecordBatch>> {
        let mut rows = 0..self.table.rows.num_rows() as u32;
        std::iter::from_fn(move || {
            let matched = self.matched.as_ref()?;
            let alone = rows.by_ref().filter(|row| !matched.get(*row as usize));
            let alone = UInt32Array::from(Vec::from_iter(alone.take(self.resources.batch_rows)));
            let nobody = UInt32Array::new_null(alone.len());
            (!alone.is_empty()).then(|| self.results(&self.nothing, [&nobody, &alone]))
        })
    }

    fn results(&self, rows: &RecordBatch, picks: [&UInt32Array; 2]) -> Result<RecordBatch> {
        let mut columns = self.table.results(rows, picks)?;
        if columns.len() < self.schema.fields().len() {
            for (rows, picks) in [rows, &self.table.rows].into_iter().zip(picks) {
                columns.push(pick(rows.column(rows.num_columns() - 1), picks)?);
            }
        }
        batch(&self.schema, columns, picks[0].len())
    }
}

/// `schema` with a last column for the numbers of the rows.
pub(super) fn numbered(schema: &SchemaRef) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| Field::clone(field).with_nullable(true));
    let number = Field::new("__number", DataType::UInt64, true);
    Arc::new(Schema::new(Vec::from_iter(fields.chain([number]))))
}
