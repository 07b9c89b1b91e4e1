//! Frames, and where they stand among the rows of a key.

use serde::{Deserialize, Serialize};

use crate::aggregate::{Removal, Slide, Span, Stretch};
use crate::state::Queue;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Rows,
    Milliseconds,
}

/// Both ends are included, and count from the current row. `None` is unbounded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Frame {
    pub(crate) unit: Unit,
    pub(crate) start: Option<i64>,
    pub(crate) end: Option<i64>,
}

impl Frame {
    /// LAG or LEAD, as the last of a frame. LAG's begins with the key, as its rule for late rows
    /// requires. LEAD's is one row, so that it is empty when the rows run out.
    pub(crate) fn neighbour(distance: i64) -> Self {
        Self { unit: Unit::Rows, start: (distance > 0).then_some(distance), end: Some(distance) }
    }

    /// Whether it is bounded, and ends by the current row.
    pub(crate) fn trails(self) -> bool {
        self.start.is_some() && !self.looks_ahead()
    }

    pub(super) fn removal(self) -> Removal {
        if self.start.is_some() { Removal::Oldest } else { Removal::Never }
    }

    pub(super) fn looks_ahead(self) -> bool {
        self.end.is_none_or(|end| end > 0)
    }

    /// The greatest distance in time between a row and one in its frame, if there is a greatest.
    pub(crate) fn reach_ms(self) -> Option<i64> {
        let reach = self.start?.abs().max(self.end?.abs());
        (self.unit == Unit::Milliseconds).then_some(reach)
    }

    /// Adds the spans of `results` rows, from the first of a key's last `pending` rows on.
    #[inline]
    fn count_rows(self, pending: u32, results: u32, spans: &mut Vec<Span>) {
        // So long a frame has all the rows that there can be.
        let far = |distance: i64| distance.clamp(-(1 << 31), 1 << 31);
        let (start, end) = (far(self.start.unwrap_or(i64::MIN)), far(self.end.unwrap_or(i64::MAX)));
        let oldest = i64::from(pending) - 1;
        spans.extend((0..results).map(|row| {
            let later = oldest - i64::from(row);
            Span {
                from_start: (later + 1 - start).max(0) as u32,
                from_end: (later - end).max(0) as u32,
            }
        }));
    }

    /// Adds the spans of the rows at `currents_ms`, and tells how many of `times_ms` it has passed.
    #[inline]
    fn search_times(self, times_ms: &[i64], currents_ms: &[i64], spans: &mut Vec<Span>) -> usize {
        let Some(first_ms) = currents_ms.first() else { return 0 };
        // No two times are this far apart.
        let (start_ms, end_ms) =
            (self.start.unwrap_or(i64::MIN / 4), self.end.unwrap_or(i64::MAX / 4));
        let mut start = times_ms.partition_point(|ms| *ms < first_ms + start_ms);
        let mut end = times_ms.partition_point(|ms| *ms <= first_ms + end_ms);
        let unbounded = if self.start.is_none() { u32::MAX } else { 0 };
        spans.extend(currents_ms.iter().map(|time_ms| {
            while times_ms.get(start).is_some_and(|ms| *ms < time_ms + start_ms) {
                start += 1;
            }
            while times_ms.get(end).is_some_and(|ms| *ms <= time_ms + end_ms) {
                end += 1;
            }
            let [from_start, from_end] = [start, end].map(|at| (times_ms.len() - at) as u32);
            Span { from_start: from_start | unbounded, from_end }
        }));
        self.start.map_or(end, |_| start.min(end))
    }
}

/// The rows of one key, as its frames see them.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct History {
    /// So many of the newest have no results yet.
    pending: u32,
    /// Those of the newest rows, as far back as a RANGE frame needs them.
    times_ms: Queue<i64>,
}

impl History {
    pub(super) fn cleared(mut self) -> Self {
        self.times_ms.clear();
        Self { pending: 0, ..self }
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        self.times_ms.prefetch();
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.times_ms.size_bytes()
    }
}

/// What the players of each frame are to do with the rows of a step.
pub(super) struct Slides {
    stretches: Vec<Stretch>,
    frames: Vec<(Frame, Vec<Span>)>,
    keeps_times: bool,
}

impl Slides {
    pub(super) fn new(frames: impl Iterator<Item = Frame>) -> Self {
        let mut slides = Self { stretches: Vec::new(), frames: Vec::new(), keeps_times: false };
        for frame in frames {
            if slides.frames.iter().all(|(known, _)| *known != frame) {
                slides.frames.push((frame, Vec::new()));
                slides.keeps_times |= frame.unit == Unit::Milliseconds;
            }
        }
        slides
    }

    pub(super) fn of(&self, frame: Frame) -> Slide<'_> {
        let known = self.frames.iter().find(|(known, _)| *known == frame);
        let spans = known.map_or(&[][..], |(_, spans)| spans);
        Slide { stretches: &self.stretches, spans, only_grows: frame.start.is_none() }
    }

    pub(super) fn clear(&mut self) {
        self.stretches.clear();
        self.frames.iter_mut().for_each(|(_, spans)| spans.clear());
    }

    /// Queues a key's next rows, and then gives the results of its oldest rows that have none.
    #[inline]
    pub(super) fn add(
        &mut self,
        slot: u32,
        history: &mut History,
        times_ms: impl ExactSizeIterator<Item = i64>,
        results: u32,
    ) {
        let rows = times_ms.len() as u32;
        self.stretches.push(Stretch { slot, rows, results, is_last: false });
        if self.keeps_times {
            history.times_ms.extend(times_ms);
        }
        let (pending, times_ms) = (history.pending + rows, &*history.times_ms);
        history.pending = pending - results;
        let mut passed = times_ms.len().saturating_sub(history.pending as usize);
        for (frame, spans) in &mut self.frames {
            match frame.unit {
                Unit::Rows => frame.count_rows(pending, results, spans),
                Unit::Milliseconds => {
                    let currents_ms =
                        &times_ms[times_ms.len() - pending as usize..][..results as usize];
                    passed = passed.min(frame.search_times(times_ms, currents_ms, spans));
                }
            }
        }
        history.times_ms.drop_front(passed);
    }
}
