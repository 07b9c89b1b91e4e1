//! Which windows each row of a batch counts in, given its time and its watermark on arrival.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use hashbrown::HashMap;

use super::late_copies::{LateCopies, NO_SLOT};
use crate::metrics::{LateRow, Monitor};
use crate::stream::ArrivalColumn;
use crate::time::{
    Bound, Slice, Watermark, WindowId, Windows, Zone, check_range, timestamps, to_millis,
};

/// What a row's time column says about its windows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) enum Membership {
    /// It is an event time, and the row is in every window that holds it.
    ByTime,
    /// It is `window_end`: the row is already in one window, and in no other.
    Assigned,
}

/// How an operator finds the windows of its input's rows.
#[derive(Debug, Clone)]
pub(crate) struct Slicing {
    pub(crate) windows: Windows,
    pub(crate) membership: Membership,
    /// The position and the name of the time column.
    pub(crate) time: (usize, String),
    /// The position of the arrival column, if late rows are to be dropped. It holds watermarks for
    /// [`Membership::ByTime`], and otherwise the tags of [`LateCopies`].
    pub(crate) arrivals: Option<usize>,
    /// The zone of the windows, if the times are instants.
    pub(crate) zone: Zone,
    /// How long past its end a window takes rows.
    pub(crate) lateness_ms: i64,
    pub(crate) monitor: Monitor,
}

impl Slicing {
    /// A column of one bound of `windows`, as the timestamp type `of`.
    pub(super) fn bounds(
        &self,
        windows: impl Iterator<Item = (WindowId, usize)>,
        bound: Bound,
        of: &DataType,
    ) -> ArrayRef {
        let zone = if bound == Bound::Time { self.zone } else { Zone::UTC };
        let (mut times_ms, mut last) = (Vec::new(), None);
        for (window, rows) in windows {
            last.take_if(|(known, _)| *known != window);
            let time = || (window, zone.instant(self.windows.bound(window, bound)));
            times_ms.extend(std::iter::repeat_n(last.get_or_insert_with(time).1, rows));
        }
        timestamps(times_ms, of)
    }

    /// The first window that still takes rows at `watermark`.
    pub(super) fn first_open(&self, watermark: Watermark) -> WindowId {
        self.windows.first_open(self.zone.wall_watermark(watermark.less(self.lateness_ms)))
    }
}

/// Numbers the slices that it meets with *slots*, from zero.
pub(super) struct Slicer {
    slicing: Slicing,
    slices: Vec<Slice>,
    slots: HashMap<Slice, u32, foldhash::fast::RandomState>,
    /// The times and slots of the last two slices. Rows near a boundary alternate between them.
    recent: [(Range<i64>, u32); 2],
    late_copies: LateCopies,
    /// They are handed over when it is dropped, since the last may yet turn out not to be late.
    late_rows: Vec<LateRow>,
}

impl Drop for Slicer {
    fn drop(&mut self) {
        let reason = format_args!("its windows of {} had fired", self.slicing.windows);
        self.slicing.monitor.drop_late(reason, self.late_rows.drain(..));
    }
}

impl Slicer {
    pub(super) fn new(slicing: Slicing) -> Self {
        let recent = [(0..0, NO_SLOT), (0..0, NO_SLOT)];
        let late_copies = LateCopies::default();
        Self {
            slicing,
            slices: Vec::new(),
            slots: HashMap::default(),
            recent,
            late_copies,
            late_rows: Vec::new(),
        }
    }

    /// The slices, by slot.
    pub(super) fn slices(&self) -> &[Slice] {
        &self.slices
    }

    /// Replaces `slots` with that of each row, notes the late rows, and tells whether every row
    /// has a slot.
    pub(super) fn assign(&mut self, rows: &RecordBatch, slots: &mut Vec<u32>) -> Result<bool> {
        let (column, name) = &self.slicing.time;
        let times = rows.column(*column);
        if times.null_count() > 0 {
            return exec_err!("the event time `{name}` of a row is NULL, so it is in no window");
        }
        let stored_ms = to_millis(times)?;
        let times_ms = match self.slicing.membership {
            Membership::ByTime => self.slicing.zone.walls(stored_ms.clone()),
            Membership::Assigned => stored_ms.clone(),
        };
        slots.clear();
        slots.reserve(times_ms.len());
        let mut all_have_slots = true;
        let mut row = 0;
        while row < times_ms.len() {
            let slot = self.look_up(times_ms[row])?;
            all_have_slots &= slot != NO_SLOT;
            let run = run_length(&times_ms[row..], &self.recent[0].0);
            slots.extend(std::iter::repeat_n(slot, run));
            row += run;
        }
        let arrival_column =
            self.slicing.arrivals.map(|column| ArrivalColumn::of(rows.column(column)));
        let Some(arrival_column) =
            arrival_column.filter(|arrival_column| !arrival_column.are_absent())
        else {
            return Ok(all_have_slots);
        };
        match self.slicing.membership {
            Membership::ByTime => self.shorten_late_rows(arrival_column, &stored_ms, slots),
            Membership::Assigned => {
                self.late_copies.drop_fired(arrival_column, slots, &mut self.late_rows)
            }
        }
        Ok(!slots.contains(&NO_SLOT))
    }

    /// The slot of a time, whose slice is then the first of `recent`.
    fn look_up(&mut self, time_ms: i64) -> Result<u32> {
        if !self.recent[0].0.contains(&time_ms) {
            self.recent.swap(0, 1);
        }
        if !self.recent[0].0.contains(&time_ms) {
            let Slicing { windows, membership, time: (_, name), .. } = &self.slicing;
            let (slice, times) = match membership {
                Membership::ByTime => {
                    check_range(time_ms, name)?;
                    let slice = windows.slice_of(time_ms);
                    (slice, windows.times_of(slice))
                }
                Membership::Assigned => {
                    let window = windows.first_ending_after(time_ms - 1);
                    (Slice { first: window, last: window }, time_ms..time_ms + 1)
                }
            };
            self.recent[0] = (times, self.slot_of(slice));
        }
        Ok(self.recent[0].1)
    }

    fn slot_of(&mut self, slice: Slice) -> u32 {
        if slice.is_empty() {
            return NO_SLOT;
        }
        *self.slots.entry(slice).or_insert_with(|| {
            self.slices.push(slice);
            self.slices.len() as u32 - 1
        })
    }

    /// Takes from each row the windows that had fired when it arrived, and notes the rows that
    /// are left with none.
    fn shorten_late_rows(
        &mut self,
        arrival_column: ArrivalColumn,
        times_ms: &[i64],
        slots: &mut [u32],
    ) {
        for (row, (slot, watermark)) in slots.iter_mut().zip(arrival_column.watermarks).enumerate()
        {
            if let Some(watermark) = watermark
                && *slot != NO_SLOT
            {
                let first_open = self.slicing.first_open(Watermark(watermark));
                let slice = self.slices[*slot as usize];
                if slice.first < first_open {
                    *slot = self.slot_of(slice.from(first_open));
                    self.late_rows.extend(
                        (*slot == NO_SLOT).then(|| arrival_column.late_row(row, times_ms[row])),
                    );
                }
            }
        }
    }
}

/// How many of the leading times are within `range`.
fn run_length(times_ms: &[i64], range: &Range<i64>) -> usize {
    const BLOCK: usize = 16;

    // It is negative for a time outside, so a block is tested with no branch.
    let margins = |time: &i64| time.wrapping_sub(range.start) | (range.end - 1).wrapping_sub(*time);
    let is_inside = |block: &&[i64; BLOCK]| block.iter().fold(0, |all, it| all | margins(it)) >= 0;
    let whole = BLOCK * times_ms.as_chunks().0.iter().take_while(is_inside).count();
    whole + times_ms[whole..].iter().take_while(|time| margins(time) >= 0).count()
}
