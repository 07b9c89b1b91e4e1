//! Values in their order of arrival, of which any may be taken back.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize, Serializer};

use super::values::Bytes;

/// A search that goes further than this is the last: the values get an index.
const MAX_SEARCHED: usize = 64;

/// It is saved as a list.
#[derive(Deserialize)]
#[serde(from = "VecDeque<Bytes>")]
pub(super) enum Arrivals {
    Queue(VecDeque<Bytes>),
    Indexed(Box<Indexed>),
}

/// Each value has a number, which is higher than those before it.
#[derive(Default)]
pub(super) struct Indexed {
    by_number: BTreeMap<u64, Bytes>,
    by_value: BTreeSet<(Bytes, u64)>,
}

impl Indexed {
    fn push(&mut self, value: Bytes) {
        let number = self.by_number.last_key_value().map_or(0, |(last, _)| last + 1);
        self.by_value.insert((value.clone(), number));
        self.by_number.insert(number, value);
    }

    fn remove(&mut self, value: &Bytes) -> bool {
        let oldest = self.by_value.range((value.clone(), 0)..).next();
        let Some(oldest) = oldest.filter(|(other, _)| other == value).cloned() else {
            return false;
        };
        self.by_number.remove(&oldest.1);
        self.by_value.remove(&oldest)
    }
}

impl Arrivals {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Queue(values) => values.len(),
            Self::Indexed(values) => values.by_number.len(),
        }
    }

    /// For how many values it has room outside itself.
    pub(super) fn capacity(&self) -> usize {
        match self {
            Self::Queue(values) => values.capacity(),
            Self::Indexed(values) => 4 * values.by_number.len(),
        }
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &Bytes> {
        let (queue, indexed) = match self {
            Self::Queue(values) => (Some(values), None),
            Self::Indexed(values) => (None, Some(values.by_number.values())),
        };
        queue.into_iter().flatten().chain(indexed.into_iter().flatten())
    }

    pub(super) fn push(&mut self, value: Bytes) {
        match self {
            Self::Queue(values) => values.push_back(value),
            Self::Indexed(values) => values.push(value),
        }
    }

    /// Removes the oldest copy of `value`, as Flink does, and tells whether there was one.
    pub(super) fn remove(&mut self, value: &Bytes) -> bool {
        let values = match self {
            Self::Queue(values) => values,
            Self::Indexed(values) => return values.remove(value),
        };
        let oldest = values.iter().take(MAX_SEARCHED).position(|other| other == value);
        if oldest.is_some() || values.len() <= MAX_SEARCHED {
            return oldest.and_then(|at| values.remove(at)).is_some();
        }
        let mut indexed = Box::<Indexed>::default();
        values.drain(..).for_each(|value| indexed.push(value));
        *self = Self::Indexed(indexed);
        self.remove(value)
    }

    pub(super) fn clear(&mut self) {
        match self {
            Self::Queue(values) => values.clear(),
            Self::Indexed(_) => *self = Self::default(),
        }
    }
}

impl Default for Arrivals {
    fn default() -> Self {
        Self::Queue(VecDeque::new())
    }
}

impl From<VecDeque<Bytes>> for Arrivals {
    fn from(values: VecDeque<Bytes>) -> Self {
        Self::Queue(values)
    }
}

impl Serialize for Arrivals {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Queue(values) => serializer.collect_seq(values),
            Self::Indexed(values) => serializer.collect_seq(values.by_number.values()),
        }
    }
}
