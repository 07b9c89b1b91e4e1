//! Values in their order of arrival, of which any may be retracted.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize, Serializer};

use super::values::ValueBytes;

/// The most values that are searched one by one. A longer search builds an index instead.
const MAX_SEARCHED: usize = 64;

/// A queue that can remove any value. Both forms are saved as a plain list.
#[derive(Deserialize)]
#[serde(from = "VecDeque<ValueBytes>")]
pub(super) enum ArrivalQueue {
    Queue(VecDeque<ValueBytes>),
    Indexed(Box<Indexed>),
}

/// Each value has a number, which is higher than those before it.
#[derive(Default)]
pub(super) struct Indexed {
    by_number: BTreeMap<u64, ValueBytes>,
    by_value: BTreeSet<(ValueBytes, u64)>,
}

impl Indexed {
    fn push(&mut self, value: ValueBytes) {
        let number = self.by_number.last_key_value().map_or(0, |(last, _)| last + 1);
        self.by_value.insert((value.clone(), number));
        self.by_number.insert(number, value);
    }

    fn remove(&mut self, value: &ValueBytes) -> bool {
        let oldest = self.by_value.range((value.clone(), 0)..).next();
        let Some(oldest) = oldest.filter(|(other, _)| other == value).cloned() else {
            return false;
        };
        self.by_number.remove(&oldest.1);
        self.by_value.remove(&oldest)
    }
}

impl ArrivalQueue {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Queue(values) => values.len(),
            Self::Indexed(values) => values.by_number.len(),
        }
    }

    /// Its heap memory, counted in values.
    pub(super) fn capacity(&self) -> usize {
        match self {
            Self::Queue(values) => values.capacity(),
            Self::Indexed(values) => 4 * values.by_number.len(),
        }
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &ValueBytes> {
        let (queue, indexed) = match self {
            Self::Queue(values) => (Some(values), None),
            Self::Indexed(values) => (None, Some(values.by_number.values())),
        };
        queue.into_iter().flatten().chain(indexed.into_iter().flatten())
    }

    pub(super) fn push(&mut self, value: ValueBytes) {
        match self {
            Self::Queue(values) => values.push_back(value),
            Self::Indexed(values) => values.push(value),
        }
    }

    /// Removes the oldest copy of `value`, as Flink does, and tells whether there was one.
    pub(super) fn remove(&mut self, value: &ValueBytes) -> bool {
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

impl Default for ArrivalQueue {
    fn default() -> Self {
        Self::Queue(VecDeque::new())
    }
}

impl From<VecDeque<ValueBytes>> for ArrivalQueue {
    fn from(values: VecDeque<ValueBytes>) -> Self {
        Self::Queue(values)
    }
}

impl Serialize for ArrivalQueue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Queue(values) => serializer.collect_seq(values),
            Self::Indexed(values) => serializer.collect_seq(values.by_number.values()),
        }
    }
}
