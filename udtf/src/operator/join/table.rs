//! One side of a join in memory, in which the rows of the other side find their partners.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use datafusion::common::{JoinType, Result};
use datafusion::physical_plan::PhysicalExpr;

use super::index::{Bounds, Index, Pair, Search, Values, hashes};
use super::predicate::JoinPredicate;
use crate::aggregate::evaluate;

type Expr = Arc<dyn PhysicalExpr>;

/// A join's condition, and the parts of it by which candidates are found.
pub(crate) struct JoinSpec {
    pub(crate) pairing: JoinPredicate,
    /// The keys of each side.
    pub(crate) keys: [Vec<Expr>; 2],
    /// For each side, a value of its rows and a value of the other side's that it cannot exceed.
    pub(crate) at_most: [Option<[Expr; 2]>; 2],
    /// Whether a NULL meets those bounds, as it does for NOT IN.
    pub(crate) nulls_pass: bool,
}

impl JoinSpec {
    pub(super) fn keys_of(&self, side: usize, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        evaluate(&self.keys[side], rows)
    }

    /// The bounds of `rows`, which are of `side`, for an index of the side `indexed`.
    ///
    /// There are none if a value cannot be computed. The rest of the condition may guard it, and if
    /// not, the condition reports the error.
    fn bounds(&self, side: usize, rows: &RecordBatch, indexed: usize) -> Bounds {
        let values = |lesser: usize| {
            let exprs = self.at_most[lesser].as_ref();
            let column = exprs.map(|it| it[usize::from(side != lesser)].evaluate(rows));
            column.map(|column| Values::new(column?.into_array(rows.num_rows())?)).transpose()
        };
        match (values(indexed), values(1 - indexed)) {
            (Ok(start), Ok(end)) => Bounds { start, end },
            _ => Bounds::default(),
        }
    }
}

pub(super) struct JoinTable {
    pub(super) matching: Arc<JoinSpec>,
    /// The side that it holds.
    pub(super) side: usize,
    pub(super) rows: RecordBatch,
    index: Index,
}

impl JoinTable {
    pub(super) fn new(matching: Arc<JoinSpec>, side: usize, rows: RecordBatch) -> Result<Self> {
        let hashes = hashes(&matching.pairing, &matching.keys_of(side, &rows)?, rows.num_rows())?;
        let index = Index::new(&hashes, matching.bounds(side, &rows, side));
        Ok(Self { matching, side, rows, index })
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.rows.get_array_memory_size() + self.index.size_bytes()
    }

    /// Begins to join `rows` of the other side, which have these `keys`.
    pub(super) fn search(&self, rows: &RecordBatch, keys: &[ArrayRef]) -> Result<Search> {
        let JoinSpec { pairing, nulls_pass, .. } = &*self.matching;
        let bounds = self.matching.bounds(1 - self.side, rows, self.side);
        let probe = |(row, hash)| self.index.probe(row, hash, &bounds, *nulls_pass);
        let probes = (0..).zip(hashes(pairing, keys, rows.num_rows())?).map(probe);
        Ok(Search::new(1 - self.side, probes.collect()))
    }

    /// All the results of `rows`, as [`picks_of`] gives them, if none can have two partners. That
    /// needs no [`Search`].
    pub(super) fn join_by_unique_key(
        &self,
        rows: &RecordBatch,
    ) -> Result<Option<[UInt32Array; 2]>> {
        let (pairing, count) = (&self.matching.pairing, rows.num_rows());
        if !self.index.is_unique
            || pairing.is_filter()
            || self.matching.at_most.iter().any(Option::is_some)
        {
            return Ok(None);
        }
        let hashes = hashes(pairing, &self.matching.keys_of(1 - self.side, rows)?, count)?;
        let [own, theirs] = self.index.only_candidates(&hashes).map(UInt32Array::from);
        let holds = match own.len() {
            0 => BooleanBuffer::new_unset(0),
            pairs => pairing.test(pairs, |column| self.column(column, rows, [&own, &theirs]))?,
        };
        let pairs = holds.set_indices().map(|at| (own.value(at), theirs.value(at)));
        Ok(Some(match (holds.count_set_bits(), pairing.pads(1 - self.side)) {
            (found, pads) if found == if pads { count } else { own.len() } => [own, theirs],
            (_, false) => {
                <[Vec<u32>; 2]>::from(pairs.unzip::<_, _, Vec<_>, Vec<_>>()).map(Into::into)
            }
            (_, true) => {
                let mut partners = vec![None; count];
                pairs.for_each(|(row, partner)| partners[row as usize] = Some(partner));
                [UInt32Array::from_iter_values(0..count as u32), partners.into()]
            }
        }))
    }

    /// The next results of a `search` for the partners of `rows`.
    pub(super) fn next(
        &self,
        search: &mut Search,
        rows: &RecordBatch,
    ) -> Result<Option<Vec<Pair>>> {
        let pairing = &self.matching.pairing;
        search.next(&self.index, pairing, |own, theirs| {
            pairing.test(own.len(), |column| self.column(column, rows, [own, theirs]))
        })
    }

    /// The join's columns for some pairs. `picks` has their positions in `rows`, and in the table.
    pub(super) fn results(
        &self,
        rows: &RecordBatch,
        picks: [&UInt32Array; 2],
    ) -> Result<Vec<ArrayRef>> {
        let pairing = &self.matching.pairing;
        let mark = (pairing.kind == JoinType::LeftMark).then(|| {
            let has_partner = picks[1].iter().map(|partner| Some(partner.is_some()));
            Ok(Arc::new(has_partner.collect::<BooleanArray>()) as _)
        });
        pairing.outputs().map(|column| self.column(column, rows, picks)).chain(mark).collect()
    }

    fn column(
        &self,
        column: usize,
        rows: &RecordBatch,
        picks: [&UInt32Array; 2],
    ) -> Result<ArrayRef> {
        let pairing = &self.matching.pairing;
        let side = pairing.side_of(column);
        let (from, picks) =
            if side == self.side { (&self.rows, picks[1]) } else { (rows, picks[0]) };
        pick(from.column(column - pairing.columns_of(side).start), picks)
    }
}

/// The positions of the rows of `pairs`, and of their partners.
pub(super) fn picks_of(pairs: &[Pair]) -> [UInt32Array; 2] {
    let own = UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.0));
    [own, pairs.iter().map(|pair| pair.1).collect()]
}

/// Arrow's `take`, which for some types wants a first row even where it gives only NULL.
pub(super) fn pick(column: &ArrayRef, picks: &UInt32Array) -> Result<ArrayRef> {
    let is_whole = || {
        let moved =
            picks.values().iter().zip(0..).fold(0, |moved, (pick, row)| moved | (pick ^ row));
        moved == 0 && picks.null_count() == 0
    };
    Ok(match column.len() {
        0 => arrow::array::new_null_array(column.data_type(), picks.len()),
        rows if rows == picks.len() && is_whole() => Arc::clone(column),
        _ => take(column, picks, None)?,
    })
}
