//! The splits that have been read to their end and have no cursor any more.
//!
//! A checkpoint keeps the [`SplitState`] of each, so that a restart does not read it again. Once a
//! split has been removed from its source, it also leaves the checkpoint, the memory and the
//! monitor.

use std::collections::{HashMap, HashSet};

use datafusion::common::{Result, exec_err};

use super::cursor::SplitState;
use crate::metrics::Monitor;
use crate::state::{CheckpointKind, StateDelta, new_entry};

/// The bytes that a stored [`SplitState`] takes besides its name and its note, at most.
const STATE_BYTES: usize = 48;

#[derive(Default)]
pub(crate) struct FinishedSplits {
    /// By name. The removed splits share one state with no name, which has their highest watermark.
    states: HashMap<String, FinishedSplit>,
    /// The splits that were removed before they were finished. They may still get there, on
    /// the rows that were decoded ahead.
    removed_early: HashSet<String>,
    /// The entries of the last checkpoint that no longer hold, and about how large they are.
    obsolete: Vec<u64>,
    obsolete_bytes: usize,
}

struct FinishedSplit {
    state: SplitState,
    /// The split's number in the monitor's metrics, if this run has read it.
    number: Option<usize>,
    /// Its entry in the last checkpoint, if that has it.
    entry: Option<u64>,
}

impl FinishedSplits {
    /// Takes the state of a split that an earlier run has finished.
    pub(crate) fn restore(&mut self, state: SplitState) {
        self.states.insert(
            state.position.name.clone(),
            FinishedSplit { state, number: None, entry: None },
        );
    }

    /// Takes the final state of the cursor `number`. If it `was_saved`, checkpoints have an entry
    /// with that number, which is obsolete from here on.
    pub(crate) fn insert(
        &mut self,
        state: SplitState,
        number: usize,
        was_saved: bool,
        monitor: &Monitor,
    ) {
        self.obsolete.extend(was_saved.then_some(number as u64));
        let name = state.position.name.clone();
        let finished = FinishedSplit { state, number: Some(number), entry: None };
        // Of two splits with one name, the one that was found later stands.
        let superseded = match self.states.get(&name) {
            Some(other) if other.number > finished.number => Some(finished),
            _ => self.states.insert(name, finished),
        };
        superseded.inspect(|it| self.discard(it, monitor));
    }

    /// Refuses a new split that has taken the place of one that is still being read.
    pub(crate) fn check_new(&self, name: &str) -> Result<()> {
        if self.removed_early.contains(name) {
            return exec_err!("{name} was replaced before it was read to its end");
        }
        Ok(())
    }

    /// Forgets the splits that are `removed`, each as soon as it is finished.
    pub(crate) fn forget(&mut self, removed: Vec<String>, monitor: &Monitor) {
        for name in std::mem::take(&mut self.removed_early).into_iter().chain(removed) {
            let Some(finished) = self.states.remove(&name) else {
                self.removed_early.insert(name);
                continue;
            };
            self.discard(&finished, monitor);
            let mut state = finished.state;
            if self.states.get("").is_none_or(|shared| shared.state.watermark() < state.watermark())
            {
                (state.position.name, state.position.note) = Default::default();
                let shared = FinishedSplit { state, number: None, entry: None };
                self.states.insert(String::new(), shared).inspect(|it| self.discard(it, monitor));
            }
        }
        self.states.shrink_to(2 * self.states.len());
    }

    fn discard(&mut self, finished: &FinishedSplit, monitor: &Monitor) {
        if let Some(number) = finished.number {
            monitor.source_metrics().partitions.remove(&number);
        }
        if let Some(entry) = finished.entry {
            let position = &finished.state.position;
            self.obsolete.push(entry);
            self.obsolete_bytes += position.name.len() + position.note.len() + STATE_BYTES;
        }
    }

    /// Gives the states that `delta` must hold, with their entries. Also has `delta` drop the
    /// obsolete entries.
    pub(crate) fn save(
        &mut self,
        checkpoint_kind: CheckpointKind,
        delta: &mut StateDelta,
    ) -> Vec<(u64, SplitState)> {
        delta.replaced.extend(std::mem::take(&mut self.obsolete));
        delta.obsolete_bytes += std::mem::take(&mut self.obsolete_bytes);
        let due = self
            .states
            .values_mut()
            .filter(|it| checkpoint_kind == CheckpointKind::Full || it.entry.is_none());
        due.map(|it| (*it.entry.get_or_insert_with(new_entry), it.state.clone())).collect()
    }
}
