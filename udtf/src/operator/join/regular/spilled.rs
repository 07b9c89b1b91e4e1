//! A join whose inputs are both too large for memory.
//!
//! Both are written to disk in partitions by a hash of their keys, and each pair of partitions is
//! joined by itself. A partition that is still too large is divided again. One that cannot be
//! divided, because it has a single key or none, is indexed part by part, and the other side passes
//! each part. Rows carry their numbers, by which the results can be put back in order.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::{SortOptions, concat_batches};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::join::{MAX_TABLE_BYTES, RegularJoin};
use super::probe::{Matched, Part, ProbePhase, numbered};
use crate::operator::join::index::hashes;
use crate::operator::parallel::{Resources, working_bytes};
use crate::operator::sort::{Sort, Ties};
use crate::state::{MemoryBudget, Page, pack_columns, take_all, unpack_columns};
use crate::stream::{Batches, batch};

/// Each division takes this many bits from the upper half of the hash.
const PARTITION_BITS: u32 = 5;
const MAX_DIVISIONS: u32 = 4;

pub(super) async fn join_on_disk(
    join: Arc<RegularJoin>,
    inputs: [Batches; 2],
    mut budget: MemoryBudget,
    resources: Resources,
) -> Result<Batches> {
    let budget_bytes = budget.for_spilling(resources.threads, 0).size_bytes;
    let spill = Arc::new(Spill {
        schemas: [0, 1].map(|side| numbered(&join.inputs[side])),
        results: match join.keeps_order {
            true => numbered(&numbered(&join.schema)),
            false => Arc::clone(&join.schema),
        },
        table_bytes: budget_bytes.clamp(resources.task_bytes, MAX_TABLE_BYTES),
        join,
        resources,
        _budget: budget,
    });
    let [left, right] = inputs;
    // Both inputs have rows in memory. Dividing them concurrently frees those sooner.
    let (left, right) = futures::try_join!(spill.divide(0, left, 0), spill.divide(1, right, 0))?;
    let rows = [&left, &right].map(|all| all.iter().map(|partition| partition.rows).sum());
    let results = Arc::clone(&spill).join_all([left, right], spill.join.shorter(rows), 1);
    if spill.join.keeps_order { spill.in_order(results) } else { Ok(results) }
}

/// Some rows of one side, in their order.
#[derive(Default, Clone)]
struct SpillPartition {
    /// The pages, each with the size of its rows in memory.
    pages: Vec<(Page, usize)>,
    rows: usize,
}

impl SpillPartition {
    fn size_bytes(&self) -> usize {
        self.pages.iter().map(|(_, size_bytes)| size_bytes).sum()
    }
}

struct Spill {
    join: Arc<RegularJoin>,
    /// The columns of each side on disk, and those of the results before they are put in order.
    schemas: [SchemaRef; 2],
    results: SchemaRef,
    /// The size of the rows that are indexed at once.
    table_bytes: usize,
    resources: Resources,
    _budget: MemoryBudget,
}

impl Spill {
    /// Writes `rows` of `side` to partitions. `divisions` counts how often they were divided
    /// before.
    async fn divide(
        self: &Arc<Self>,
        side: usize,
        rows: Batches,
        divisions: u32,
    ) -> Result<Vec<SpillPartition>> {
        let spill = Arc::clone(self);
        let mut written = self.resources.map(self.resources.chunks(rows), move |(first, chunk)| {
            let rows = concat_batches(chunk[0].schema_ref(), &chunk)?;
            drop(chunk);
            spill.write(side, &rows, first, divisions)
        });
        let mut partitions = vec![SpillPartition::default(); 1 << PARTITION_BITS];
        while let Some(chunk) = written.try_next().await? {
            for (partition, more) in partitions.iter_mut().zip(chunk) {
                partition.pages.extend(more.pages);
                partition.rows += more.rows;
            }
        }
        Ok(partitions)
    }

    fn write(
        &self,
        side: usize,
        rows: &RecordBatch,
        first: u64,
        divisions: u32,
    ) -> Result<Vec<SpillPartition>> {
        let (matching, count) = (&self.join.matching, rows.num_rows());
        let hashes = hashes(&matching.pairing, &matching.keys_of(side, rows)?, count)?;
        let mut members = vec![Vec::new(); 1 << PARTITION_BITS];
        for (row, hash) in (0_u32..).zip(hashes) {
            // A row that can have no partner may go anywhere.
            let bits = hash.map_or(row, |hash| (hash >> (32 + divisions * PARTITION_BITS)) as u32);
            members[bits as usize % (1 << PARTITION_BITS)].push(row);
        }
        let mut columns = rows.columns().to_vec();
        if divisions == 0 {
            columns.push(Arc::new(UInt64Array::from_iter_values(first..first + count as u64)));
        }
        let write = |members: Vec<u32>| {
            let rows = members.len();
            if rows == 0 {
                return Ok(SpillPartition::default());
            }
            let own = batch(&self.schemas[side], take_all(&columns, &members)?, rows)?;
            let page = self.resources.disk.write(&pack_columns(own.columns().to_vec())?)?;
            Ok(SpillPartition { pages: vec![(page, working_bytes(&own))], rows })
        };
        members.into_iter().map(write).collect()
    }

    fn read(&self, side: usize, pages: Vec<(Page, usize)>) -> Batches {
        let schema = Arc::clone(&self.schemas[side]);
        self.resources.map(stream::iter(pages).map(Ok).boxed(), move |(page, _)| {
            Ok(RecordBatch::try_new(Arc::clone(&schema), unpack_columns(&page.read()?)?)?)
        })
    }

    /// Joins each pair of `partitions`, with an index of the side `indexed`.
    fn join_all(
        self: Arc<Self>,
        partitions: [Vec<SpillPartition>; 2],
        indexed: usize,
        divisions: u32,
    ) -> Batches {
        let all_bytes: usize = partitions[indexed].iter().map(SpillPartition::size_bytes).sum();
        let [left, right] = partitions;
        let pairs = left.into_iter().zip(right).filter(|(left, right)| left.rows + right.rows > 0);
        let join = move |pair: (SpillPartition, SpillPartition)| {
            let (spill, pair) = (Arc::clone(&self), <[SpillPartition; 2]>::from(pair));
            async move {
                let size_bytes = pair[indexed].size_bytes();
                let is_divisible = divisions < MAX_DIVISIONS && size_bytes < all_bytes;
                if size_bytes <= spill.table_bytes || !is_divisible {
                    return Result::<_>::Ok(spill.join_in_parts(pair, indexed));
                }
                let [left, right] = pair;
                let left = spill.divide(0, spill.read(0, left.pages), divisions).await?;
                let right = spill.divide(1, spill.read(1, right.pages), divisions).await?;
                Ok(spill.join_all([left, right], indexed, divisions + 1))
            }
        };
        stream::iter(pairs).then(join).try_flatten().boxed()
    }

    fn join_in_parts(self: Arc<Self>, pair: [SpillPartition; 2], indexed: usize) -> Batches {
        let [left, right] = pair;
        let (table, other) = if indexed == 0 { (left, right) } else { (right, left) };
        let (mut parts, mut size_bytes) = (vec![Vec::new()], 0);
        for page in table.pages {
            if size_bytes > 0 && size_bytes + page.1 > self.table_bytes {
                parts.push(Vec::new());
                size_bytes = 0;
            }
            size_bytes += page.1;
            let last = parts.len() - 1;
            parts[last].push(page);
        }
        let count = parts.len();
        let matched = (count > 1).then(|| Arc::new(Matched::new(other.rows)));
        let pass = move |(number, pages)| {
            let (spill, passing) = (Arc::clone(&self), other.pages.clone());
            let part = matched.clone().map(|matched| Part { matched, is_last: number == count });
            async move {
                let rows: Vec<_> = spill.read(indexed, pages).try_collect().await?;
                let table = (indexed, concat_batches(&spill.schemas[indexed], &rows)?);
                drop(rows);
                let (schema, resources) = (Arc::clone(&spill.results), spill.resources.clone());
                let pass = ProbePhase::new(&spill.join, schema, table, part, resources)?;
                Result::<_>::Ok(pass.join(spill.read(1 - indexed, passing)))
            }
        };
        stream::iter((1..).zip(parts)).then(pass).try_flatten().boxed()
    }

    /// Sorts `results` by the numbers of their rows, and takes those off.
    fn in_order(&self, results: BoxStream<'static, Result<RecordBatch>>) -> Result<Batches> {
        let (schema, width) = (Arc::clone(&self.join.schema), self.join.schema.fields().len());
        let order = [width, width + 1].map(|at| {
            let options = SortOptions { descending: false, nulls_first: false };
            PhysicalSortExpr::new(Arc::new(Column::new("__number", at)), options)
        });
        let sort = Sort::new(Arc::clone(&self.results), &order, Ties::ByOtherColumns, None)?;
        let sorted = Arc::new(sort).apply(results, self.resources.clone());
        let without_numbers = move |rows: RecordBatch| {
            batch(&schema, rows.columns()[..width].to_vec(), rows.num_rows())
        };
        Ok(sorted.map(move |rows| without_numbers(rows?)).boxed())
    }
}
