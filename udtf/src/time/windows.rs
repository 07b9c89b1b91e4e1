//! The windows of TUMBLE, HOP and CUMULATE, and the slices that they share.
//!
//! Windows are numbered in the order of their ends, which lie one step apart. The windows that
//! hold a row always have consecutive numbers, and that range is the row's *slice*. Rows of one
//! slice are aggregated together, once, however many windows overlap.
//!
//! ```text
//! HOP, slide 3, size 7     window 0  [--------------------)
//!                          window 1           [--------------------)
//!                          window 2                    [--------------------)
//!                          slices                      |0…2| 1…2 |
//! ```
//!
//! A row that comes too late for its first windows simply belongs to a shorter range.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::millis::{Interval, MAX_TIME_MS};
use super::watermark::Watermark;

/// The most windows that one row may belong to. Each is a row of output.
const MAX_OVERLAP: i64 = 10_000_000;

/// The longest size, slide or offset: a tenth of the range of event times.
const MAX_LENGTH_MS: i64 = MAX_TIME_MS / 10;

/// A window's number. Window 0 starts at the offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct WindowId(pub(crate) i64);

impl WindowId {
    pub(crate) const MIN: Self = Self(i64::MIN);
    pub(crate) const MAX: Self = Self(i64::MAX);

    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// The rows that count in exactly the windows `first..=last`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Slice {
    pub(crate) first: WindowId,
    pub(crate) last: WindowId,
}

impl Slice {
    /// True of a row that is late for all its windows, or lies in a gap between those of a HOP.
    pub(crate) fn is_empty(self) -> bool {
        self.first > self.last
    }

    /// This slice without the windows before `first`.
    pub(crate) fn from(self, first: WindowId) -> Self {
        Self { first: self.first.max(first), last: self.last }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) enum WindowKind {
    Tumble,
    Hop,
    Cumulate,
    /// Its windows come from the rows, so it has no numbers or slices. The gap is its size.
    Session,
}

impl WindowKind {
    pub(crate) const ALL: [Self; 4] = [Self::Tumble, Self::Hop, Self::Cumulate, Self::Session];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Tumble => "TUMBLE",
            Self::Hop => "HOP",
            Self::Cumulate => "CUMULATE",
            Self::Session => "SESSION",
        }
    }

    /// Flink's names for the intervals before the optional offset.
    pub(crate) fn lengths(self) -> &'static [&'static str] {
        match self {
            Self::Tumble => &["SIZE"],
            Self::Hop => &["SLIDE", "SIZE"],
            Self::Cumulate => &["STEP", "SIZE"],
            Self::Session => &["GAP"],
        }
    }
}

/// One of the three columns that a window function adds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) enum Bound {
    Start,
    End,
    /// The last millisecond, which is an event time for the next window.
    Time,
}

impl Bound {
    pub(crate) const ALL: [Self; 3] = [Self::Start, Self::End, Self::Time];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Start => "window_start",
            Self::End => "window_end",
            Self::Time => "window_time",
        }
    }
}

/// Why intervals do not describe windows.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum InvalidWindows {
    #[error("the {0} must be positive")]
    NotPositive(&'static str),
    #[error("an interval may be at most 10,000 years long")]
    TooLong,
    #[error("the SIZE must be a multiple of the STEP")]
    UnevenSteps,
    #[error("a row would be in over {MAX_OVERLAP} windows")]
    TooManyWindows,
}

/// All the windows of one call of a window function.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) struct Windows {
    kind: WindowKind,
    /// The distance between the ends of consecutive windows.
    step_ms: i64,
    size_ms: i64,
    offset_ms: i64,
    /// Whether the times are instants, whose windows follow the session's time zone.
    pub(crate) is_zoned: bool,
    /// Whether they are processing times, whose windows close by the clock.
    pub(crate) is_processing_time: bool,
}

impl Windows {
    /// `step_ms` is a HOP's slide, and a TUMBLE's size.
    pub(crate) fn new(
        kind: WindowKind,
        step_ms: i64,
        size_ms: i64,
        offset_ms: i64,
    ) -> Result<Self, InvalidWindows> {
        if step_ms <= 0 {
            Err(InvalidWindows::NotPositive(kind.lengths()[0]))
        } else if size_ms <= 0 {
            Err(InvalidWindows::NotPositive("SIZE"))
        } else if step_ms.max(size_ms).max(offset_ms.saturating_abs()) > MAX_LENGTH_MS {
            Err(InvalidWindows::TooLong)
        } else if kind == WindowKind::Cumulate && size_ms % step_ms != 0 {
            Err(InvalidWindows::UnevenSteps)
        } else if size_ms / step_ms > MAX_OVERLAP {
            Err(InvalidWindows::TooManyWindows)
        } else {
            Ok(Self {
                kind,
                step_ms,
                size_ms,
                offset_ms,
                is_zoned: false,
                is_processing_time: false,
            })
        }
    }

    pub(crate) fn kind(&self) -> WindowKind {
        self.kind
    }

    pub(crate) fn step_ms(&self) -> i64 {
        self.step_ms
    }

    pub(crate) fn size_ms(&self) -> i64 {
        self.size_ms
    }

    /// Whether some times are in no window.
    pub(crate) fn have_gaps(&self) -> bool {
        self.size_ms < self.step_ms
    }

    /// Whether a row can be in more than one window.
    pub(crate) fn overlap(&self) -> bool {
        self.size_ms > self.step_ms
    }

    pub(crate) fn bound(&self, window: WindowId, bound: Bound) -> i64 {
        match bound {
            Bound::Start => self.start(window),
            Bound::End => self.end(window),
            Bound::Time => self.end(window) - 1,
        }
    }

    fn start(&self, window: WindowId) -> i64 {
        let steps_ms = window.0 * self.step_ms;
        match self.kind {
            WindowKind::Tumble | WindowKind::Hop | WindowKind::Session => self.offset_ms + steps_ms,
            WindowKind::Cumulate => self.offset_ms + steps_ms - steps_ms.rem_euclid(self.size_ms),
        }
    }

    fn end(&self, window: WindowId) -> i64 {
        let first_size_ms = match self.kind {
            WindowKind::Tumble | WindowKind::Hop | WindowKind::Session => self.size_ms,
            WindowKind::Cumulate => self.step_ms,
        };
        self.offset_ms + first_size_ms + window.0 * self.step_ms
    }

    /// The first window that ends after `time_ms`. Rounds down, so times before 1970 need no
    /// special case.
    pub(crate) fn first_ending_after(&self, time_ms: i64) -> WindowId {
        WindowId((time_ms - self.end(WindowId(0))).div_euclid(self.step_ms) + 1)
    }

    /// The first window that `watermark` has not fired. One fires when `watermark >= end - 1`.
    pub(crate) fn first_open(&self, watermark: Watermark) -> WindowId {
        match watermark.0 {
            time_ms if time_ms < -2 * MAX_TIME_MS => WindowId::MIN,
            time_ms if time_ms > 2 * MAX_TIME_MS => WindowId::MAX,
            time_ms => self.first_ending_after(time_ms + 1),
        }
    }

    /// The windows that hold `time_ms`, which is within [`MAX_TIME_MS`] of 1970.
    pub(crate) fn slice_of(&self, time_ms: i64) -> Slice {
        let since_offset_ms = time_ms - self.offset_ms;
        let last = match self.kind {
            WindowKind::Tumble | WindowKind::Hop | WindowKind::Session => {
                since_offset_ms.div_euclid(self.step_ms)
            }
            WindowKind::Cumulate => {
                (since_offset_ms.div_euclid(self.size_ms) + 1) * (self.size_ms / self.step_ms) - 1
            }
        };
        Slice { first: self.first_ending_after(time_ms), last: WindowId(last) }
    }

    /// The times for which [`Self::slice_of`] gives `slice`.
    pub(crate) fn times_of(&self, slice: Slice) -> Range<i64> {
        let from = self.end(WindowId(slice.first.0 - 1)).max(self.start(slice.last));
        from..self.end(slice.first).min(self.start(slice.last.next()))
    }
}

impl fmt::Display for Windows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}(", self.kind.name())?;
        if let [step, _] = self.kind.lengths() {
            write!(f, "{}={}, ", step.to_lowercase(), Interval(self.step_ms))?;
        }
        let size = if self.kind == WindowKind::Session { "gap" } else { "size" };
        write!(f, "{size}={}", Interval(self.size_ms))?;
        if self.offset_ms != 0 {
            write!(f, ", offset={}", Interval(self.offset_ms))?;
        }
        write!(f, ")")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn small_windows() -> impl Iterator<Item = Windows> {
        let lengths = (1..8).flat_map(|step| (1..13).map(move |size| (step, size)));
        lengths.flat_map(|(step, size)| {
            [-9, 0, 2].into_iter().flat_map(move |offset| {
                [WindowKind::Hop, WindowKind::Cumulate]
                    .into_iter()
                    .filter_map(move |kind| Windows::new(kind, step, size, offset).ok())
            })
        })
    }

    #[test]
    fn a_slice_is_the_windows_that_hold_a_time() {
        for windows in small_windows() {
            for time in -30..30 {
                let holds = |id: &i64| {
                    (windows.start(WindowId(*id))..windows.end(WindowId(*id))).contains(&time)
                };
                let slice = windows.slice_of(time);
                let found: Vec<_> = (slice.first.0..=slice.last.0).collect();
                assert_eq!(found, (-70..70).filter(holds).collect::<Vec<_>>(), "{windows} {time}");

                let alike: Vec<_> = (-70..70).filter(|t| windows.slice_of(*t) == slice).collect();
                assert_eq!(windows.times_of(slice).collect::<Vec<_>>(), alike, "{windows} {time}");
            }
        }
    }

    #[test]
    fn a_window_fires_at_its_last_millisecond() {
        let minutes = Windows::new(WindowKind::Tumble, 60_000, 60_000, 0).unwrap();
        assert_eq!(minutes.first_open(Watermark(59_998)), WindowId(0));
        assert_eq!(minutes.first_open(Watermark(59_999)), WindowId(1));
        assert_eq!(minutes.first_open(Watermark(-1)), WindowId(0));
        assert_eq!(minutes.first_open(Watermark::START), WindowId::MIN);
        assert_eq!(minutes.first_open(Watermark::END), WindowId::MAX);
    }

    #[test]
    fn the_limits_leave_room_for_every_bound() {
        let widest = Windows::new(WindowKind::Hop, MAX_LENGTH_MS / 2, MAX_LENGTH_MS, MAX_LENGTH_MS);
        let widest = widest.unwrap();
        for time in [-MAX_TIME_MS, MAX_TIME_MS] {
            let slice = widest.slice_of(time);
            assert!(widest.times_of(slice).contains(&time));
            assert!(chrono::DateTime::from_timestamp_millis(widest.end(slice.last)).is_some());
        }
        let dense = Windows::new(WindowKind::Hop, 1, MAX_OVERLAP + 1, 0);
        assert_eq!(dense, Err(InvalidWindows::TooManyWindows));
    }
}
