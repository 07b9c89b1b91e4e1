//! How the watermark of one split moves.
//!
//! Usually each row proposes a watermark, and the split has the highest so far
//! ([`event_times`]). Rows from a bad clock propose none ([`clock_skew`]). A split that other
//! jobs write also waits for those ([`writers`]).

mod clock_skew;
mod event_times;
mod writers;

pub(crate) use self::clock_skew::{OPENING_ROWS, SkewGuard, SkewHistory};
pub(crate) use self::event_times::{EventTimes, WatermarkStrategy};
pub(crate) use self::writers::WriterProgress;
pub use self::writers::{EventTime, Writer, WriterWatermark};
