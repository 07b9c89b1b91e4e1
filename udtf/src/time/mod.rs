//! Event time and the clock: watermarks, zones and window arithmetic, on milliseconds since 1970.

mod clock;
mod millis;
mod options;
mod watermark;
mod windows;
mod zone;

pub use self::clock::Clock;
pub(crate) use self::clock::TableClock;
pub(crate) use self::millis::{
    Interval, MAX_TIME_MS, Timestamp, check_range, duration_millis, event_times, interval_millis,
    to_millis,
};
pub use self::options::TimeOptions;
pub use self::watermark::Watermark;
pub(crate) use self::watermark::WatermarkCell;
pub(crate) use self::windows::{Bound, InvalidWindows, Slice, WindowId, WindowKind, Windows};
pub(crate) use self::zone::{Zone, timestamps};
