//! Partials: the groups of one slice, with their intermediate results.

use arrow::array::ArrayRef;
use datafusion::common::Result;

use super::aggregation::Aggregation;
use crate::aggregate::{Accumulators, States};
use crate::state::{KeyTable, PairTable, new_entry, size_bytes};

/// A slice's partials, and a shard's runs, are combined when they are this many.
const MAX_PARTIALS: usize = 8;

/// A row for each key. No key occurs twice.
#[derive(Clone)]
pub(super) struct Partial {
    pub(super) keys: Vec<ArrayRef>,
    pub(super) states: States,
    pub(super) rows: usize,
    pub(super) size_bytes: usize,
    /// The id of this partial in checkpoints.
    pub(super) entry: u64,
}

impl Partial {
    pub(super) fn new(keys: Vec<ArrayRef>, states: States, rows: usize) -> Self {
        let size_bytes = size_bytes(&keys) + size_bytes(&states);
        Self { keys, states, rows, size_bytes, entry: new_entry() }
    }

    /// Adds this to a slice's `partials`, and combines some of them if they are too many.
    pub(super) fn join(self, partials: &mut Vec<Self>, aggregation: &Aggregation) -> Result<()> {
        partials.push(self);
        if let Some(from) = first_to_combine(partials, |partial| partial.size_bytes) {
            let combined = Self::combine(partials.split_off(from), aggregation)?;
            partials.push(combined);
        }
        Ok(())
    }

    /// Combines several partials into one. Order-sensitive calls see them in the order given.
    pub(super) fn combine(mut partials: Vec<Self>, aggregation: &Aggregation) -> Result<Self> {
        if partials.len() == 1 {
            Ok(partials.swap_remove(0))
        } else {
            Self::merge(partials, aggregation)
        }
    }

    /// As [`Self::combine`], but a single partial may have a key twice.
    pub(super) fn merge(partials: Vec<Self>, aggregation: &Aggregation) -> Result<Self> {
        let MergedPartials { keys, accumulators, rows } =
            MergedPartials::by_key(&[partials], aggregation)?;
        Ok(Self::new(keys, accumulators.into_states(rows[0])?, rows[0]))
    }
}

/// The position from which `parts`, which are in order of arrival, are to be combined, if they are
/// too many.
///
/// An older part joins only newer ones that together match its size. So a trickle of small steps
/// does not rewrite a large one again and again.
pub(super) fn first_to_combine<T>(parts: &[T], size: impl Fn(&T) -> usize) -> Option<usize> {
    if parts.len() < MAX_PARTIALS {
        return None;
    }
    let mut from = parts.len() - 2;
    let mut total: usize = parts[from..].iter().map(&size).sum();
    while from > 0 && size(&parts[from - 1]) <= total {
        from -= 1;
        total += size(&parts[from]);
    }
    Some(from)
}

pub(super) fn bytes_of(partials: &[Partial]) -> usize {
    partials.iter().map(|partial| partial.size_bytes).sum()
}

/// Several lists of partials, each merged by key, one list's groups after another's.
pub(super) struct MergedPartials {
    pub(super) keys: Vec<ArrayRef>,
    pub(super) accumulators: Accumulators,
    /// The number of groups that each list has.
    pub(super) rows: Vec<usize>,
}

impl MergedPartials {
    pub(super) fn new(lists: &[Vec<Partial>], aggregation: &Aggregation) -> Result<Self> {
        if let [list] = lists
            && let [only] = list.as_slice()
        {
            let mut accumulators = Accumulators::new(&aggregation.calls)?;
            accumulators.merge(&only.states, &(0..only.rows).collect::<Vec<_>>(), only.rows)?;
            return Ok(Self { keys: only.keys.clone(), accumulators, rows: vec![only.rows] });
        }
        Self::by_key(lists, aggregation)
    }

    fn by_key(lists: &[Vec<Partial>], aggregation: &Aggregation) -> Result<Self> {
        let mut accumulators = Accumulators::new(&aggregation.calls)?;
        let mut keys = KeyTable::new(&aggregation.key_types)?;
        // The partials of one slice may have the same keys, or all different ones.
        let sizes = lists.iter().flatten().map(|partial| partial.rows);
        keys.reserve(sizes.clone().sum::<usize>().min(2 * sizes.max().unwrap_or(0)));
        if let [list] = lists {
            for partial in list {
                let ids = keys.intern(&partial.keys, partial.rows)?;
                accumulators.merge(&partial.states, &ids, keys.len())?;
            }
            let (rows, keys) = (vec![keys.len()], keys.take((0..keys.len() as u32).collect())?);
            return Ok(Self { keys, accumulators, rows });
        }
        let (mut groups, mut rows) = (PairTable::<1>::default(), Vec::new());
        for (number, list) in lists.iter().enumerate() {
            let before = groups.len();
            for partial in list {
                let mut ids = keys.intern(&partial.keys, partial.rows)?;
                groups.intern(std::iter::repeat(number as u32), &mut ids, keys.len());
                accumulators.merge(&partial.states, &ids, groups.len())?;
            }
            rows.push(groups.len() - before);
        }
        let keys = keys.take(groups.rights().to_vec())?;
        Ok(Self { keys, accumulators, rows })
    }
}
