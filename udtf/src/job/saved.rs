//! The state of a job as bytes, in parts of a limited size.
//!
//! Each part is the version of the format, and then some [`Record`]s in postcard's encoding.

use std::collections::BTreeMap;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::identity::{JobLayout, NodeId};
use crate::state::{DeltaItem, Disk, StateDelta, pack_onto};
use crate::step::Acknowledgement;

pub(super) const STATE_VERSION: u8 = 2;

/// A part ends with the record that brings it to this size.
const PART_BYTES: usize = 16 << 20;

/// The state of a [`StepSet`](crate::StepSet) between two steps, or what has changed of it.
pub struct Saved {
    pub(super) layout: JobLayout,
    pub(super) waiting: Vec<usize>,
    pub(super) deltas: Vec<(NodeId, StateDelta)>,
    pub(super) acknowledgements: Vec<Acknowledgement>,
    pub(super) has_changes: bool,
}

/// One record of a part. `L` is the layout of the job, and `K` is the key of a delta.
#[derive(Serialize, Deserialize)]
pub(super) enum Record<L = JobLayout, K = NodeId> {
    /// It begins a state. The numbers are those of the queries that have yet to run once.
    Job(L, Vec<usize>),
    Item(K, DeltaItem),
}

impl Saved {
    /// Whether anything has happened since the last save. If not, changes need not be stored.
    pub fn has_changes(&self) -> bool {
        self.has_changes
    }

    /// About how many bytes of earlier saves this one makes obsolete, beyond those that it
    /// rewrites. Their space is freed only when a whole state replaces them.
    pub fn obsolete_bytes(&self) -> usize {
        self.deltas.iter().map(|(_, delta)| delta.obsolete_bytes).sum()
    }

    /// The parts to store, and a future to await once they are durable, which tells the sources.
    ///
    /// There is at least one part. Each is made when it is asked for, so state that is larger than
    /// memory can be stored. They have no checksum: whoever stores them must see that they come
    /// back unharmed. A part is an error if a column has a type that Arrow's IPC format cannot
    /// hold, or if state on disk cannot be read.
    pub fn encode(
        self,
    ) -> (impl Iterator<Item = Result<Vec<u8>>> + Send, impl Future<Output = ()> + Send) {
        let Self { layout, waiting, deltas, acknowledgements, .. } = self;
        let items = deltas.into_iter().flat_map(|(id, delta)| {
            delta.into_items().map(move |item| item.map(|item| Record::Item(id, item)))
        });
        let mut records = [Ok(Record::Job(layout, waiting))].into_iter().chain(items);
        let mut next_part = move || {
            let mut part = vec![STATE_VERSION];
            while part.len() < PART_BYTES
                && let Some(record) = records.next()
            {
                part = pack_onto(part, &record?)?;
            }
            Ok((part.len() > 1).then_some(part))
        };
        let acknowledge = async {
            for (enumerator, positions) in acknowledgements {
                enumerator.acknowledge(positions).await;
            }
        };
        (std::iter::from_fn(move || next_part().transpose()), acknowledge)
    }
}

/// The records of a whole state and of the changes after it, as they are read.
pub(super) struct RecordChain<L, K> {
    job: Option<(L, Vec<usize>)>,
    deltas: BTreeMap<K, Vec<StateDelta>>,
}

/// What a [`RecordChain`] adds up to.
pub(super) struct ReplayedState<L, K> {
    pub(super) layout: L,
    pub(super) waiting: Vec<usize>,
    pub(super) deltas: BTreeMap<K, StateDelta>,
}

impl<L: DeserializeOwned, K: DeserializeOwned + Ord> RecordChain<L, K> {
    pub(super) fn new() -> Self {
        Self { job: None, deltas: BTreeMap::new() }
    }

    /// Takes a part without its version. Pages go to `disk`.
    pub(super) fn add(&mut self, mut records: &[u8], disk: &Disk) -> Result<()> {
        while !records.is_empty() {
            let record;
            (record, records) = next_record(records)?;
            match record {
                Record::Job(layout, waiting) => self.job = Some((layout, waiting)),
                Record::Item(key, item) => {
                    let chain = self.deltas.entry(key).or_default();
                    if let DeltaItem::Head { is_whole, .. } = item {
                        chain.retain(|_| !is_whole);
                        chain.push(StateDelta::default());
                    }
                    chain.last_mut().ok_or_else(missing_part)?.take_item(item, disk)?;
                }
            }
        }
        Ok(())
    }

    /// The layout with which the first part of a state begins.
    pub(super) fn layout_of(records: &[u8]) -> Result<L> {
        match next_record::<L, K>(records)?.0 {
            Record::Job(layout, _) => Ok(layout),
            Record::Item(..) => Err(missing_part()),
        }
    }

    /// `None` if it was given nothing.
    pub(super) fn replay(self) -> Result<Option<ReplayedState<L, K>>> {
        let Some((layout, waiting)) = self.job else { return Ok(None) };
        let deltas =
            self.deltas.into_iter().map(|(key, chain)| Ok((key, StateDelta::replay(chain)?)));
        Ok(Some(ReplayedState { layout, waiting, deltas: deltas.collect::<Result<_>>()? }))
    }
}

fn next_record<L: DeserializeOwned, K: DeserializeOwned>(
    records: &[u8],
) -> Result<(Record<L, K>, &[u8])> {
    postcard::take_from_bytes(records)
        .map_err(|error| exec_datafusion_err!("saved state is unreadable: {error}"))
}

pub(super) fn missing_part() -> DataFusionError {
    exec_datafusion_err!("saved state is unreadable: a part is missing")
}
