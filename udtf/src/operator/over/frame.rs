//! Frames, and where they stand among the rows of a key.

use serde::{Deserialize, Serialize};

use crate::aggregate::{FrameMoves, FrameSpan, KeyRun, Retraction};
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

    pub(super) fn retraction(self) -> Retraction {
        if self.start.is_some() { Retraction::Oldest } else { Retraction::Never }
    }

    pub(crate) fn looks_ahead(self) -> bool {
        self.end.is_none_or(|end| end > 0)
    }

    /// The greatest distance in time between a row and one in its frame, if there is a greatest.
    pub(crate) fn reach_ms(self) -> Option<i64> {
        let reach = self.start?.abs().max(self.end?.abs());
        (self.unit == Unit::Milliseconds).then_some(reach)
    }

    /// Adds the spans of `results` rows, from the first of a key's last `pending` rows on.
    #[inline]
    fn count_rows(self, pending: u32, results: u32, spans: &mut Vec<FrameSpan>) {
        // A frame this long covers every possible row.
        let far = |distance: i64| distance.clamp(-(1 << 31), 1 << 31);
        let (start, end) = (far(self.start.unwrap_or(i64::MIN)), far(self.end.unwrap_or(i64::MAX)));
        let oldest = i64::from(pending) - 1;
        spans.extend((0..results).map(|row| {
            let later = oldest - i64::from(row);
            FrameSpan {
                from_start: (later + 1 - start).max(0) as u32,
                from_end: (later - end).max(0) as u32,
            }
        }));
    }

    /// Adds the spans of the rows at `currents_ms`, and tells how many of `times_ms` it has passed.
    #[inline(never)]
    fn search_times(
        self,
        times_ms: &[i64],
        currents_ms: &[i64],
        spans: &mut Vec<FrameSpan>,
    ) -> usize {
        let Some(first_ms) = currents_ms.first() else { return 0 };
        // No two times are this far apart.
        let (start_ms, end_ms) =
            (self.start.unwrap_or(i64::MIN / 4), self.end.unwrap_or(i64::MAX / 4));
        // Most frames have all the key's times, which needs no search.
        let mut start = match times_ms[0] < first_ms + start_ms {
            true => times_ms.partition_point(|ms| *ms < first_ms + start_ms),
            false => 0,
        };
        let mut end = match times_ms[times_ms.len() - 1] > first_ms + end_ms {
            true => times_ms.partition_point(|ms| *ms <= first_ms + end_ms),
            false => times_ms.len(),
        };
        let unbounded = if self.start.is_none() { u32::MAX } else { 0 };
        let first = spans.len();
        spans.resize(first + currents_ms.len(), FrameSpan { from_start: 0, from_end: 0 });
        for (span, time_ms) in spans[first..].iter_mut().zip(currents_ms) {
            while times_ms.get(start).is_some_and(|ms| *ms < time_ms + start_ms) {
                start += 1;
            }
            while times_ms.get(end).is_some_and(|ms| *ms <= time_ms + end_ms) {
                end += 1;
            }
            let from = |at: usize| (times_ms.len() - at) as u32;
            *span = FrameSpan { from_start: from(start) | unbounded, from_end: from(end) };
        }
        self.start.map_or(end, |_| start.min(end))
    }
}

/// The rows of one key, as its frames see them.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct KeyHistory {
    /// How many of the newest rows have no results yet.
    pending: u32,
    /// The times of the newest rows, as far back as a RANGE frame needs them.
    times_ms: Queue<i64>,
}

impl KeyHistory {
    #[inline]
    pub(super) fn cleared(mut self) -> Self {
        self.times_ms.clear();
        Self { pending: 0, ..self }
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        self.times_ms.prefetch();
    }

    #[inline]
    pub(super) fn size_bytes(&self) -> usize {
        self.times_ms.size_bytes()
    }
}

/// Records how each frame moves over the rows of a step, for the accumulators to apply.
pub(super) struct FrameTracker {
    key_runs: Vec<KeyRun>,
    frames: Vec<(Frame, Vec<FrameSpan>)>,
    keeps_times: bool,
}

impl FrameTracker {
    pub(super) fn new(frames: impl Iterator<Item = Frame>) -> Self {
        let mut frames_moved =
            Self { key_runs: Vec::new(), frames: Vec::new(), keeps_times: false };
        for frame in frames {
            if frames_moved.frames.iter().all(|(known, _)| *known != frame) {
                frames_moved.frames.push((frame, Vec::new()));
                frames_moved.keeps_times |= frame.unit == Unit::Milliseconds;
            }
        }
        frames_moved
    }

    pub(super) fn of(&self, frame: Frame) -> FrameMoves<'_> {
        let known = self.frames.iter().find(|(known, _)| *known == frame);
        let spans = known.map_or(&[][..], |(_, spans)| spans);
        FrameMoves { key_runs: &self.key_runs, spans, only_grows: frame.start.is_none() }
    }

    pub(super) fn clear(&mut self) {
        self.key_runs.clear();
        self.frames.iter_mut().for_each(|(_, spans)| spans.clear());
    }

    /// Queues a key's next rows, and then gives the results of its oldest rows that have none.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        slot: u32,
        history: &mut KeyHistory,
        times_ms: impl ExactSizeIterator<Item = i64>,
        results: u32,
    ) {
        let rows = times_ms.len() as u32;
        self.key_runs.push(KeyRun { slot, rows, results, is_last: false });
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
