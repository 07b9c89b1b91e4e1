//! What one change of one side does to the rows that are held, and to the results.

use arrow::buffer::BooleanBuffer;

use super::held::{HeldRow, HeldRows, SideRows};
use super::spec::StreamJoin;
use crate::state::{RowAddress, RowStore};
use crate::stream::Change;

/// Which of the other side's rows under its key a row is a partner of.
#[derive(Clone, Copy)]
pub(super) enum Partners<'a> {
    /// Its key has a NULL.
    None,
    All,
    /// A bit for each of them, from this position on.
    Tested(&'a BooleanBuffer, usize),
}

impl Partners<'_> {
    #[inline]
    fn include(self, position: usize) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::Tested(holds, first) => holds.value(first + position),
        }
    }
}

type JoiningRow<'a> = (HeldRow, Partners<'a>);

/// An insert, a retraction, or an update that keeps the join's key. An update is one change, so
/// that its partners are not padded between its halves.
pub(super) struct SideChange<'a> {
    pub(super) side: usize,
    pub(super) slot: u32,
    pub(super) number: i64,
    pub(super) old: Option<JoiningRow<'a>>,
    pub(super) new: Option<JoiningRow<'a>>,
}

/// Results before they are copied. Each vector has an entry for each.
#[derive(Default)]
pub(super) struct JoinedRows {
    /// The row of each side. A side that is padded has the default address.
    pub(super) rows: [Vec<RowAddress>; 2],
    pub(super) kinds: Vec<i8>,
    pub(super) marks: Vec<bool>,
    /// The number of the input row that made it.
    pub(super) numbers: Vec<i64>,
}

impl JoinedRows {
    /// Adds a result. If one change takes a result back and gives another next, that is an update.
    #[inline]
    fn push(
        &mut self,
        (side, number): (usize, i64),
        [own, other]: [RowAddress; 2],
        mut kind: Change,
        mark: bool,
    ) {
        if kind == Change::Insert
            && self.numbers.last() == Some(&number)
            && let Some(last) = self.kinds.last_mut().filter(|it| **it == Change::Delete as i8)
        {
            (*last, kind) = (Change::UpdateBefore as i8, Change::UpdateAfter);
        }
        self.rows[side].push(own);
        self.rows[1 - side].push(other);
        self.kinds.push(kind as i8);
        self.marks.push(mark);
        self.numbers.push(number);
    }
}

impl HeldRows {
    /// Applies `change`, and adds what it does to `results`. Every result is taken back before one
    /// with the same upsert key is given.
    #[inline]
    pub(super) fn apply(
        &mut self,
        change: SideChange,
        cutoffs_ms: [Option<i64>; 2],
        results: &mut JoinedRows,
    ) {
        let SideChange { side, slot, number, old, new } = change;
        let (join, store, [left, right]) =
            (&*self.join, &mut self.stores[side], &mut self.keys[slot]);
        let (own, others) = if side == 0 { (left, right) } else { (right, left) };
        let old = old.and_then(|(row, partners)| {
            let count_partners = || {
                let live = others.0.iter().enumerate();
                let live = live.filter(|(_, other)| !other.has_expired(cutoffs_ms[1 - side]));
                live.filter(|(position, _)| partners.include(*position)).count() as i64
            };
            Some((take_back(join, side, (own, store), row, count_partners)?, partners))
        });
        let mut new = new.filter(|(row, _)| {
            !(join.counts_copies(side) && add_copy((own, store), row, cutoffs_ms[side]))
        });
        if old.is_none() && new.is_none() {
            return;
        }
        let (cause, padding, gives_pairs) =
            ((side, number), RowAddress::default(), !join.pairing.is_filter());
        if let Some((row, _)) = old
            && let Some(mark) = join.alone(side, row.count > 0)
        {
            results.push(cause, [row.address, padding], Change::Delete, mark);
        }
        let (mut found, counts_partners) = (0, !join.counts_copies(1 - side));
        for (position, other) in others.0.iter_mut().enumerate() {
            let meets = |row: Option<JoiningRow>| {
                row.filter(|it| it.1.include(position)).map(|it| it.0.address)
            };
            let (met, meets) = (meets(old), meets(new));
            if (met.is_none() && meets.is_none()) || other.has_expired(cutoffs_ms[1 - side]) {
                continue;
            }
            found += i64::from(meets.is_some());
            let before = join.alone(1 - side, other.count > 0);
            if counts_partners {
                other.count =
                    0.max(other.count - i64::from(met.is_some())) + i64::from(meets.is_some());
            }
            let after = join.alone(1 - side, other.count > 0);
            if let Some(mark) = before.filter(|_| before != after) {
                results.push(cause, [padding, other.address], Change::Delete, mark);
            }
            for (row, kind) in [(met, Change::Delete), (meets, Change::Insert)] {
                if let Some(row) = row.filter(|_| gives_pairs) {
                    results.push(cause, [row, other.address], kind, false);
                }
            }
            if let Some(mark) = after.filter(|_| before != after) {
                results.push(cause, [padding, other.address], Change::Insert, mark);
            }
        }
        let Some((row, partners)) = &mut new else { return };
        if let Some(mark) = join.alone(side, found > 0) {
            results.push(cause, [row.address, padding], Change::Insert, mark);
        }
        row.count = if join.counts_copies(side) { 1 } else { found };
        match (partners, join.sides[side].kinds) {
            // Nothing will ever meet it or take it back.
            (Partners::None, None) => store.release(1),
            _ => own.insert(*row),
        }
    }
}

/// Removes the row that `retraction` takes back, and gives it if its partners must hear of that.
fn take_back(
    join: &StreamJoin,
    side: usize,
    (rows, store): (&mut SideRows, &mut RowStore),
    retraction: HeldRow,
    count_partners: impl FnOnce() -> i64,
) -> Option<HeldRow> {
    store.release(1);
    let Some(row) = rows.find(retraction.hash).and_then(|at| rows.0.remove(at)) else {
        // With a TTL the row may have expired. As in Flink, its pairs are then still taken back.
        return join.sides[side].ttl_ms.map(|_| HeldRow { count: count_partners(), ..retraction });
    };
    if join.counts_copies(side) && row.count > 1 {
        rows.insert(HeldRow { count: row.count - 1, ..row });
        return None;
    }
    store.release(1);
    Some(row)
}

/// Counts `copy` with an equal row, if there is one that has not expired.
fn add_copy(
    (rows, store): (&mut SideRows, &mut RowStore),
    copy: &HeldRow,
    cutoff_ms: Option<i64>,
) -> bool {
    let Some(row) = rows.find(copy.hash).and_then(|at| rows.0.remove(at)) else { return false };
    store.release(1);
    if !row.has_expired(cutoff_ms) {
        rows.insert(HeldRow { count: row.count + 1, written_ms: copy.written_ms, ..row });
    }
    !row.has_expired(cutoff_ms)
}
