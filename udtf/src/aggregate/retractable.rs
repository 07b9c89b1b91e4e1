//! Accumulators that give a result after any row, and can retract rows.
//!
//! DataFusion's `GroupsAccumulator` consumes its state to produce results. OVER and changelogs need
//! a result after every row, and must keep the state. So an operator first lists what happens to
//! which slot, as [`Operation`]s or as [`FrameMoves`]. Each call then applies that list in a loop
//! of its own, on values of its own type.

use std::collections::VecDeque;
use std::mem::needs_drop;

use arrow::array::ArrayRef;
use datafusion::common::Result;

use super::call::Arguments;
use super::function::AggregateFunction;
use crate::state::{pack_all, prefetch, prefetch_ends, unpack_at};

/// What happens to the group in a slot. All but `Emit` consume the next row of the input.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Operation {
    Add(u32),
    /// As [`AggregateFunction::replace`].
    Replace(u32),
    Retract(u32),
    Skip,
    Emit(u32),
}

/// Consecutive input rows with one key. They join the queue of `slot`, which then emits `results`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct KeyRun {
    pub(crate) slot: u32,
    pub(crate) rows: u32,
    pub(crate) results: u32,
    /// Whether the slot is cleared afterwards.
    pub(crate) is_last: bool,
}

/// The frame of one result, counted back from the end of the queue. It only moves forward.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FrameSpan {
    /// The number of rows in the frame and after it. The queue may be shorter than this.
    pub(crate) from_start: u32,
    /// The number of rows after the frame.
    pub(crate) from_end: u32,
}

/// How a frame moves over the rows of some slots.
#[derive(Clone, Copy)]
pub(crate) struct FrameMoves<'a> {
    pub(crate) key_runs: &'a [KeyRun],
    /// One for each result.
    pub(crate) spans: &'a [FrameSpan],
    /// Whether no row ever leaves the frame, so that none need be kept once it has entered.
    pub(crate) only_grows: bool,
}

pub(crate) trait RetractableAccumulator: Send {
    /// Applies `operations`, and returns a result for each `Emit`. Every slot is less than `slots`.
    fn apply(
        &mut self,
        arguments: &Arguments,
        operations: &[Operation],
        slots: usize,
    ) -> Result<ArrayRef>;

    /// Moves the frames as `slide` says, and returns a result for each of its spans.
    fn slide(&mut self, arguments: &Arguments, slide: FrameMoves, slots: usize)
    -> Result<ArrayRef>;

    /// Resets a slot to the empty state.
    fn clear(&mut self, slot: u32);

    /// A column with the state of each of `slots`.
    fn save(&mut self, slots: &[u32]) -> Result<ArrayRef>;

    /// Gives each of `slots` the state in its row of `saved`.
    fn restore(&mut self, slots: &[u32], saved: &ArrayRef) -> Result<()>;

    fn size_bytes(&self) -> usize;
}

pub(super) fn accumulator_for<F: AggregateFunction>(
    function: F,
) -> Box<dyn RetractableAccumulator> {
    let (states, frames) = (Vec::new(), Vec::new());
    Box::new(BySlot { function, states, frames, queues_bytes: 0, states_bytes: 0, new_rows: 0 })
}

struct BySlot<F: AggregateFunction> {
    function: F,
    states: Vec<F::State>,
    /// The queued values of each slot. Only [`RetractableAccumulator::slide`] uses them.
    frames: Vec<FrameValues<F::Value>>,
    queues_bytes: usize,
    /// The heap memory of the states when it was last measured, and the rows since then.
    states_bytes: usize,
    new_rows: usize,
}

/// The rows in a frame and then those that have yet to enter it, and how many are in it.
type FrameValues<V> = (VecDeque<Option<V>>, usize);

/// A queue with room for this many values keeps it, for its next rows or its slot's next key.
const SHORT_QUEUE: usize = 32;

/// Moves the frame of one key through `spans`, and adds a result for each to `outputs`. Gives how
/// many of the key's `old` and `new` values have then left the frame, and how many have entered it.
#[inline(never)]
fn move_frame<F: AggregateFunction>(
    function: &F,
    stored: &mut F::State,
    (old, inside): &FrameValues<F::Value>,
    new: &[Option<F::Value>],
    spans: &[FrameSpan],
    outputs: &mut Vec<F::Output>,
) -> Result<(usize, usize)> {
    // Once they are local, a small state and the length of the results can stay in registers.
    let (mut state, mut results) = (std::mem::take(stored), std::mem::take(outputs));
    let (count, mut left, mut entered) = (old.len() + new.len(), 0, *inside);
    let value_at = |at: usize| new.get(at.wrapping_sub(old.len())).unwrap_or_else(|| &old[at]);
    for span in spans {
        while entered + (span.from_end as usize) < count {
            if let Some(value) = value_at(entered) {
                function.add(&mut state, value)?;
            }
            entered += 1;
        }
        while left + (span.from_start as usize) < count && left < entered {
            if let Some(value) = value_at(left) {
                function.retract(&mut state, value)?;
            }
            left += 1;
        }
        results.push(function.output(&mut state)?);
    }
    (*stored, *outputs) = (state, results);
    Ok((left, entered))
}

/// Appends the `new` values to `queue`, less the first `gone` of them all.
#[inline]
fn replace_oldest<V>(queue: &mut VecDeque<Option<V>>, gone: usize, new: &mut [Option<V>]) {
    // New values that have already left are never queued, which keeps the queue small.
    let new = &mut new[gone.saturating_sub(queue.len())..];
    match gone {
        0 => {}
        _ if gone >= queue.len() => queue.clear(),
        _ => drop(queue.drain(..gone)),
    }
    let count = queue.len() + new.len();
    if count > queue.capacity() {
        // A short queue grows fourfold, since moving it costs more than its memory.
        let room = [1, 4, 16].into_iter().find(|room| *room >= count);
        queue.reserve_exact(room.unwrap_or_else(|| count.next_power_of_two()) - queue.len());
    } else if queue.capacity() > 4 * count + SHORT_QUEUE {
        queue.shrink_to(2 * count);
    }
    queue.extend(new.iter_mut().map(Option::take));
}

#[inline]
fn queue_bytes<V>(queue: &VecDeque<V>) -> usize {
    queue.capacity() * size_of::<V>()
}

impl<F: AggregateFunction> BySlot<F> {
    fn values(&mut self, arguments: &Arguments) -> Result<Vec<Option<F::Value>>> {
        let mut values = self.function.values(&arguments.values)?;
        if let Some(keep) = &arguments.keep {
            let dropped = values.iter_mut().zip(keep.values()).filter(|(_, is_kept)| !is_kept);
            dropped.for_each(|(value, _)| *value = None);
        }
        // Until the next measurement, every new value counts as kept.
        let new_bytes = Self::values_bytes(values.iter());
        self.states_bytes += new_bytes;
        self.new_rows += new_bytes / 64;
        Ok(values)
    }

    /// Measures the heap again once enough rows have come to pay for it.
    fn account(&mut self, rows: usize) {
        if !needs_drop::<(F::State, F::Value)>() {
            return;
        }
        self.new_rows += rows;
        if 4 * self.new_rows >= self.states.len() + (self.states_bytes + self.queues_bytes) / 64 {
            let queued = self.frames.iter().map(|(queue, _)| Self::values_bytes(queue.iter()));
            self.states_bytes = self.states.iter().map(F::heap_bytes).chain(queued).sum();
            self.new_rows = 0;
        }
    }

    #[inline]
    fn values_bytes<'a>(values: impl Iterator<Item = &'a Option<F::Value>>) -> usize {
        if !needs_drop::<F::Value>() {
            return 0;
        }
        values.flatten().map(F::value_heap_bytes).sum()
    }
}

impl<F: AggregateFunction> RetractableAccumulator for BySlot<F> {
    fn apply(
        &mut self,
        arguments: &Arguments,
        operations: &[Operation],
        slots: usize,
    ) -> Result<ArrayRef> {
        self.states.resize_with(slots, F::State::default);
        let (mut values, mut outputs) = (self.values(arguments)?.into_iter(), Vec::new());
        let (function, states, rows) = (&self.function, &mut self.states, values.len());
        for (at, op) in operations.iter().enumerate() {
            if let Some(Operation::Add(slot) | Operation::Retract(slot) | Operation::Emit(slot)) =
                operations.get(at + 32)
            {
                prefetch(states, *slot as usize);
            }
            match *op {
                Operation::Add(slot) => {
                    if let Some(Some(value)) = values.next() {
                        function.add(&mut states[slot as usize], &value)?;
                    }
                }
                Operation::Replace(slot) => {
                    if let Some(Some(value)) = values.next() {
                        function.replace(&mut states[slot as usize], &value)?;
                    }
                }
                Operation::Retract(slot) => {
                    if let Some(Some(value)) = values.next() {
                        function.retract(&mut states[slot as usize], &value)?;
                    }
                }
                Operation::Skip => drop(values.next()),
                Operation::Emit(slot) => outputs.push(function.output(&mut states[slot as usize])?),
            }
        }
        self.account(rows);
        self.function.column(outputs)
    }

    fn slide(
        &mut self,
        arguments: &Arguments,
        slide: FrameMoves,
        slots: usize,
    ) -> Result<ArrayRef> {
        self.states.resize_with(slots, F::State::default);
        self.frames.resize_with(slots, FrameValues::default);
        let mut values = self.values(arguments)?;
        let (mut rows, mut outputs) = (0, Vec::with_capacity(slide.spans.len()));
        for (at, key_run) in slide.key_runs.iter().enumerate() {
            if let Some([near, .., far]) = slide.key_runs.get(at + 4..at + 9) {
                prefetch(&self.states, far.slot as usize);
                prefetch(&self.frames, far.slot as usize);
                prefetch_ends(&self.frames[near.slot as usize].0);
            }
            let frame = &mut self.frames[key_run.slot as usize];
            let new = &mut values[rows..][..key_run.rows as usize];
            let spans = &slide.spans[outputs.len()..][..key_run.results as usize];
            let state = &mut self.states[key_run.slot as usize];
            let (left, entered) =
                move_frame(&self.function, state, frame, new, spans, &mut outputs)?;
            let (queue, inside) = frame;
            let gone = if slide.only_grows { entered } else { left };
            (rows, *inside) = (rows + new.len(), entered - gone);
            self.queues_bytes -= queue_bytes(queue);
            replace_oldest(queue, gone, new);
            self.queues_bytes += queue_bytes(queue);
            if key_run.is_last {
                self.clear(key_run.slot);
            }
        }
        self.account(rows);
        self.function.column(outputs)
    }

    fn clear(&mut self, slot: u32) {
        if let Some(state) = self.states.get_mut(slot as usize) {
            *state = F::State::default();
        }
        if let Some((queue, inside)) = self.frames.get_mut(slot as usize) {
            self.queues_bytes -= queue_bytes(queue);
            queue.clear();
            queue.shrink_to(SHORT_QUEUE);
            *inside = 0;
            self.queues_bytes += queue_bytes(queue);
        }
    }

    fn save(&mut self, slots: &[u32]) -> Result<ArrayRef> {
        let count = slots.iter().max().map_or(0, |slot| *slot as usize + 1);
        self.states.resize_with(self.states.len().max(count), F::State::default);
        for slot in slots {
            self.function.prepare_to_save(&mut self.states[*slot as usize])?;
        }
        pack_all(slots.iter().enumerate().map(|(at, slot)| {
            if let Some((queue, _)) = slots.get(at + 8).and_then(|it| self.frames.get(*it as usize))
            {
                prefetch_ends(queue);
            }
            (&self.states[*slot as usize], self.frames.get(*slot as usize))
        }))
    }

    fn restore(&mut self, slots: &[u32], saved: &ArrayRef) -> Result<()> {
        for (slot, row) in slots.iter().map(|slot| *slot as usize).zip(0..) {
            let (state, frame): (_, Option<FrameValues<_>>) = unpack_at(saved, row)?;
            self.states.resize_with(self.states.len().max(slot + 1), F::State::default);
            self.states_bytes += F::heap_bytes(&state);
            self.states[slot] = state;
            if let Some(frame) = frame {
                self.frames.resize_with(self.frames.len().max(slot + 1), FrameValues::default);
                self.queues_bytes += queue_bytes(&frame.0);
                self.states_bytes += Self::values_bytes(frame.0.iter());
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
