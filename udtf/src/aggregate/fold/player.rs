//! Playing a script for one function, with a state for each slot.

use arrow::array::ArrayRef;
use datafusion::common::Result;

use super::Fold;
use crate::aggregate::Arguments;
use crate::state::{Queue, pack_all, prefetch, unpack_at};

/// What happens to a group. All but the last take the next row of the input.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Op {
    Add(u32),
    Remove(u32),
    Skip,
    Give(u32),
}

/// The next rows of the input, which all join the queue of one slot, and its next results.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stretch {
    pub(crate) slot: u32,
    pub(crate) rows: u32,
    pub(crate) results: u32,
    /// Whether the slot is as new after it.
    pub(crate) is_last: bool,
}

/// The frame of one result, counted back from the end of the queue. It only moves forward.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Span {
    /// The rows in the frame and after it. There may be fewer.
    pub(crate) from_start: u32,
    /// The rows after it.
    pub(crate) from_end: u32,
}

/// How a frame moves over the rows of some slots.
#[derive(Clone, Copy)]
pub(crate) struct Slide<'a> {
    pub(crate) stretches: &'a [Stretch],
    /// One for each result.
    pub(crate) spans: &'a [Span],
    /// Whether no row ever leaves the frame, so that none need be kept once it has entered.
    pub(crate) only_grows: bool,
}

pub(crate) trait Player: Send {
    /// A result for each op that gives one. All slots are under `slots`.
    fn play(&mut self, arguments: &Arguments, script: &[Op], slots: usize) -> Result<ArrayRef>;

    /// A result for each span.
    fn slide(&mut self, arguments: &Arguments, slide: Slide, slots: usize) -> Result<ArrayRef>;

    /// Makes a slot as new.
    fn clear(&mut self, slot: u32);

    /// A column with the state of each of `slots`.
    fn save(&mut self, slots: &[u32]) -> Result<ArrayRef>;

    /// Gives each of `slots` the state in its row of `saved`.
    fn restore(&mut self, slots: &[u32], saved: &ArrayRef) -> Result<()>;

    fn size_bytes(&self) -> usize;
}

pub(super) fn player<F: Fold>(fold: F) -> Box<dyn Player> {
    let (states, frames) = (Vec::new(), Vec::new());
    Box::new(FoldPlayer { fold, states, frames, queues_bytes: 0, states_bytes: 0, new_rows: 0 })
}

struct FoldPlayer<F: Fold> {
    fold: F,
    states: Vec<F::State>,
    /// Empty unless it slides.
    frames: Vec<Frame<F::Value>>,
    queues_bytes: usize,
    /// What the states owned when they were last measured, and the rows since then.
    states_bytes: usize,
    new_rows: usize,
}

/// The rows in a frame and then those that have yet to enter it, and how many are in it.
type Frame<V> = (Queue<Option<V>>, usize);

impl<F: Fold> FoldPlayer<F> {
    fn values(&self, arguments: &Arguments) -> Result<Vec<Option<F::Value>>> {
        let mut values = self.fold.values(&arguments.values)?;
        if let Some(keep) = &arguments.keep {
            let dropped = values.iter_mut().zip(keep.values()).filter(|(_, is_kept)| !is_kept);
            dropped.for_each(|(value, _)| *value = None);
        }
        Ok(values)
    }

    /// Measures the states again once enough rows have come to pay for it.
    fn account(&mut self, rows: usize) {
        self.new_rows += rows;
        if 4 * self.new_rows >= self.states.len() + self.states_bytes / 64 {
            (self.states_bytes, self.new_rows) = (self.states.iter().map(F::heap_bytes).sum(), 0);
        }
    }
}

impl<F: Fold> Player for FoldPlayer<F> {
    fn play(&mut self, arguments: &Arguments, script: &[Op], slots: usize) -> Result<ArrayRef> {
        self.states.resize_with(slots, F::State::default);
        let (mut values, mut outputs) = (self.values(arguments)?.into_iter(), Vec::new());
        let (fold, states, rows) = (&self.fold, &mut self.states, values.len());
        for (at, op) in script.iter().enumerate() {
            if let Some(Op::Add(slot) | Op::Remove(slot) | Op::Give(slot)) = script.get(at + 32) {
                prefetch(states, *slot as usize);
            }
            match *op {
                Op::Add(slot) => {
                    if let Some(Some(value)) = values.next() {
                        fold.add(&mut states[slot as usize], &value)?;
                    }
                }
                Op::Remove(slot) => {
                    if let Some(Some(value)) = values.next() {
                        fold.remove(&mut states[slot as usize], &value)?;
                    }
                }
                Op::Skip => drop(values.next()),
                Op::Give(slot) => outputs.push(fold.output(&mut states[slot as usize])?),
            }
        }
        self.account(rows);
        self.fold.column(outputs)
    }

    fn slide(&mut self, arguments: &Arguments, slide: Slide, slots: usize) -> Result<ArrayRef> {
        self.states.resize_with(slots, F::State::default);
        self.frames.resize_with(slots, Frame::default);
        let mut values = self.values(arguments)?;
        let (mut rows, mut outputs) = (0, Vec::with_capacity(slide.spans.len()));
        for (at, stretch) in slide.stretches.iter().enumerate() {
            if let Some([near, .., far]) = slide.stretches.get(at + 4..at + 9) {
                prefetch(&self.states, far.slot as usize);
                prefetch(&self.frames, far.slot as usize);
                self.frames[near.slot as usize].0.prefetch();
            }
            // Out of its vector, a small state stays in registers.
            let (fold, state) =
                (&self.fold, &mut std::mem::take(&mut self.states[stretch.slot as usize]));
            let (queue, inside) = &mut self.frames[stretch.slot as usize];
            self.queues_bytes -= queue.size_bytes();
            queue.extend(values[rows..][..stretch.rows as usize].iter_mut().map(Option::take));
            rows += stretch.rows as usize;
            let (queued, mut left, mut entered) = (&**queue, 0, *inside);
            for span in &slide.spans[outputs.len()..][..stretch.results as usize] {
                while entered + (span.from_end as usize) < queued.len() {
                    if let Some(value) = &queued[entered] {
                        fold.add(state, value)?;
                    }
                    entered += 1;
                }
                while left < entered && left + (span.from_start as usize) < queued.len() {
                    if let Some(value) = &queued[left] {
                        fold.remove(state, value)?;
                    }
                    left += 1;
                }
                outputs.push(fold.output(state)?);
            }
            self.states[stretch.slot as usize] = std::mem::take(state);
            let gone = if slide.only_grows { entered } else { left };
            queue.drop_front(gone);
            *inside = entered - gone;
            self.queues_bytes += queue.size_bytes();
            if stretch.is_last {
                self.clear(stretch.slot);
            }
        }
        self.account(rows);
        self.fold.column(outputs)
    }

    fn clear(&mut self, slot: u32) {
        if let Some(state) = self.states.get_mut(slot as usize) {
            *state = F::State::default();
        }
        if let Some((queue, inside)) = self.frames.get_mut(slot as usize) {
            self.queues_bytes -= queue.size_bytes();
            queue.clear();
            *inside = 0;
            self.queues_bytes += queue.size_bytes();
        }
    }

    fn save(&mut self, slots: &[u32]) -> Result<ArrayRef> {
        let count = slots.iter().max().map_or(0, |slot| *slot as usize + 1);
        self.states.resize_with(self.states.len().max(count), F::State::default);
        for slot in slots {
            self.fold.settle(&mut self.states[*slot as usize])?;
        }
        pack_all(slots.iter().enumerate().map(|(at, slot)| {
            if let Some((queue, _)) = slots.get(at + 8).and_then(|it| self.frames.get(*it as usize))
            {
                queue.prefetch();
            }
            (&self.states[*slot as usize], self.frames.get(*slot as usize))
        }))
    }

    fn restore(&mut self, slots: &[u32], saved: &ArrayRef) -> Result<()> {
        for (slot, row) in slots.iter().map(|slot| *slot as usize).zip(0..) {
            let (state, frame): (_, Option<Frame<_>>) = unpack_at(saved, row)?;
            self.states.resize_with(self.states.len().max(slot + 1), F::State::default);
            self.states_bytes += F::heap_bytes(&state);
            self.states[slot] = state;
            if let Some(frame) = frame {
                self.frames.resize_with(self.frames.len().max(slot + 1), Frame::default);
                self.queues_bytes += frame.0.size_bytes();
                self.frames[slot] = frame;
            }
        }
        Ok(())
    }

    fn size_bytes(&self) -> usize {
        let slots = size_of_val(self.states.as_slice()) + size_of_val(self.frames.as_slice());
        slots + self.queues_bytes + self.states_bytes
    }
}
