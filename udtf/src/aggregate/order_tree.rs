//! An order-statistic tree: a multiset of doubles that finds the value of any rank.
//!
//! It is a B-tree in which each entry counts the values beneath it. Adding, removing and finding
//! each take logarithmic time. Nodes are never merged; one goes when its last value does.

/// The most entries in a node.
const MAX_ENTRIES: usize = 32;

#[derive(Default)]
pub(super) struct OrderTree {
    root: Vec<Entry>,
    count: i128,
    distinct: usize,
}

struct Entry {
    /// In a leaf, the value. Above, no value beneath the entry is less.
    value: f64,
    count: i128,
    /// Empty in a leaf.
    children: Vec<Entry>,
}

impl Entry {
    fn above(children: Vec<Self>) -> Self {
        let count = children.iter().map(|child| child.count).sum();
        Self { value: children[0].value, count, children }
    }

    /// Moves half of the children to a new entry, which belongs after this one.
    fn split(&mut self) -> Self {
        let upper = Self::above(self.children.split_off(MAX_ENTRIES / 2));
        self.children.shrink_to_fit();
        self.count -= upper.count;
        upper
    }
}

impl OrderTree {
    /// How many values it has, copies included.
    pub(super) fn count(&self) -> i128 {
        self.count
    }

    pub(super) fn add(&mut self, value: f64, copies: i128) {
        self.distinct += usize::from(add(&mut self.root, value, copies));
        self.count += copies;
        if self.root.len() > MAX_ENTRIES {
            let mut lower = Entry::above(std::mem::take(&mut self.root));
            let upper = lower.split();
            self.root = vec![lower, upper];
        }
    }

    /// Removes as many of the `copies` as it has.
    pub(super) fn remove(&mut self, value: f64, copies: i128) {
        self.count -= remove(&mut self.root, value, copies, &mut self.distinct);
        while let [only] = &mut self.root[..]
            && !only.children.is_empty()
        {
            self.root = std::mem::take(&mut only.children);
        }
    }

    /// The value that has `rank` values before it, or NaN if there are not so many.
    pub(super) fn at(&self, mut rank: i128) -> f64 {
        let mut entries = self.root.iter();
        while let Some(entry) = entries.next() {
            if rank >= entry.count {
                rank -= entry.count;
            } else if entry.children.is_empty() {
                return entry.value;
            } else {
                entries = entry.children.iter();
            }
        }
        f64::NAN
    }

    /// The values in order, each with the number of its copies.
    pub(super) fn values(&self) -> Vec<(f64, i128)> {
        fn collect(node: &[Entry], values: &mut Vec<(f64, i128)>) {
            for entry in node {
                match entry.children.is_empty() {
                    true => values.push((entry.value, entry.count)),
                    false => collect(&entry.children, values),
                }
            }
        }
        let mut values = Vec::with_capacity(self.distinct);
        collect(&self.root, &mut values);
        values
    }

    /// An estimate, for nodes that are two thirds full.
    pub(super) fn heap_bytes(&self) -> usize {
        self.distinct * size_of::<Entry>() * 3 / 2
    }
}

/// How many entries of `node` begin at or before `value`.
fn reached(node: &[Entry], value: f64) -> usize {
    node.partition_point(|entry| entry.value.total_cmp(&value).is_le())
}

/// Tells whether the value is new. It may leave `node` with one entry too many.
fn add(node: &mut Vec<Entry>, value: f64, copies: i128) -> bool {
    let reached = reached(node, value);
    let at = reached.saturating_sub(1);
    match node.get_mut(at) {
        Some(entry) if !entry.children.is_empty() => {
            if reached == 0 {
                entry.value = value;
            }
            entry.count += copies;
            let is_new = add(&mut entry.children, value, copies);
            if entry.children.len() > MAX_ENTRIES {
                let upper = entry.split();
                node.insert(at + 1, upper);
            }
            is_new
        }
        Some(entry) if entry.value.total_cmp(&value).is_eq() => {
            entry.count += copies;
            false
        }
        _ => {
            node.insert(reached, Entry { value, count: copies, children: Vec::new() });
            true
        }
    }
}

/// Tells how many copies it has removed, and lowers `distinct` if they were the last.
fn remove(node: &mut Vec<Entry>, value: f64, copies: i128, distinct: &mut usize) -> i128 {
    let Some(at) = reached(node, value).checked_sub(1) else { return 0 };
    let entry = &mut node[at];
    let removed = if !entry.children.is_empty() {
        remove(&mut entry.children, value, copies, distinct)
    } else if entry.value.total_cmp(&value).is_eq() {
        *distinct -= usize::from(copies >= entry.count);
        copies.min(entry.count)
    } else {
        0
    };
    entry.count -= removed;
    if entry.count == 0 {
        node.remove(at);
    }
    removed
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(16))]

        /// There are enough values for three levels. At the end all of them are removed.
        #[test]
        fn ranks_agree_with_a_sorted_vector(
            changes in vec((-1500..1500_i32, 1..4_usize, prop::bool::weighted(0.8)), 3000),
        ) {
            let (mut tree, mut sorted) = (OrderTree::default(), Vec::new());
            let emptying = (-1500..1500).map(|value| (value, 10_000, false));
            for (value, copies, adds) in changes.into_iter().chain(emptying) {
                let start = sorted.partition_point(|other| *other < value);
                if adds {
                    tree.add(value.into(), copies as i128);
                    sorted.splice(start..start, vec![value; copies]);
                } else {
                    tree.remove(value.into(), copies as i128);
                    let end = sorted.partition_point(|other| *other <= value);
                    sorted.drain(start..end.min(start + copies));
                }
                prop_assert_eq!(tree.count(), sorted.len() as i128);
                for rank in [0, start, sorted.len() / 2, sorted.len().saturating_sub(1)] {
                    let found = Some(tree.at(rank as i128)).filter(|found| !found.is_nan());
                    prop_assert_eq!(found, sorted.get(rank).map(|value| f64::from(*value)));
                }
            }
            prop_assert_eq!((tree.values(), tree.heap_bytes()), (Vec::new(), 0));
        }
    }
}
